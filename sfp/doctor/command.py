"""Run the doctor's checks: those of the site here, and those of the device here or in a job."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from sfp.core.errors import UserError
from sfp.doctor.findings import Finding, show
from sfp.doctor.site import check_data, check_disk, check_file_system, check_home
from sfp.doctor.slurm import check_earlier_launch, check_slurm
from sfp.planning.outlook import too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.slurm.options import job_options

JOB_MINUTES = 20
ADVICE = "mend what failed above, then run sfp doctor again."


def doctor(plan: Plan, study: str, results: Path, submit: bool) -> None:
    """Print every finding for a study, and raise `UserError` if any is a failure."""
    plan.check(study)
    if show(check_file_system(results)):  # the other checks write there
        raise UserError(ADVICE)
    failures = show(_check_site(plan, study, results))
    if submit:
        failures += _check_device_in_a_job(plan, study, results)
    else:
        plan.files.copy_plugins(results)
        failures += _check_device(plan, study, results)
    failures += show(_check_gpu_memory(plan, study, results))
    if failures:
        raise UserError(ADVICE)


def check_on_a_node(plan: Plan, study: str) -> None:
    """Do the part of `sfp doctor --submit` that runs in a job. A node has mounts of its own."""
    if show(check_file_system(plan.results)) or _check_device(plan, study, plan.results):
        sys.exit(1)


def _check_site(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    yield check_home()
    yield from check_slurm(plan.config.cluster)
    yield from check_earlier_launch(plan.config.cluster, results)
    yield from check_disk(plan, study, results)
    yield from check_data(plan, study, results)


def _check_device(plan: Plan, study: str, results: Path) -> int:
    """Return the number of failures. torch is imported here, which spares a login node."""
    from sfp.doctor.device import check_device

    return show(check_device(plan, study, results))


def _check_device_in_a_job(plan: Plan, study: str, results: Path) -> int:
    """Wait for a job with a GPU, print what it found, and return 1 if it failed."""
    cluster = plan.config.cluster
    log = results / "logs" / "doctor.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    command = [sys.executable, "-m", "sfp", "job", "doctor", str(plan.freeze(results)), study]
    options = [
        "--wait",
        "--quiet",
        f"--wrap={shlex.join(command)}",
        f"--job-name={study}:doctor",
        f"--output={log}",
        "--mem=8G",
        f"--cpus-per-task={plan.config.compute.threads}",
        *job_options(cluster, gpu=True, minutes=min(JOB_MINUTES, cluster.max_minutes)),
    ]
    print("      waiting for the job that checks the device", flush=True)
    job = subprocess.run(["sbatch", *options])
    print(log.read_text(encoding="utf-8"), end="")
    return 1 if job.returncode else 0


def _check_gpu_memory(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    too_large = too_large_for_the_gpu(plan, study, results)
    for problem in too_large:
        yield Finding("FAIL", problem)
    if not too_large:
        room = plan.config.cluster.gpu_memory_gb
        yield Finding("ok", f"every run is estimated to fit {room:g} GiB of GPU memory")
