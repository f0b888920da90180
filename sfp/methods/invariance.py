"""IRM (Arjovsky et al. 2019) and VREx (Krueger et al. 2021): the mean risk, and a penalty."""

from typing import Any, Literal, TypeVar

from sfp.core.errors import UserError
from sfp.core.lazy import F, Tensor
from sfp.data.groups import group_pools
from sfp.methods.base.heads import one_hot
from sfp.methods.base.structure import Criterion, group_means, masked_mean
from sfp.specs.base import NonNegative, StepNumber
from sfp.specs.run import Groups, PartSpec, RunSpec
from sfp.specs.search import Range


class Annealing(PartSpec):
    groups: Groups = "env"
    start_step: StepNumber = 500
    reset_optimizer: bool = True
    weight: NonNegative


A = TypeVar("A", bound=Annealing)


class Annealed(Criterion[A]):
    """Mean group risk plus a penalty, whose weight jumps from 1 at `start_step`."""

    averages_by_group = True
    ranges = {"weight": Range(low=0.1, high=100, log=True)}

    @staticmethod
    def check_data(settings: A, run: RunSpec, data: Any) -> None:
        if settings.start_step >= (steps := run.length(len(data.rows("train")))):
            raise UserError(
                f"would end at step {steps}, before its weight takes effect at "
                f"{settings.start_step}. Lower objective.start_step, or train for longer."
            )

    def weight(self, step: int) -> float:
        final = self.settings.weight
        return final if step >= self.settings.start_step else min(final, 1.0)

    def scale(self, step: int) -> float:
        return 1 / max(self.weight(step), 1.0)

    def resets_optimizer(self, step: int) -> bool:
        return self.settings.reset_optimizer and step == self.settings.start_step

    def is_ready(self, steps_done: int) -> bool:
        """Before the jump the model is nearly ERM's, which validation data would favour."""
        return steps_done > self.settings.start_step or self.settings.weight <= 1


class Irm(Annealed["Irm.Settings"]):
    presets = {"IRM": {}}

    class Settings(Annealing):
        name: str = "irm"
        weight: NonNegative = 100
        estimator: Literal["split_batch", "squared"] = "split_batch"

    @staticmethod
    def check_data(settings: Settings, run: RunSpec, data: Any) -> None:
        train = data.rows("train")
        least = 2 * len(group_pools(data, settings.groups, train))
        if settings.estimator == "split_batch" and run.train.batch(len(train)) < least:
            raise UserError(
                f"needs a batch_size of {least} or more: the split_batch estimator takes two "
                "samples from each group, and would be silently 0 with fewer."
            )
        Annealed.check_data(settings, run, data)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        members = self.members(groups)
        risks, present = group_means(F.cross_entropy(logits, labels, reduction="none"), members)
        # The derivative of each loss in a multiplier of the logits, at 1, in closed form.
        shares = labels if labels.dim() == 2 else one_hot(labels, logits.shape[1])
        slopes = (logits.softmax(1) * logits).sum(1) - (shares * logits).sum(1)
        if self.settings.estimator == "squared":
            penalty = masked_mean(group_means(slopes, members)[0].square(), present)
        else:
            odd = members * (members.cumsum(1) % 2)
            first, _ = group_means(slopes, odd)
            second, paired = group_means(slopes, members - odd)
            penalty = masked_mean(first * second, paired)
        return masked_mean(risks, present) + self.weight(step) * penalty


class Vrex(Annealed["Vrex.Settings"]):
    presets = {"VREx": {}}

    class Settings(Annealing):
        name: str = "vrex"
        weight: NonNegative = 10

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        risks, present = group_means(losses, self.members(groups))
        mean = masked_mean(risks, present)
        return mean + self.weight(step) * masked_mean((risks - mean).square(), present)
