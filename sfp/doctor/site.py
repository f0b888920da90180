"""`sfp doctor`, and its checks of the site: Slurm, the file system, the disk and the data."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from sfp.core.errors import UserError, describe
from sfp.data.sources.fetch import is_complete
from sfp.planning.costs import outlook, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.slurm import job_options
from sfp.specs.site import Cluster
from sfp.store.datasets import load_dataset

TRY_LOCK = "import fcntl, sys; fcntl.flock(open(sys.argv[1], 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


class Finding(NamedTuple):
    level: str  # ok, note or FAIL
    text: str


def check_site(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    results.mkdir(exist_ok=True)
    yield from _slurm(plan.config.cluster)
    yield check_locks(results)
    ahead, free = outlook(plan, study, results), shutil.disk_usage(results).free / 1e6
    needed = ahead.disk_megabytes + ahead.checkpoint_megabytes
    level = "ok" if free > needed else "note" if free > ahead.disk_megabytes else "FAIL"
    room = f"{free / 1000:.1f} GB free, quota aside"
    yield Finding(level, f"disk: {room}; {study} needs up to {needed / 1000:.1f} GB")
    yield from _data(plan, study, results)


def check_locks(results: Path) -> Finding:
    path = results / "doctor.lock"
    try:
        with FileLock(path):
            rival = subprocess.run([sys.executable, "-c", TRY_LOCK, path], capture_output=True)
        works = b"BlockingIOError" in rival.stderr
    except (OSError, NotImplementedError):
        works = False
    path.unlink(missing_ok=True)
    if works:
        return Finding("ok", "locks: a second process is kept out")
    return Finding("FAIL", f"locks: flock fails in {results.resolve()}. Use another file system.")


def _slurm(cluster: Cluster) -> Iterator[Finding]:
    if not shutil.which("sbatch"):
        yield Finding("note", "Slurm: there is no sbatch here, so `cluster` is not checked")
        return
    for kind, gpu in (("other jobs", False), ("training", True)):
        options = job_options(cluster, gpu, cluster.max_minutes)
        command = ["sbatch", "--test-only", *options, "--wrap=true"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, timeout=20)
            said = answer.stderr.strip().replace("\n", " ") if answer.returncode else ""
        except subprocess.TimeoutExpired:
            said = "no answer"
        if re.search("no answer|unable to contact|configuration source", said.lower()):
            yield Finding("note", "Slurm: no controller answers, so `cluster` is not checked")
            return
        asked = " ".join(options)
        refused = Finding("FAIL", f"Slurm refuses {kind} ({asked}): {said}. Correct `cluster`.")
        yield refused if said else Finding("ok", f"Slurm takes {kind}: {asked}")


def _data(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    config, data_dir = plan.config, plan.config.data_path
    if data_dir and not data_dir.exists():
        yield Finding("FAIL", f"data_dir {data_dir} does not exist. Correct it, or leave it out.")
        return
    sources, advice = set[str](), f"Try: snakemake {study}.data"
    for name, folder in plan.datasets(study).items():
        if (results / "data" / folder).exists():
            try:
                count = len(load_dataset(results / "data" / folder).images)
                yield Finding("ok", f"dataset {name}: {count:,} images, whole")
            except UserError as error:
                yield Finding("FAIL", describe(error))
        elif recipe := config.datasets.get(name):
            sources.update(recipe.sources)
        else:
            yield Finding("note", f"dataset {name}: a rule of yours must make it. {advice}")
    for source in sorted(sources):
        if is_complete(source, data_dir, results):
            yield Finding("ok", f"source {source}: found")
        elif config.download:
            yield Finding("note", f"source {source}: will be downloaded. {advice}")
        else:
            yield Finding("FAIL", f"source {source}: not in data_dir, and download is false")


def show(findings: Iterable[Finding]) -> int:
    """Returns the number of failures."""
    failures = 0
    for finding in findings:
        print(f"{finding.level:5} {finding.text}", flush=True)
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
        from sfp.doctor.device import check_device

        failures += show(check_device(plan, study, results))
    too_large = [Finding("FAIL", note) for note in too_large_for_the_gpu(plan, study, results)]
    fits = f"every run is estimated to fit {plan.config.cluster.gpu_memory_gb:g} GiB of GPU memory"
    if failures + show(too_large or [Finding("ok", fits)]):
        raise UserError("mend what failed above, then run sfp doctor again.")
