"""From the scores that a model gives to probabilities, each image by its own scores alone."""

import numpy as np
from scipy.special import expit, softmax

from sfp.core.errors import UserError

# The kinds of score, as --scores names them.
LOGITS = "logits"  # of classes that exclude each other; a single one is cut at 0
MULTILABEL = "multilabel"  # a logit for each class on its own
PROBABILITIES = "probabilities"  # a single one is cut at 0.5

ROUNDING = 1e-3  # by which a probability may pass 0 or 1


def as_probabilities(scores: np.ndarray, kind: str | None, origin: str) -> np.ndarray:
    """Return a probability for each image and class.

    Args:
        scores: A row for each image. A single column is that of the second of two classes.
        kind: What the scores are, or None if that is not known.
        origin: What to call the scores' source in a refusal.
    """
    is_single = scores.shape[1] == 1
    if kind is None and is_single:
        raise UserError(
            f"{origin} gives one score for each image, and does not say where to cut it. Add "
            "--scores logits for a signed score that is cut at 0, or --scores probabilities."
        )
    if kind == PROBABILITIES and not could_be_probabilities(scores).all():
        span = f"from {scores.min():.3g} to {scores.max():.3g}"
        raise UserError(
            f"{origin} has scores {span}, which are no "
            "probabilities. For logits or signed scores add --scores logits; divide percent by 100."
        )
    if is_single:
        second = scores if kind == PROBABILITIES else expit(scores)
        return np.hstack([1 - second, second])
    if kind == PROBABILITIES:
        return scores
    if kind == MULTILABEL:
        return np.asarray(expit(scores))
    found = np.asarray(softmax(scores, axis=1))
    if kind is None:  # either reading gives the same answer, so only the confidence is at stake
        kept = could_be_probabilities(scores)
        found[kept] = scores[kept]
    return found


def could_be_probabilities(scores: np.ndarray) -> np.ndarray:
    """Say for each row whether it has no score below 0 or above 1."""
    is_below = scores < -ROUNDING
    is_above = scores > 1 + ROUNDING
    has_one_outside = (is_below | is_above).any(axis=1)
    return np.asarray(~has_one_outside)
