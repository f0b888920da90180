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
    from sfp.models.gate import Gate
    from sfp.models.network import Network
    from sfp.store.datasets import Dataset

ParameterGroup = dict[str, Any]  # as torch's optimisers take them


class Batch(NamedTuple):
    """What is known of the samples of one step, apart from their images.

    Attributes:
        rows: Their rows in the dataset.
        labels: Their classes; or, once `change_batch` has mixed them, a share of each class.
        groups: Their groups, from 0. All are 0 under an objective without groups.
        envs: Their environments, as the dataset numbers them, or None if it has none. If the
            structure sets `groups` to `attribute`, their attributes.
    """

    rows: Tensor
    labels: Tensor
    groups: Tensor
    envs: Tensor | None = None


class Criterion(Part[S], Module):
    """An objective, which gives the loss. This is `sfp.Objective` before it is a torch module.

    State belongs in buffers, which checkpoints keep.

    Args:
        settings: Its settings, or a plug-in's `options`.
        sizes: The number of training samples in each group.
    """

    role = "objective"
    draws_groups_evenly = True  # if it has groups, each has the same share of a batch

    def __init__(self, settings: S, sizes: Sequence[int]) -> None:
        super().__init__()
        self.settings = settings
        self.group_count = len(sizes)

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        """Return the batch's loss.

        Args:
            logits: Samples x classes.
            labels: Each sample's class, or its share of each class.
            groups: Each sample's group, from 0 to `group_count` - 1.
            step: How many steps came before this one.
        """
        return F.cross_entropy(logits, labels)

    def scale(self, step: int) -> float:
        """Return a factor on this step's whole loss, with any penalty and the weight decay."""
        return 1.0

    def resets_optimizer(self, step: int) -> bool:
        """Say whether the optimiser forgets its moments before this step."""
        return False

    def inspect_groups(self, data: "Dataset", pools: list[np.ndarray]) -> None:
        """Look at the groups before training. `pools` has the training rows of each."""

    def members(self, groups: Tensor) -> Tensor:
        """Return groups x samples: 1 where the sample is in the group, and 0 elsewhere."""
        numbers = torch.arange(self.group_count, device=groups.device)
        return (groups == numbers[:, None]).float()


@cache
def as_module(kind: type[Criterion]) -> type[Criterion]:
    """Make an objective's class a torch module, which it cannot be while planning reads it."""
    if issubclass(kind, torch.nn.Module):
        return kind
    bases = (kind, torch.nn.Module)
    return type(kind.__name__, bases, {})


def sample_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each sample's cross-entropy."""
    return F.cross_entropy(logits, labels, reduction="none")


def group_means(values: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Return each group's mean, which is 0 if it is empty, and whether it has samples."""
    counts = members.sum(1)
    sums = (members * values).sum(1)
    means = sums / counts.clamp(min=1)
    return means, counts > 0


def masked_mean(values: Tensor, present: Tensor) -> Tensor:
    """Average the values that are present. Indexing by the mask would stall a GPU."""
    weights = present.float()
    total = (values * weights).sum()
    count = weights.sum().clamp(min=1)
    return total / count


class Structure(Part[S]):
    """The part of a method that acts on the network, the batches or the gradient.

    Checkpoints keep the tensors in `state`, and each module and optimiser that `attach` makes an
    attribute. Those modules are also moved to the device.

    Args:
        settings: Its settings, or a plug-in's `options`.
        network: The network, newly built and on its device.
        task: The run's data, hardware and finished earlier stages.
    """

    role = "structure"
    evaluated = True  # False for a stage whose accuracy nobody reads
    held_out_score: float | None = None  # for selection, if it has fitted on validation data
    removes_weights = False  # of the built-in ones, those that count some as removed
    rewinds_to: str | None = None  # a parent that must have had the same initial weights

    def __init__(self, settings: S, network: "Network", task: "Task") -> None:
        self.settings = settings
        self.network = network
        self.task = task
        self.model: Module = network  # what is trained
        self.state: dict[str, Tensor] = {}
        self.attach()

    def attach(self) -> None:
        """Prepare `self.network`, and make whatever else training needs."""

    def parameter_groups(self) -> list[ParameterGroup]:
        """Return what the optimiser trains, in the form that torch's optimisers take."""
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        return [{"params": trained}]

    def pools(self) -> list[np.ndarray] | None:
        """Return sets of rows that share each batch evenly, or None to let the objective choose."""
        return None

    def change_batch(self, inputs: Tensor, batch: Batch, step: int) -> tuple[Tensor, Batch]:
        """Return the inputs and the batch that the network and the loss see in place of these.

        Args:
            inputs: The augmented images, in [0, 1]; or the features, on a frozen backbone.
            batch: Their rows, labels, groups and environments.
            step: How many steps came before this one.
        """
        return inputs, batch

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """Return a factor on each sample's gradient, under any objective, or None.

        Args:
            logits: Samples x classes, without a gradient.
            batch: The samples' rows, labels, groups and environments.
            step: How many steps came before this one.
        """
        return None

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """Return a term to add to the objective, or None.

        Args:
            logits: Samples x classes.
            batch: The samples' rows, labels, groups and environments.
            step: How many steps came before this one.
        """
        return None

    def feature_penalty(self, features: Tensor, batch: Batch, step: int) -> Tensor | None:
        """Return a term on the features to add to the objective, or None.

        Args:
            features: Samples x features: what the last layer read, with its gradient.
            batch: The samples' rows, labels, groups and environments.
            step: How many steps came before this one.
        """
        return None

    def after_step(self, step: int) -> None:
        """Act after the optimiser, without gradients.

        Args:
            step: How many steps came before the one just taken.
        """

    def logged_scalars(self) -> dict[str, float]:
        """Return numbers by name, which join the run's trace at each evaluation."""
        return {}

    def outputs(self) -> dict[str, np.ndarray]:
        """Return arrays by name, which are stored once training ends, for later stages to read."""
        return {}

    # The hooks below are for the built-in structures.

    @staticmethod
    def answers_read(settings: S, data: "Dataset") -> str:
        """Describe, for tables, the single attributes that it reads of this dataset."""
        return ""

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the objective's loss, with this structure's weights and its penalty."""
        constant = logits.detach()
        weights = self.weigh_samples(constant, batch, step)
        weighed = logits
        if weights is not None:
            # The values stay as they are, and each sample's gradient is scaled.
            factors = weights.detach()[:, None]
            weighed = constant + factors * (logits - constant)
        loss: Tensor = objective(weighed, batch.labels, batch.groups, step)
        penalty = self.penalty(logits, batch, step)
        return loss if penalty is None else loss + penalty

    def required_gates(self) -> list["Gate"]:
        """Return the network's gates, or refuse a network that has none."""
        if not self.network.gates:
            raise UserError(
                f"{self.task.spec.structure.name} needs gates. Set model.gates to true, and give "
                "a network of your own its `sites`."
            )
        return self.network.gates

    def count_removed_weights(self) -> int:
        """Count the weights that were removed, which a plug-in does by making them 0."""
        is_plugin = self.task.spec.structure.name == "plugin"
        if not is_plugin or self.task.on_features:  # a head's weights start at 0
            return 0
        layers = self.network.weighted_layers()
        zeros = [(layer.weight == 0).sum() for layer in layers]
        return int(sum(zeros))

    def first_pruning_step(self) -> int | None:
        """Say after how many steps pruning begins, if it does."""
        return None

    def start_training(self) -> None:
        """Put the model in the mode in which it trains. Each evaluation leaves it in another."""
        self.model.train()

    def before_evaluation(self, steps_done: int) -> None:
        """Bring the network into the form in which it is scored and saved."""

    def taken_for_ood(
        self, rows: np.ndarray, losses: Tensor
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return some training rows, and which of them the method treats as OOD, for the trace.

        Args:
            rows: The training rows that an evaluation has just scored.
            losses: The cross-entropy of each.
        """
        return None
