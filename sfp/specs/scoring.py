"""The metrics and the selection rules, as tables of functions: add one here and nowhere else."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from sfp.specs.base import one_of

ID, OOD, SUSPECT = 0, 1, 2  # the sides of a split; a suspect is probably mislabelled
SMALL_CELL = 5  # images at which a cell counts half as much as a large one
SMALL_SIDE = 20  # and at which the OOD side does


class Groups(NamedTuple):
    """Accuracies in percent. Any leading axes are kept, so that many resamples score at once."""

    overall: np.ndarray  # over images, with those that are in no group
    accuracies: np.ndarray  # the last axis is over the groups that have images
    train_shares: np.ndarray  # of each group in the training data; NaN if some are left out


class Metric(NamedTuple):
    title: str
    of: Callable[[Groups], np.ndarray]
    is_extreme: bool = False  # one group decides it, so its interval must allow for chance picks


METRICS = {
    "accuracy": Metric("Accuracy", lambda groups: groups.overall),
    "group_mean": Metric("Group mean", lambda groups: groups.accuracies.mean(-1)),
    "train_weighted": Metric(
        "Train-weighted", lambda groups: groups.accuracies @ groups.train_shares
    ),
    "worst_group": Metric("Worst group", lambda groups: groups.accuracies.min(-1), True),
}
MetricName = Annotated[str, one_of("metric", METRICS)]


class Counts(NamedTuple):
    """An entry for each image, or for each set of images that are alike in these."""

    correct: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    label: np.ndarray
    part: np.ndarray  # what the rule `reads`: a group, -1 if that is unknown; or a side

    def where(self, chosen: np.ndarray) -> "Counts":
        return Counts(*(values[chosen] for values in self))

    def accuracies_by(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each key that occurs, its accuracy in percent and its number of images."""
        sizes = np.bincount(keys, self.count)
        return 100 * np.bincount(keys, self.correct)[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]


def accuracy(counts: Counts) -> float:
    return 100 * float(counts.correct.sum()) / float(counts.count.sum())


def group_mean(counts: Counts) -> float:
    return float(counts.accuracies_by(counts.part)[0].mean())


def worst_group(counts: Counts) -> float:
    return float(counts.accuracies_by(counts.part)[0].min())


def side_mean(counts: Counts) -> float:
    judged = counts.where(counts.part != SUSPECT)
    return group_mean(judged) if len(judged.label) else np.nan


def cell_mean(counts: Counts) -> float:
    """The mean over cells of class x side, where a few images cannot outvote many."""
    inside, outside = (counts.where(counts.part == side) for side in (ID, OOD))
    if not (inside.count.any() and outside.count.any()):
        return accuracy(counts)

    def over_classes(side: Counts) -> float:
        accuracies, sizes = side.accuracies_by(side.label)
        return float(np.average(accuracies, weights=sizes / (sizes + SMALL_CELL)))

    share = 0.5 * outside.count.sum() / (outside.count.sum() + SMALL_SIDE)
    return float((1 - share) * over_classes(inside) + share * over_classes(outside))


class Rule(NamedTuple):
    score: Callable[[Counts], float]
    reads: str = "labels"  # or "groups", which takes group labels; or "sides", of a found split
    split: str = "val"
    chooses_a_step: bool = True  # otherwise the last stands, and the score decides a sweep alone

    def of(self, counts: Counts, training_labels: np.ndarray) -> float:
        """The score, or NaN if these images cannot decide."""
        if self.reads == "groups":
            counts = counts.where(counts.part >= 0)
            if not np.isin(training_labels, counts.label).all():
                return np.nan  # a model that never names the absent class would look perfect
        return self.score(counts) if len(counts.label) else np.nan


RULES = {
    "last": Rule(accuracy, chooses_a_step=False),
    "val_accuracy": Rule(accuracy),
    "val_group_mean": Rule(group_mean, reads="groups"),
    "val_worst_group": Rule(worst_group, reads="groups"),
    "val_split": Rule(side_mean, reads="sides"),
    "val_cells": Rule(cell_mean, reads="sides"),
    "oracle": Rule(accuracy, split="test"),
}
Selection = Annotated[str, one_of("value", RULES)]
