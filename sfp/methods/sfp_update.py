"""SFP as Eq. 34 to 37 describe its effect: the update that ID samples ask for is cancelled."""

import numpy as np

from sfp.core.lazy import F, Tensor
from sfp.methods.base.pruning import Pruned, Pruning
from sfp.methods.base.structure import Batch
from sfp.methods.sfp_penalty import Delta, is_low, sfp_penalty
from sfp.specs.base import NonNegative, Share

FEWEST = 4  # samples that a batch's update is spread over, however few are above Delta


class SfpUpdate(Pruned):
    presets = {"SFP": {"structure": {"across_layers": True}}}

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
        options = {"delta": self.settings.delta, "error": "constant", "norm": "l1"}
        saliency = sfp_penalty(self.gates, logits, batch.labels, target="saliency", **options)
        return saliency * float(self.settings.eta)

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return rows, ~is_low(losses, self.settings.delta).numpy()
