"""The metrics and the selection rules, as tables of functions: add one here and nowhere else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from sfp.specs.base import one_of

ID, OOD, SUSPECT = 0, 1, 2  # the sides of a split; a suspect is probably mislabelled
SMALL_CELL = 5  # images at which a cell counts half as much as a large one
SMALL_SIDE = 20  # and at which the OOD side does


@dataclass(frozen=True)
class Groups:
    """Accuracies in percent. Any leading axes are kept, so that many resamples score at once."""

    overall: np.ndarray  # over images, with those that are in no group
    accuracies: np.ndarray  # the last axis is over the groups that have images
    train_shares: np.ndarray  # of each group in the training data; NaN if some are left out


@dataclass(frozen=True)
class Metric:
    """A way to sum up the accuracies of groups."""

    title: str
    of: Callable[[Groups], np.ndarray]
    is_extreme: bool = False  # one group decides it, so its interval must allow for chance picks


METRICS = {
    "accuracy": Metric("Accuracy", lambda groups: groups.overall),
    "group_mean": Metric("Group mean", lambda groups: groups.accuracies.mean(-1)),
    "train_weighted": Metric(
        "Train-weighted", lambda groups: groups.accuracies @ groups.train_shares
    ),
    "worst_group": Metric("Worst group", lambda groups: groups.accuracies.min(-1), is_extreme=True),
}
MetricName = Annotated[str, one_of("metric", METRICS)]


@dataclass(frozen=True)
class Counts:
    """Right answers, with an entry for each image or for each set of images that are alike."""

    correct: np.ndarray
    count: np.ndarray
    label: np.ndarray
    part: np.ndarray  # what the rule `reads`: a group, -1 if that is unknown; or a side

    def where(self, chosen: np.ndarray) -> "Counts":
        """Return the chosen entries alone."""
        return Counts(
            self.correct[chosen], self.count[chosen], self.label[chosen], self.part[chosen]
        )

    def accuracies_by(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each key that occurs, its accuracy in percent and its number of images."""
        sizes = np.bincount(keys, self.count)
        correct = np.bincount(keys, self.correct)
        occurs = sizes > 0
        return 100 * correct[occurs] / sizes[occurs], sizes[occurs]


def accuracy(counts: Counts) -> float:
    """Return the accuracy over images."""
    return 100 * float(counts.correct.sum()) / float(counts.count.sum())


def group_mean(counts: Counts) -> float:
    """Return the mean of the groups' accuracies."""
    accuracies, _ = counts.accuracies_by(counts.part)
    return float(accuracies.mean())


def worst_group(counts: Counts) -> float:
    """Return the lowest of the groups' accuracies."""
    accuracies, _ = counts.accuracies_by(counts.part)
    return float(accuracies.min())


def side_mean(counts: Counts) -> float:
    """Return the mean of the accuracies on the ID and the OOD side."""
    judged = counts.where(counts.part != SUSPECT)
    return group_mean(judged) if len(judged.label) else np.nan


def cell_mean(counts: Counts) -> float:
    """Return the mean over cells of class x side, in which a few images cannot outvote many."""
    inside = counts.where(counts.part == ID)
    outside = counts.where(counts.part == OOD)
    if not inside.count.any() or not outside.count.any():
        return accuracy(counts)
    outside_images = outside.count.sum()
    outside_share = 0.5 * outside_images / (outside_images + SMALL_SIDE)
    return float((1 - outside_share) * _class_mean(inside) + outside_share * _class_mean(outside))


def _class_mean(side: Counts) -> float:
    """Return the mean over classes, in which a class of very few images counts for less."""
    accuracies, sizes = side.accuracies_by(side.label)
    return float(np.average(accuracies, weights=sizes / (sizes + SMALL_CELL)))


@dataclass(frozen=True)
class Rule:
    """A way to choose among a run's steps, and among the points of a sweep."""

    score: Callable[[Counts], float]
    reads: Literal["labels", "groups", "sides"] = "labels"  # sides are those of a found split
    split: str = "val"
    chooses_a_step: bool = True  # otherwise the last stands, and the score decides a sweep alone

    def of(self, counts: Counts, training_labels: np.ndarray) -> float:
        """Return the score, or NaN if these images cannot decide."""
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
