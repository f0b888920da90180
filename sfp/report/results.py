"""Read what `collect` wrote. This is also the format of results/reference."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.core.files import read_json

FORMAT = 1
_RUN = "method seed holdout"
COLUMNS = {
    name: columns.split()
    for name, columns in {
        "runs": f"{_RUN} settings chosen status selection group_labels accuracy group_mean "
        "train_weighted worst_group empty_groups channels_removed weights_removed split_precision "
        "split_recall score selected_step steps run seconds device precision threads "
        "peak_memory_mb sfp torch python commit collapsed selected_on",
        "curves": f"{_RUN} step epoch selected split by group accuracy loss",
        "trace": f"{_RUN} step epoch selected quantity layer side value",
        "channels": f"{_RUN} layer channel kept ID OOD all",
        "sensitivity": f"{_RUN} moment layer channel kept attribute label",
    }.items()
}
TEXT = (
    "method holdout settings status selection group_labels run device precision sfp torch python "
    "commit split by group quantity side collapsed moment"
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

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self._read("runs", "runs.csv")

    @cached_property
    def chosen(self) -> pd.DataFrame:
        return self.runs[self.runs["chosen"]]

    def table(self, name: str) -> pd.DataFrame:
        """Curves, trace or channels, of the seeds whose every held-out domain finished."""
        table = self._read(name, f"{name}.csv.gz")
        keys = ["method", "seed"]
        unfinished = pd.MultiIndex.from_frame(self.chosen[self.chosen["status"] != "done"][keys])
        return table[~pd.MultiIndex.from_frame(table[keys]).isin(unfinished)]

    def by_seed(self, method: str, column: str) -> pd.Series:
        return seed_means(self.chosen[self.chosen["method"] == method], column)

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


def warnings_for(results: dict[str, Results], methods: tuple[str, ...] = ()) -> list[str]:
    """What a reader must know before trusting anything drawn from these experiments."""
    notes = [caveat for each in results.values() for caveat in each.about["caveats"]]
    for name, each in results.items():
        prefix = f"{name}: " if len(results) > 1 else ""
        notes += [prefix + note for note in each.about.get("warnings", [])]
    for status, words in TROUBLES.items():
        counts: dict[str, int] = {}
        for each in results.values():
            for method in each.about["methods"]:
                if (not methods or method in methods) and (count := each.count(method, status)):
                    counts[method] = counts.get(method, 0) + count
        if counts:
            notes.append(f"Runs {words}: " + ", ".join(f"{m} {n}" for m, n in counts.items()))
    if any(each.about["selection"] == "oracle" for each in results.values()):
        notes.append("Oracle selection: chosen on test data")
    return list(dict.fromkeys(notes))
