"""SFP (Wang et al., ACM Multimedia 2024) and its baseline MOD, for any gated network.

The loss is Eq. 31 as the first author's code has it: see `saliency_penalty`. That code prunes
inside its gate, for each sample apart. Our own gate does not, so on it the least salient channels
are cut for good. That cut is our adaptation, and it makes the export smaller.
"""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.pruning import Pruned, Pruning, Rank
from sfp.methods.base.structure import Batch, sample_losses
from sfp.methods.sfp_authors import ETA_RANGE, below_quantile, saliency_penalty
from sfp.specs.base import NonNegative, Share

CUT_SHARE = 0.3  # the share that the authors' gate masks for each sample


class ModCut(Pruned["ModCut.Settings"]):
    """MOD on our gate: the penalty falls on every sample."""

    presets = {"MOD": {}}
    name_on_authors_gate: ClassVar[str | None] = "mod"
    ranges = {"eta": ETA_RANGE}
    splits_batches = True

    class Settings(Pruning):
        name: str = "mod_cut"
        eta: NonNegative = 0.1  # the authors' 5 closes every one of our gates
        prune: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"  # type: ignore[assignment]
        prune_start: Share = 0.4
        prune_end: Share = 0.7  # which leaves time to recover
        rank: Rank = "saliency"

    def attach(self) -> None:
        """Decide how much to cut: by default nothing, where the gate itself prunes."""
        if self.settings.prune == "auto":
            gate_prunes = self.task.spec.model.gate == "authors"
            share = 0 if gate_prunes else CUT_SHARE
            self.settings = self.settings.replace(prune=share)
        super().attach()

    def is_penalised(self, losses: Tensor) -> Tensor:
        """Choose the samples of a batch whose saliency is penalised, given their losses."""
        return torch.ones_like(losses)

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return eta times the saliency of the chosen samples."""
        losses = sample_losses(logits.detach(), batch.labels)
        chosen = self.is_penalised(losses)
        return self.settings.eta * saliency_penalty(self.gates, chosen)


class Sfp(ModCut):
    """SFP: the penalty falls on the samples with a low loss, which it takes for ID."""

    presets = {"SFP": {}}
    name_on_authors_gate = None

    class Settings(ModCut.Settings):
        name: str = "sfp_cut"
        quantile: Share = 0.8  # of the batch's losses, strictly below which a sample is ID

    settings: Settings

    def is_penalised(self, losses: Tensor) -> Tensor:
        """Choose the samples that are taken for ID."""
        return below_quantile(losses, self.settings.quantile)

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows, and which of them it would leave unpenalised."""
        return rows, ~self.is_penalised(losses).numpy()
