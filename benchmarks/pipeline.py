"""The workflow's own costs: around a small study, and in planning a large one.

Run as a program, it trains stored runs again with no workflow around them.
"""

import io
import os
import subprocess
import sys
import tarfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import yaml

import sfp
from benchmarks.common import CORES, ROOT, python, ratios, snakemake, spread, timed
from sfp.planning.new_project import init_project
from sfp.planning.project import read_plan
from sfp.store.freshness import run_folder
from sfp.store.runs import Run

RELEASE = "2a617a2"  # version 0.1
LARGE_METHODS = ["ERM", "DRO"]
LARGE_SEEDS = 10


def quick(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Time the study `quick`, and then its runs alone."""
    project = work / "quick"
    results = project / "results"
    init_project(project)
    began = time.perf_counter()
    printed = snakemake("quick", cwd=project)
    with_workflow = time.perf_counter() - began

    specs = read_plan(project).runs("quick").values()
    runs = [sfp.load_run(run_folder(spec, results)) for spec in specs]

    def train_share(share: list[Run]) -> None:
        names = [run.folder.name for run in share]
        python("-m", "benchmarks.pipeline", results, work / "bare", *names, cwd=ROOT)

    with ThreadPoolExecutor(CORES) as pool:
        alone = timed(lambda: list(pool.map(train_share, _even_shares(runs))))
    evaluation = sum(run.provenance["evaluation_seconds"] for run in runs) / _seconds(runs)
    yield (
        f"quick on {CORES} cores: {with_workflow:.0f} s and {len(printed.splitlines())} lines; "
        f"its runs alone, {alone:.0f} s: {with_workflow / alone:.2f} times that. "
        f"Evaluation is {evaluation:.0%} of the runs"
    )


def dry_run(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Time the dry run of a large study in a new project, and in a clone of the first release."""
    new = work / "new"
    released = work / "released"
    init_project(new)
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(released, filter="data")

    new_seconds = []
    released_seconds = []
    for _ in range(rounds):
        new_seconds.append(_time_dry_run(new, runs=5000))
        released_seconds.append(_time_dry_run(released, runs=5000))
    speedup = ratios(released_seconds, new_seconds)
    yield f"dry run of 5,000 runs: {spread(new_seconds)} s, {speedup} times as fast as 0.1"
    growth = _time_dry_run(new, runs=50_000) / min(new_seconds)
    yield f"  of 50,000: {growth:.1f} times as long"


def train_alone(results: Path, out: Path, names: list[str]) -> None:
    """Train the named runs of `results` again, into `out`, on one thread."""
    import torch

    torch.set_num_threads(1)
    for name in names:
        spec = sfp.load_run(results / "runs" / name).spec
        sfp.train_spec(spec, results / "data" / spec.data, out)


def _seconds(runs: list[Run]) -> float:
    return sum(run.provenance["seconds"] for run in runs)


def _even_shares(runs: list[Run]) -> list[list[Run]]:
    """Share runs among the cores. Those of one seed stay together, as some are others' stages."""
    by_seed = defaultdict(list)
    for run in runs:
        by_seed[run.spec.seed].append(run)
    shares: list[list[Run]] = [[] for _ in range(CORES)]
    for of_one_seed in sorted(by_seed.values(), key=_seconds, reverse=True):
        lightest = min(shares, key=_seconds)
        lightest.extend(of_one_seed)
    return shares


def _time_dry_run(project: Path, runs: int) -> float:
    """Time the dry run of a sweep with this many runs. A clone runs its own copy of the package."""
    points = runs // (len(LARGE_METHODS) * LARGE_SEEDS)
    experiment = {
        "dataset": "fcmnist_5k",
        "methods": LARGE_METHODS,
        "seeds": list(range(LARGE_SEEDS)),
        "train": {"steps": 1000},
        "sweep": {"all": {"train.lr": [(point + 1) / 10_000 for point in range(points)]}},
    }
    config = project / "large.yaml"
    config.write_text(yaml.safe_dump({"studies": {"large": {"experiments": {"e": experiment}}}}))
    with mock.patch.dict(os.environ, PYTHONPATH=str(project)):
        return timed(lambda: snakemake("large", "--dry-run", "--configfile", config, cwd=project))


if __name__ == "__main__":
    results_folder, out_folder, *run_names = sys.argv[1:]
    train_alone(Path(results_folder), Path(out_folder), run_names)
