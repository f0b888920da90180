"""answers.npz: a bit for each run and test image, and the images' margins that follow from it.

The file holds each test set under its number N: `runsN`, `correctN`, `groupsN`, `sharesN` and
`unit_stepsN`. Format 2 adds `datasetN`, which is equal for test sets that number their units
alike, and `by_NAME_N` for each breakdown.
"""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sfp.core.files import write_atomic
from sfp.report.bootstrap import Bootstrap, Drawn, TestSet, mean_of
from sfp.report.stats import Margins
from sfp.specs.scoring import METRICS

FILE = "answers.npz"


def write_answers(datasets: Sequence[Sequence[TestSet]], folder: Path) -> None:
    """Store the test sets of each dataset: one, or one for each held-out domain."""
    arrays: dict[str, Any] = {}
    number = 0
    for dataset, test_sets in enumerate(datasets):
        for test_set in test_sets:
            own = {"dataset": dataset} | _arrays(test_set)
            for name, array in own.items():
                arrays[f"{name}{number}"] = array
            number += 1
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    write_atomic(folder / FILE, buffer.getvalue())


def _arrays(test_set: TestSet) -> dict[str, Any]:
    """Return what the file holds of one test set, by names that still lack its number."""
    unit_steps = np.diff(test_set.units, prepend=0)  # which compress well
    arrays = {
        "runs": np.array(test_set.runs),
        "correct": np.packbits(test_set.correct, axis=1),
        "groups": test_set.groups,
        "shares": test_set.shares,
        "unit_steps": unit_steps.astype(np.int32),
    }
    for by, numbers in test_set.breakdowns.items():
        arrays[f"by_{by}_"] = numbers
    return arrays


def _test_set(
    stored: np.lib.npyio.NpzFile,
    number: int,
    groupings: Iterable[str],
) -> TestSet:
    """Read one test set, with those of the breakdowns that were stored."""
    groups = stored[f"groups{number}"]
    bits = stored[f"correct{number}"]
    breakdowns = {}
    for by in groupings:
        key = f"by_{by}_{number}"
        if key in stored:
            breakdowns[by] = stored[key]
    return TestSet(
        runs=stored[f"runs{number}"].tolist(),
        correct=np.unpackbits(bits, axis=1, count=len(groups)),
        units=stored[f"unit_steps{number}"].cumsum(),
        groups=groups,
        shares=stored[f"shares{number}"],
        breakdowns=breakdowns,
    )


def _read_datasets(path: Path, groupings: Collection[str]) -> dict[int, list[TestSet]]:
    """Read every test set, by its dataset's number. In format 1, each is a dataset of its own."""
    datasets = defaultdict(list)
    with np.load(path) as stored:
        count = sum(key.startswith("runs") for key in stored)
        for number in range(count):
            dataset = int(stored.get(f"dataset{number}", number))
            test_set = _test_set(stored, number, groupings)
            datasets[dataset].append(test_set)
    return datasets


class Question(NamedTuple):
    """What is asked of the answers: a metric of all test images, or the accuracy by group."""

    metric: str = "accuracy"
    by: str = "all"


class Entry(NamedTuple):
    """A run that enters a mean, with the baseline's run that is subtracted from it, if any."""

    seed: int
    run: str
    baseline_run: str | None

    @property
    def runs(self) -> list[str]:
        """The one or two runs."""
        if self.baseline_run is None:
            return [self.run]
        return [self.run, self.baseline_run]


class Answers:
    """One experiment's answers.

    Args:
        folder: The experiment's collected folder, if it has one.
        methods: The method of each run.
        groups: The names of each breakdown's groups.
    """

    def __init__(
        self,
        folder: Path | None,
        methods: dict[str, str],
        groups: dict[str, list[str]],
    ) -> None:
        self.groups = groups
        self.test_sets: dict[str, TestSet] = {}  # by run
        self._bootstraps: dict[str, Bootstrap] = {}  # by run
        if not folder or not (folder / FILE).exists():  # version 0.2 did not keep them
            return

        for dataset, test_sets in _read_datasets(folder / FILE, groups).items():
            bootstrap = Bootstrap(test_sets, methods, seed=dataset)
            for test_set in test_sets:
                self.test_sets |= dict.fromkeys(test_set.runs, test_set)
                self._bootstraps |= dict.fromkeys(test_set.runs, bootstrap)

    def cover(self, runs: Iterable[str], by: str) -> bool:
        """Say whether these runs' answers were kept, with the groups of this breakdown."""
        for run in runs:
            if run not in self.test_sets:
                return False
            if by != "all" and by not in self.test_sets[run].breakdowns:
                return False
        return True

    def margins(self, entries: Sequence[Entry], question: Question) -> Margins:
        """Return the images' margins of the mean of some runs, for each group of the question.

        Seeds may each have their own draw of the dataset. Those often hold the same test images,
        or the same digits in other colours. So their margins are averaged, and not taken to cancel.
        """
        margins = []
        seed_counts = []
        for alike in self._by_dataset(entries):
            differences = [self._difference(entry, question) for entry in alike]
            is_extreme = METRICS[question.metric].is_extreme
            margins.append(mean_of(differences).margins(is_extreme))
            seeds = {entry.seed for entry in alike}
            seed_counts.append(len(seeds))
        # A group may have no image in some of the draws of a dataset.
        known = np.ma.masked_invalid(np.array(margins))
        averaged = np.ma.average(known, axis=0, weights=seed_counts)
        below, above = np.ma.filled(averaged, np.nan)
        return Margins(below, above)

    def _by_dataset(self, entries: Sequence[Entry]) -> list[list[Entry]]:
        """Split entries so that the seeds in each part were tested on the very same images."""
        datasets_of_seed = defaultdict(set)
        for entry in entries:
            bootstrap = self._bootstraps[entry.run]  # of which each dataset has one
            datasets_of_seed[entry.seed].add(bootstrap)
        parts = defaultdict(list)
        for entry in entries:
            datasets = frozenset(datasets_of_seed[entry.seed])
            parts[datasets].append(entry)
        return list(parts.values())

    def _difference(self, entry: Entry, question: Question) -> Drawn:
        """Return the draws of an entry's run, less those of its baseline if it has one."""
        drawn = self._drawn(entry.run, question)
        if entry.baseline_run is None:
            return drawn
        baseline = self._drawn(entry.baseline_run, question)
        return drawn.less(baseline)

    def _drawn(self, run: str, question: Question) -> Drawn:
        bootstrap = self._bootstraps[run]
        if question.by == "all":
            return bootstrap.metric(run, question.metric)
        group_count = len(self.groups[question.by])
        return bootstrap.breakdown(run, question.by, group_count)

    def units_per_image(self) -> float:
        """Return the share of the test images that count, where copies and subjects count once."""
        shares = []
        for test_set in self.test_sets.values():
            sizes = np.bincount(test_set.units)
            squared_sizes = sizes**2
            shares.append(sizes.sum() / squared_sizes.sum())
        return float(min(shares, default=1))
