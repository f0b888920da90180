"""IRM (Arjovsky et al. 2019)."""

from typing import Any, Literal

from sfp.core.errors import UserError
from sfp.core.lazy import F, Tensor
from sfp.data.groups import group_pools
from sfp.methods.base.annealed import Annealed, Annealing
from sfp.methods.base.objective import group_means, masked_mean
from sfp.specs.base import NonNegative
from sfp.specs.run import RunSpec


class Irm(Annealed):
    presets = {"IRM": {}}

    class Settings(Annealing):
        name: str = "irm"
        weight: NonNegative = 100
        estimator: Literal["split_batch", "squared"] = "split_batch"

    @staticmethod
    def check_data(settings: Any, run: RunSpec, data: Any) -> None:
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
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]
        if self.settings.estimator == "squared":
            penalty = masked_mean(group_means(slopes, members)[0].square(), present)
        else:
            odd = members * (members.cumsum(1) % 2)
            (first, _), (second, paired) = (
                group_means(slopes, odd),
                group_means(slopes, members - odd),
            )
            penalty = masked_mean(first * second, paired)
        return masked_mean(risks, present) + self.weight(step) * penalty
