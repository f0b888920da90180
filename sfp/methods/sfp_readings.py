"""Our two readings of the paper's appendix. The penalty form adds Eq. 31's term to the loss.
The update form does what Eq. 34 to 37 describe: it cancels the update that ID samples ask for.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import one_hot
from sfp.methods.base.pruning import Pruned, Pruning, Rank
from sfp.methods.base.structure import Batch
from sfp.specs.base import NonNegative, Positive, Share

if TYPE_CHECKING:
    from sfp.models.gate import Gate

Delta = Literal["mean", "median", "decile"] | Positive
OUR_READING = "is our reading of the paper's appendix; the paper's own method is SFP"
FEWEST = 4  # samples that a batch's update is spread over, however few are above Delta


class SfpPenalty(Pruned["SfpPenalty.Settings"]):
    presets = {"SFP-penalty": {}}
    caveat = staticmethod(lambda run: OUR_READING)

    class Settings(Pruning):
        name: str = "sfp"
        eta: NonNegative = 1  # a factor on 2e
        error: Literal["sample", "batch", "constant"] = "sample"
        delta: Delta = "mean"
        norm: Literal["l1", "l2"] = "l2"
        target: Literal["features", "saliency"] = "features"
        rank: Rank = "saliency"

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        options = self.settings.model_dump(include={"delta", "error", "norm", "target"})
        return sfp_penalty(self.gates, logits, batch.labels, **options) * self.settings.eta

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return rows, ~is_low(losses, self.settings.delta).numpy()


def sfp_penalty(
    gates: Sequence["Gate"],
    logits: Tensor,
    labels: Tensor,
    *,
    delta: str | float = "mean",
    error: str = "sample",
    norm: str = "l2",
    target: str = "features",
) -> Tensor:
    """Eq. 31's second term with eta = 2e, for the batch that the gates last saw."""
    logits = logits.detach().float()
    is_id = is_low(F.cross_entropy(logits, labels, reduction="none"), delta)
    errors = (logits.softmax(1) - one_hot(labels, logits.shape[1])).norm(dim=1)
    eta = 2 * {"sample": errors, "batch": errors.mean(), "constant": 0.5}[error]
    norms = sum(_norm(gate, norm, target) for gate in gates)
    return (eta * norms * is_id).sum() / is_id.sum().clamp(min=1)


def is_low(losses: Tensor, delta: str | float) -> Tensor:
    if delta == "decile":
        return losses <= losses.quantile(0.9)
    if delta == "mean":
        return losses <= losses.mean()
    return losses <= (losses.median() if delta == "median" else float(delta))


def _norm(gate: "Gate", norm: str, target: str) -> Tensor:
    """For each sample, scaled by the number of values so that layers of any size count alike."""
    if target == "saliency":
        values = gate.saliency * gate.mask.detach()
        return values.mean(1) if norm == "l1" else _root_mean_square(values)
    # Gates follow a ReLU, so pooling has already summed the magnitudes.
    return gate.response.mean(1) if norm == "l1" else _root_mean_square(gate.output.movedim(1, -1))


def _root_mean_square(values: Tensor) -> Tensor:
    flat = values.flatten(1)
    norms: Tensor = torch.linalg.vector_norm(flat, dim=1)
    return norms.float() / float(flat.shape[1] ** 0.5)


class SfpUpdate(Pruned["SfpUpdate.Settings"]):
    presets = {"SFP-update": {"structure": {"across_layers": True}}}
    caveat = staticmethod(lambda run: OUR_READING)

    class Settings(Pruning):
        name: str = "sfp_update"
        delta: Delta = "mean"
        cancel: Share = 1
        eta: NonNegative = 0  # of Eq. 31's penalty, on the saliency of ID samples

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        is_id = is_low(F.cross_entropy(logits, batch.labels, reduction="none"), self.settings.delta)
        weights: Tensor = 1 - self.settings.cancel * is_id.float()
        return weights * (len(weights) / weights.sum().clamp(min=FEWEST))

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        if not self.settings.eta:
            return None
        options: Any = {"error": "constant", "norm": "l1", "delta": self.settings.delta}
        saliency = sfp_penalty(self.gates, logits, batch.labels, target="saliency", **options)
        return saliency * self.settings.eta

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return rows, ~is_low(losses, self.settings.delta).numpy()
