"""Masks on single weights: MRM and SparseIRM."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from sfp.structures.base import Structure
from sfp.task import Batch

FIRST_LOGIT = 1.5
LAST_TEMPERATURE, SHRINK_FROM, SHRINK_UNTIL = 0.03, 0.28, 0.6


def _logistic_noise(like: Tensor) -> Tensor:
    return torch.rand_like(like).logit_(1e-6)


class LearnedMask(nn.Module):
    """A Gumbel-sigmoid draw for each weight, with straight-through gradients."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.logit = nn.Parameter(torch.full_like(weight, FIRST_LOGIT))

    def forward(self, weight: Tensor) -> Tensor:
        if not self.training:
            return weight * (self.logit > 0)
        soft = (self.logit + _logistic_noise(weight)).sigmoid()
        return weight * ((soft > 0.5).float() + soft - soft.detach())


class MaskSearch(Structure):
    """MRM's second stage: with the trained weights frozen, learn which to keep."""

    evaluated = False

    def attach(self) -> None:
        self.network.load_state_dict(self.task.parents["dense"].weights())
        self.network.requires_grad_(False)
        self.masks = []
        for layer in self.network.weighted_layers():
            self.masks.append(LearnedMask(layer.weight))
            register_parametrization(layer, "weight", self.masks[-1])

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        return torch.stack([mask.logit.sum() for mask in self.masks]).sum() * float(
            self.settings.alpha
        )


class FixedMask(nn.Module):
    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept, persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.kept


class Mrm(Structure):
    """MRM's third stage: train the kept weights again from their initial values."""

    def attach(self) -> None:
        searched = self.task.parents["masks"].weights()
        layers = self.network.weighted_layers()
        for name, layer in list(self.network.named_modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer in layers:
                kept = torch.empty_like(layer.weight).copy_(searched[f"{name}.weight"] != 0)
                register_parametrization(layer, "weight", FixedMask(kept.detach()))


class ProbableMask(nn.Module):
    def __init__(self, weight: Tensor, shared: dict[str, Tensor]) -> None:
        super().__init__()
        self.chance = nn.Parameter(torch.ones_like(weight))
        self.shared = shared
        self.kept = torch.ones_like(weight, dtype=torch.bool)

    def forward(self, weight: Tensor) -> Tensor:
        if not self.training:
            return weight * self.kept
        # Shrunk into (0, 1): a clamp would leave a chance of exactly 1 without a gradient.
        logit = (self.chance * (1 - 2e-6) + 1e-6).logit() + _logistic_noise(weight)
        return weight * (logit / self.shared["temperature"]).sigmoid()


class Sparse(Structure):
    """SparseIRM's masks: a chance of being kept for each weight, under a falling budget."""

    def attach(self) -> None:
        self.state["temperature"] = torch.ones((), device=self.task.hardware.device)
        self.masks = []
        for layer in self.network.weighted_layers():
            self.masks.append(ProbableMask(layer.weight, self.state))
            register_parametrization(layer, "weight", self.masks[-1])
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
