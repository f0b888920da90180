"""Choose the images whose attribute a person is asked for. Only features and labels are read."""

from dataclasses import dataclass

import numpy as np

QUESTIONS = 96


@dataclass(frozen=True)
class Questions:
    """The images to ask about, in the order of asking.

    Attributes:
        rows: The images' positions among those that were offered.
        at_random: For each, whether it was drawn at random within its class. Only those
            answers say how common a value is.
    """

    rows: np.ndarray
    at_random: np.ndarray


def choose_questions(
    features: np.ndarray,
    labels: np.ndarray,
    count: int = QUESTIONS,
    seed: int = 0,
) -> Questions:
    """Choose images evenly over the classes: half at random, half that a weak head doubts most.

    A weak head learns only the easiest cue, so the images that it doubts are rich in the rare
    groups, which a random draw would mostly miss.

    Args:
        features: Images x features, of the images that may be asked about.
        labels: Each image's class, as a number.
        count: How many to choose. If there are fewer images, all of them are chosen.
        seed: Of the random half, and of the order.
    """
    rng = np.random.RandomState(seed)
    count = min(count, len(labels))
    everything = np.arange(len(labels))

    doubted_count = count // 2
    shuffled = rng.permutation(everything)
    drawn = _dealt_over_classes(shuffled, labels, count - doubted_count)

    margins = weak_margins(standardised(features), labels)
    most_doubted_first = margins.argsort(kind="stable")
    not_drawn = most_doubted_first[~np.isin(most_doubted_first, drawn)]
    doubted = _dealt_over_classes(not_drawn, labels, doubted_count)

    chosen = np.concatenate([drawn, doubted])
    rows = rng.permutation(chosen)
    return Questions(rows, at_random=np.isin(rows, drawn))


def _dealt_over_classes(queue: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Take `count` rows from the front of a queue, one of each class in turn."""
    turns = np.empty(len(queue), int)
    for label in np.unique(labels[queue]):
        is_member = labels[queue] == label
        turns[is_member] = np.arange(is_member.sum())
    order = turns.argsort(kind="stable")
    return queue[order[:count]]


def weak_margins(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how much nearer each image is to its own class's mean than to any other class's.

    The nearest mean is the limit of a linear head under strong weight decay. An image is left
    out of its own class's mean, so that a small class does not vouch for itself.
    """
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.zeros(len(labels))
    rows = np.arange(len(labels))
    class_means = []
    for number in range(len(sizes)):
        members = features[numbers == number]
        class_means.append(members.mean(0))
    means = np.stack(class_means)

    # Squared distances, as |x|^2 - 2 x.m + |m|^2, which needs no array of all the differences.
    squared_lengths = np.einsum("nd,nd->n", features, features)
    products = 2 * features @ means.T
    squared_means = np.square(means).sum(1)
    distances = squared_lengths[:, None] - products + squared_means

    # Leaving an image out of a mean of n moves that mean n / (n - 1) times as far away.
    classmates = np.maximum(sizes - 1, 1)
    without_itself = np.square(sizes / classmates)
    to_own_class = distances[rows, numbers] * without_itself[numbers]
    distances[rows, numbers] = np.inf
    to_nearest_rival = distances.min(1)
    return np.asarray(to_nearest_rival - to_own_class)


def standardised(features: np.ndarray, fitted: np.ndarray | None = None) -> np.ndarray:
    """Give each feature a mean of 0 and a variance of 1 over the `fitted` rows, or over all."""
    features = np.asarray(features, np.float32)
    seen = features if fitted is None else features[fitted]
    spread = seen.std(0)
    floor = 0.01 * spread.mean() + 1e-8  # so that a silent feature's noise is not blown up
    centred = features - seen.mean(0)
    return np.asarray(centred / np.maximum(spread, floor))
