"""The plain networks, each with the places where channels can be gated and cut."""

import math
from collections import OrderedDict
from typing import Any, NamedTuple

from torch import Tensor, nn

from sfp.core.errors import UserError, unknown
from sfp.models.axes import Standardise
from sfp.models.backbones import prunable_sites
from sfp.models.gate import mean_over_positions, start_small
from sfp.specs.model import ModelSpec


class Site(NamedTuple):
    """Channels that `producer` makes, `norm` normalises and only `consumer` reads."""

    producer: str
    norm: str | None
    consumer: str


Body = tuple[nn.Module, list[Site]]


def mlp(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    widths = [channels * size**2, *(spec.widths or ()), classes - spec.single_logit]
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number in range(1, len(widths)):
        layers[f"fc{number}"] = linear = nn.Linear(widths[number - 1], widths[number])
        nn.init.xavier_uniform_(linear.weight)  # as in the IRM paper
        nn.init.zeros_(linear.bias)
        if number < len(widths) - 1:
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
    if spec.single_logit:
        layers["zero"] = nn.ConstantPad1d((1, 0), 0)  # the first class's logit
    sites = [Site(f"fc{n}", None, f"fc{n + 1}") for n in range(1, len(widths) - 1)]
    return nn.Sequential(OrderedDict(layers)), sites


def convnet(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    widths = spec.widths or ()
    layers: dict[str, nn.Module] = {}
    sites = []
    strides = spec.strides or [2] * len(widths)
    for n, (width, stride) in enumerate(zip(widths, strides, strict=True), 1):
        layers[f"conv{n}"] = nn.Conv2d(channels, width, 3, stride, 1, bias=False)
        if spec.relu_first:  # a dict keeps a key's first place
            layers[f"relu{n}"] = nn.ReLU()
        grouped = nn.GroupNorm(math.gcd(8, width), width)
        layers[f"norm{n}"] = grouped if spec.norm == "group" else nn.BatchNorm2d(width)
        layers[f"relu{n}"] = nn.ReLU(inplace=True)
        sites.append(Site(f"conv{n}", f"norm{n}", f"conv{n + 1}" if n < len(widths) else "head"))
        channels, size = width, math.ceil(size / stride)
    if spec.head == "flat":
        layers["head"] = nn.Sequential(nn.Flatten(), nn.Linear(channels * size**2, classes))
    else:
        layers["head"] = _pooled_head(channels, classes)
    return nn.Sequential(OrderedDict(layers)), sites


def vgg11(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """As in the code of SFP's first author. Each further pair of widths adds a pooling."""
    widths = spec.widths or ()
    layers: dict[str, nn.Module] = {}
    sites = []
    for n, width in enumerate(widths, 1):
        conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        # The pooling belongs to the layer after it, so that the gate comes before it.
        pools = [nn.MaxPool2d(2, ceil_mode=True)] * (n == 2 or (n > 1 and n % 2 == 1))
        layers[f"conv{n}"] = nn.Sequential(*pools, conv)
        layers[f"norm{n}"], layers[f"relu{n}"] = nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        sites.append(Site(f"conv{n}", f"norm{n}", f"conv{n + 1}" if n < len(widths) else "head"))
        channels = width
    layers["head"] = nn.Sequential(GlobalMax(), start_small(nn.Linear(channels, classes)))
    return nn.Sequential(OrderedDict(layers)), sites


class GlobalMax(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        widens = inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if widens else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn1(x).relu_()
        residual: Tensor = self.conv2(self.bn2(self.conv1(activated)).relu_())
        return residual + (x if self.shortcut is None else self.shortcut(activated))


def wrn16_2(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    shapes = [(16, 32, 1), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]
    blocks = {f"block{n}": WideBlock(*shape) for n, shape in enumerate(shapes, 1)}
    layers = OrderedDict(
        stem=nn.Conv2d(channels, 16, 3, 1, 1, bias=False),
        **blocks,
        norm=nn.BatchNorm2d(128),
        relu=nn.ReLU(inplace=True),
        head=_pooled_head(128, classes),
    )
    sites = [Site(f"{name}.conv1", f"{name}.bn2", f"{name}.conv2") for name in blocks]
    return nn.Sequential(layers), sites


def resnet(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Sites lie inside the blocks: channels of the residual stream cannot be cut exactly."""
    import torchvision  # slow to import, and only needed here

    body = getattr(torchvision.models, spec.name)(num_classes=classes)
    if spec.small_stem:
        body.conv1, body.maxpool = nn.Conv2d(channels, 64, 3, 1, 1, bias=False), nn.Identity()
    elif channels != 3:
        body.conv1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    return body, [Site(*site) for site in prunable_sites(body)]


def users(kind: Any, spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """The class lists its own `sites`, as (producer, norm, consumer)."""
    body = kind(channels, size, classes, **spec.options or {})
    sites = [Site(*site) for site in getattr(body, "sites", ())]
    layers = dict(body.named_modules())
    for name in {name for site in sites for name in site if name} - set(layers):
        raise UserError(f"{spec.cls}.sites: {unknown('layer', name, layers)}")
    return body, sites


def on_backbone(spec: ModelSpec, trunk: nn.Module | None, width: int, classes: int) -> Body:
    """The gate of a frozen model sits on its features."""
    layers: dict[str, nn.Module] = {"trunk": trunk} if trunk else {}
    if spec.frozen and trunk:
        layers["standardise"] = Standardise(width, turned=spec.gates)
    layers["head"] = head = nn.Linear(width, classes)
    nn.init.zeros_(head.bias)
    body = nn.Sequential(OrderedDict(layers))
    if spec.frozen:
        nn.init.zeros_(head.weight)
        return body, [Site("", "standardise", "head")]
    return body, [Site(*site) for site in prunable_sites(body)]


class Pool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return mean_over_positions(x)


def _pooled_head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(Pool(), nn.Flatten(), nn.Linear(channels, classes))  # stored as layer 2


FAMILIES = {
    "mlp": mlp,
    "convnet": convnet,
    "vgg11": vgg11,
    "wrn16_2": wrn16_2,
    "resnet18": resnet,
    "resnet50": resnet,
}
