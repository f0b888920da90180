"""SFP as published, and SFP-C, our contrastive extension."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sfp.models.fused_gate import root_mean_square
from sfp.models.gate import Gate
from sfp.runs.store import OOD, SUSPECT
from sfp.structures.pruning import Pruned
from sfp.task import Batch

VARIANCE_FLOOR = 1e-4  # without it, a layer that falls silent makes the penalty explode


def sfp_penalty(
    gates: Sequence[Gate],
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
    if delta == "mean":
        return losses <= losses.mean()
    return losses <= (losses.median() if delta == "median" else float(delta))


def _norm(gate: Gate, norm: str, target: str) -> Tensor:
    """For each sample, scaled by the number of values so that layers of any size count alike."""
    if target == "saliency":
        values = gate.saliency * gate.mask.detach()
        return values.mean(1) if norm == "l1" else root_mean_square(values)
    # Gates follow a ReLU, so pooling has already summed the magnitudes.
    return gate.response.mean(1) if norm == "l1" else gate.rms()


def contrast_penalty(
    gates: Sequence[Gate], labels: Tensor, is_id: Tensor, is_ood: Tensor | None = None
) -> Tensor:
    """SFP-C's penalty: how far same-class ID and OOD responses differ, over their variance."""
    same_class = labels == labels[:, None]
    inside = same_class * is_id.float()
    outside = same_class * (~is_id if is_ood is None else is_ood).float()
    inside_count, outside_count = inside.sum(1, keepdim=True), outside.sum(1, keepdim=True)
    # A row for each sample: its class's ID mean minus its OOD mean. Each class weighs the same.
    contrasts = inside / inside_count.clamp(min=1) - outside / outside_count.clamp(min=1)
    weights = (inside_count * outside_count > 0) / same_class.sum(1, keepdim=True)
    weights = weights / weights.sum().clamp(min=1)

    responses = torch.cat([gate.response for gate in gates], 1)
    gaps = (weights * (contrasts @ responses).square()).sum(0)
    variances = (responses - responses.mean(0)).square().mean(0)
    widths = [len(gate.mask) for gate in gates]
    layers = torch.stack([part.mean(1) for part in torch.stack([gaps, variances]).split(widths, 1)])
    return (layers[:, 0] / (layers[:, 1] + VARIANCE_FLOOR)).mean()


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    """F.one_hot reads the labels back to check them, which would stall a GPU."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


class Sfp(Pruned):
    def attach(self) -> None:
        super().attach()
        self.options = self.settings.model_dump(include={"delta", "error", "norm", "target"})
        for gate in self.gates:
            gate.expects_rms = (self.settings.norm, self.settings.target) == ("l2", "features")

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        penalty = sfp_penalty(self.gates, logits, batch.labels, **self.options)
        return penalty * float(self.settings.eta)

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return rows, ~is_low(losses, self.settings.delta).numpy()


class SfpC(Pruned):
    def attach(self) -> None:
        super().attach()
        self.sides = self.task.parents["split"].outputs()["side"]
        self.is_ood = self.task.on_device(self.sides == OOD)
        self.is_id = self.task.on_device((self.sides != OOD) & (self.sides != SUSPECT))

    def pools(self) -> list[np.ndarray] | None:
        rows = self.task.train_rows
        is_ood = self.sides[rows] == OOD
        return [rows[~is_ood], rows[is_ood]] if self.settings.rebalance and is_ood.any() else None

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        if not self.settings.weight:
            return None
        sides = self.is_id[batch.rows], self.is_ood[batch.rows]
        return contrast_penalty(self.gates, batch.labels, *sides) * float(self.settings.weight)

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return self.task.train_rows, self.sides[self.task.train_rows] == OOD
