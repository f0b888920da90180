"""Learn from a few answers how an attribute shows in features.

The model is: features = the class's mean + the value's effect + Gaussian noise. It is fitted by
expectation-maximisation, since only the images that were asked about have a known value.
"""

from dataclasses import dataclass

import numpy as np

ROUNDS = 3  # of expectation-maximisation
SHRINKAGE = 0.4  # of the noise's covariance, towards a sphere
BALANCING_ROUNDS = 9
TINY = 1e-3  # of an image


@dataclass(frozen=True)
class Mixture:
    """A fitted model, which gives a linear score for each value.

    Attributes:
        directions: Features x values.
        thresholds: Classes x values: what is taken from the scores of a class's images.
        biases: Classes x values: log-odds under which each class has its shares of the values.
    """

    directions: np.ndarray
    thresholds: np.ndarray
    biases: np.ndarray

    def evidence(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return images x values: log-likelihoods, which ignore how common each value is."""
        scores = points @ self.directions - self.thresholds[labels]
        return np.asarray(scores - scores.mean(1, keepdims=True))

    def probabilities(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return images x values: how likely each value is, given the features and the label."""
        evidence = self.evidence(points, labels)
        return softmax(evidence + self.biases[labels])

    def shares_seen(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return classes x values: the shares that the evidence alone makes likeliest."""
        evidence = self.evidence(points, labels)
        class_count = len(self.biases)
        classes = np.eye(class_count)[labels]
        shares = shares_of(np.ones_like(self.biases))
        for _ in range(BALANCING_ROUNDS):
            log_shares = np.log(shares)
            guesses = softmax(evidence + log_shares[labels])
            counts = classes.T @ guesses + 1
            shares = shares_of(counts)
        return shares


def fit_mixture(
    points: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    known: np.ndarray,
    shares: np.ndarray,
) -> Mixture:
    """Fit the model to all the images, of which a few have a known value.

    Args:
        points: Images x features.
        labels: Each image's class.
        rows: The images whose value is known.
        known: For each of those, the probability of each value.
        shares: Classes x values: how common each value is in each class.
    """
    classes = np.eye(len(shares))[labels]
    guesses = shares[labels]
    guesses[rows] = known
    weights = np.full(len(labels), TINY)  # the first guesses have not looked at the images
    for _ in range(ROUNDS):
        weights[rows] = len(labels) / len(rows)  # the answers weigh as much as all the guesses
        directions, thresholds = _discriminant(points, classes, guesses, weights)
        scores = points @ directions - thresholds[labels]

        # Each class is held to its shares. Without that, hard images pass for the rare group.
        biases = np.log(shares)
        for _ in range(BALANCING_ROUNDS):
            guesses = softmax(scores + biases[labels])
            guesses[rows] = known
            counts = classes.T @ guesses + TINY
            biases += np.log(shares / shares_of(counts))
        weights = np.ones(len(labels))
    return Mixture(directions, thresholds, biases)


def _discriminant(
    points: np.ndarray,
    classes: np.ndarray,
    guesses: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Regress features on class and value, and return a `Mixture`'s directions and thresholds."""
    class_count = classes.shape[1]
    value_count = guesses.shape[1]
    design = np.hstack([classes, guesses])
    weighted = design.T * weights
    # What a class and a value could both explain goes to the class.
    class_ridges = [1e-6] * class_count
    value_ridges = [1.0] * value_count
    ridge = np.diag(class_ridges + value_ridges)
    gram = weighted @ design + ridge
    coefficients = np.linalg.solve(gram, weighted @ points)
    class_means, effects = np.split(coefficients, [class_count])

    residuals = points - design @ coefficients
    noise = residuals.T @ residuals / len(points)
    variance = noise.diagonal().mean() + 1e-9
    sphere = variance * np.eye(len(noise))
    noise = (1 - SHRINKAGE) * noise + SHRINKAGE * sphere

    directions = np.linalg.solve(noise, effects.T)
    halfway = np.diagonal(effects @ directions) / 2
    thresholds = class_means @ directions + halfway
    return directions, thresholds


def shares_of(counts: np.ndarray) -> np.ndarray:
    """Scale each row to a sum of 1."""
    return np.asarray(counts / counts.sum(1, keepdims=True))


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turn each row of scores into probabilities. Planning reads this, and scipy loads slowly."""
    shifted = scores - scores.max(1, keepdims=True)  # so that exp cannot overflow
    return shares_of(np.exp(shifted))
