"""One model's answers to labelled images, with the slices in which it fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from PIL import Image

from sfp.audit.slices import WEAK_HEAD, Slice, find_slices
from sfp.core.files import digest
from sfp.deploy.scores import accuracy
from sfp.methods.base.heads import Folds
from sfp.methods.wla import WEAK


@dataclass(frozen=True)
class Examined:
    """Labelled images, with a model's answers.

    Slices are sought in one half of the images, and tested in the other. Copies, and one subject's
    images, fail together. So they stay in one half, copies are searched once, and one image tests
    for its whole unit.

    Attributes:
        images: A row for each, with its `path`, `label`, `predicted`, `correct`, `content` and
            `unit`, and whichever other roles the source has.
        columns: Whatever else is known of each image.
        views: The features `content`, `surface` and `layout`.
        picture: Opens the image of a row.
        warnings: What a reader of the report should know first.
    """

    images: pd.DataFrame
    columns: pd.DataFrame
    views: dict[str, np.ndarray]
    picture: Callable[[int], Image.Image]
    warnings: list[str]

    @cached_property
    def in_first_half(self) -> np.ndarray:
        """Whether each image is in the searched half. Its name and its row do not decide that."""
        if "subject" in self.images:
            keys = self.images["subject"].tolist()
        else:
            keys = self.views["surface"].round(4).tolist()
        hashes = [int(digest(key), 16) for key in keys]
        is_even = pd.Series([number % 2 == 0 for number in hashes])
        by_unit = is_even.groupby(self.images["unit"])
        return np.asarray(by_unit.transform("first"))

    @property
    def searched(self) -> np.ndarray:
        """Whether each image is one in which slices are sought."""
        is_copy = self.images["content"].duplicated().to_numpy()
        return np.asarray(self.in_first_half & ~is_copy)

    @property
    def tested(self) -> np.ndarray:
        """Whether each image is one on which slices are tested."""
        repeats_a_unit = self.images["unit"].duplicated().to_numpy()
        return np.asarray(~self.in_first_half & ~repeats_a_unit)

    @cached_property
    def tried_slices(self) -> list[Slice]:
        """Every slice that the search suggested, confirmed or not."""
        labels, _ = pd.factorize(self.images["label"], sort=True)
        wrong = ~self.images["correct"].to_numpy()
        ease = _ease(self.views["content"], labels)
        views = self.views | {WEAK_HEAD: ease}
        return find_slices(views, labels, wrong, self.searched, self.tested)

    @cached_property
    def slices(self) -> list[Slice]:
        """The confirmed slices, the worst first."""
        confirmed = [each for each in self.tried_slices if each.confirmed]
        return sorted(confirmed, key=self._least_gap, reverse=True)

    @property
    def slice_numbers(self) -> np.ndarray:
        """Each image's slice, where 1 is the worst and 0 is none."""
        numbers = np.zeros(len(self.images), int)
        for number, each in enumerate(self.slices, start=1):
            numbers[each.members] = number
        return numbers

    def _least_gap(self, found: Slice) -> float:
        """Return how far a slice's interval lies below the accuracy of its classes."""
        score = accuracy(self.images[found.members & self.tested])
        expected_accuracy = 100 * (1 - found.expected)
        return float(expected_accuracy - score["ci_high"])


def _ease(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, as a view of one column, a weak head's log probability of each image's label.

    The images that it misses contradict whatever is easiest to learn.
    """
    rows = np.arange(len(labels))
    class_count = labels.max() + 1
    folds = Folds(features, labels, rows, class_count, seed=0)
    logits = folds.held_out_logits(WEAK)
    log_probabilities = logits.log_softmax(dim=1).numpy()
    return np.asarray(log_probabilities[rows, labels, None])
