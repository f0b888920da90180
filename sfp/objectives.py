"""Objectives: logits, labels, groups and the step to a scalar. None reads a value back."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Objective(nn.Module):
    """ERM, and the base of the others. State belongs in buffers, which checkpoints keep.

    `sizes` holds the number of training samples in each group.
    """

    def __init__(self, settings: Any, sizes: Sequence[int]) -> None:
        super().__init__()
        self.settings, self.group_count = settings, len(sizes)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        return F.cross_entropy(logits, labels)

    def scale(self, step: int) -> float:
        """A factor on the whole loss, a structure's penalty and weight decay included."""
        return 1.0

    def resets_optimizer(self, step: int) -> bool:
        return False

    def is_ready(self, steps_done: int) -> bool:
        """Whether the model may be selected yet."""
        return True

    def members(self, groups: Tensor) -> Tensor:
        """Groups x samples: 1 where the sample is in the group."""
        return (groups == torch.arange(self.group_count, device=groups.device)[:, None]).float()


def group_means(values: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's mean (0 if it is empty), and whether it has samples."""
    counts = members.sum(1)
    return (members * values).sum(1) / counts.clamp(min=1), counts > 0


def masked_mean(values: Tensor, present: Tensor) -> Tensor:
    return (values * present).sum() / present.sum().clamp(min=1)


class Dro(Objective):
    log_weights: Tensor
    adjustments: Tensor

    def __init__(self, settings: Any, sizes: Sequence[int]) -> None:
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


class Annealed(Objective):
    """Mean group risk plus a penalty, whose weight jumps from 1 at `start_step`."""

    def weight(self, step: int) -> float:
        final: float = self.settings.weight
        return final if step >= self.settings.start_step else min(final, 1.0)

    def scale(self, step: int) -> float:
        return 1 / max(self.weight(step), 1.0)

    def resets_optimizer(self, step: int) -> bool:
        return bool(self.settings.reset_optimizer and step == self.settings.start_step)

    def is_ready(self, steps_done: int) -> bool:
        """Before the jump the model is nearly ERM's, which validation data would favour."""
        return bool(steps_done > self.settings.start_step or self.settings.weight <= 1)


class Irm(Annealed):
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


class Vrex(Annealed):
    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        risks, present = group_means(losses, self.members(groups))
        mean = masked_mean(risks, present)
        return mean + self.weight(step) * masked_mean((risks - mean).square(), present)


# Balanced differs from ERM only in having groups, which batches sample evenly.
OBJECTIVES = {"erm": Objective, "balanced": Objective, "dro": Dro, "irm": Irm, "vrex": Vrex}
