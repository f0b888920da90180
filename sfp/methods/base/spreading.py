"""Spread a few answers about an attribute over all images, and check the result."""

from dataclasses import dataclass

import numpy as np

from sfp.methods.base.questions import MOST_ROWS, standardised

AXES = 128  # the principal axes of the features on which answers are spread
SHRINKAGE = 0.3  # of the noise's covariance, towards a sphere
FOLDS = 6  # of the answers, for the check


@dataclass(frozen=True)
class Answers:
    """What a person said of some images.

    Attributes:
        rows: The images.
        values: The attribute's value in each, as a number.
        at_random: Whether each image was drawn at random within its class.
    """

    rows: np.ndarray
    values: np.ndarray
    at_random: np.ndarray

    def where(self, chosen: np.ndarray) -> "Answers":
        """Return the answers that a mask picks."""
        return Answers(self.rows[chosen], self.values[chosen], self.at_random[chosen])


@dataclass(frozen=True)
class Spreading:
    """A guess at every image's attribute, and what training should do about it.

    Attributes:
        probabilities: Images x values, given each image's features and label.
        adjustments: Values x classes: what to add to the logits of an image with that value.
        agreement: From 0 to 1: how often a guess matched an answer that it was not given, as a
            mean over the values.
        trust: From 0 to 1. At 0 the adjustments only even out the classes.
    """

    probabilities: np.ndarray
    adjustments: np.ndarray
    agreement: float
    trust: float

    @property
    def offsets(self) -> np.ndarray:
        """Images x classes: each image's expected adjustment."""
        return np.asarray(self.probabilities @ self.adjustments)


def exact_adjustments(
    labels: np.ndarray, probabilities: np.ndarray, class_count: int
) -> np.ndarray:
    """Return log p(class | value), as values x classes. An empty group counts as one image."""
    counts = probabilities.T @ np.eye(class_count)[labels] + 1
    return np.asarray(np.log(counts / counts.sum(1, keepdims=True)))


def spread_answers(
    features: np.ndarray,
    labels: np.ndarray,
    answers: Answers,
    value_count: int,
    fitted: np.ndarray | None = None,
    seed: int = 0,
) -> Spreading:
    """Guess every image's attribute from a few answers.

    Args:
        features: Images x features.
        labels: Each image's class, as a number.
        answers: The known values. Those outside `fitted` are not read.
        value_count: How many values the attribute has.
        fitted: The rows that may be learnt from, by default all. The others only get guesses.
        seed: Of the folds in which the answers are checked.
    """
    from scipy.special import softmax

    fitted = np.arange(len(labels)) if fitted is None else fitted
    answers = answers.where(np.isin(answers.rows, fitted))
    rng = np.random.RandomState(seed)
    class_count = labels.max() + 1
    classes = np.eye(class_count)[labels]
    points = standardised(features, fitted).astype(float)
    sample = points[rng.permutation(fitted)[:MOST_ROWS]]
    points = points @ np.linalg.eigh(sample.T @ sample)[1][:, -AXES:]

    def spread(given: Answers) -> np.ndarray:
        known = np.eye(value_count)[given.values]
        counts = classes[given.rows[given.at_random]].T @ known[given.at_random] + 0.5
        shares = counts / counts.sum(1, keepdims=True)
        guesses = shares[labels]
        guesses[given.rows] = known
        for weight_of_others in (1e-3, 1, 1):
            weights = np.zeros(len(labels))
            weights[fitted] = weight_of_others
            weights[given.rows] = len(fitted) / len(given.rows)
            design = np.hstack([classes, guesses])
            ridge = np.diag([1e-6] * class_count + [1.0] * value_count)
            weighted = design.T * weights
            means = np.linalg.solve(weighted @ design + ridge, weighted @ points)
            noise = np.cov((points - design @ means)[fitted].T)
            sphere = np.eye(len(noise)) * np.trace(noise) / len(noise)
            effects = means[class_count:]
            directions = np.linalg.solve((1 - SHRINKAGE) * noise + SHRINKAGE * sphere, effects.T)
            evidence = (points - classes @ means[:class_count]) @ directions
            evidence -= (effects * directions.T).sum(1) / 2
            bias = np.log(shares)
            for _ in range(9):
                guesses = softmax(evidence + bias[labels], 1)
                guesses[given.rows] = known
                found = classes[fitted].T @ guesses[fitted] + 1e-3
                bias += np.log(shares * found.sum(1, keepdims=True) / found)
        return guesses

    folds = rng.permutation(len(answers.rows)) % FOLDS
    is_matched = np.zeros(len(answers.rows), bool)
    for fold in np.unique(folds):
        held = answers.where(folds == fold)
        guessed = spread(answers.where(folds != fold))[held.rows].argmax(1)
        is_matched[folds == fold] = guessed == held.values
    given_values = np.unique(answers.values)
    agreement = float(np.mean([is_matched[answers.values == each].mean() for each in given_values]))
    chance = 1 / max(len(given_values), 2)
    trust = float(np.clip(2 * (agreement - chance) / (1 - chance), 0, 1))

    probabilities = spread(answers)
    by_value = exact_adjustments(labels[fitted], probabilities[fitted], class_count)
    by_class = exact_adjustments(labels[fitted], np.ones((len(fitted), 1)), class_count)
    return Spreading(probabilities, trust * by_value + (1 - trust) * by_class, agreement, trust)
