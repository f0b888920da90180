"""SFP with Eq. 31's term added to the loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.pruning import Pruned, Pruning, Rank
from sfp.methods.base.structure import Batch
from sfp.specs.base import NonNegative, Positive

if TYPE_CHECKING:
    from sfp.models.gate import Gate

Delta = Literal["mean", "median", "decile"] | Positive


class SfpPenalty(Pruned):
    presets = {"SFP-penalty": {}}

    class Settings(Pruning):
        name: str = "sfp"
        eta: NonNegative = 1  # a factor on 2e
        error: Literal["sample", "batch", "constant"] = "sample"
        delta: Delta = "mean"
        norm: Literal["l1", "l2"] = "l2"
        target: Literal["features", "saliency"] = "features"
        rank: Rank = "saliency"

    def attach(self) -> None:
        super().attach()
        self.options = self.settings.model_dump(include={"delta", "error", "norm", "target"})

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        penalty = sfp_penalty(self.gates, logits, batch.labels, **self.options)
        return penalty * float(self.settings.eta)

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
    errors = (logits.softmax(1) - _one_hot(labels, logits.shape[1])).norm(dim=1)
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


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    """F.one_hot reads the labels back to check them, which would stall a GPU."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def _root_mean_square(values: Tensor) -> Tensor:
    flat = values.flatten(1)
    norms: Tensor = torch.linalg.vector_norm(flat, dim=1)
    return norms.float() / float(flat.shape[1] ** 0.5)
