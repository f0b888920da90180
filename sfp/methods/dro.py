"""Group DRO (Sagawa et al. 2020, "Distributionally Robust Neural Networks for Group Shifts").

It follows their Algorithm 1, with the adjustment for small groups of their section 3.3. With the
risk R_g and the training size n_g of each group, each step does:

    q_g <- q_g exp(step_size (R_g + adjustment / sqrt(n_g))), normalised
    loss = sum of q_g R_g
"""

from collections.abc import Sequence

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Criterion, group_means, sample_losses
from sfp.specs.base import NonNegative
from sfp.specs.run import Groups, PartSpec
from sfp.specs.search import Range


class Dro(Criterion["Dro.Settings"]):
    """Shifts weight towards the groups with the highest loss."""

    presets = {"DRO": {}}
    ranges = {"step_size": Range(low=1e-3, high=3, log=True)}
    averages_by_group = True

    class Settings(PartSpec):
        name: str = "dro"
        groups: Groups = "auto"
        step_size: NonNegative = 0.01
        adjustment: NonNegative = 0

    log_weights: Tensor  # q itself would underflow
    adjustments: Tensor

    def __init__(self, settings: Settings, sizes: Sequence[int]) -> None:
        super().__init__(settings, sizes)
        even_log_weights = torch.zeros(len(sizes)).log_softmax(0)
        adjustments = settings.adjustment / torch.tensor(sizes).sqrt()
        self.register_buffer("log_weights", even_log_weights)
        self.register_buffer("adjustments", adjustments)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        """Move the groups' weights, and return the weighted sum of their risks."""
        losses = sample_losses(logits, labels)
        risks, present = group_means(losses, self.members(groups))
        adjusted_risks = risks.detach() + self.adjustments
        growth = self.settings.step_size * adjusted_risks
        grown = self.log_weights + growth.masked_fill(~present, 0)
        self.log_weights.copy_(grown.log_softmax(0))

        # Renormalised over the groups in the batch, so that an absent one does not shrink the loss.
        log_weights = self.log_weights.masked_fill(~present, -torch.inf)
        weights = log_weights.softmax(0)
        return (weights * risks).sum()
