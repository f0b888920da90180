"""SFP-C, our extension of SFP (Wang et al. 2024): make a class's ID and OOD samples look alike.

1. Guess each sample's side, by `probe.py`.
2. Draw half of each batch from each side.
3. Add `weight` times a contrast between the sides: `contrast_penalty` for a whole network, or the
   mean square of `look_effects` on the logits for a frozen one.
4. Prune.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import cell_pools, look_effects
from sfp.methods.base.pruning import Pruned, Pruning
from sfp.methods.base.structure import Batch
from sfp.methods.probe import Probe
from sfp.specs.base import NonNegative, Share
from sfp.specs.run import RunSpec
from sfp.specs.scoring import ID, OOD
from sfp.specs.search import Range
from sfp.specs.train import SplitSpec

if TYPE_CHECKING:
    from sfp.models.gate import Gate
    from sfp.store.runs import Run

VARIANCE_FLOOR = 1e-4  # without it, a layer that falls silent makes the penalty explode


class SfpC(Pruned["SfpC.Settings"]):
    """Penalises what differs between a class's ID and OOD samples."""

    presets = {"SFP-C": {}}
    ranges = {"weight": Range(low=0.3, high=3, log=True)}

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
        """Ask for the split."""
        return {"split": Probe.stage_for(run, settings.split)}

    @staticmethod
    def caveat(run: "Run") -> str:
        """Say so if the split has no OOD side."""
        sides = run.parent("split").outputs()["side"]
        if (sides == OOD).any():
            return ""
        return "found no shortcut, and fell back to ERM with pruning"

    def attach(self) -> None:
        """Put each row's side, and the class that it looks like, on the device."""
        super().attach()
        task = self.task
        split = task.parents["split"].outputs()
        self.sides = split["side"]
        self.is_id = task.on_device(self.sides == ID)  # a suspect is on neither side
        self.is_ood = task.on_device(self.sides == OOD)
        labels = task.data.column("label")
        looks = np.where(self.sides == OOD, split["predicted"], labels)
        self.looks = task.on_device(looks)

        contrast = self.settings.contrast
        if contrast == "auto":
            self.on_logits = task.spec.model.frozen
        else:
            self.on_logits = contrast == "logits"

    def pools(self) -> list[np.ndarray] | None:
        """Give both sides the same share of a batch; on logits, both sides of every class."""
        rows = self.task.train_rows
        is_ood = self.sides[rows] == OOD
        if not self.settings.rebalance or not is_ood.any():
            return None
        if self.on_logits:
            labels = self.task.data.column("label")
            return cell_pools(rows, labels, self.sides == OOD)
        return [rows[~is_ood], rows[is_ood]]

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """Return the weighted contrast between the sides."""
        if not self.settings.weight:
            return None
        rows = batch.rows
        if self.on_logits:
            effects = look_effects(
                logits,
                labels=batch.labels,
                looks=self.looks[rows],
                classes=logits.shape[1],
            )
            contrast = effects.square().mean()
        else:
            contrast = contrast_penalty(
                self.gates,
                labels=batch.labels,
                is_id=self.is_id[rows],
                is_ood=self.is_ood[rows],
            )
        return contrast * self.settings.weight

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return all training rows, and which of them the split calls OOD."""
        train = self.task.train_rows
        return train, self.sides[train] == OOD


def contrast_penalty(
    gates: Sequence["Gate"],
    labels: Tensor,
    is_id: Tensor,
    is_ood: Tensor | None = None,
) -> Tensor:
    """Return SFP-C's penalty: how far a class's ID and OOD responses differ, over their variance.

    It is a mean over the gates, and over the classes that have both sides in the batch.

    Args:
        gates: Gates through which the batch has just passed.
        labels: Each sample's class.
        is_id: Whether each sample is ID.
        is_ood: Whether each is OOD. By default, all the others are.
    """
    if is_ood is None:
        is_ood = ~is_id
    # Each of these has a row for each sample, which stands for that sample's class.
    same_class = labels == labels[:, None]
    id_classmates = (same_class & is_id.bool()).float()
    ood_classmates = (same_class & is_ood.bool()).float()
    id_count = id_classmates.sum(1, keepdim=True)
    ood_count = ood_classmates.sum(1, keepdim=True)
    id_averaging = id_classmates / id_count.clamp(min=1)
    ood_averaging = ood_classmates / ood_count.clamp(min=1)
    id_less_ood = id_averaging - ood_averaging

    has_both_sides = (id_count > 0) & (ood_count > 0)
    class_sizes = same_class.sum(1, keepdim=True)
    weights = has_both_sides.float() / class_sizes  # each class weighs the same
    weights = weights / weights.sum().clamp(min=1)

    responses = torch.cat([gate.response for gate in gates], dim=1)
    differences = id_less_ood @ responses  # a class's mean ID response, less its mean OOD one
    gaps = (weights * differences.square()).sum(0)
    centred = responses - responses.mean(0)
    variances = centred.square().mean(0)

    widths = [len(gate.mask) for gate in gates]
    by_channel = torch.stack([gaps, variances])
    parts = by_channel.split(widths, dim=1)
    by_gate = torch.stack([part.mean(1) for part in parts])
    mean_gaps, mean_variances = by_gate.unbind(1)
    return (mean_gaps / (mean_variances + VARIANCE_FLOOR)).mean()
