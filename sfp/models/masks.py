"""Masks on single weights, and a network's weights as they are stored."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sfp.store.weights import tensors_digest

FIRST_LOGIT = 1.5
Mask = TypeVar("Mask", bound=nn.Module)


def put_on(layer: nn.Module, mask: Mask) -> Mask:
    parametrize.register_parametrization(layer, "weight", mask)
    return mask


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


@torch.no_grad()
def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """A copy on the CPU with weight masks multiplied in, which an unmasked network can load."""
    state = {k: value for k, value in model.state_dict().items() if "parametrizations" not in k}
    for name, module in model.named_modules():
        if parametrize.is_parametrized(module, "weight"):
            state[f"{name}.weight"] = module.weight
    return {key: state[key].detach().to("cpu", copy=True).contiguous() for key in sorted(state)}


def weights_digest(state: Mapping[str, Tensor]) -> str:
    return tensors_digest((key, state[key].numpy()) for key in sorted(state))
