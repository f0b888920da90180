"""IRM and VREx: the mean of the environments' risks R_e, and a penalty.

IRM (Arjovsky et al. 2019, "Invariant Risk Minimization") is their objective IRMv1, in which s
multiplies the logits. VREx is the V-REx objective of Krueger et al. 2021, "Out-of-Distribution
Generalization via Risk Extrapolation".

    IRM:  mean R_e + weight x mean (dR_e / ds at s = 1)^2
    VREx: mean R_e + weight x variance of R_e

The weight's jump, and IRM's split batch, are DomainBed's (Gulrajani and Lopez-Paz 2021).
"""

from typing import TYPE_CHECKING, Literal, TypeVar

from sfp.core.errors import UserError
from sfp.core.lazy import Tensor
from sfp.data.groups import group_pools
from sfp.methods.base.heads import one_hot
from sfp.methods.base.structure import Criterion, group_means, masked_mean, sample_losses
from sfp.specs.base import NonNegative, StepNumber
from sfp.specs.run import Groups, PartSpec, RunSpec
from sfp.specs.search import Range

if TYPE_CHECKING:
    from sfp.store.datasets import Dataset


class Annealing(PartSpec):
    """The settings of a penalty whose weight jumps during training."""

    groups: Groups = "env"
    start_step: StepNumber = 500
    reset_optimizer: bool = True
    weight: NonNegative


A = TypeVar("A", bound=Annealing)


class Annealed(Criterion[A]):
    """The mean risk plus a penalty, whose weight jumps from 1 at `start_step`."""

    averages_by_group = True
    ranges = {"weight": Range(low=0.1, high=100, log=True)}

    @staticmethod
    def check_data(settings: A, run: RunSpec, data: "Dataset") -> None:
        """Refuse a run that would end before the jump."""
        train = data.rows("train")
        steps = run.length(len(train))
        if settings.start_step >= steps:
            raise UserError(
                f"would end at step {steps}, before its weight takes effect at "
                f"{settings.start_step}. Lower objective.start_step, or train for longer."
            )

    def weight(self, step: int) -> float:
        """Return the penalty's weight at a step."""
        final = self.settings.weight
        if step >= self.settings.start_step:
            return final
        return min(final, 1.0)

    def scale(self, step: int) -> float:
        """Divide the loss by a large weight, so that the gradient keeps its size."""
        return 1 / max(self.weight(step), 1.0)

    def resets_optimizer(self, step: int) -> bool:
        """Start the optimiser afresh at the jump, since Adam's moments are of another loss."""
        return self.settings.reset_optimizer and step == self.settings.start_step

    def is_ready(self, steps_done: int) -> bool:
        """Wait for the jump. Before it the model is nearly ERM's, which validation would favour."""
        return steps_done > self.settings.start_step or self.settings.weight <= 1


class Irm(Annealed["Irm.Settings"]):
    """Seeks features on which one classifier is best in every environment."""

    presets = {"IRM": {}}

    class Settings(Annealing):
        name: str = "irm"
        weight: NonNegative = 100
        estimator: Literal["split_batch", "squared"] = "split_batch"

    @staticmethod
    def check_data(settings: Settings, run: RunSpec, data: "Dataset") -> None:
        """Refuse a batch that is too small to be split, too."""
        train = data.rows("train")
        pools = group_pools(data, settings.groups, train)
        least = 2 * len(pools)
        batch_size = run.train.batch(len(train))
        if settings.estimator == "split_batch" and batch_size < least:
            raise UserError(
                f"needs a batch_size of {least} or more: the split_batch estimator takes two "
                "samples from each group, and would be silently 0 with fewer."
            )
        Annealed.check_data(settings, run, data)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        """Return the mean risk, plus the weighted mean of the risks' squared slopes."""
        members = self.members(groups)
        losses = sample_losses(logits, labels)
        risks, present = group_means(losses, members)
        slopes = _slopes(logits, labels)
        if self.settings.estimator == "squared":
            mean_slopes, _ = group_means(slopes, members)
            penalty = masked_mean(mean_slopes.square(), present)
        else:
            # The product over two halves of a group estimates the square without bias.
            odd_members = members * (members.cumsum(1) % 2)
            even_members = members - odd_members
            first_half, _ = group_means(slopes, odd_members)
            second_half, has_both = group_means(slopes, even_members)
            penalty = masked_mean(first_half * second_half, has_both)
        mean_risk = masked_mean(risks, present)
        return mean_risk + self.weight(step) * penalty


def _slopes(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the derivative of each sample's loss in a multiplier of its logits, at 1."""
    are_shares = labels.dim() == 2
    targets = labels if are_shares else one_hot(labels, logits.shape[1])
    expected_logit = (logits.softmax(1) * logits).sum(1)
    own_logit = (targets * logits).sum(1)
    return expected_logit - own_logit


class Vrex(Annealed["Vrex.Settings"]):
    """Seeks the same risk in every environment."""

    presets = {"VREx": {}}

    class Settings(Annealing):
        name: str = "vrex"
        weight: NonNegative = 10

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        """Return the mean risk, plus the weighted variance of the risks."""
        losses = sample_losses(logits, labels)
        risks, present = group_means(losses, self.members(groups))
        mean = masked_mean(risks, present)
        variance = masked_mean((risks - mean).square(), present)
        return mean + self.weight(step) * variance
