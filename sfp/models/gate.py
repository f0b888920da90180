"""The squeeze-and-excitation gate, which scores, scales and masks channels.

It follows appendix B.3 of SFP (Wang et al. 2024), which takes it from Hu et al. 2018.
"""

from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sfp.core.errors import UserError, unknown

AUTHORS_KEPT = 0.7  # the share of its channels that each sample keeps under the authors' gate
OF_THE_LAST_BATCH = ("pooled", "saliency", "response", "output")


def mean_over_positions(x: Tensor, axis: int = 1) -> Tensor:
    """Return samples x channels: the mean over all else. `axis` is where the channels are."""
    if x.dim() == 2:
        return x
    # With the channels moved last, the gradient comes back in the layout of the maps.
    positions = tuple(range(1, x.dim() - 1))
    return x.movedim(axis, -1).mean(positions)


def start_small(layer: nn.Linear) -> nn.Linear:
    """Initialise a linear layer as the code of SFP's first author does, and return it."""
    nn.init.normal_(layer.weight, mean=0, std=0.01)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Gate(nn.Module):
    """Scales each channel by twice its saliency. It starts as the identity.

    Args:
        channels: How many channels it gates.
        axis: Where they are in its input: 1 for feature maps, -1 for a transformer's tokens.

    Attributes:
        mask: 1 for each channel that is kept, and 0 for each that is pruned.
        pooled: Samples x channels, of the last batch: the input's mean over positions.
        saliency: The same shape: each channel's score, from 0 to 1.
        response: The same shape: the output's mean over positions.
        output: The last batch's whole output.
    """

    mask: Tensor
    pooled: Tensor
    saliency: Tensor
    response: Tensor
    output: Tensor

    def __init__(self, channels: int, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis
        self.squeeze, self.excite = self._new_layers(channels)
        self.register_buffer("mask", torch.ones(channels))

    def _new_layers(self, channels: int) -> tuple[nn.Linear, nn.Linear]:
        """Make the squeeze and the excitation. The second is zero, so every saliency is 1/2."""
        hidden = max(channels // 16, 8)
        squeeze = nn.Linear(channels, hidden)
        excite = nn.Linear(hidden, channels)
        nn.init.zeros_(excite.weight)
        nn.init.zeros_(excite.bias)
        return squeeze, excite

    def _factors(self, scores: Tensor) -> Tensor:
        """Return what each saliency is multiplied by, to give the channel's scale."""
        return 2 * self.mask

    def forward(self, x: Tensor) -> Tensor:
        device_type = "cuda" if x.is_cuda else "cpu"
        with torch.autocast(device_type, enabled=False):
            pooled = mean_over_positions(x, self.axis).float()
            # Masking before the squeeze is what makes cutting the channels out exact.
            masked = pooled * self.mask
            hidden = self.squeeze(masked).relu()
            scores = self.excite(hidden)
            saliency = scores.sigmoid()
            scale = saliency * self._factors(scores)
            output = x * self._shaped_like(x, scale)
        if not torch.compiler.is_exporting():
            self.pooled = pooled
            self.saliency = saliency
            self.response = pooled * scale
            # Held through an evaluation, every layer's map would stay in memory at once.
            is_evaluating = not (torch.is_grad_enabled() or self.training)
            self.output = self.response if is_evaluating else output
        return output

    def _shaped_like(self, x: Tensor, scale: Tensor) -> Tensor:
        """Give samples x channels an axis of length 1 for each of the positions' axes in `x`."""
        shape = [1] * x.dim()
        shape[0] = x.shape[0]
        shape[self.axis] = x.shape[self.axis]
        return scale.to(x.dtype).view(shape)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the last batch's tensors, which are part of a graph and cannot be copied."""
        state = dict(vars(self))
        for key in OF_THE_LAST_BATCH:
            state.pop(key, None)
        return state


class AuthorsGate(Gate):
    """The gate in the code of SFP's first author.

    It scales by the saliency itself, and passes each sample's most salient channels alone.
    """

    def __init__(self, channels: int, axis: int = 1) -> None:
        super().__init__(channels, axis)
        rounded_down = int(AUTHORS_KEPT * channels)
        self.kept = max(rounded_down, 1)

    def _new_layers(self, channels: int) -> tuple[nn.Linear, nn.Linear]:
        hidden = channels if channels < 80 else channels // 2
        squeeze = nn.Linear(channels, hidden, bias=False)
        excite = nn.Linear(hidden, channels)
        return start_small(squeeze), start_small(excite)

    def _factors(self, scores: Tensor) -> Tensor:
        # Ranked before the sigmoid, whose rounding would tie channels.
        is_pruned = self.mask == 0
        scores = scores.detach().masked_fill(is_pruned, -torch.inf)
        count = min(self.kept, len(self.mask))
        best = scores.topk(count, sorted=False).indices
        is_passed = torch.zeros_like(scores).scatter(1, best, 1.0)
        return is_passed * self.mask


GATES = {"scaling": Gate, "authors": AuthorsGate}


def add_gates(model: nn.Module, before: Iterable[str]) -> list[Gate]:
    """Put a gate on the input of some layers, in place, and return the gates.

    Args:
        model: Any network.
        before: The names of Conv2d or Linear layers, each of which should follow a ReLU.
    """
    layers = dict(model.named_modules())
    gates = []
    for name in before:
        if name not in layers:
            raise UserError(unknown("layer", name, layers))
        layer = layers[name]
        if isinstance(layer, nn.Conv2d):
            channels = layer.in_channels
        elif isinstance(layer, nn.Linear):
            channels = layer.in_features
        else:
            kind = type(layer).__name__
            raise UserError(f"'{name}' is a {kind}; name a Conv2d or a Linear")
        gate = insert_gate(model, name, channels)
        gates.append(gate.to(layer.weight.device))
    return gates


def insert_gate(model: nn.Module, name: str, channels: int, kind: type[Gate] = Gate) -> Gate:
    """Replace the layer `name` with a new gate followed by that layer, and return the gate."""
    layer = model.get_submodule(name)
    axis = -1 if isinstance(layer, nn.Linear) else 1
    gate = kind(channels, axis)
    gated = nn.Sequential(OrderedDict(gate=gate, layer=layer))
    model.set_submodule(name, gated)
    return gate


def gates_of(model: nn.Module) -> list[Gate]:
    """Return a network's gates, in the order of its layers."""
    return [module for module in model.modules() if isinstance(module, Gate)]
