"""WLA, weak-logit adjustment: ours, and kin to uLA (Tsirigotis et al. 2023).

Training adds a weak head's logits to the model's, so the model need not learn what they say.
"""

from typing import Any

import numpy as np

from sfp.core.lazy import Tensor
from sfp.methods.base import heads
from sfp.methods.base.structure import Batch, Criterion, Structure
from sfp.specs.base import NonNegative
from sfp.specs.run import PartSpec, RunSpec

WEAK, PLAIN = 1.0, 1e-4  # L2, on features of unit length
FAINT = 0.25  # evidence below which it is nearly ERM


class WeakHead(Structure["WeakHead.Settings"]):
    evaluated, solved = False, True

    class Settings(PartSpec):
        name: str = "weak_head"

    def outputs(self) -> dict[str, np.ndarray]:
        return weak_head(heads.Folds.of(self))


def weak_head(folds: heads.Folds) -> dict[str, np.ndarray]:
    """Its `logits`, on the scale of a plain head's; and the `evidence` that they are a shortcut."""
    both, train = (folds.held_out_logits(l2).double().numpy() for l2 in (WEAK, PLAIN)), folds.train
    weak, plain = (logits - logits.mean(1, keepdims=True) for logits in both)
    weak *= np.vdot(plain[train], weak[train]) / (np.square(weak[train]).sum() + 1e-12)
    evidence = shortcut_evidence(weak[train], plain[train], folds.labels[train])
    return {"logits": weak.astype(np.float32), "evidence": np.array([evidence])}


def shortcut_evidence(weak: np.ndarray, plain: np.ndarray, labels: np.ndarray) -> float:
    """From 0 to 1. `weak` is the part of the plain head's logits that the weak head shares."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_softmax, softmax

    is_label = labels[:, None] == np.arange(weak.shape[1])
    margins = weak[is_label] - np.where(is_label, -np.inf, weak).max(1)
    scaled = weak / (np.median(np.abs(margins)) + 1e-12)
    terms = np.stack([scaled, softmax(4 * scaled, 1), plain - weak], 2)
    fit = minimize(lambda c: c @ c / 10 - log_softmax(terms @ c, 1)[is_label].sum(), np.zeros(3))
    is_stepwise = expit((fit.x[1] + 0.2) / 0.15)  # the label follows an attribute, not a degree
    has_more = np.clip((fit.x[2] - 0.2) / 0.3, 0, 1)  # wrong labels would leave nothing to learn
    explains_most = np.clip((0.28 - np.mean(margins < 0)) / 0.1, 0, 1)
    return float(is_stepwise * has_more * explains_most)


class Wla(Structure["Wla.Settings"]):
    presets = {"WLA": {}}

    class Settings(PartSpec):
        name: str = "wla"
        strength: NonNegative = 0.7

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"weak": heads.solved_stage(run, WeakHead)}

    @staticmethod
    def caveat(run: Any) -> str:
        is_idle = run.parent("weak").outputs()["evidence"] < FAINT
        return "found little sign of a shortcut, and fell back to nearly ERM" if is_idle else ""

    def attach(self) -> None:
        task, weak = self.task, self.task.parents["weak"].outputs()
        labels = task.data.column("label")[task.train_rows]
        prior = np.log(np.bincount(labels, minlength=weak["logits"].shape[1]).clip(1))
        offsets = weak["evidence"] * (self.settings.strength * weak["logits"] + prior)
        self.offsets = task.on_device(offsets.astype(np.float32))

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        return super().loss(objective, logits + self.offsets[batch.rows], batch, step)
