"""A run's counts to its scores at each evaluation, each with the units that it rests on.

A cell is the images that share an environment, a class and an attribute. Every score is a weighted
mean over cells. Its `units` is the number of independent images that would be as noisy, if the
images of one unit were all right or all wrong together.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from sfp.report.bootstrap import score
from sfp.report.groupings import group_numbers, numbered_groups, stored_groupings
from sfp.specs.scoring import METRICS, Groups
from sfp.store.datasets import Dataset

CELL_KEYS = ("env", "label", "attribute")


def scores_over_training(
    history: pd.DataFrame,
    data: Dataset,
    units: np.ndarray,
) -> pd.DataFrame:
    """Return a row for each evaluation, split and group. A metric is a group of `by` "metric"."""
    groupings = stored_groupings(data)
    parts = []
    for split, split_history in history.groupby("split"):
        rows = data.rows(str(split))
        counts = _SplitCounts(split_history, data, rows, units)
        for by, names in groupings.items():
            scores = counts.by_group(by, names)
            parts.append(scores.assign(split=split, by=by))
        metrics = counts.by_metric()
        parts.append(metrics.assign(split=split, by="metric"))
    return pd.concat(parts, ignore_index=True)


class _SplitCounts:
    """The counts of one split, as arrays of evaluations x cells."""

    def __init__(
        self,
        history: pd.DataFrame,
        data: Dataset,
        rows: np.ndarray,
        units: np.ndarray,
    ) -> None:
        keys = [key for key in CELL_KEYS if key in history]
        self.data = data
        distinct_cells = history[keys].drop_duplicates()
        self.cells = distinct_cells.reset_index(drop=True)
        self.steps, evaluations = np.unique(history["step"], return_inverse=True)
        places = (evaluations, self._cell_numbers(history))

        def spread_out(column: str) -> np.ndarray:
            """Lay a column of the history out as evaluations x cells."""
            shape = (len(self.steps), len(self.cells))
            array = np.zeros(shape)
            array[places] = history[column]
            return array

        # An evaluation may score a sample of each cell, which then stands for the whole cell.
        self.scored = spread_out("count")
        self.full_sizes = self.scored.max(0)
        self.sizes = np.where(self.scored > 0, self.full_sizes, 0)
        self.divisors = self.scored.clip(1)
        stands_for = self.sizes / self.divisors
        self.correct = spread_out("correct") * stands_for
        self.loss = spread_out("loss") * stands_for

        cells = self._cell_numbers(data.index.iloc[rows])
        was_scored = cells >= 0
        scored_units = units[rows[was_scored]]
        self.sharing = _Sharing(
            cells=cells[was_scored],
            units=scored_units,
            cell_count=len(self.cells),
        )

    def _cell_numbers(self, table: pd.DataFrame) -> np.ndarray:
        """Return the cell of each of a table's rows, or -1 for one that was never scored."""
        known = pd.MultiIndex.from_frame(self.cells)
        wanted = pd.MultiIndex.from_frame(table[known.names])
        return np.asarray(known.get_indexer(wanted))

    def by_group(self, by: str, names: list[str]) -> pd.DataFrame:
        """Return the accuracy and the loss of each group that has images."""
        numbers = group_numbers(self.cells, self.data, by, names)
        members = _membership(numbers, len(names))
        sizes = self.sizes @ members
        sizes[sizes == 0] = np.nan

        cell_sizes = members * self.full_sizes[:, None]
        group_sizes = cell_sizes.sum(0).clip(1)
        cell_shares = cell_sizes / group_sizes
        squared_weights = self.sizes**2 / self.divisors
        if_independent = squared_weights @ members / sizes**2
        variance = if_independent + self.sharing.added_variance(cell_shares)

        correct = self.correct @ members
        loss = self.loss @ members
        columns = {
            "accuracy": 100 * (correct / sizes),
            "loss": loss / sizes,
            "images": self.scored @ members,
            "units": 1 / variance,
        }
        index = pd.MultiIndex.from_product(
            [self.steps, names],
            names=["step", "group"],
        )
        flat = {name: array.ravel() for name, array in columns.items()}
        table = pd.DataFrame(flat, index)
        has_images = table["images"] > 0
        return table[has_images].reset_index()

    def by_metric(self) -> pd.DataFrame:
        """Return each metric over groups, in the column `accuracy`."""
        numbers, shares = numbered_groups(self.cells, self.data)
        members = _membership(numbers, len(shares))

        rows = []
        for evaluation, step in enumerate(self.steps):
            for row in self._metrics_at(evaluation, members, shares):
                rows.append({"step": step} | row)
        return pd.DataFrame(rows, columns=["step", "group", "accuracy", "images", "units"])

    def _metrics_at(
        self,
        evaluation: int,
        members: sparse.csc_array,
        train_shares: np.ndarray,
    ) -> list[dict[str, object]]:
        """Return a row for each metric that is known at one evaluation."""
        cell_sizes = self.sizes[evaluation]
        present = cell_sizes @ members > 0
        members = members[:, present]
        shares = train_shares[present]
        if not np.isclose(shares.sum(), 1):  # a sample missed one of the training groups
            shares = np.full(len(shares), np.nan)

        sizes = cell_sizes @ members
        scored = self.scored[evaluation] @ members
        correct = self.correct[evaluation] @ members
        accuracies = 100 * (correct / sizes)
        groups = Groups(
            overall=np.array(np.nan),
            accuracies=accuracies,
            train_shares=shares,
        )

        rows: list[dict[str, object]] = []
        for name in METRICS:
            value = float(score(name, groups))
            if np.isnan(value):  # as is the plain accuracy, which `by_group` gives
                continue
            weights = _group_weights(name, value, groups, scored)
            image_weights = members @ (weights / sizes)
            cell_weights = image_weights * cell_sizes
            row: dict[str, object] = {
                "group": name,
                "accuracy": value,
                "images": scored[weights > 0].sum(),
                "units": self._units(evaluation, cell_weights),
            }
            rows.append(row)
        return rows

    def _units(self, evaluation: int, cell_weights: np.ndarray) -> float:
        """Return the units behind a mean that weighs the cells like this."""
        divisors = self.divisors[evaluation]
        if_independent = np.sum(cell_weights**2 / divisors)
        as_one_score = sparse.csc_array(cell_weights[:, None])
        (added,) = self.sharing.added_variance(as_one_score)
        return float(1 / (if_independent + added))


class _Sharing:
    """The units that have several images, and the share that each has of each cell."""

    def __init__(self, cells: np.ndarray, units: np.ndarray, cell_count: int) -> None:
        cell_sizes = np.bincount(cells, minlength=cell_count)
        unit_sizes = np.bincount(units)
        is_shared = unit_sizes[units] > 1
        cells = cells[is_shared]
        shared_units, rows = np.unique(units[is_shared], return_inverse=True)
        image_shares = 1 / cell_sizes[cells]
        shape = (len(shared_units), cell_count)
        places = (rows, cells)
        self.shares = sparse.csr_array((image_shares, places), shape)
        self.squares = np.bincount(cells, weights=image_shares**2, minlength=cell_count)

    def added_variance(self, weights: sparse.sparray) -> np.ndarray:
        """Return what shared units add to each score's variance, in units of one answer's.

        `weights` is cells x scores. Each pair of images within a unit adds the product of their
        weights, and on average it adds as much when only a sample is scored.
        """
        unit_weights = self.shares @ weights
        together = (unit_weights**2).sum(0)
        apart = self.squares @ weights**2
        return np.asarray(together - apart).clip(0)


def _membership(numbers: np.ndarray, group_count: int) -> sparse.csc_array:
    """Return cells x groups, with a 1 where a cell is in a group. A cell of -1 is in none."""
    (cells,) = np.nonzero(numbers >= 0)
    ones = np.ones(len(cells))
    places = (cells, numbers[cells])
    shape = (len(numbers), group_count)
    return sparse.csc_array((ones, places), shape)


def _group_weights(
    metric: str,
    value: float,
    groups: Groups,
    scored: np.ndarray,
) -> np.ndarray:
    """Return how much of a metric's noise comes from each group, of which so many were scored."""
    if METRICS[metric].is_extreme:
        (deciding,) = np.nonzero(groups.accuracies == value)
        weights = np.zeros(len(scored))
        smallest = deciding[scored[deciding].argmin()]
        weights[smallest] = 1
        return weights

    equal = np.full(len(scored), 1 / len(scored))
    weights = groups.train_shares if metric == "train_weighted" else equal
    # A group near 50% is noisier than the mean's own accuracy would suggest.
    right = groups.accuracies / 100 * scored
    smoothed = (right + 0.5) / (scored + 1)
    mean = weights @ smoothed
    variances = smoothed * (1 - smoothed)
    variance_at_mean = mean * (1 - mean)
    noisiness = np.sqrt(variances / variance_at_mean)
    return np.asarray(weights * noisiness.clip(1))
