"""What a repair trains on: which images are drawn, and how their logits are adjusted.

Rare images are drawn more often, and the rest of the shortcut is taken away by adding
log p(attribute | class) to the logits. That is exact for a model to which the rare images are new.
But a model often knows them by heart, and then learns nothing from them until crops make them new
again, and it is asked for a wider margin. So both depend on the share that it already gets right.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfp.audit.groups import Groups

EVENING = 0.5  # an image is drawn in proportion to its group's size to the minus this
EXACT_STRENGTH = 1 - EVENING  # the share of the shortcut that those draws leave
# These two were chosen on the development half of the study `shortcuts`.
FULL_STRENGTH = 1.5
BY_HEART = 0.7  # the accuracy on rare training images from which the strength is full
CROPPED_FROM = 0.2  # that accuracy again. Crops spoil digits and text, so they need a reason
MOST_TRIED = 128  # rare images on which the model is tried


@dataclass(frozen=True)
class Lesson:
    """What a fine-tune trains on.

    Attributes:
        images: The `file` and class `number` of each image that is drawn.
        draws: Positions in `images`, as many as training takes.
        offsets: Images x classes, added to the logits in training.
        crops: Whether to train on random, mirrored crops.
    """

    images: pd.DataFrame
    draws: np.ndarray
    offsets: np.ndarray
    crops: bool


def plan_lesson(
    training: pd.DataFrame,
    groups: Groups,
    accuracy_on: Callable[[pd.DataFrame], float],
    draw_count: int,
    seed: int,
) -> Lesson:
    """Draw from the training images, and work out their offsets.

    Args:
        training: The `file` and class `number` of each training image.
        groups: The groups of the source's images.
        accuracy_on: Gives the share of some rows of `training` that the model gets right.
        draw_count: How many images training takes.
        seed: Of the draws.
    """
    rng = np.random.RandomState(seed)
    numbers = training["number"].to_numpy()
    shares = groups.shares.loc[training.index].to_numpy()
    shares = shares[:, shares.any(axis=0)]  # a value that only held-out images have teaches nothing
    sizes = _group_sizes(numbers, shares)

    group_weights = sizes[numbers] ** -EVENING
    weights = np.sum(shares * group_weights, axis=1)
    chances = weights / weights.sum()
    drawn = rng.choice(len(training), draw_count, p=chances)
    rows, draws = np.unique(drawn, return_inverse=True)

    class_sizes = sizes.sum(axis=1, keepdims=True)
    log_value_given_class = np.log(sizes / class_sizes)
    shortcut = shares[rows] @ log_value_given_class.T  # drawn images x classes
    for_own_class = shortcut[np.arange(len(rows)), numbers[rows]]
    contradicting = rows[for_own_class < shortcut.mean(axis=1)]
    tried_rows = rng.permutation(contradicting)[:MOST_TRIED]
    tried = training.iloc[tried_rows]
    accuracy = accuracy_on(tried) if len(tried) else 0
    strength = np.interp(accuracy, [0, BY_HEART], [EXACT_STRENGTH, FULL_STRENGTH])

    # By Bayes' rule, log p(class | value) is log p(value | class) + log p(class), up to a constant.
    # Only the first term is the shortcut, so only that is strengthened.
    class_chances = np.bincount(numbers, weights=chances)
    class_prior = np.log(class_chances)
    offsets = strength * groups.trust * shortcut + class_prior
    return Lesson(
        images=training.iloc[rows],
        draws=draws,
        offsets=offsets.astype(np.float32),
        crops=accuracy >= CROPPED_FROM,
    )


def _group_sizes(numbers: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the size of each group, classes x values, counting each image by its shares."""
    class_count = numbers.max() + 1
    value_count = shares.shape[1]
    sizes = np.zeros((class_count, value_count))
    np.add.at(sizes, numbers, shares)
    sizes += 0.5  # so that an empty group is rare, and not impossible
    return sizes
