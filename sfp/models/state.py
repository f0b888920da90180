"""A network's weights, as they are stored."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


@torch.no_grad()
def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """A copy on the CPU with weight masks multiplied in, which an unmasked network can load."""
    state = {
        key: value for key, value in model.state_dict().items() if "parametrizations" not in key
    }
    for name, module in model.named_modules():
        if parametrize.is_parametrized(module, "weight"):
            state[f"{name}.weight"] = module.weight
    return {
        key: value.detach().to("cpu", copy=True).contiguous()
        for key, value in sorted(state.items())
    }


def weights_digest(state: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(state):
        digest.update(key.encode() + state[key].numpy().tobytes())
    return digest.hexdigest()
