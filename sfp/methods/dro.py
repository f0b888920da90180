"""Group DRO (Sagawa et al. 2020)."""

from collections.abc import Sequence

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.structure import Criterion, group_means
from sfp.specs.base import NonNegative
from sfp.specs.run import Groups, PartSpec
from sfp.specs.search import Range


class Dro(Criterion["Dro.Settings"]):
    presets = {"DRO": {}}
    ranges = {"step_size": Range(low=1e-3, high=3, log=True)}
    averages_by_group = True

    class Settings(PartSpec):
        name: str = "dro"
        groups: Groups = "auto"
        step_size: NonNegative = 0.01
        adjustment: NonNegative = 0

    log_weights: Tensor
    adjustments: Tensor

    def __init__(self, settings: Settings, sizes: Sequence[int]) -> None:
        super().__init__(settings, sizes)
        self.register_buffer("log_weights", torch.zeros(len(sizes)).log_softmax(0))
        self.register_buffer("adjustments", settings.adjustment / torch.tensor(sizes).sqrt())

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        risks, present = group_means(losses, self.members(groups))
        growth = self.settings.step_size * (risks.detach() + self.adjustments) * present
        self.log_weights.copy_((self.log_weights + growth).log_softmax(0))
        # Renormalised over the groups in the batch, so that an absent one does not shrink the loss.
        return (self.log_weights.masked_fill(~present, -torch.inf).softmax(0) * risks).sum()
