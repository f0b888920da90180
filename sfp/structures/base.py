"""The dense structure, whose hooks the others override."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from sfp.models.network import Network
from sfp.objectives import Objective
from sfp.task import Batch, Task


class Structure:
    """Tensors kept in `state` are saved with each checkpoint, and restored in place."""

    evaluated = True  # False for a stage whose accuracy nobody reads

    def __init__(self, settings: Any, network: Network, task: Task) -> None:
        self.settings, self.network, self.task = settings, network, task
        self.model: nn.Module = network  # what is trained
        self.state: dict[str, Tensor] = {}
        self.attach()

    def attach(self) -> None:
        """Prepare the network, which is already on its device."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [p for p in self.model.parameters() if p.requires_grad]}]

    def pools(self) -> list[np.ndarray] | None:
        """Sets of rows that share each batch evenly. None leaves the choice to the objective."""
        return None

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        return None

    def after_step(self, step: int) -> None:
        """Called without gradient tracking, after the optimiser. Steps count from 0."""

    def is_ready(self, steps_done: int) -> bool:
        """Whether the model may be selected yet."""
        return True

    # The hooks below are for the built-in structures.

    def loss(self, objective: Objective, logits: Tensor, batch: Batch, step: int) -> Tensor:
        loss: Tensor = objective(logits, batch.labels, batch.groups, step)
        penalty = self.penalty(logits, batch, step)
        return loss if penalty is None else loss + penalty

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

    def outputs(self) -> dict[str, np.ndarray]:
        """A value for each row of the dataset, which later stages read."""
        return {}
