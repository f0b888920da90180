"""The two parts of a method: an objective, and a structure, which acts on the network."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sfp.core.errors import UserError
from sfp.core.lazy import F, Module, Tensor, torch
from sfp.specs.run import Part, S

if TYPE_CHECKING:
    from sfp.methods.base.task import Task
    from sfp.models.network import Network


class Criterion(Part[S], Module):
    """`sfp.Objective`, before `as_module` makes it a torch module.

    State belongs in buffers, which checkpoints keep. `sizes` holds the number of training
    samples in each group.
    """

    role = "objective"

    def __init__(self, settings: S, sizes: Sequence[int]) -> None:
        super().__init__()
        self.settings, self.group_count = settings, len(sizes)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        return F.cross_entropy(logits, labels)

    def scale(self, step: int) -> float:
        """A factor on the whole loss, a structure's penalty and weight decay included."""
        return 1.0

    def resets_optimizer(self, step: int) -> bool:
        return False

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


class Batch(NamedTuple):
    rows: Tensor  # of the dataset
    labels: Tensor  # numbers; or, once `change_batch` has mixed them, a share of each class
    groups: Tensor  # numbered from 0; all 0 for an objective without groups


class Structure(Part[S]):
    """Checkpoints keep the tensors in `state`, and each module and optimiser that `attach` makes
    an attribute. Those modules are also moved to the device.
    """

    role = "structure"
    evaluated = True  # False for a stage whose accuracy nobody reads
    held_out_score: float | None = None  # for selection, if it has fitted on validation data
    removes_weights = False  # of the built-in ones, those that count some as removed
    rewinds_to: str | None = None  # a parent that must have had the same initial weights

    def __init__(self, settings: S, network: "Network", task: "Task") -> None:
        self.settings, self.network, self.task = settings, network, task
        self.model: Module = network  # what is trained
        self.state: dict[str, Tensor] = {}
        self.attach()

    def attach(self) -> None:
        """Prepare the network, which is already on its device."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [p for p in self.model.parameters() if p.requires_grad]}]

    def pools(self) -> list[np.ndarray] | None:
        """Sets of rows that share each batch evenly. None leaves the choice to the objective."""
        return None

    def change_batch(self, inputs: Tensor, batch: Batch, step: int) -> tuple[Tensor, Batch]:
        """What the network and the loss see in place of this batch."""
        return inputs, batch

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """A factor on each sample's gradient, under any objective."""
        return None

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        return None

    def after_step(self, step: int) -> None:
        """Called without gradient tracking, after the optimiser. Steps count from 0."""

    def logged_scalars(self) -> dict[str, float]:
        """Added to the run's trace at each evaluation."""
        return {}

    def outputs(self) -> dict[str, np.ndarray]:
        """A value for each row of the dataset, which later stages read."""
        return {}

    # The hooks below are for the built-in structures.

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        weighed, plain = logits, logits.detach()
        if (weights := self.weigh_samples(plain, batch, step)) is not None:
            weighed = plain + weights.detach()[:, None] * (logits - plain)  # the same values
        loss: Tensor = objective(weighed, batch.labels, batch.groups, step)
        penalty = self.penalty(logits, batch, step)
        return loss if penalty is None else loss + penalty

    def required_gates(self) -> list[Any]:
        if not self.network.gates:
            raise UserError(
                f"{self.task.spec.structure.name} needs gates. Set model.gates to true, and give "
                "a network of your own its `sites`."
            )
        return self.network.gates

    def count_removed_weights(self) -> int:
        """A plug-in removes a weight by making it 0, but a head's weights start so."""
        if self.task.on_features or self.task.spec.structure.name != "plugin":
            return 0
        return sum(int((layer.weight == 0).sum()) for layer in self.network.weighted_layers())

    def first_pruning_step(self) -> int | None:
        return None

    def start_training(self) -> None:
        self.model.train()

    def before_evaluation(self, steps_done: int) -> None:
        pass

    def validation_rows(self) -> np.ndarray:
        return self.task.data.rows("val")

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[Any, Any] | None:
        """Training rows, and which of them the method treats as OOD. Used for the log alone."""
        return None
