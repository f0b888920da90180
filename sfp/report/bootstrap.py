"""How much a score owes to the luck of the test images, by a Bayesian bootstrap of their units.

A unit is what was sampled independently: an image with its copies, or all images of one subject.
Each draw gives every unit a random weight, the same for every run, so differences are paired.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sfp.report.stats import Margins
from sfp.specs.scoring import METRICS, Groups

DRAWS = 1000
AT_ONCE = 5_000_000  # numbers in one array, which bounds the memory
LEAST_SHAPE = 0.2  # of a weight's gamma distribution


@dataclass
class TestSet:
    """Which test images each run got right."""

    __test__ = False  # pytest would take it for a test

    runs: list[str]
    correct: np.ndarray  # runs x images
    units: np.ndarray  # each image's, numbered from 0
    groups: np.ndarray  # each image's group as the metrics see it, numbered from 0, or -1
    shares: np.ndarray  # of each of those groups in the training data
    breakdowns: dict[str, np.ndarray] = field(default_factory=dict)  # like `groups`, for each `by`

    def numbers_by(self, by: str) -> np.ndarray:
        """Return each image's group in a breakdown."""
        if by == "all":
            return np.zeros_like(self.groups)
        return self.breakdowns[by]


class Drawn(NamedTuple):
    """Scores on the test images as they are, and in each draw."""

    value: np.ndarray  # a score for each group; NaN for a group without images
    draws: np.ndarray  # draws x groups

    def less(self, other: "Drawn") -> "Drawn":
        """Return the paired difference."""
        return Drawn(
            value=self.value - other.value,
            draws=self.draws - other.draws,
        )

    def margins(self, is_extreme: bool = False) -> Margins:
        """Return how far each group's 95% interval reaches below and above its value."""
        moves = self.draws - self.value
        if is_extreme:
            # The worst of noisy groups is too low, and lower still in each draw. So the draws are
            # mirrored, and cut further out, which benchmarks/intervals.py shows to suffice.
            reach = np.quantile(np.abs(moves), 0.99, axis=0)
            return Margins(reach, reach)
        down, up = np.quantile(moves, [0.025, 0.975], axis=0)
        return Margins(
            below=np.maximum(-down, 0),
            above=np.maximum(up, 0),
        )


def mean_of(parts: Sequence[Drawn]) -> Drawn:
    """Average each group's scores over those parts that have images of it."""
    has_images = [np.isfinite(part.value) for part in parts]
    counts = np.sum(has_images, axis=0, dtype=float)
    counts[counts == 0] = np.nan
    value = sum(np.nan_to_num(part.value) for part in parts)
    draws = sum(np.nan_to_num(part.draws) for part in parts)
    return Drawn(
        value=value / counts,
        draws=draws / counts,
    )


class _Sums(NamedTuple):
    """Weighted answers, scaled so that a group weighs about as much as it has units."""

    right: np.ndarray  # draws x runs x groups
    total: np.ndarray  # draws x 1 x groups

    def accuracies(
        self,
        runs: list[int],
        imagined: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return these runs' accuracies, once each group has gained an imagined image.

        That image is right or wrong by a coin. So four right answers of four still leave doubt,
        as in the mid-p interval. `imagined` is its mean weight.
        """
        weights = rng.standard_gamma(imagined, self.total.shape)
        is_right = rng.random(self.total.shape) < 0.5
        imagined_right = np.where(is_right, weights, 0)
        right = self.right[:, runs] + imagined_right
        total = self.total + weights + 1e-12
        return np.asarray(100 * right / total)


class _Tally:
    """A test set's answers, summed for each unit within each group."""

    def __init__(self, test_set: TestSet, groups: np.ndarray, unit_count: int) -> None:
        known = groups >= 0
        units = test_set.units[known]
        known_groups = groups[known]
        group_count = groups.max(initial=-1) + 1

        def summed(values: np.ndarray) -> sparse.csr_array:
            """Sum a value for each image into units x groups."""
            known_values = values[known].astype(np.float32)
            places = (units, known_groups)
            shape = (unit_count, group_count)
            return sparse.csr_array((known_values, places), shape)

        images = summed(np.ones(len(groups)))
        right = [summed(answers) for answers in test_set.correct]
        # A row for each unit. The columns are each run's groups, and then those of all images.
        self.matrix = sparse.hstack([*right, images], "csc")
        self.run_count = len(right)
        self.units = (images > 0).sum(0)  # of each group
        self.images = images.sum(0)  # of each group, or NaN for none
        self.images[self.images == 0] = np.nan
        right_by_run = [each.sum(0) for each in right]
        right_counts = np.array(right_by_run, float)
        self.accuracies = 100 * right_counts / self.images  # runs x groups
        distinct_units = len(np.unique(units))
        self.groups_per_unit = self.units.sum() / max(distinct_units, 1)

        # Under a plain bootstrap, a group of n varies too little by about (n - 1) / (n + 1).
        # Weights of a smaller shape vary more, which makes up for that.
        self.shapes = np.ones(unit_count, np.float32)
        wanted = 1 - 2 / self.units[known_groups]
        allowed = wanted.clip(LEAST_SHAPE).astype(np.float32)
        np.minimum.at(self.shapes, units, allowed)

    def sums(self, weighted: np.ndarray) -> _Sums:
        """Unfold the product of some draws' weights and `matrix`."""
        draw_count = len(weighted)
        group_count = len(self.units)
        unfolded = weighted.reshape(draw_count, self.run_count + 1, group_count)
        scaled = unfolded * self.units / self.images
        return _Sums(
            right=scaled[:, :-1],
            total=scaled[:, -1:],
        )


class _Batch(NamedTuple):
    """Some of the draws: as many as fit in memory together."""

    number: int
    size: int


class Bootstrap:
    """Draws of test sets that number their units alike, such as one dataset's held-out domains.

    A subject who is seen in several of them has one weight in all, and so counts once.

    Args:
        test_sets: The test sets. No run is in two of them.
        methods: The method of each run. One method's runs share their imagined images.
        seed: The seed of the draws.
    """

    def __init__(
        self,
        test_sets: list[TestSet],
        methods: dict[str, str],
        seed: int = 0,
    ) -> None:
        self.test_sets = test_sets
        self.methods = methods
        self.seed = seed
        self._by_breakdown: dict[str, dict[str, Drawn]] = {}

    def metric(self, run: str, name: str) -> Drawn:
        """Return the draws of one of a run's metrics, as a single group."""
        if name == "accuracy":  # which needs no pass over the groups
            return self.breakdown(run, by="all", group_count=1)
        return self._metrics[name][run]

    def breakdown(self, run: str, by: str, group_count: int) -> Drawn:
        """Return the draws of a run's accuracy on each group of a breakdown."""
        if by not in self._by_breakdown:
            self._by_breakdown[by] = self._draw_breakdown(by)
        value, draws = self._by_breakdown[by][run]
        absent = group_count - len(value)  # the last groups, if the test set has none of them
        at_the_end = (0, absent)
        unpadded = (0, 0)
        value = np.pad(value, at_the_end, constant_values=np.nan)
        draws = np.pad(draws, (unpadded, at_the_end), constant_values=np.nan)
        return Drawn(value, draws)

    def _draw_breakdown(self, by: str) -> dict[str, Drawn]:
        """Return the draws of every run's accuracies in a breakdown."""
        groups = [each.numbers_by(by) for each in self.test_sets]
        tallies = self._tallies(groups)
        batches = defaultdict(list)
        for batch in _batches(tallies):
            all_sums = self._sums(tallies, batch)
            for test_set, sums in zip(self.test_sets, all_sums, strict=True):
                for method, rows in self._rows_by_method(test_set).items():
                    rng = self._luck(method, batch)
                    scores = sums.accuracies(rows, imagined=1, rng=rng)
                    for column, row in enumerate(rows):
                        run = test_set.runs[row]
                        batches[run].append(scores[:, column])

        found = {}
        for test_set, tally in zip(self.test_sets, tallies, strict=True):
            for run, value in zip(test_set.runs, tally.accuracies, strict=True):
                draws = np.concatenate(batches[run])
                found[run] = Drawn(value, draws)
        return found

    @cached_property
    def _metrics(self) -> dict[str, dict[str, Drawn]]:
        """The draws of every metric of every run, which one pass over the groups gives."""
        as_one_group = [each.numbers_by("all") for each in self.test_sets]
        metric_groups = [each.groups for each in self.test_sets]
        wholes = self._tallies(as_one_group)
        parts = self._tallies(metric_groups)
        batches = defaultdict(list)
        for batch in _batches(parts):
            overall = self._sums(wholes, batch)
            by_group = self._sums(parts, batch)
            for number, test_set in enumerate(self.test_sets):
                scored = self._score(
                    test_set,
                    tally=parts[number],
                    overall=overall[number],
                    by_group=by_group[number],
                    batch=batch,
                )
                for metric, run, draws in scored:
                    batches[metric, run].append(draws)

        found: dict[str, dict[str, Drawn]] = {metric: {} for metric in METRICS}
        for test_set, whole, part in zip(self.test_sets, wholes, parts, strict=True):
            actual = Groups(
                overall=whole.accuracies[:, 0],
                accuracies=part.accuracies,
                train_shares=test_set.shares,
            )
            for metric in METRICS:
                values = score(metric, actual)
                for run, value in zip(test_set.runs, values, strict=True):
                    draws = np.concatenate(batches[metric, run])
                    found[metric][run] = Drawn(
                        value=np.array([value]),
                        draws=draws[:, None],
                    )
        return found

    def _score(
        self,
        test_set: TestSet,
        tally: _Tally,
        overall: _Sums,
        by_group: _Sums,
        batch: _Batch,
    ) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yield each metric and run, with its scores in one batch of draws."""
        # Over many groups, a whole imagined image in each would pull their mean towards 50.
        shared_out = tally.groups_per_unit / max(len(tally.units), 1)
        imagined_weights = {True: 1, False: shared_out}  # by whether the metric is an extreme
        for method, rows in self._rows_by_method(test_set).items():
            drawn = {}  # for extremes, and for the other metrics
            for is_extreme, imagined in imagined_weights.items():
                rng = self._luck(method, batch)
                whole = overall.accuracies(rows, imagined=1, rng=rng)
                accuracies = by_group.accuracies(rows, imagined, rng)
                drawn[is_extreme] = Groups(
                    overall=whole[..., 0],
                    accuracies=accuracies,
                    train_shares=test_set.shares,
                )
            for name, metric in METRICS.items():
                scores = score(name, drawn[metric.is_extreme])
                for column, row in enumerate(rows):
                    run = test_set.runs[row]
                    yield name, run, scores[:, column]

    def _tallies(self, groups: list[np.ndarray]) -> list[_Tally]:
        """Tally each test set by its own array of `groups`."""
        last_unit = max(each.units.max() for each in self.test_sets)
        tallies = []
        for test_set, numbers in zip(self.test_sets, groups, strict=True):
            tally = _Tally(test_set, numbers, unit_count=1 + last_unit)
            tallies.append(tally)
        return tallies

    def _sums(self, tallies: list[_Tally], batch: _Batch) -> list[_Sums]:
        """Draw the units' weights, and sum each test set's answers under them."""
        wanted_shapes = [tally.shapes for tally in tallies]
        shapes = np.min(wanted_shapes, axis=0)
        rng = np.random.default_rng([self.seed, batch.number])
        weighted: list[list[np.ndarray]] = [[] for _ in tallies]
        unit_count = len(shapes)
        for size in _portions(batch.size, unit_count):
            gammas = rng.standard_gamma(shapes, (size, unit_count), np.float32)
            weights = gammas / shapes  # whose mean is 1
            for portions, tally in zip(weighted, tallies, strict=True):
                portions.append(weights @ tally.matrix)

        sums = []
        for portions, tally in zip(weighted, tallies, strict=True):
            all_draws = np.concatenate(portions)
            sums.append(tally.sums(all_draws))
        return sums

    def _rows_by_method(self, test_set: TestSet) -> dict[str, list[int]]:
        """Return the rows of `correct` that hold each method's runs."""
        rows = defaultdict(list)
        for row, run in enumerate(test_set.runs):
            method = self.methods[run]
            rows[method].append(row)
        return rows

    def _luck(self, method: str, batch: _Batch) -> np.random.Generator:
        """Return the source of a method's imagined images, whatever else is drawn."""
        method_code = zlib.crc32(method.encode())
        return np.random.default_rng([self.seed, method_code, batch.number])


def score(metric: str, groups: Groups) -> np.ndarray:
    """Return a metric. Where no image has a group, only the plain accuracy is known."""
    if metric != "accuracy" and groups.accuracies.shape[-1] == 0:
        return np.full_like(groups.overall, np.nan)
    return METRICS[metric].of(groups)


def _batches(tallies: list[_Tally]) -> list[_Batch]:
    """Split the draws so that each batch's sums for these tallies fit in memory."""
    width = sum(tally.matrix.shape[1] for tally in tallies)
    sizes = _portions(DRAWS, width)
    return [_Batch(number, size) for number, size in enumerate(sizes)]


def _portions(draws: int, width: int) -> list[int]:
    """Split a number of draws, each of `width` numbers, into portions that fit in memory."""
    most = max(1, AT_ONCE // max(width, 1))
    starts = range(0, draws, most)
    return [min(most, draws - start) for start in starts]
