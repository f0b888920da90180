"""The whole examination, here or with the device's part as one Slurm job."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from sfp.core.errors import UserError
from sfp.deploy.doctor.site import Finding, check_gpu_memory, check_site, job_options
from sfp.planning.plan import Plan


def show(findings: Iterable[Finding]) -> int:
    """Returns the number of failures."""
    failures = 0
    for finding in findings:
        print(finding, flush=True)
        failures += finding.level == "FAIL"
    return failures


def doctor(plan: Plan, study: str, results: Path, submit: bool) -> None:
    plan.check(study)
    frozen = plan.freeze(results)
    failures = show(check_site(plan, study, results))
    if submit:
        log = results / "logs" / "doctor.log"
        log.parent.mkdir(exist_ok=True)
        log.write_text("")
        command = shlex.join([sys.executable, "-m", "sfp", "job", "doctor", str(frozen), study])
        options = job_options(plan.config.cluster, True, min(20, plan.config.cluster.max_minutes))
        print("      waiting for the job that checks the device", flush=True)
        threads = f"--cpus-per-task={plan.config.compute.threads}"
        job = ["sbatch", "--wait", "--quiet", "--mem=8G", threads, f"--output={log}", *options]
        failures += bool(subprocess.run([*job, f"--wrap={command}"]).returncode)
        print(log.read_text(encoding="utf-8"), end="")
    else:
        from sfp.deploy.doctor.device import check_device

        failures += show(check_device(plan, study, results))
    if failures + show(check_gpu_memory(plan, study, results)):
        raise UserError("mend what failed above, then run sfp doctor again.")
