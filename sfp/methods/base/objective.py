"""An objective: logits, labels, groups and the step to a scalar. None reads a value back."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from sfp.core.lazy import F, Module, Tensor, torch
from sfp.specs.parts import Part

if TYPE_CHECKING:
    from sfp.specs.run import RunSpec
    from sfp.store.datasets import Dataset


class Criterion(Part, Module):
    """`sfp.Objective`, before `as_module` makes it a torch module.

    State belongs in buffers, which checkpoints keep. `sizes` holds the number of training
    samples in each group.
    """

    role = "objective"
    averages_by_group = False  # then its loss is the same whatever share of a batch each group has

    @staticmethod
    def check_data(settings: Any, run: "RunSpec", data: "Dataset") -> None:
        """Raise UserError if the data do not suit it."""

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


@cache
def as_module(kind: type[Criterion]) -> type[Criterion]:
    """Method files are read without torch, so nn.Module joins their classes only here."""
    if issubclass(kind, torch.nn.Module):
        return kind
    return type(kind.__name__, (kind, torch.nn.Module), {})
