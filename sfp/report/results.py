"""Read the folder that `collect` wrote for an experiment, which results/reference holds too.

Format 2 added to format 1: the `units` and `overlap` of each score in the curves, the breakdowns
and shared units in the answers, and the later keys of `About`. Both are read.
"""

import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd

from sfp.core.files import read_json
from sfp.report.answers import FILE as ANSWERS
from sfp.report.answers import Answers
from sfp.specs.scoring import METRICS
from sfp.specs.study import Experiment

FORMAT = 2
RUN_KEYS = ["method", "seed", "holdout"]
COLUMNS = {
    "runs": [
        *RUN_KEYS,
        *"settings chosen status selection group_labels".split(),
        *METRICS,
        *"empty_groups channels_removed weights_removed split_precision split_recall".split(),
        *"score selected_step steps run seconds device precision threads peak_memory_mb".split(),
        *"sfp torch python commit collapsed selected_on smallest_group removed_leaning".split(),
        *"caveat val_loss".split(),
    ],
    "curves": [
        *RUN_KEYS,
        *"step epoch selected split by group accuracy loss images units overlap".split(),
    ],
    "trace": [*RUN_KEYS, *"step epoch selected quantity layer side value".split()],
    "channels": [*RUN_KEYS, *"layer channel kept ID OOD all".split()],
    "sensitivity": [*RUN_KEYS, *"moment layer channel kept attribute label".split()],
}
TEXT = (
    "method holdout settings status selection group_labels run device precision sfp torch python "
    "commit split by group quantity side collapsed moment caveat"
).split()
FLAGS = ("chosen", "selected", "kept")


class About(TypedDict):
    """The contents of about.json."""

    format: int
    dataset: str
    folder: str  # of the dataset
    methods: list[str]
    selection: str
    holdout: list[str]
    groups: dict[str, list[str]]  # the names, for each `by`
    settings: dict[str, dict[str, str]]  # where the methods differ
    caveats: list[str]  # the dataset's own
    warnings: list[str]  # the caveats that `collect` found
    search_seed: int | None  # if the search ran once
    search_length: float  # of a search's runs, as a share of the final runs'
    tied: list[str]  # methods whose search gave every point the same score
    advice: list[str]  # to the author, and not for print
    left_out: str  # why the experiment did not run
    sampled_curves: bool  # whether a sample of the images scored all but the last evaluation


class Results:
    """One experiment's collected results.

    Args:
        folder: What `collect` wrote. See `absent` for an experiment that has no folder.
        about: In place of the folder's about.json.
    """

    def __init__(self, folder: Path | None, about: About | None = None) -> None:
        self.folder = folder
        self.about = about or _read_about(folder)
        self.methods = self.about["methods"]
        self.left_out = self.about["left_out"]
        self.runs = _read_table(folder, "runs")
        self.chosen = self.runs[self.runs["chosen"]]
        # Version 0.2 did not keep the images' answers.
        self.covers_images = folder is None or (folder / ANSWERS).exists()
        self._tables: dict[str, pd.DataFrame] = {}
        self._runs_of: dict[str, pd.DataFrame] = {}
        self._by_seed: dict[tuple[str, str], pd.Series] = {}

    @classmethod
    def absent(cls, experiment: Experiment, left_out: str = "") -> "Results":
        """Stand in for an experiment that was never collected, for a reason if it is left out."""
        return cls(None, about_of(experiment, left_out))

    @property
    def is_partial(self) -> bool:
        """Whether runs are still to come. An experiment that is left out has none."""
        if self.left_out:
            return False
        if self.folder is None:
            return True
        is_missing = self.chosen["status"] == "missing"
        return bool(is_missing.any())

    @property
    def is_complete(self) -> bool:
        """Whether every run has ended."""
        return not self.left_out and not self.is_partial

    def table(self, name: str) -> pd.DataFrame:
        """Return the curves, trace, channels or sensitivity of the seeds that finished.

        A seed has finished once each of its held-out domains has.
        """
        table = self.stored_table(name)
        keys = ["method", "seed"]
        unfinished = self.chosen[self.chosen["status"] != "done"]
        seeds = pd.MultiIndex.from_frame(table[keys])
        unfinished_seeds = pd.MultiIndex.from_frame(unfinished[keys])
        return table[~seeds.isin(unfinished_seeds)]

    def stored_table(self, name: str) -> pd.DataFrame:
        """Return a table whole, with the finished domains of unfinished seeds too."""
        if name not in self._tables:
            table = _read_table(self.folder, name)
            if name == "curves" and self.about["format"] == 1 and self.covers_images:
                # It counted images. The test set's copies and subjects are the best guide left.
                table["units"] = table["images"] * self.answers.units_per_image()
            self._tables[name] = table
        return self._tables[name]

    @cached_property
    def answers(self) -> Answers:
        """Which test images each chosen run got right."""
        runs_and_methods = zip(self.chosen["run"], self.chosen["method"], strict=True)
        methods = dict(runs_and_methods)
        return Answers(self.folder, methods, self.about["groups"])

    def runs_of(self, method: str) -> pd.DataFrame:
        """Return the runs that a method's figures come from."""
        if method not in self._runs_of:
            is_own = self.chosen["method"] == method
            self._runs_of[method] = self.chosen[is_own]
        return self._runs_of[method]

    def by_seed(self, method: str, column: str) -> pd.Series:
        """Return a column of a method's runs, with one value for each seed."""
        key = (method, column)
        if key not in self._by_seed:
            self._by_seed[key] = seed_means(self.runs_of(method), column)
        return self._by_seed[key]

    def budget(self, method: str) -> int:
        """Return the number of points that a method's search tried."""
        return self._budgets.get(method, 0)

    @cached_property
    def _budgets(self) -> dict[str, int]:
        points = self.runs.groupby("method")["settings"].nunique()
        return dict(points.to_dict())

    def count(self, method: str, status: str) -> int:
        """Count a method's runs that are `done`, `missing`, `diverged` or `collapsed`."""
        return self._counts[method, status]

    @cached_property
    def _counts(self) -> Counter[tuple[str, str]]:
        """The number of chosen runs, by method and status. One that collapsed is `done` too."""
        methods = self.chosen["method"]
        counts = Counter(zip(methods, self.chosen["status"], strict=True))
        has_collapsed = self.chosen["collapsed"] != ""
        for method in methods[has_collapsed]:
            counts[method, "collapsed"] += 1
        return counts


def seed_means(runs: pd.DataFrame, column: str) -> pd.Series:
    """Average a column over held-out domains. A seed that lacks any of them gets NaN."""
    seeds, positions, sizes = np.unique(runs["seed"], return_inverse=True, return_counts=True)
    values = runs[column].to_numpy(dtype=float)
    sums = np.bincount(positions, weights=values)
    return pd.Series(sums / sizes, index=seeds)


def about_of(experiment: Experiment, left_out: str = "") -> About:
    """Return what can be said of an experiment before anything has run."""
    known = {
        "format": FORMAT,
        "dataset": experiment.dataset,
        "methods": list(experiment.methods),
        "selection": experiment.selection,
        "holdout": list(experiment.holdout),
        "search_seed": experiment.search_seed,
        "left_out": left_out,
    }
    return _with_defaults(known)


def _read_about(folder: Path | None) -> About:
    assert folder is not None
    stored = read_json(folder / "about.json", FORMAT)
    about = _with_defaults(stored)
    if about["format"] == 1:
        _separate_advice(about)
    return about


def _with_defaults(known: dict[str, Any]) -> About:
    defaults: dict[str, Any] = {
        "folder": "",
        "selection": "last",
        "holdout": [],
        "groups": {},
        "settings": {},
        "caveats": [],
        "warnings": [],
        "search_seed": None,
        "search_length": 1.0,
        "tied": [],
        "advice": [],
        "left_out": "",
        "sampled_curves": False,
    }
    return cast(About, defaults | known)


def _separate_advice(about: About) -> None:
    """Move what format 1 told the author from its warnings to `advice`."""
    warnings = []
    for warning in about["warnings"]:
        fact, _, settings = warning.partition(", so widen that: ")
        if settings:
            about["advice"].append(f"Widen the searched range of {settings}")
        if warning.startswith("Not used: "):
            about["advice"].append(warning)
        else:
            warnings.append(fact)
    about["warnings"] = warnings


def file_of(name: str) -> str:
    """Return the name of the file that holds a table."""
    return "runs.csv" if name == "runs" else f"{name}.csv.gz"


def _read_table(folder: Path | None, name: str) -> pd.DataFrame:
    """Read a table so that names such as NA and 007 stay text, with every column of today."""
    table = pd.DataFrame()
    # Version 0.1 stored no sensitivity.
    if folder and (name != "sensitivity" or (folder / file_of(name)).exists()):
        numbers = [column for column in COLUMNS[name] if column not in TEXT]
        table = pd.read_csv(
            folder / file_of(name),
            dtype=dict.fromkeys(TEXT, str),
            keep_default_na=False,
            na_values={column: [""] for column in numbers},
        )
    for column in COLUMNS[name]:
        if column not in table:  # an earlier release stored fewer
            table[column] = "" if column in TEXT else math.nan
    types: dict[str, type] = {"seed": int}
    for column in FLAGS:
        if column in table:
            types[column] = bool
    return table.astype(types)
