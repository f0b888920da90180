"""The squeeze-and-excitation gate, which scores, scales and masks channels."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sfp.core.errors import UserError, unknown


def mean_over_positions(x: Tensor, axis: int = 1) -> Tensor:
    """Channels go last first, so that the gradient comes back in the layout of the maps."""
    return x.movedim(axis, -1).mean(tuple(range(1, x.dim() - 1))) if x.dim() > 2 else x


class Gate(nn.Module):
    """Scales each channel by twice its saliency. It starts as the identity.

    After a forward pass, `pooled` (the input's mean over positions), `saliency` and `response`
    (the output's mean) hold a value for each sample and channel.
    """

    mask: Tensor
    pooled: Tensor
    saliency: Tensor
    response: Tensor
    output: Tensor

    def __init__(self, channels: int, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis  # of the channels: -1 for a transformer's tokens
        hidden = max(channels // 16, 8)
        self.squeeze = nn.Linear(channels, hidden)
        self.excite = nn.Linear(hidden, channels)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.excite.bias)
        self.register_buffer("mask", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            pooled = mean_over_positions(x, self.axis).float()
            # Masking before the squeeze is what makes cutting the channels out exact.
            saliency = self.excite(self.squeeze(pooled * self.mask).relu()).sigmoid()
            scale = saliency * (2 * self.mask)
            shape = [x.shape[n] if n in (0, self.axis % x.dim()) else 1 for n in range(x.dim())]
            output: Tensor = x * scale.to(x.dtype).view(shape)
        if not torch.compiler.is_exporting():
            self.pooled, self.saliency, self.response = pooled, saliency, pooled * scale
            # Held through an evaluation, every layer's map would stay in memory at once.
            self.output = output if torch.is_grad_enabled() or self.training else self.response
        return output

    def __getstate__(self) -> dict[str, Any]:
        """The last batch's tensors are part of a graph, which cannot be copied."""
        recent = ("pooled", "saliency", "response", "output")
        return {key: value for key, value in self.__dict__.items() if key not in recent}


def add_gates(model: nn.Module, before: Iterable[str]) -> list[Gate]:
    """Put a gate on the input of each named Conv2d or Linear layer, which should follow a ReLU."""
    layers, gates = dict(model.named_modules()), []
    for name in before:
        if name not in layers:
            raise UserError(unknown("layer", name, layers))
        layer = layers[name]
        if not isinstance(layer, nn.Conv2d | nn.Linear):
            raise UserError(f"'{name}' is a {type(layer).__name__}; name a Conv2d or a Linear")
        channels = layer.in_channels if isinstance(layer, nn.Conv2d) else layer.in_features
        gates.append(insert_gate(model, name, channels).to(layer.weight.device))
    return gates


def insert_gate(model: nn.Module, name: str, channels: int) -> Gate:
    gate = Gate(channels, -1 if isinstance(model.get_submodule(name), nn.Linear) else 1)
    model.set_submodule(
        name, nn.Sequential(OrderedDict(gate=gate, layer=model.get_submodule(name)))
    )
    return gate


def gates_of(model: nn.Module) -> list[Gate]:
    return [module for module in model.modules() if isinstance(module, Gate)]
