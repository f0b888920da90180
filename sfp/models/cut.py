"""Cut masked channels out of a network, which leaves its logits as they were."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sfp.models.axes import Standardise
from sfp.models.gate import gates_of
from sfp.models.network import Network


class Select(nn.Module):
    """Drops channels that cannot be cut at their source: a GroupNorm's, or frozen features."""

    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.kept)


def kept_channels(model: Network) -> list[Tensor]:
    return [gate.mask.nonzero()[:, 0] for gate in gates_of(model)]


def cut(model: Network, kept: Sequence[Tensor]) -> None:
    """Keep only these channels at each gate, in place."""
    for site, channels in zip(model.sites, kept, strict=False):
        gated = model.body.get_submodule(site.consumer)
        gate = gates_of(gated)[0]
        if len(channels) == len(gate.mask):
            continue
        _keep_inputs(_weighted(gated), channels, len(gate.mask))
        _keep_inputs(gate.squeeze, channels, len(gate.mask))
        _keep_outputs(gate.excite, channels)
        gate.mask = torch.ones(len(channels))
        norm = model.body.get_submodule(site.norm) if site.norm else None
        if site.norm and isinstance(norm, nn.GroupNorm | Standardise):
            model.body.set_submodule(site.norm, nn.Sequential(norm, Select(channels)))
            continue
        _keep_outputs(_weighted(model.body.get_submodule(site.producer)), channels)
        if norm is not None:
            _keep_outputs(norm, channels)


def _weighted(module: nn.Module) -> nn.Module:
    """The convolution or linear layer itself, behind any gate and pooling."""
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)][-1]


def _keep_outputs(layer: nn.Module, channels: Tensor) -> None:
    for name in ("weight", "bias", "running_mean", "running_var"):
        if (old := getattr(layer, name, None)) is not None:
            new = old.detach()[channels]
            setattr(layer, name, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)
    for name in ("out_channels", "out_features", "num_features"):
        if hasattr(layer, name):
            setattr(layer, name, len(channels))


def _keep_inputs(layer: nn.Module, channels: Tensor, total: int) -> None:
    """A flat head has several inputs for each channel."""
    weight = layer.get_parameter("weight").detach().unflatten(1, (total, -1))
    layer.weight = kept = nn.Parameter(weight[:, channels].flatten(1, 2))
    setattr(layer, "in_channels" if isinstance(layer, nn.Conv2d) else "in_features", kept.shape[1])
