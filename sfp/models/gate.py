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


AUTHORS_KEPT = 0.7  # of its channels, by each sample


def start_small(layer: nn.Linear) -> nn.Linear:
    """As the code of SFP's first author starts its linear layers."""
    nn.init.normal_(layer.weight, 0, 0.01)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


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
        self.squeeze, self.excite = self._layers(channels)
        self.register_buffer("mask", torch.ones(channels))

    def _layers(self, channels: int) -> tuple[nn.Linear, nn.Linear]:
        hidden = max(channels // 16, 8)
        squeeze, excite = nn.Linear(channels, hidden), nn.Linear(hidden, channels)
        nn.init.zeros_(excite.weight)
        nn.init.zeros_(excite.bias)
        return squeeze, excite

    def _factors(self, scores: Tensor) -> Tensor:
        """What each saliency is multiplied by, to give the channel's scale."""
        return 2 * self.mask

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            pooled = mean_over_positions(x, self.axis).float()
            # Masking before the squeeze is what makes cutting the channels out exact.
            scores = self.excite(self.squeeze(pooled * self.mask).relu())
            saliency = scores.sigmoid()
            scale = saliency * self._factors(scores)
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


class AuthorsGate(Gate):
    """Scales by the saliency itself, and passes each sample's most salient channels alone."""

    def __init__(self, channels: int, axis: int = 1) -> None:
        super().__init__(channels, axis)
        self.kept = max(int(AUTHORS_KEPT * channels), 1)

    def _layers(self, channels: int) -> tuple[nn.Linear, nn.Linear]:
        hidden = channels if channels < 80 else channels // 2
        squeeze, excite = nn.Linear(channels, hidden, bias=False), nn.Linear(hidden, channels)
        return start_small(squeeze), start_small(excite)

    def _factors(self, scores: Tensor) -> Tensor:
        # Ranked before the sigmoid, whose rounding would tie channels.
        scores = scores.detach().masked_fill(self.mask == 0, -torch.inf)
        best = scores.topk(min(self.kept, len(self.mask)), sorted=False).indices
        return torch.zeros_like(scores).scatter(1, best, 1.0) * self.mask


GATES = {"scaling": Gate, "authors": AuthorsGate}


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


def insert_gate(model: nn.Module, name: str, channels: int, kind: type[Gate] = Gate) -> Gate:
    layer = model.get_submodule(name)
    gate = kind(channels, -1 if isinstance(layer, nn.Linear) else 1)
    model.set_submodule(name, nn.Sequential(OrderedDict(gate=gate, layer=layer)))
    return gate


def gates_of(model: nn.Module) -> list[Gate]:
    return [module for module in model.modules() if isinstance(module, Gate)]
