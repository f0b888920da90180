"""Cut masked channels out of a network, which leaves its logits as they were."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sfp.models.axes import Standardise
from sfp.models.families import Site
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
    """Return the numbers of the channels that each gate's mask lets through."""
    masks = [gate.mask for gate in gates_of(model)]
    return [mask.nonzero()[:, 0] for mask in masks]


def cut(model: Network, kept: Sequence[Tensor]) -> None:
    """Keep only these channels at each gate, in place. A network without gates is left alone."""
    for site, channels in zip(model.sites, kept, strict=False):
        consumer = model.body.get_submodule(site.consumer)
        gate = gates_of(consumer)[0]
        if len(channels) < len(gate.mask):
            _cut_consumer(consumer, channels)
            _cut_producer(model.body, site, channels)


def _cut_consumer(consumer: nn.Module, channels: Tensor) -> None:
    """Make a gate, and the layer behind it, read only these channels."""
    gate = gates_of(consumer)[0]
    total = len(gate.mask)
    _keep_inputs(last_weighted_layer(consumer), channels, total)
    _keep_inputs(gate.squeeze, channels, total)
    _keep_outputs(gate.excite, channels)
    gate.mask = torch.ones(len(channels))


def _cut_producer(body: nn.Module, site: Site, channels: Tensor) -> None:
    """Make the layers before a gate give only these channels."""
    if site.norm:
        norm = body.get_submodule(site.norm)
        if isinstance(norm, nn.GroupNorm | Standardise):  # these mix their channels
            selecting = nn.Sequential(norm, Select(channels))
            body.set_submodule(site.norm, selecting)
            return
        _keep_outputs(norm, channels)
    producer = body.get_submodule(site.producer)
    _keep_outputs(last_weighted_layer(producer), channels)


def last_weighted_layer(module: nn.Module) -> nn.Conv2d | nn.Linear:
    """Return the last convolution or linear layer, which lies behind any gate and pooling."""
    layers = []
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layers.append(layer)
    return layers[-1]


def _keep_outputs(layer: nn.Module, channels: Tensor) -> None:
    """Drop the other output channels of a convolution, a linear layer or a BatchNorm."""
    for name in ("weight", "bias", "running_mean", "running_var"):
        whole = getattr(layer, name, None)
        if whole is None:
            continue
        kept = whole.detach()[channels]
        if isinstance(whole, nn.Parameter):
            kept = nn.Parameter(kept)
        setattr(layer, name, kept)
    for name in ("out_channels", "out_features", "num_features"):
        if hasattr(layer, name):
            setattr(layer, name, len(channels))


def _keep_inputs(layer: nn.Module, channels: Tensor, total: int) -> None:
    """Drop the other input channels of a convolution or a linear layer, which had `total`."""
    weight = layer.get_parameter("weight").detach()
    by_channel = weight.unflatten(1, (total, -1))  # a flat head has several inputs for each
    kept = by_channel[:, channels].flatten(1, 2)
    layer.weight = nn.Parameter(kept)
    size_name = "in_channels" if isinstance(layer, nn.Conv2d) else "in_features"
    setattr(layer, size_name, kept.shape[1])
