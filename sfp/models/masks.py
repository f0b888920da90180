"""Masks on single weights."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

FIRST_LOGIT = 1.5


def put_on(layer: nn.Module, mask: nn.Module) -> None:
    register_parametrization(layer, "weight", mask)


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


class FixedMask(nn.Module):
    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept, persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.kept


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
