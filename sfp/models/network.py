"""Turn a model's spec into a network that maps images in [0, 1] to logits."""

from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sfp.core.errors import UserError, listing
from sfp.models.backbones import About, build_backbone
from sfp.models.families import FAMILIES, Body, Site, on_backbone, users_own
from sfp.models.gate import GATES, Gate, gates_of, insert_gate
from sfp.specs.model import ModelSpec
from sfp.store.plugins import stored_class

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def for_each_channel(values: object) -> Tensor:
    """Shape a mean or a std so that it broadcasts over images of channels x height x width."""
    return torch.tensor(values).view(-1, 1, 1)


class Network(nn.Module):
    """A body of any family, with its gates and the normalisation that its weights expect.

    Args:
        spec: Which network to build.
        channels: Of the images.
        size: The side of the images, in pixels.
        classes: How many logits it gives.
        weights: The file of a pretrained network.
        results: The folder whose `plugins` has the code of a user's own network.
        backbone: What is known of the pretrained backbone, if the spec names one.
        on_features: Build a frozen model's head alone, which is fed stored features.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        spec: ModelSpec,
        channels: int,
        size: int,
        classes: int,
        weights: Path | None = None,
        results: Path = Path("results"),
        backbone: About | None = None,
        on_features: bool = False,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.results = results
        self.backbone = backbone
        self.on_features = on_features

        if spec.pretrained or backbone:
            channels = 3  # `normalised` makes any image so
        self.body, self.sites = self._new_body(channels, size, classes, weights)
        if not spec.frozen:
            blank_image = torch.zeros(1, channels, size, size)
            _drop_idle_strides(self.body, blank_image)
        if weights and not backbone:
            _load_pretrained(self.body, weights, spec.name)
        # Gates come last, so that a seed gives the same other weights with and without them.
        if spec.gates:
            self._insert_gates()

        mean = backbone["mean"] if backbone else IMAGENET_MEAN
        std = backbone["std"] if backbone else IMAGENET_STD
        self.register_buffer("mean", for_each_channel(mean), persistent=False)
        self.register_buffer("std", for_each_channel(std), persistent=False)

    def _new_body(self, channels: int, size: int, classes: int, weights: Path | None) -> Body:
        """Build the layers: on a backbone, from the user's class, or of a plain family."""
        spec = self.spec
        if self.backbone:
            trunk = None
            if not self.on_features:
                trunk = build_backbone(self.backbone, weights)
            return on_backbone(spec, trunk, self.backbone["width"], classes)
        if spec.file and spec.cls:
            kind = stored_class(spec.file, spec.cls, self.results)
            return users_own(kind, spec, channels, size, classes)
        family = FAMILIES[spec.name]
        return family(spec, channels, size, classes)

    def _insert_gates(self) -> None:
        # All are measured first, since a gate changes the layer that it is put before.
        widths = {site.consumer: self._width(site) for site in self.sites}
        kind = GATES[self.spec.gate]
        for consumer, width in widths.items():
            insert_gate(self.body, consumer, width, kind)

    def _width(self, site: Site) -> int:
        """Count the channels at a site."""
        if self.backbone and not site.producer:  # the gate is on its features
            return int(self.backbone["width"])
        producer = self.body.get_submodule(site.producer)
        parameters = dict(producer.named_parameters())
        first = next(producer.parameters())  # for a producer that wraps its layer
        weight = parameters.get("weight", first)
        return len(weight)

    def forward(self, images: Tensor) -> Tensor:
        inputs = images if self.on_features else self.normalised(images)
        logits: Tensor = self.body(inputs)
        return logits.float()

    def normalised(self, images: Tensor) -> Tensor:
        """Give images the colours that any pretrained weights expect, and the fastest layout."""
        if self.spec.weights:
            if images.shape[1] == 2:  # ColoredMNIST's red and green get an empty blue
                one_more_channel = (0, 0, 0, 0, 0, 1)  # a pair each for width, height and channels
                images = F.pad(images, one_more_channel)
            images = (images - self.mean) / self.std  # one grey channel broadcasts to three
        if self.spec.name == "plugin":
            return images.contiguous()
        if self.spec.name == "mlp" or torch.compiler.is_exporting():
            return images
        return images.contiguous(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but leave BatchNorm's statistics alone under `freeze_bn`."""
        super().train(mode)
        if self.spec.freeze_bn:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self

    def in_fastest_layout(self) -> Self:
        """Store weights with channels last, but for a user's network, whose views may break."""
        if self.spec.name != "plugin":
            self.to(memory_format=torch.channels_last)
        return self

    @property
    def gates(self) -> list[Gate]:
        """Its gates, in the order of its layers."""
        return gates_of(self)

    @property
    def classifier(self) -> nn.Conv2d | nn.Linear:
        """The last layer, which turns features into logits."""
        return self.weighted_layers()[-1]

    def backbone_parameters(self) -> list[nn.Parameter]:
        """Return all parameters but the classifier's and the gates'."""
        new = set(self.classifier.parameters())
        for gate in self.gates:
            new.update(gate.parameters())
        return [parameter for parameter in self.parameters() if parameter not in new]

    def weighted_layers(self) -> list[nn.Conv2d | nn.Linear]:
        """Return the convolutions and linear layers outside the gates."""
        layers = []
        for name, module in self.body.named_modules():
            is_in_a_gate = ".gate." in name
            if isinstance(module, nn.Conv2d | nn.Linear) and not is_in_a_gate:
                layers.append(module)
        return layers


class Twins(nn.ModuleList):
    """Networks that take turns at the samples of a batch, as the folds of a probe do."""

    def forward(self, images: Tensor) -> Tensor:
        count = len(self)
        logits = []
        for turn, network in enumerate(self):
            its_images = images[turn::count]
            logits.append(network(its_images))
        interleaved = torch.stack(logits, dim=1)
        return interleaved.flatten(0, 1)  # back in the order of the images


@torch.no_grad()
def _drop_idle_strides(body: nn.Module, image: Tensor) -> None:
    """Take the stride from each convolution that sees one pixel of this image.

    It changes nothing there, but with it torch's bf16 gradient on a CPU is garbage.
    """

    def drop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not isinstance(layer, nn.Conv2d):
            return
        width = inputs[0].shape[-1]
        if width == 1:
            layer.stride = (1, 1)

    body.eval()
    with nn.modules.module.register_module_forward_pre_hook(drop):
        body(image)
    body.train()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or say that it is not one."""
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}).") from None


def misfits(needed: dict[str, Tensor], found: dict[str, Tensor]) -> list[str]:
    """Name the needed weights that are missing, or have another shape."""
    wrong = []
    for key in _learnt(needed):
        fits = key in found and found[key].shape == needed[key].shape
        if not fits:
            wrong.append(key)
    return wrong


def _learnt(state: dict[str, Tensor]) -> list[str]:
    """List the keys but for BatchNorm's counters, which many files leave out."""
    return [key for key in state if not key.endswith("num_batches_tracked")]


def _load_pretrained(body: nn.Module, path: Path, name: str) -> None:
    """Load everything but the classifier, which is for other classes."""
    stored = read_weights(path)
    found = {key.removeprefix("module."): stored[key] for key in stored}
    needed = {}
    for key, tensor in body.state_dict().items():
        if not key.startswith("fc."):
            needed[key] = tensor
    wrong = misfits(needed, found)
    if wrong:
        raise UserError(
            f"{path} is not a {name} with torchvision's or timm's layer names. "
            f"These are missing or have another shape:{listing(wrong, 5)}"
        )
    pretrained = {key: found[key] for key in _learnt(needed)}
    body.load_state_dict(pretrained, strict=False)
