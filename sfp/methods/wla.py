"""WLA, weak-logit adjustment: ours, and kin to uLA (Tsirigotis et al. 2023).

A weak head learns the easiest cue. Training adds its logits to the model's, so that the model
need not learn what they say:

    logits + evidence x (strength x weak logits + log of the class's count)
"""

from typing import TYPE_CHECKING

import numpy as np

from sfp.core.lazy import Tensor
from sfp.methods.base.heads import Folds
from sfp.methods.base.stages import solved_stage
from sfp.methods.base.structure import Batch, Criterion, Structure
from sfp.specs.base import NonNegative
from sfp.specs.run import PartSpec, RunSpec

if TYPE_CHECKING:
    from sfp.store.runs import Run

# L2 on features of unit length.
WEAK = 1.0
PLAIN = 1e-4
FAINT = 0.25  # the evidence below which it is nearly ERM


class WeakHead(Structure["WeakHead.Settings"]):
    """The first stage, on the features of the network before training."""

    evaluated = False
    solved = True

    class Settings(PartSpec):
        name: str = "weak_head"

    def outputs(self) -> dict[str, np.ndarray]:
        """Return what `weak_head` finds."""
        return weak_head(Folds.of(self))


def weak_head(folds: Folds) -> dict[str, np.ndarray]:
    """Return its `logits`, on a plain head's scale, and the `evidence` that they are a shortcut."""
    train = folds.train
    weak = _centred_logits(folds, WEAK)
    plain = _centred_logits(folds, PLAIN)
    overlap = np.vdot(plain[train], weak[train])
    squared_length = np.square(weak[train]).sum()
    weak *= overlap / (squared_length + 1e-12)  # its least-squares fit to the plain
    evidence = shortcut_evidence(
        weak=weak[train],
        plain=plain[train],
        labels=folds.labels[train],
    )
    return {
        "logits": weak.astype(np.float32),
        "evidence": np.array([evidence]),
    }


def _centred_logits(folds: Folds, l2: float) -> np.ndarray:
    """Return a head's held-out logits, with each row moved to a mean of 0."""
    logits = folds.held_out_logits(l2).double().numpy()
    return np.asarray(logits - logits.mean(1, keepdims=True))


def shortcut_evidence(weak: np.ndarray, plain: np.ndarray, labels: np.ndarray) -> float:
    """Judge, from 0 to 1, whether a weak head has found a shortcut.

    The labels are regressed on the weak logits, on a step in those, and on what the plain head
    adds. The thresholds were chosen on the development half of the study `shortcuts`.

    Args:
        weak: The part of the plain head's logits that the weak head shares.
        plain: The plain head's logits.
        labels: Each row's class.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_softmax, softmax

    classes = np.arange(weak.shape[1])
    is_label = labels[:, None] == classes
    rivals = np.where(is_label, -np.inf, weak)
    best_rival = rivals.max(1)
    margins = weak[is_label] - best_rival
    typical_margin = np.median(np.abs(margins))
    scaled = weak / (typical_margin + 1e-12)
    step = softmax(4 * scaled, axis=1)
    rest = plain - weak
    terms = np.stack([scaled, step, rest], axis=2)

    def loss(weights: np.ndarray) -> float:
        log_probabilities = log_softmax(terms @ weights, axis=1)
        log_likelihood = log_probabilities[is_label].sum()
        ridge = weights @ weights / 10
        return float(ridge - log_likelihood)

    best = minimize(loss, np.zeros(3))
    _, weight_of_step, weight_of_rest = best.x
    error_rate = np.mean(margins < 0)

    # The label follows an attribute that is there or not, and not a matter of degree.
    is_stepwise = expit((weight_of_step + 0.2) / 0.15)
    # Wrong labels would leave the plain head nothing more to learn.
    has_more = np.clip((weight_of_rest - 0.2) / 0.3, 0, 1)
    explains_most = np.clip((0.28 - error_rate) / 0.1, 0, 1)
    return float(is_stepwise * has_more * explains_most)


class Wla(Structure["Wla.Settings"]):
    """The second stage: training with the weak head's logits added."""

    presets = {"WLA": {}}

    class Settings(PartSpec):
        name: str = "wla"
        strength: NonNegative = 0.7

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the weak head."""
        return {"weak": solved_stage(run, WeakHead)}

    @staticmethod
    def caveat(run: "Run") -> str:
        """Say so if the weak head was hardly used."""
        if run.parent("weak").outputs()["evidence"] < FAINT:
            return "found little sign of a shortcut, and fell back to nearly ERM"
        return ""

    def attach(self) -> None:
        """Work out what is added to each row's logits."""
        task = self.task
        weak = task.parents["weak"].outputs()
        labels = task.data.column("label")[task.train_rows]
        class_sizes = np.bincount(labels, minlength=task.class_count)
        prior = np.log(class_sizes.clip(min=1))
        full_offsets = self.settings.strength * weak["logits"] + prior
        offsets = weak["evidence"] * full_offsets
        self.offsets = task.on_device(offsets.astype(np.float32))

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the objective's loss on the adjusted logits."""
        adjusted = logits + self.offsets[batch.rows]
        return super().loss(objective, adjusted, batch, step)
