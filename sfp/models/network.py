"""A model spec to a network that maps images in [0, 1] to logits."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sfp.core.errors import UserError, listing
from sfp.models.families import FAMILIES, users
from sfp.models.gate import Gate, gates_of, insert_gate
from sfp.specs.model import ModelSpec
from sfp.store.user_files import stored_class

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network(nn.Module):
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
    ) -> None:
        super().__init__()
        self.spec, self.results = spec, results
        inputs = 3 if spec.pretrained else channels
        if spec.file and spec.cls:
            family: Any = partial(users, stored_class(spec.file, spec.cls, results))
        else:
            family = FAMILIES[spec.name]
        self.body, self.sites = family(spec, inputs, size, classes)
        _drop_idle_strides(self.body, torch.zeros(1, inputs, size, size))
        if weights:
            _load_pretrained(self.body, weights, spec.name)
        # Gates come last, so a seed gives the same other weights with and without them.
        widths = [
            self.body.get_parameter(f"{site.producer}.weight").shape[0] for site in self.sites
        ]
        for site, width in zip(self.sites, widths, strict=True) if spec.gates else ():
            insert_gate(self.body, site.consumer, width)
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.spec.pretrained:
            if images.shape[1] == 2:  # ColoredMNIST's red and green
                images = F.pad(images, (0, 0, 0, 0, 0, 1))
            images = (images - self.mean) / self.std  # one grey channel broadcasts to three
        if self.spec.name not in ("mlp", "plugin") and not torch.compiler.is_exporting():
            images = images.contiguous(memory_format=torch.channels_last)
        elif self.spec.name == "plugin":
            images = images.contiguous()
        logits: Tensor = self.body(images)
        return logits.float()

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

    def weighted_layers(self) -> list[nn.Conv2d | nn.Linear]:
        """Convolutions and linear layers outside the gates; the last is the classifier."""
        return [
            module
            for name, module in self.body.named_modules()
            if isinstance(module, nn.Conv2d | nn.Linear) and ".gate." not in name
        ]


@torch.no_grad()
def _drop_idle_strides(body: nn.Module, image: Tensor) -> None:
    """A stride changes nothing on one pixel, but there torch's bf16 CPU gradient is garbage."""

    def drop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(layer, nn.Conv2d) and inputs[0].shape[-1] == 1:
            layer.stride = (1, 1)

    hooks = [layer.register_forward_pre_hook(drop) for layer in body.modules()]
    body.eval()(image)
    body.train()
    for hook in hooks:
        hook.remove()


def _load_pretrained(body: nn.Module, path: Path, name: str) -> None:
    """Everything but the classifier, which is for other classes."""
    try:
        found = load_file(path)
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}).") from None
    found = {key.removeprefix("module."): value for key, value in found.items()}
    needed = {
        key: value.shape
        for key, value in body.state_dict().items()
        if not key.startswith("fc.") and not key.endswith("num_batches_tracked")
    }
    wrong = [key for key in needed if key not in found or found[key].shape != needed[key]]
    if wrong:
        raise UserError(
            f"{path} is not a {name} with torchvision's or timm's layer names. "
            f"These are missing or have another shape:{listing(wrong, 5)}"
        )
    body.load_state_dict({key: found[key] for key in needed}, strict=False)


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
