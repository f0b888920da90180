"""VREx (Krueger et al. 2021)."""

from sfp.core.lazy import F, Tensor
from sfp.methods.base.annealed import Annealed, Annealing
from sfp.methods.base.objective import group_means, masked_mean
from sfp.specs.base import NonNegative


class Vrex(Annealed):
    presets = {"VREx": {}}

    class Settings(Annealing):
        name: str = "vrex"
        weight: NonNegative = 10

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        risks, present = group_means(losses, self.members(groups))
        mean = masked_mean(risks, present)
        return mean + self.weight(step) * masked_mean((risks - mean).square(), present)
