"""Plans that owe nothing to what has been run or configured in this checkout."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from sfp.planning.project import read_plan

STUDIES = ["authors", "paper", "paper_cpu", "quick", "ranking", "real", "shortcuts"]

_EMPTY = TemporaryDirectory()
(Path(_EMPTY.name) / "config.yaml").write_text("download: false")


@cache
def shipped_plan():
    """Return the shipped studies, in a project with no results."""
    return read_plan(Path(_EMPTY.name))


def plan_with(top=None, **experiment):
    """Return a plan whose study `s` has one experiment `e`, with these changes."""
    base = {"dataset": "fcmnist_5k", "methods": ["ERM"], "train": {"steps": 5}}
    study = {"studies": {"s": {"experiments": {"e": base | experiment}}}}
    return read_plan(Path(_EMPTY.name), [study, top or {}])


def first_runs(**experiment):
    """Return the first seed's run of each trial of that experiment."""
    return [trial.runs[0] for trial in plan_with(**experiment).trials("s", "e")]
