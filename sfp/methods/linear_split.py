"""The split of samples into ID and OOD by weak linear heads on frozen features. It is ours.

A sample that such a head gets wrong is OOD. But any data have hard samples, so without more
evidence of a shortcut every sample is ID.
"""

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import Folds, look_effects
from sfp.methods.base.structure import Structure
from sfp.specs.run import PartSpec
from sfp.specs.scoring import ID, OOD, Counts, cell_mean

# L2 on features of unit length.
BIASED = 0.1  # of a head that learns only the easiest cue
PLAIN = 1e-5  # of one like ERM's
ROBUST = 1e-3  # of one like SFP-C's

# The evidence on which a split stands.
MOST_ERRORS = 0.2  # the share of the training rows that the biased head gets wrong
LEAST_DEPTH = 1 / 3  # the median margin of those errors, over that of its right answers
CLEAR_GAIN = 3  # in points of accuracy, by a head that uses the split
BEARABLE_LOSS = 2  # likewise in points


class LinearSplit(Structure["LinearSplit.Settings"]):
    """The stage that takes the probes' place on a frozen backbone."""

    evaluated = False
    solved = True

    class Settings(PartSpec):
        name: str = "linear_split"

    def outputs(self) -> dict[str, np.ndarray]:
        """Return what `split_by_heads` finds."""
        return split_by_heads(Folds.of(self))


def split_by_heads(folds: Folds) -> dict[str, np.ndarray]:
    """Return each row's `side`, `loss` and `predicted` class, and the `evidence` for the split."""
    labels = folds.labels
    logits = folds.held_out_logits(BIASED)
    looks = logits.argmax(1).numpy()
    is_wrong = looks != labels
    sides = np.where(is_wrong, OOD, ID).astype(np.int8)

    rows = np.arange(len(labels))
    own_logits = logits.numpy()[rows, labels]
    margins = own_logits - _best_rivals(logits, labels)
    share, depth = _share_and_depth_of_errors(margins[folds.train])
    gain = _robust_gain(folds, looks, sides)

    # A shortcut explains most samples, and its exceptions look wholly like another class, where
    # hard samples lie near a boundary. Wrong labels look so too, but learning them costs.
    looks_like_a_shortcut = share <= MOST_ERRORS and depth >= LEAST_DEPTH
    gains_clearly = gain >= CLEAR_GAIN
    costs_little = gain >= -BEARABLE_LOSS
    stands = gains_clearly or (looks_like_a_shortcut and costs_little)
    return {
        "side": sides if stands else np.full_like(sides, ID),
        "loss": logits.logsumexp(1).numpy() - own_logits,
        "predicted": looks,
        "evidence": np.array([share, depth, gain]),
    }


def _best_rivals(logits: Tensor, labels: np.ndarray) -> np.ndarray:
    """Return each row's largest logit for a class other than its own."""
    own_class = torch.tensor(labels)[:, None]
    rivals = logits.scatter(1, own_class, -torch.inf)
    return rivals.amax(1).numpy()


def _share_and_depth_of_errors(margins: np.ndarray) -> tuple[float, float]:
    """Return the share of wrong answers, and their median margin over that of the right ones."""
    wrong = -margins[margins < 0]
    right = margins[margins > 0]
    share = len(wrong) / len(margins)
    if not len(wrong) or not len(right):
        return share, 0
    depth = np.median(wrong) / np.median(right)
    return share, depth


def _robust_gain(folds: Folds, looks: np.ndarray, sides: np.ndarray) -> float:
    """Measure on held-out folds what a head that uses the split gains over a plain one."""
    labels = folds.labels
    one_cell = np.zeros_like(labels)
    class_by_side = 2 * labels + sides
    plain = np.zeros_like(labels)  # each head's held-out predictions
    robust = np.zeros_like(labels)
    for rows, held in zip(folds.fitted, folds.held, strict=True):
        effects = look_effects(
            folds.features[rows],
            torch.tensor(labels[rows]),
            torch.tensor(looks[rows]),
            folds.classes,
        )
        plain_logits = folds.logits(rows, one_cell, PLAIN)
        robust_logits = folds.logits(rows, class_by_side, ROBUST, blind_to=effects)
        plain[held] = plain_logits[held].argmax(1).numpy()
        robust[held] = robust_logits[held].argmax(1).numpy()

    def score(predicted: np.ndarray) -> float:
        counts = Counts(
            correct=predicted == labels,
            count=np.ones(len(labels)),
            label=labels,
            part=sides,
        )
        return cell_mean(counts.where(folds.train))

    return score(robust) - score(plain)
