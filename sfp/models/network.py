"""A model spec to a network that maps images in [0, 1] to logits."""

from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sfp.core.errors import UserError, listing
from sfp.models.backbones import About, build_backbone
from sfp.models.families import FAMILIES, Site, on_backbone, users
from sfp.models.gate import GATES, Gate, gates_of, insert_gate
from sfp.specs.model import ModelSpec
from sfp.store.plugins import stored_class

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network(nn.Module):
    """`weights` is the file of a pretrained network, and `backbone` describes it if it is one.

    A frozen model is trained as its head alone, which takes features: pass `on_features`.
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
        self.spec, self.results, self.backbone = spec, results, backbone
        self.on_features = on_features
        inputs = 3 if spec.pretrained else channels
        if backbone:
            trunk = None if on_features else build_backbone(backbone, weights)
            self.body, self.sites = on_backbone(spec, trunk, backbone["width"], classes)
        elif spec.file and spec.cls:
            kind = stored_class(spec.file, spec.cls, results)
            self.body, self.sites = users(kind, spec, inputs, size, classes)
        else:
            self.body, self.sites = FAMILIES[spec.name](spec, inputs, size, classes)
        if not spec.frozen:
            _drop_idle_strides(self.body, torch.zeros(1, 3 if backbone else inputs, size, size))
        if weights and not backbone:
            _load_pretrained(self.body, weights, spec.name)
        # Gates come last, so a seed gives the same other weights with and without them.
        widths = {site.consumer: self._width(site) for site in self.sites if spec.gates}
        for consumer, width in widths.items():
            insert_gate(self.body, consumer, width, GATES[spec.gate])
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            values = backbone[name] if backbone else values
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def _width(self, site: Site) -> int:
        if self.backbone and not site.producer:  # the gate is on its features
            return int(self.backbone["width"])
        layers = dict(self.body.get_submodule(site.producer).named_parameters())
        return len(layers.get("weight", next(iter(layers.values()))))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(images if self.on_features else self.normalised(images))
        return logits.float()

    def normalised(self, images: Tensor) -> Tensor:
        if self.spec.weights:
            if images.shape[1] == 2:  # ColoredMNIST's red and green
                images = F.pad(images, (0, 0, 0, 0, 0, 1))
            images = (images - self.mean) / self.std  # one grey channel broadcasts to three
        if self.spec.name == "plugin":
            return images.contiguous()
        if self.spec.name == "mlp" or torch.compiler.is_exporting():
            return images
        return images.contiguous(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.spec.freeze_bn else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def in_fastest_layout(self) -> Self:
        """A user's network keeps the default one, which its views may need."""
        if self.spec.name != "plugin":
            self.to(memory_format=torch.channels_last)
        return self

    @property
    def gates(self) -> list[Gate]:
        return gates_of(self)

    def backbone_parameters(self) -> list[nn.Parameter]:
        """All but the classifier's and the gates'."""
        new = {p for part in (self.weighted_layers()[-1], *self.gates) for p in part.parameters()}
        return [parameter for parameter in self.parameters() if parameter not in new]

    def weighted_layers(self) -> list[nn.Conv2d | nn.Linear]:
        """Convolutions and linear layers outside the gates; the last is the classifier."""
        return [
            module
            for name, module in self.body.named_modules()
            if isinstance(module, nn.Conv2d | nn.Linear) and ".gate." not in name
        ]


class Twins(nn.ModuleList):
    """Networks that take turns at the samples of a batch, as the folds of a probe do."""

    def forward(self, images: Tensor) -> Tensor:
        logits = [network(images[fold :: len(self)]) for fold, network in enumerate(self)]
        return torch.stack(logits, 1).flatten(0, 1)


@torch.no_grad()
def _drop_idle_strides(body: nn.Module, image: Tensor) -> None:
    """A stride changes nothing on one pixel, but there torch's bf16 CPU gradient is garbage."""

    def drop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(layer, nn.Conv2d) and inputs[0].shape[-1] == 1:
            layer.stride = (1, 1)

    with nn.modules.module.register_module_forward_pre_hook(drop):
        body.eval()(image)
    body.train()


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}).") from None


def misfits(needed: dict[str, Tensor], found: dict[str, Tensor]) -> list[str]:
    """The weights that are missing, or have another shape."""
    keys = [key for key in needed if not key.endswith("num_batches_tracked")]
    return [key for key in keys if key not in found or found[key].shape != needed[key].shape]


def _load_pretrained(body: nn.Module, path: Path, name: str) -> None:
    """Everything but the classifier, which is for other classes."""
    found = {key.removeprefix("module."): value for key, value in read_weights(path).items()}
    needed = {key: value for key, value in body.state_dict().items() if not key.startswith("fc.")}
    if wrong := misfits(needed, found):
        raise UserError(
            f"{path} is not a {name} with torchvision's or timm's layer names. "
            f"These are missing or have another shape:{listing(wrong, 5)}"
        )
    body.load_state_dict({key: found[key] for key in needed if "num_batches" not in key}, False)
