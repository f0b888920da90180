"""The workflow's own costs: around a small study, and in planning a large one."""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import yaml

import sfp
from benchmarks.common import CORES, ROOT, python, ratios, snakemake, spread, timed
from sfp.core.files import read_json
from sfp.planning.new_project import init_project
from sfp.planning.project import read_plan
from sfp.store.freshness import run_folder

RELEASE = "2a617a2"  # version 0.1


def quick(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    init_project(work / "quick")
    results, printed = work / "quick" / "results", list[str]()
    ours = timed(lambda: printed.extend(snakemake("quick", cwd=work / "quick").splitlines()))
    runs = read_plan(work / "quick").runs("quick").values()
    facts = {run.name: read_json(run_folder(run, results) / "provenance.json") for run in runs}

    def seconds(names: list[str]) -> float:
        return sum(facts[name]["seconds"] for name in names)

    shares: list[list[str]] = [[] for _ in range(CORES)]  # as even as can be
    linked = [[run.name for run in runs if run.seed == n] for n in {run.seed for run in runs}]
    for family in sorted(linked, key=seconds, reverse=True):  # stages have their run's seed
        min(shares, key=seconds).extend(family)
    bare_process = partial(python, "-m", "benchmarks.pipeline", results, work / "bare", cwd=ROOT)
    with ThreadPoolExecutor(CORES) as pool:
        bare = timed(lambda: list(pool.map(lambda names: bare_process(*names), shares)))
    evaluation = sum(each["evaluation_seconds"] for each in facts.values()) / seconds(list(facts))
    yield (
        f"quick on {CORES} cores: {ours:.0f} s and {len(printed)} lines; its runs alone, "
        f"{bare:.0f} s: {ours / bare:.2f} times that. Evaluation is {evaluation:.0%} of the runs"
    )


def search(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Eight points and five seeds of the example's ERM, searched for each seed and once."""
    seconds = []
    for once in (False, True):
        init_project(project := work / f"once-{once}")
        changes = {"methods": ["ERM"], "seeds": [*range(5)], "search": {"budget": 8, "once": once}}
        study = {"experiments": {"e": {"extends": "example.first"} | changes}}
        (project / "studies" / "s.yaml").write_text(yaml.safe_dump(study))
        snakemake("s.data", cwd=project)
        began = os.times()
        snakemake("s.e", cwd=project)
        seconds.append(sum(os.times()[2:4]) - sum(began[2:4]))
    each, single = seconds
    yield f"CPU seconds: {each:.0f} for each seed, {single:.0f} once: {single / each:.2f} of that"


def train_alone(results: Path, out: Path, names: list[str]) -> None:
    import torch

    torch.set_num_threads(1)
    for name in names:
        spec = sfp.load_run(results / "runs" / name).spec
        sfp.train_spec(spec, results / "data" / spec.data, out)


def dry_run(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """The same study in a new project, and in a clone of the first release."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(work / "released", filter="data")

    def plan(project: str, runs: int) -> float:
        experiment: dict[str, object] = {
            "dataset": "fcmnist_5k",
            "methods": ["ERM", "DRO"],
            "train": {"steps": 1000},
        }
        rates = [(n + 1) / 10_000 for n in range(runs // 20)]
        experiment |= {"seeds": list(range(10)), "sweep": {"all": {"train.lr": rates}}}
        (work / "large.yaml").write_text(
            yaml.safe_dump({"studies": {"large": {"experiments": {"e": experiment}}}})
        )
        arguments = ("large", "--dry-run", "--configfile", work / "large.yaml")
        with mock.patch.dict(os.environ, PYTHONPATH=str(work / project)):
            return timed(lambda: snakemake(*arguments, cwd=work / project))

    init_project(work / "new")
    turns = [(plan("new", 5000), plan("released", 5000)) for _ in range(rounds)]
    ours, released = zip(*turns, strict=True)
    yield f"dry run of 5,000 runs: {spread(ours)} s, {ratios(released, ours)} times as fast as 0.1"
    yield f"  of 50,000: {plan('new', 50_000) / min(ours):.1f} times as long"


if __name__ == "__main__":
    train_alone(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
