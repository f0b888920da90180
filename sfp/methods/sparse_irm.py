"""SparseIRM (Zhou et al. 2022)."""

from typing import Any

from pydantic import Field

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Structure
from sfp.specs.base import Positive
from sfp.specs.parts import PartSpec

LAST_TEMPERATURE, SHRINK_FROM, SHRINK_UNTIL = 0.03, 0.28, 0.6


class Sparse(Structure):
    """SparseIRM's masks: a chance of being kept for each weight, under a falling budget."""

    presets = {"SparseIRM": {"objective": {"name": "irm"}}}

    class Settings(PartSpec):
        name: str = "sparse"
        keep: float = Field(default=0.95, gt=0, le=1)
        mask_lr: Positive = 6e-3

    def attach(self) -> None:
        from sfp.models import masks

        self.state["temperature"] = torch.ones((), device=self.task.hardware.device)
        self.masks = []
        for layer in self.network.weighted_layers():
            self.masks.append(masks.ProbableMask(layer.weight, self.state))
            masks.put_on(layer, self.masks[-1])
        self.chances: list[Tensor] = [mask.chance for mask in self.masks]
        # Chances have an Adam of their own: under SGD they would hardly move.
        for number, chance in enumerate(self.chances):
            self.state[f"mean{number}"] = torch.zeros_like(chance)
            self.state[f"square{number}"] = torch.zeros_like(chance)

    def parameter_groups(self) -> list[dict[str, Any]]:
        named = self.model.named_parameters()
        return [{"params": [weight for name, weight in named if not name.endswith(".chance")]}]

    def budget(self, steps_done: int) -> float:
        progress = (steps_done / self.task.steps - SHRINK_FROM) / (SHRINK_UNTIL - SHRINK_FROM)
        left = (1 - min(max(progress, 0), 1)) ** 3
        return float(self.settings.keep + (1 - self.settings.keep) * left)

    def is_ready(self, steps_done: int) -> bool:
        return steps_done >= SHRINK_UNTIL * self.task.steps

    def after_step(self, step: int) -> None:
        self._step_chances(step + 1)
        self.state["temperature"].fill_(1 - (1 - LAST_TEMPERATURE) * (step + 1) / self.task.steps)
        budget = self.budget(step + 1)
        shift = projection_shift(self._all_chances(), budget) if budget < 1 else 0.0
        for chance in self.chances:
            chance.sub_(shift).clamp_(0, 1)

    def _step_chances(self, count: int) -> None:
        size = self.settings.mask_lr * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        for number, chance in enumerate(self.chances):
            gradient, chance.grad = chance.grad, None
            assert gradient is not None
            mean = self.state[f"mean{number}"].lerp_(gradient, 0.1)
            square = self.state[f"square{number}"].lerp_(gradient.square_(), 0.001)
            chance.addcdiv_(mean, square.sqrt().add_(1e-12), value=-size)

    def before_evaluation(self, steps_done: int) -> None:
        """Evaluation keeps the likeliest weights, as many as training draws on average."""
        chances = self._all_chances()
        kept = torch.ones_like(chances, dtype=torch.bool)
        kept[chances.argsort(stable=True)[: round(float((1 - chances).sum()))]] = False
        parts = kept.split([chance.numel() for chance in self.chances])
        for mask, part in zip(self.masks, parts, strict=True):
            mask.kept = part.view(mask.chance.shape)

    def _all_chances(self) -> Tensor:
        return torch.cat([chance.detach().flatten() for chance in self.chances])


def projection_shift(chances: Tensor, budget: float) -> Tensor:
    """The least shift after which the clamped chances average `budget` or less, by bisection."""
    low, high = chances.new_zeros(()), chances.max()
    fits = chances.clamp(0, 1).mean() <= budget
    scratch = torch.empty_like(chances)
    for _ in range(16):
        middle = (low + high) / 2
        over = torch.sub(chances, middle, out=scratch).clamp_(0, 1).mean() > budget
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return high * ~fits
