"""Checks of what a study is stored on and read from: the file system, the disk and the data."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from sfp.core.errors import UserError, describe
from sfp.core.filesystem import check_results_folder, is_writable, read_only_cache
from sfp.data.sources.fetch import is_complete
from sfp.doctor.findings import Finding
from sfp.planning.costs import checkpoint_megabytes
from sfp.planning.outlook import outlook
from sfp.planning.plan import Plan
from sfp.store.datasets import load_dataset
from sfp.training.pace import BYTES_PER_SECOND

TRY_LOCK = "import fcntl, sys; fcntl.flock(open(sys.argv[1], 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def check_file_system(results: Path) -> Iterator[Finding]:
    """Check that the project can be written, that its links lead somewhere and that locks work."""
    try:
        check_results_folder(results)
    except UserError as error:
        yield Finding("FAIL", str(error))
        return
    read_only = [folder for folder in (results, Path(".snakemake")) if not is_writable(folder)]
    for folder in read_only:
        yield Finding("FAIL", f"{folder.absolute()} cannot be written. Move the project.")
    if not read_only:
        yield _check_a_rival_is_kept_out(results)


def _check_a_rival_is_kept_out(results: Path) -> Finding:
    results.mkdir(exist_ok=True)
    path = results / "doctor.lock"
    with FileLock(path):
        rival = subprocess.run([sys.executable, "-c", TRY_LOCK, path], capture_output=True)
    path.unlink(missing_ok=True)
    if b"BlockingIOError" in rival.stderr:
        return Finding("ok", "locks: a second process is kept out")
    return Finding("FAIL", f"locks: flock fails in {results.resolve()}. Use another file system.")


def check_home() -> Finding:
    """Check for a place to keep caches. Jobs on Slurm need none."""
    folder = read_only_cache()
    if folder is None:
        return Finding("ok", "home: caches can be written")
    return Finding(
        "note",
        f"home: {folder} cannot be written. To keep downloaded models, or to run Snakemake "
        "without the Slurm profile, set XDG_CACHE_HOME to a folder that can.",
    )


def check_disk(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    """Check that there is room for the study, and that its checkpoints spare the file system."""
    ahead = outlook(plan, study, results)
    free = shutil.disk_usage(results).free / 1e6
    needed = ahead.disk_megabytes + ahead.checkpoint_megabytes
    text = (
        f"disk: {_gigabytes(free)} free, quota aside; {study} needs "
        f"{_gigabytes(ahead.disk_megabytes)}, and up to {_gigabytes(needed)} while it trains"
    )
    if free > needed:
        yield Finding("ok", text)
    elif free > ahead.disk_megabytes:  # enough, unless many runs train at once
        yield Finding("note", text)
    else:
        yield Finding("FAIL", f"{text}. Make `results` a link to a larger disk.")
    yield _check_checkpoints(plan, study)


def _gigabytes(megabytes: float) -> str:
    return f"{megabytes / 1000:.1f} GB"


def _check_checkpoints(plan: Plan, study: str) -> Finding:
    seconds = plan.config.compute.checkpoint_seconds
    limit = BYTES_PER_SECOND / 1e6
    both_kept = max(map(checkpoint_megabytes, plan.runs(study).values()), default=0)
    largest = both_kept / 2
    if seconds is None or largest <= limit * seconds:
        return Finding("ok", f"checkpoints: a run writes at most {limit:g} MB a second")
    return Finding(
        "note",
        f"checkpoints: a run may write {largest:,.0f} MB every {seconds:g} s. On a shared file "
        "system, set compute.checkpoint_seconds to null.",
    )


def check_data(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    """Check each dataset that is built, and the sources of those that are not."""
    config = plan.config
    if config.data_path and not config.data_path.exists():
        advice = "Correct it, or leave it out."
        yield Finding("FAIL", f"data_dir {config.data_path} does not exist. {advice}")
        return

    advice = f"Try: snakemake {study}.data"
    sources = set[str]()
    for name, folder in plan.datasets(study).items():
        if (results / "data" / folder).exists():
            yield _check_dataset(name, results / "data" / folder)
        elif name in config.datasets:
            sources.update(config.datasets[name].sources)
        else:
            yield Finding("note", f"dataset {name}: a rule of yours must make it. {advice}")

    for source in sorted(sources):
        if is_complete(source, config.data_path, results):
            yield Finding("ok", f"source {source}: found")
        elif config.download:
            yield Finding("note", f"source {source}: will be downloaded. {advice}")
        else:
            yield Finding("FAIL", f"source {source}: not in data_dir, and download is false")


def _check_dataset(name: str, folder: Path) -> Finding:
    try:
        count = len(load_dataset(folder).images)
    except UserError as error:
        return Finding("FAIL", describe(error))
    return Finding("ok", f"dataset {name}: {count:,} images, whole")
