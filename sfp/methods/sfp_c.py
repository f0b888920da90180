"""SFP-C, our extension: penalise what differs between a class's ID and OOD samples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import cell_pools, look_effects
from sfp.methods.base.pruning import Pruned, Pruning
from sfp.methods.base.structure import Batch
from sfp.methods.probe import Probe
from sfp.specs.base import NonNegative, Share
from sfp.specs.run import RunSpec
from sfp.specs.scoring import OOD, SUSPECT
from sfp.specs.train import SplitSpec

if TYPE_CHECKING:
    from sfp.models.gate import Gate

VARIANCE_FLOOR = 1e-4  # without it, a layer that falls silent makes the penalty explode


class SfpC(Pruned["SfpC.Settings"]):
    presets = {"SFP-C": {}}

    class Settings(Pruning):
        name: str = "sfp_c"
        weight: NonNegative = 1
        prune_start: Share = 0.05
        prune_end: Share = 0.3
        rebalance: bool = True
        contrast: Literal["responses", "logits", "auto"] = "auto"  # auto: logits if frozen
        split: SplitSpec = SplitSpec()

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"split": Probe.stage_for(run, settings.split)}

    @staticmethod
    def caveat(run: Any) -> str:
        has_ood = (run.parent("split").outputs()["side"] == OOD).any()
        return "" if has_ood else "found no shortcut, and fell back to ERM with pruning"

    def attach(self) -> None:
        super().attach()
        split, labels = self.task.parents["split"].outputs(), self.task.data.column("label")
        self.sides = split["side"]
        self.looks = self.task.on_device(np.where(self.sides == OOD, split["predicted"], labels))
        contrast = self.settings.contrast
        self.on_logits = self.task.spec.model.frozen if contrast == "auto" else contrast == "logits"
        self.is_ood = self.task.on_device(self.sides == OOD)
        self.is_id = self.task.on_device((self.sides != OOD) & (self.sides != SUSPECT))

    def pools(self) -> list[np.ndarray] | None:
        rows = self.task.train_rows
        is_ood = self.sides[rows] == OOD
        if not (self.settings.rebalance and is_ood.any()):
            return None
        if self.on_logits:
            return cell_pools(rows, self.task.data.column("label"), self.sides == OOD)
        return [rows[~is_ood], rows[is_ood]]

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        if not self.settings.weight:
            return None
        if self.on_logits:
            effects = look_effects(logits, batch.labels, self.looks[batch.rows], logits.shape[1])
            return effects.square().mean() * self.settings.weight
        sides = self.is_id[batch.rows], self.is_ood[batch.rows]
        return contrast_penalty(self.gates, batch.labels, *sides) * self.settings.weight

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return self.task.train_rows, self.sides[self.task.train_rows] == OOD


def contrast_penalty(
    gates: Sequence["Gate"], labels: Tensor, is_id: Tensor, is_ood: Tensor | None = None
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
