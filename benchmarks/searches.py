"""What a cheaper search saves, and whether its winner is as good."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml

import sfp
from benchmarks.common import snakemake
from sfp.planning.new_project import init_project

# The search of `paper`, on two networks of digits. SFP also searches a setting of its own.
SEARCH = {"budget": 16, "once": True}
SHORT_LENGTHS = (0.2, 0.25)
RIVALS = {"methods": ["ERM", "SFP"], "seeds": [0, 1, 2]}
EXPERIMENTS = {
    "convnet": {
        "dataset": "fcmnist_5k_ink",
        "model": {"name": "convnet", "head": "pool", "relu_first": True},
        "train": {"steps": 600, "lr": 4, "momentum": 0.6, "clip": 0.3, "evaluations": 1},
    },
    "mlp": {
        "dataset": "fcmnist_5k_ink",
        "model": {"name": "mlp"},
        "train": {"steps": 1000, "optimizer": "adam", "lr": 1e-3, "evaluations": 1},
    },
}


class Outcome(NamedTuple):
    """What an experiment took, its search included, and each method's mean test accuracy."""

    cpu_seconds: float
    accuracy: pd.Series

    def scores(self) -> str:
        """Word the accuracies."""
        return ", ".join(f"{method} {value:.1f}" for method, value in self.accuracy.items())


def once(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Time eight points and five seeds of the example's ERM, searched for each seed and once."""
    experiment = {"extends": "example.first", "methods": ["ERM"], "seeds": list(range(5))}
    for_each = _run(work / "for-each-seed", experiment, search={"budget": 8, "once": False})
    for_all = _run(work / "once", experiment, search={"budget": 8, "once": True})
    yield (
        f"CPU seconds: {for_each.cpu_seconds:.0f} for each seed, {for_all.cpu_seconds:.0f} once: "
        f"{for_all.cpu_seconds / for_each.cpu_seconds:.2f} of that"
    )


def short(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Compare a search of short runs with one of whole runs, in cost and in test accuracy."""
    for name, settings in EXPERIMENTS.items():
        experiment = settings | RIVALS
        whole = _run(work / f"{name}-whole", experiment, SEARCH)
        yield f"{name} with whole runs: {whole.cpu_seconds:.0f} CPU seconds; {whole.scores()}"
        for length in SHORT_LENGTHS:
            brief = _run(work / f"{name}-{length}", experiment, SEARCH | {"length": length})
            cost = brief.cpu_seconds / whole.cpu_seconds
            yield f"  with a length of {length}: {cost:.2f} of that; {brief.scores()}"


def _run(project: Path, experiment: dict[str, Any], search: dict[str, Any]) -> Outcome:
    """Run one experiment in a new project, so that it shares no run with another."""
    init_project(project)
    study = {"experiments": {"e": experiment | {"search": search}}}
    (project / "studies" / "s.yaml").write_text(yaml.safe_dump(study))
    snakemake("s.data", cwd=project)
    before = _cpu_seconds_of_children()
    snakemake("s.e", cwd=project)
    cpu_seconds = _cpu_seconds_of_children() - before

    runs = sfp.load_study("s", project / "results").runs
    accuracy = runs[runs["chosen"]].groupby("method")["accuracy"].mean()
    return Outcome(cpu_seconds, accuracy)


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
