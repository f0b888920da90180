"""Masks on single weights, and a network's weights as they are stored."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sfp.store.weights import tensors_digest

FIRST_LOGIT = 1.5  # of a learned mask, which so starts by keeping every weight
MARGIN = 1e-6  # by which a probability stays inside (0, 1), so that its logit is finite
Mask = TypeVar("Mask", bound=nn.Module)


class LearnedMask(nn.Module):
    """MRM's mask: a Gumbel-sigmoid draw for each weight, with straight-through gradients."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.logit = nn.Parameter(torch.full_like(weight, FIRST_LOGIT))

    def forward(self, weight: Tensor) -> Tensor:
        if not self.training:
            kept = (self.logit > 0).float()
            return weight * kept
        noisy_logit = self.logit + _logistic_noise(weight)
        soft = noisy_logit.sigmoid()
        hard = (soft > 0.5).float()
        straight_through = hard + soft - soft.detach()  # the value of one, the other's gradient
        return weight * straight_through


class FixedMask(nn.Module):
    """Holds at 0 the weights where `kept` is 0."""

    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept, persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.kept


class ProbableMask(nn.Module):
    """SparseIRM's mask: a soft draw for each weight, by its `chance` of being kept.

    All the masks of a network read one `temperature`, from `shared`. Evaluation uses `kept`.
    """

    def __init__(self, weight: Tensor, shared: dict[str, Tensor]) -> None:
        super().__init__()
        self.chance = nn.Parameter(torch.ones_like(weight))
        self.shared = shared
        self.kept = torch.ones_like(weight, dtype=torch.bool)

    def forward(self, weight: Tensor) -> Tensor:
        if not self.training:
            return weight * self.kept
        # Shrunk, since a clamp would leave a chance of exactly 1 without a gradient.
        chance = self.chance * (1 - 2 * MARGIN) + MARGIN
        logit = chance.logit() + _logistic_noise(weight)
        soft = (logit / self.shared["temperature"]).sigmoid()
        return weight * soft


def put_on(layer: nn.Module, mask: Mask) -> Mask:
    """Make a layer's weight pass through a mask whenever it is used, and return the mask."""
    parametrize.register_parametrization(layer, "weight", mask)
    return mask


def _logistic_noise(like: Tensor) -> Tensor:
    return torch.rand_like(like).logit_(MARGIN)


@torch.no_grad()
def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy on the CPU with any masks multiplied in, which an unmasked network can load."""
    weights = {}
    for key, tensor in model.state_dict().items():
        if "parametrizations" not in key:
            weights[key] = tensor
    for name, module in model.named_modules():
        if parametrize.is_parametrized(module, "weight"):
            weights[f"{name}.weight"] = module.weight
    return {key: _copy_on_cpu(weights[key]) for key in sorted(weights)}


def _copy_on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True).contiguous()


def weights_digest(state: Mapping[str, Tensor]) -> str:
    """Return a digest of the names and values of weights that are on the CPU."""
    arrays = ((key, state[key].numpy()) for key in sorted(state))
    return tensors_digest(arrays)
