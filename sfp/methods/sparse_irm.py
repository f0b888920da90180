"""SparseIRM (Zhou et al. 2022)."""

from typing import Any

from pydantic import Field

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Structure
from sfp.specs.base import Positive
from sfp.specs.run import PartSpec

LAST_TEMPERATURE, SHRINK_FROM, SHRINK_UNTIL = 0.03, 0.28, 0.6


class Sparse(Structure["Sparse.Settings"]):
    """SparseIRM's masks: a probability of being kept for each weight, under a falling budget."""

    presets = {"SparseIRM": {"objective": {"name": "irm"}}}
    removes_weights = True

    class Settings(PartSpec):
        name: str = "sparse"
        keep: float = Field(default=0.95, gt=0, le=1)
        mask_lr: Positive = 6e-3

    def attach(self) -> None:
        from sfp.models import masks

        self.state["temperature"] = torch.ones((), device=self.task.hardware.device)
        layers = self.network.weighted_layers()
        self.masks = [masks.put_on(n, masks.ProbableMask(n.weight, self.state)) for n in layers]
        self.probabilities: list[Tensor] = [mask.chance for mask in self.masks]
        # They have an Adam of their own: under SGD they would hardly move.
        for number, each in enumerate(self.probabilities):
            self.state[f"mean{number}"] = torch.zeros_like(each)
            self.state[f"square{number}"] = torch.zeros_like(each)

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
        self._step_probabilities(step + 1)
        self.state["temperature"].fill_(1 - (1 - LAST_TEMPERATURE) * (step + 1) / self.task.steps)
        budget = self.budget(step + 1)
        shift = projection_shift(self._all_probabilities(), budget) if budget < 1 else 0.0
        for each in self.probabilities:
            each.sub_(shift).clamp_(0, 1)

    def _step_probabilities(self, count: int) -> None:
        size = self.settings.mask_lr * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        for number, each in enumerate(self.probabilities):
            gradient, each.grad = each.grad, None
            assert gradient is not None
            mean = self.state[f"mean{number}"].lerp_(gradient, 0.1)
            square = self.state[f"square{number}"].lerp_(gradient.square_(), 0.001)
            each.addcdiv_(mean, square.sqrt().add_(1e-12), value=-size)

    def before_evaluation(self, steps_done: int) -> None:
        """Evaluation keeps the likeliest weights, as many as training draws on average."""
        probabilities = self._all_probabilities()
        kept = torch.ones_like(probabilities, dtype=torch.bool)
        kept[probabilities.argsort(stable=True)[: round(float((1 - probabilities).sum()))]] = False
        parts = kept.split([each.numel() for each in self.probabilities])
        for mask, part in zip(self.masks, parts, strict=True):
            mask.kept = part.view(mask.chance.shape)

    def count_removed_weights(self) -> int:
        return sum(int((~mask.kept).sum()) for mask in self.masks)

    def _all_probabilities(self) -> Tensor:
        return torch.cat([each.detach().flatten() for each in self.probabilities])


def projection_shift(probabilities: Tensor, budget: float) -> Tensor:
    """The least shift after which the clamped probabilities average `budget` or less."""
    low, high = probabilities.new_zeros(()), probabilities.max()
    fits = probabilities.clamp(0, 1).mean() <= budget
    scratch = torch.empty_like(probabilities)
    for _ in range(16):
        middle = (low + high) / 2
        over = torch.sub(probabilities, middle, out=scratch).clamp_(0, 1).mean() > budget
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return high * ~fits
