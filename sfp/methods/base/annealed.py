"""What IRM and VREx share."""

from typing import Any

from pydantic import Field

from sfp.core.errors import UserError
from sfp.data.groups import need_two_groups
from sfp.methods.base.objective import Criterion
from sfp.specs.parts import Groups, PartSpec
from sfp.specs.run import RunSpec


class Annealing(PartSpec):
    groups: Groups = "env"
    start_step: int = Field(default=500, ge=0)
    reset_optimizer: bool = True


class Annealed(Criterion):
    """Mean group risk plus a penalty, whose weight jumps from 1 at `start_step`."""

    averages_by_group = True

    @staticmethod
    def check_data(settings: Any, run: RunSpec, data: Any) -> None:
        if settings.start_step >= (steps := run.length(len(data.rows("train")))):
            raise UserError(
                f"would end at step {steps}, before its weight takes effect at "
                f"{settings.start_step}. Lower objective.start_step, or train for longer."
            )
        need_two_groups(data, settings.groups)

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
