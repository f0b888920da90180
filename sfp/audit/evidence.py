"""Whether held-out images show that a model's worst group is better, and no class harmed.

In a group, each image has one of four outcomes: both models are right, only the old, only the new,
or neither. Plausible accuracies are drawn from the Dirichlet posterior of those four shares, under
Jeffreys' prior. That keeps the two models paired, leaves a small group uncertain, and allows for
not knowing which group is the worst.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

LEVEL = 0.05  # of the test of the worst group; and of the tests of harm, over all classes
PRIOR = 0.5  # images imagined for each outcome
DRAWS = 4000


@dataclass(frozen=True)
class GroupScore:
    """Both models' accuracy on one group, in percent."""

    label: str
    attribute: str
    images: int
    old: float
    new: float

    @property
    def name(self) -> str:
        """The group, in words."""
        return f"{self.label} with {self.attribute}"


@dataclass(frozen=True)
class Evidence:
    """What some held-out images say of a new model.

    Attributes:
        groups: The scores of the groups that they hold.
        worst_old: The old model's accuracy on its worst group.
        worst_new: The new model's on its own worst group, which may be another.
        least_gain: The gain in that accuracy exceeds this, with 95% probability.
        most_gain: The gain is below this, with 95% probability.
        harmed: The classes that are clearly worse off.
        accuracy_old: The old model's accuracy on all the images.
        accuracy_new: The new model's.
    """

    groups: list[GroupScore]
    worst_old: float
    worst_new: float
    least_gain: float
    most_gain: float
    harmed: list[str]
    accuracy_old: float
    accuracy_new: float

    @property
    def shows_a_repair(self) -> bool:
        """Whether the worst group is clearly better, and no class is clearly harmed."""
        return self.least_gain > 0 and not self.harmed


@dataclass(frozen=True)
class _Draws:
    """Plausible accuracies of both models on one set of images, in percent and in pairs."""

    old: np.ndarray
    new: np.ndarray

    @property
    def changes(self) -> np.ndarray:
        return np.asarray(self.new - self.old)


def weigh(images: pd.DataFrame) -> Evidence:
    """Weigh a new model against an old one, over the groups of some held-out images.

    Args:
        images: A row for each, with its `label`, `attribute` and `unit`, and whether the `old`
            and the `new` model got it right.
    """
    rng = np.random.RandomState(0)
    harm_level = LEVEL / images["label"].nunique()
    scores = []
    draws = []
    harmed = []
    for label, members in images.groupby("label"):
        groups = [group for _, group in members.groupby("attribute")]
        own_scores = [_score(group) for group in groups]
        own_draws = [_draw(group, rng) for group in groups]
        whole_class = _draw(members, rng)
        if _is_harmed(own_scores, own_draws, whole_class, harm_level):
            harmed.append(label)
        scores += own_scores
        draws += own_draws

    worst_old = np.min([each.old for each in draws], axis=0)
    worst_new = np.min([each.new for each in draws], axis=0)
    gains = worst_new - worst_old
    least_gain, most_gain = np.quantile(gains, [LEVEL, 1 - LEVEL])
    return Evidence(
        groups=scores,
        worst_old=min(score.old for score in scores),
        worst_new=min(score.new for score in scores),
        least_gain=float(least_gain),
        most_gain=float(most_gain),
        harmed=harmed,
        accuracy_old=100 * float(images["old"].mean()),
        accuracy_new=100 * float(images["new"].mean()),
    )


def _score(group: pd.DataFrame) -> GroupScore:
    return GroupScore(
        label=group["label"].iloc[0],
        attribute=group["attribute"].iloc[0],
        images=len(group),
        old=100 * float(group["old"].mean()),
        new=100 * float(group["new"].mean()),
    )


def _draw(images: pd.DataFrame, rng: np.random.RandomState) -> _Draws:
    """Draw from the posterior of a set of images, in which those of one unit count once."""
    old_right = images["old"].astype(int)
    new_right = images["new"].astype(int)
    outcomes = 2 * old_right + new_right  # 0: neither, 1: only the new, 2: only the old, 3: both
    shares = np.bincount(outcomes, minlength=4) / len(images)
    unit_sizes = images["unit"].value_counts()
    effective_size = unit_sizes.sum() ** 2 / np.square(unit_sizes).sum()
    counts = shares * effective_size

    percentages = 100 * rng.dirichlet(counts + PRIOR, DRAWS)
    _neither, only_new, only_old, both = percentages.T
    return _Draws(old=both + only_old, new=both + only_new)


def _is_harmed(
    scores: list[GroupScore], groups: list[_Draws], whole_class: _Draws, level: float
) -> bool:
    """Return whether a class is clearly worse off.

    A repair trades accuracy on a class's usual images for accuracy on its rare ones. So the class
    is judged with its groups counted evenly, unless no group gained by the trade.
    """
    even_changes = np.mean([group.changes for group in groups], axis=0)
    if _clearly_falls(even_changes, level):
        return True
    a_group_gains = any(score.new > score.old for score in scores)
    return _clearly_falls(whole_class.changes, level) and not a_group_gains


def _clearly_falls(changes: np.ndarray, level: float) -> bool:
    """Use the draws' mean and spread, since with many classes the level is too fine to count."""
    return bool(changes.mean() < ndtri(level) * changes.std())
