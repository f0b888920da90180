"""A structure: what a method does to the network, beside the objective that it minimises."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sfp.core.lazy import Module, Tensor
from sfp.methods.base.objective import Criterion
from sfp.specs.parts import Part

if TYPE_CHECKING:
    from sfp.methods.base.task import Task
    from sfp.models.network import Network
    from sfp.specs.run import RunSpec
    from sfp.store.datasets import Dataset


class Batch(NamedTuple):
    rows: Tensor  # of the dataset
    labels: Tensor
    groups: Tensor  # numbered from 0; all 0 for an objective without groups


class Structure(Part):
    """Tensors kept in `state` are saved with each checkpoint, and restored in place."""

    role = "structure"
    evaluated = True  # False for a stage whose accuracy nobody reads
    solved = False  # True if `attach` does all the fitting, so that there is no step to take
    held_out_score: float | None = None  # for selection, if it has fitted on validation data
    fits_on = "train"  # the split whose group labels it reads, if its settings name `groups`
    rewinds_to: str | None = None  # a parent that must have had the same initial weights

    def __init__(self, settings: Any, network: "Network", task: "Task") -> None:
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

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """A factor on each sample's gradient, under any objective."""
        return None

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        return None

    def after_step(self, step: int) -> None:
        """Called without gradient tracking, after the optimiser. Steps count from 0."""

    def is_ready(self, steps_done: int) -> bool:
        """Whether the model may be selected yet."""
        return True

    def logged_scalars(self) -> dict[str, float]:
        """Added to the run's trace at each evaluation."""
        return {}

    def outputs(self) -> dict[str, np.ndarray]:
        """A value for each row of the dataset, which later stages read."""
        return {}

    # The hooks below are for the built-in structures.

    @staticmethod
    def check_data(settings: Any, run: "RunSpec", data: "Dataset") -> None:
        """Raise UserError if the data do not suit it."""

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        weighed, plain = logits, logits.detach()
        if (weights := self.weigh_samples(plain, batch, step)) is not None:
            weighed = plain + weights.detach()[:, None] * (logits - plain)  # the same values
        loss: Tensor = objective(weighed, batch.labels, batch.groups, step)
        penalty = self.penalty(logits, batch, step)
        return loss if penalty is None else loss + penalty

    def first_pruning_step(self) -> int | None:
        return None

    def start_training(self) -> None:
        self.model.train()

    def before_evaluation(self, steps_done: int) -> None:
        pass

    def validation_rows(self) -> np.ndarray:
        return self.task.data.rows("val")

    def taken_for_ood(
        self, rows: np.ndarray, losses: Tensor
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Training rows, and which of them the method treats as OOD. Used for the log alone."""
        return None
