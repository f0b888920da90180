"""The plain networks, each with the places where channels can be gated and cut.

Each family takes the model's spec, the images' channels and size, and the number of classes.
The order in which layers are made decides which weights a seed gives them.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

from torch import Tensor, nn

from sfp.core.errors import UserError, unknown
from sfp.models.axes import Standardise
from sfp.models.backbones import prunable_sites
from sfp.models.gate import mean_over_positions, start_small
from sfp.specs.model import ModelSpec

# The inputs, outputs and stride of each block of WideResNet-16-2.
WIDE_BLOCKS = [
    (16, 32, 1),
    (32, 32, 1),
    (32, 64, 2),
    (64, 64, 1),
    (64, 128, 2),
    (128, 128, 1),
]


class Site(NamedTuple):
    """Names the channels that `producer` makes, `norm` normalises and only `consumer` reads."""

    producer: str
    norm: str | None
    consumer: str


class Body(NamedTuple):
    """A network before it is gated, and the sites at which it can be."""

    layers: nn.Module
    sites: list[Site]


class Pool(nn.Module):
    """Takes each channel's mean over positions."""

    def forward(self, x: Tensor) -> Tensor:
        return mean_over_positions(x)


class GlobalMax(nn.Module):
    """Takes each channel's largest value over positions."""

    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))


class WideBlock(nn.Module):
    """A residual block that normalises and activates before each convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _conv3x3(inputs, outputs, stride)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = _conv3x3(outputs, outputs)
        self.shortcut = None
        if inputs != outputs:
            self.shortcut = nn.Conv2d(inputs, outputs, kernel_size=1, stride=stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn1(x).relu_()
        hidden = self.conv1(activated)
        hidden = self.bn2(hidden).relu_()
        residual: Tensor = self.conv2(hidden)
        if self.shortcut is None:
            return residual + x
        projected: Tensor = self.shortcut(activated)
        return residual + projected


def mlp(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Build the multi-layer perceptron of the IRM paper (Arjovsky et al. 2019)."""
    widths = spec.widths or ()
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    sites = []
    inputs = channels * size**2
    for number, width in enumerate(widths, start=1):
        name = f"fc{number}"
        next_name = f"fc{number + 1}"
        layers[name] = _xavier_linear(inputs, width)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        sites.append(Site(producer=name, norm=None, consumer=next_name))
        inputs = width

    logits = classes - 1 if spec.single_logit else classes
    last_name = f"fc{len(widths) + 1}"
    layers[last_name] = _xavier_linear(inputs, logits)
    if spec.single_logit:
        layers["zero"] = nn.ConstantPad1d((1, 0), 0)  # the first class's logit
    return Body(nn.Sequential(layers), sites)


def convnet(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Build a chain of strided convolutions, each with a normalisation and a ReLU."""
    widths = spec.widths or ()
    strides = spec.strides or [2] * len(widths)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    stages = zip(widths, strides, strict=True)
    for number, (width, stride) in enumerate(stages, start=1):
        layers[f"conv{number}"] = _conv3x3(channels, width, stride)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        layers[f"norm{number}"] = _normalisation(spec, width)
        if not spec.relu_first:
            layers.move_to_end(f"relu{number}")
        channels = width
        size = math.ceil(size / stride)

    if spec.head == "flat":
        features = channels * size**2
        classifier = nn.Linear(features, classes)
        layers["head"] = nn.Sequential(nn.Flatten(), classifier)
    else:
        layers["head"] = _pooled_head(channels, classes)
    return Body(nn.Sequential(layers), _sites_of_a_chain(len(widths)))


def vgg11(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Build VGG-11 as SFP's first author has it. Each further pair of widths adds a pooling."""
    widths = spec.widths or ()
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, width in enumerate(widths, start=1):
        conv = _conv3x3(channels, width)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        # A pooling belongs to the convolution after it, so that the gate comes before it.
        pooling = []
        begins_a_pair = number > 1 and number % 2 == 1
        if number == 2 or begins_a_pair:
            rounds_up = size == 1 or not spec.floor_pooling  # a single pixel cannot be halved
            pooling.append(nn.MaxPool2d(2, ceil_mode=rounds_up))
            size = math.ceil(size / 2) if rounds_up else size // 2
        layers[f"conv{number}"] = nn.Sequential(*pooling, conv)
        layers[f"norm{number}"] = nn.BatchNorm2d(width)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        channels = width

    classifier = start_small(nn.Linear(channels, classes))
    layers["head"] = nn.Sequential(GlobalMax(), classifier)
    return Body(nn.Sequential(layers), _sites_of_a_chain(len(widths)))


def wrn16_2(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Build WideResNet-16-2 (Zagoruyko and Komodakis 2016)."""
    blocks = {}
    for number, (inputs, outputs, stride) in enumerate(WIDE_BLOCKS, start=1):
        blocks[f"block{number}"] = WideBlock(inputs, outputs, stride)
    layers = OrderedDict(
        stem=_conv3x3(channels, 16),
        **blocks,
        norm=nn.BatchNorm2d(128),
        relu=nn.ReLU(inplace=True),
        head=_pooled_head(128, classes),
    )
    sites = []
    for name in blocks:
        site = Site(
            producer=f"{name}.conv1",
            norm=f"{name}.bn2",
            consumer=f"{name}.conv2",
        )
        sites.append(site)
    return Body(nn.Sequential(layers), sites)


def resnet(spec: ModelSpec, channels: int, size: int, classes: int) -> Body:
    """Build torchvision's ResNet.

    Its sites lie inside the blocks, since channels of the residual stream cannot be cut exactly.
    """
    import torchvision  # slow to import, and only needed here

    layers = torchvision.models.get_model(spec.name, num_classes=classes)
    if spec.small_stem:
        layers.conv1 = _conv3x3(channels, 64)
        layers.maxpool = nn.Identity()
    elif channels != 3:
        layers.conv1 = nn.Conv2d(channels, 64, kernel_size=7, stride=2, padding=3, bias=False)
    return Body(layers, _sites_found_in(layers))


FAMILIES = {
    "mlp": mlp,
    "convnet": convnet,
    "vgg11": vgg11,
    "wrn16_2": wrn16_2,
    "resnet18": resnet,
    "resnet50": resnet,
}


def users_own(
    kind: type[nn.Module], spec: ModelSpec, channels: int, size: int, classes: int
) -> Body:
    """Build a user's class, which lists its own `sites` as (producer, norm, consumer)."""
    options = spec.options or {}
    layers = kind(channels, size, classes, **options)
    listed = getattr(layers, "sites", ())
    sites = [Site(*names) for names in listed]

    known = dict(layers.named_modules())
    for site in sites:
        for name in site:
            if name and name not in known:
                problem = unknown("layer", name, known)
                raise UserError(f"{spec.cls}.sites: {problem}")
    return Body(layers, sites)


def on_backbone(spec: ModelSpec, trunk: nn.Module | None, width: int, classes: int) -> Body:
    """Put a linear head on a backbone. Without a `trunk`, the head reads stored features."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if trunk is not None:
        layers["trunk"] = trunk
        if spec.frozen:
            layers["standardise"] = Standardise(width, turned=spec.gates)
    head = nn.Linear(width, classes)
    nn.init.zeros_(head.bias)
    layers["head"] = head
    network = nn.Sequential(layers)

    if spec.frozen:
        nn.init.zeros_(head.weight)
        on_the_features = Site(producer="", norm="standardise", consumer="head")
        return Body(network, [on_the_features])
    return Body(network, _sites_found_in(network))


def _conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=False)


def _xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _normalisation(spec: ModelSpec, width: int) -> nn.Module:
    if spec.norm == "group":
        return nn.GroupNorm(num_groups=math.gcd(8, width), num_channels=width)
    return nn.BatchNorm2d(width)


def _pooled_head(channels: int, classes: int) -> nn.Module:
    # The Flatten changes nothing, but stored weights name the classifier as layer 2.
    classifier = nn.Linear(channels, classes)
    return nn.Sequential(Pool(), nn.Flatten(), classifier)


def _sites_of_a_chain(length: int) -> list[Site]:
    """List the sites of conv1, norm1, conv2 and so on, of which the last feeds the head."""
    sites = []
    for number in range(1, length + 1):
        consumer = f"conv{number + 1}" if number < length else "head"
        site = Site(
            producer=f"conv{number}",
            norm=f"norm{number}",
            consumer=consumer,
        )
        sites.append(site)
    return sites


def _sites_found_in(layers: nn.Module) -> list[Site]:
    return [Site(*names) for names in prunable_sites(layers)]
