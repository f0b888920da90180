"""Read what `collect` wrote. This is also the format of results/reference."""

import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.core.files import read_json
from sfp.report.stats import Estimate, TestSet, estimate, margins
from sfp.specs.scoring import METRICS

FORMAT = 1
_RUN = "method seed holdout"
COLUMNS = {
    name: columns.split()
    for name, columns in {
        "runs": f"{_RUN} settings chosen status selection group_labels {' '.join(METRICS)} "
        "empty_groups channels_removed weights_removed split_precision "
        "split_recall score selected_step steps run seconds device precision threads "
        "peak_memory_mb sfp torch python commit collapsed selected_on smallest_group "
        "removed_leaning caveat",
        "curves": f"{_RUN} step epoch selected split by group accuracy loss images",
        "trace": f"{_RUN} step epoch selected quantity layer side value",
        "channels": f"{_RUN} layer channel kept ID OOD all",
        "sensitivity": f"{_RUN} moment layer channel kept attribute label",
    }.items()
}
TEXT = (
    "method holdout settings status selection group_labels run device precision sfp torch python "
    "commit split by group quantity side collapsed moment caveat"
).split()
TROUBLES = {
    "missing": "not finished",
    "diverged": "diverged and left out",
    "collapsed": "collapsed (at chance, or with an exploded loss) and kept in the mean",
}


class Results:
    """One experiment's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about: dict[str, Any] = read_json(folder / "about.json", FORMAT)
        self.methods: list[str] = self.about["methods"]
        self.runs = self._read("runs", "runs.csv")
        self.chosen = self.runs[self.runs["chosen"]]
        self.covers_images = (folder / "answers.npz").exists()  # version 0.2 did not keep them

    def table(self, name: str) -> pd.DataFrame:
        """Curves, trace or channels, of the seeds whose every held-out domain finished."""
        table = self._read(name, f"{name}.csv.gz")
        keys = ["method", "seed"]
        unfinished = pd.MultiIndex.from_frame(self.chosen[self.chosen["status"] != "done"][keys])
        return table[~pd.MultiIndex.from_frame(table[keys]).isin(unfinished)]

    def by_seed(self, method: str, column: str, baseline: str | None = None) -> pd.Series:
        own = seed_means(self.chosen[self.chosen["method"] == method], column)
        return own - self.by_seed(baseline, column) if baseline else own

    def estimate(
        self, method: str, metric: str, baseline: str | None = None, holdout: str | None = None
    ) -> Estimate:
        """Of a method's score, or of its lead over a baseline, paired by seed and by image."""
        runs = self.chosen if holdout is None else self.chosen[self.chosen["holdout"] == holdout]
        sides = [runs[runs["method"] == name] for name in (method, baseline) if name]
        means = [seed_means(side, metric) for side in sides]
        values = (means[0] - means[1] if baseline else means[0]).dropna()
        result = estimate(values)
        if result.seeds < 2 or not self.covers_images:
            return result
        draws = [self._draws(side[side["seed"].isin(values.index)], metric) for side in sides]
        moved = draws[0] - draws[1] if baseline else draws[0]
        return result.with_images(*margins(result.mean, moved, metric), -100 if baseline else 0)

    def _draws(self, runs: pd.DataFrame, metric: str) -> np.ndarray:
        """Of the mean of these runs, which are one method's."""
        parts = [
            test_set.draws(own, metric, runs["method"].iloc[0])
            for names, test_set in self._test_sets
            if (own := [names.index(run) for run in runs["run"] if run in names])
        ]
        return np.asarray(np.concatenate(parts, 1).mean(1))

    @cached_property
    def _test_sets(self) -> list[tuple[list[str], TestSet]]:
        stored, found = np.load(self.folder / "answers.npz"), []
        for n in range(sum(key.startswith("runs") for key in stored)):
            groups, units = stored[f"groups{n}"], stored[f"unit_steps{n}"].cumsum()
            correct = np.unpackbits(stored[f"correct{n}"], axis=1, count=len(groups))
            test_set = TestSet(correct, groups, units, stored[f"shares{n}"], seed=n)
            found.append((stored[f"runs{n}"].tolist(), test_set))
        return found

    def budget(self, method: str) -> int:
        """The number of points that the method's search tried."""
        return int(self.runs["settings"][self.runs["method"] == method].nunique())

    def count(self, method: str, status: str) -> int:
        """Of the runs that the method's figures would come from."""
        runs = self.chosen[self.chosen["method"] == method]
        found = runs["collapsed"] != "" if status == "collapsed" else runs["status"] == status
        return int(found.sum())

    def _read(self, name: str, file: str) -> pd.DataFrame:
        """Names such as NA and 007 stay text."""
        numbers = {column: [""] for column in COLUMNS[name] if column not in TEXT}
        text = dict.fromkeys(TEXT, str)
        table, path = pd.DataFrame(), self.folder / file
        if name != "sensitivity" or path.exists():
            table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=numbers)
        # An earlier release stored fewer columns.
        absent = [column for column in COLUMNS[name] if column not in table]
        table = table.assign(**{column: "" if column in TEXT else math.nan for column in absent})
        flags = [column for column in ("chosen", "selected", "kept") if column in table]
        return table.astype(dict.fromkeys(flags, bool))


def seed_means(runs: pd.DataFrame, column: str) -> pd.Series:
    """Averaged over held-out domains; NaN for a seed that lacks any of them."""
    values = runs[column].astype(float).groupby(runs["seed"])
    return values.mean().where(values.count() == values.size())


def warnings_for(results: dict[str, Results], methods: Any = (), brief: bool = False) -> list[str]:
    """What a reader must know before trusting anything drawn from these experiments."""
    notes = [caveat for each in results.values() for caveat in each.about["caveats"]]
    where: dict[str, list[str]] = {}
    troubles = {status: Counter[str]() for status in TROUBLES}
    for name, each in results.items():
        shown = [method for method in each.methods if not methods or method in methods]
        for status, counts in troubles.items():
            counts += Counter({method: each.count(method, status) for method in shown})
        own = [*each.about.get("warnings", []), *_of_comparing(each), *_of_methods(each, shown)]
        for note in own:
            note = note.partition(", so widen that")[0] if brief else note  # the summary says which
            where.setdefault(note, []).append(name)
    for note, names in where.items():  # said once, and with no names if it is true of all
        notes.append(note if len(names) == len(results) else f"{first_few(names)}: {note}")
    for status in filter(troubles.get, TROUBLES):
        listed = ", ".join(f"{method} {count}" for method, count in troubles[status].items())
        notes.append(f"Runs {TROUBLES[status]}: {listed}")
    if any(each.about["selection"] == "oracle" for each in results.values()):
        notes.append("Oracle selection: chosen on test data")
    return list(dict.fromkeys(notes))


def _of_comparing(results: Results) -> list[str]:
    """What makes a difference between its methods unfair."""
    budgets = {method: results.budget(method) for method in results.methods}
    done, notes = results.chosen[results.chosen["status"] == "done"], list[str]()
    if len(budgets) < 2:
        return notes
    if max(budgets.values()) <= 1:
        notes.append("No tuning in this experiment: a lead may be due to its fixed settings")
    elif len(set(budgets.values())) > 1:
        points = ", ".join(f"{method} {count}" for method, count in budgets.items())
        notes.append(f"Unequal tuning, in points searched: {points}")
    for column, word in (("precision", "precisions"), ("device", "devices"), ("sfp", "releases")):
        if len(found := sorted(set(done[column]))) > 1:
            notes.append(f"Compares runs across {word}: {first_few(found)}")
    return notes


def _of_methods(results: Results, methods: list[str]) -> list[str]:
    runs, notes = results.chosen[results.chosen["method"].isin(methods)], []
    noted = runs[runs["caveat"] != ""]
    for (method, caveat), own in noted.groupby(["method", "caveat"], sort=False):
        total = int((runs["method"] == method).sum())
        notes.append(f"{method} {caveat}" + f" ({len(own)} of {total} runs)" * (len(own) < total))
    return notes


def interval_note(results: dict[str, Results]) -> str:
    older = [name for name, each in results.items() if not each.covers_images]
    if older and len(older) == len(results):
        return "95% intervals over seeds alone, since the test images' answers were not kept"
    exception = f" (over seeds alone in {first_few(older)})" if older else ""
    return f"95% intervals over seeds and test images{exception}"
