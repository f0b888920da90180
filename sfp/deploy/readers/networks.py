"""Networks that torch runs: of timm, torchvision or transformers, or from a user's function.

No code in a model's folder is ever run, unless the user names it with --network.
"""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import Tensor, nn

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.deploy.readers.configs import add_stated, config_in, settings_of_timm
from sfp.deploy.readers.probabilities import LOGITS, MULTILABEL
from sfp.deploy.readers.settings import ASSUMED, IMAGENET, Settings
from sfp.deploy.readers.weights import Match, match_weights
from sfp.devices.hardware import Hardware
from sfp.models.network import read_weights
from sfp.models.preparation import import_transformers

ANOTHER_WAY = (
    "For a network of your own, give --network FILE.py:FUNCTION, a function that returns it. Or "
    "give it as ONNX, or as a CSV of its predictions."
)
# torchvision's networks that rescale their input if they were built from its pretrained weights.
MAY_TRANSFORM_INPUT = ("googlenet", "inception_v3")


class TorchNetwork:
    """A network with its weights, which takes and gives arrays.

    Args:
        module: The network.
        save: Writes the module's weights into a folder, in the form that they came in.
        score_kind: What its outputs are, or None if that is not known.
        unused: The names of the stored tensors for which it has no place.
    """

    def __init__(
        self,
        module: nn.Module,
        save: Callable[[Path], object],
        score_kind: str | None = LOGITS,
        unused: tuple[str, ...] = (),
    ) -> None:
        self.module = module.float().eval()
        self.save = save
        self.score_kind = score_kind
        self.unused = unused
        self._device = Hardware.detect("fp32").device

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        self.module.to(self._device)
        inputs = torch.from_numpy(images).to(self._device)
        scores = logits_in(self.module(inputs))
        return scores.cpu().numpy()


def logits_in(output: Any) -> Tensor:
    """Return a row of scores for each image, from a tensor or from transformers' record."""
    logits: Tensor = getattr(output, "logits", output)
    if logits.ndim == 1:
        return logits[:, None]
    return logits


def open_transformers(folder: Path, settings: Settings) -> TorchNetwork:
    """Open a folder that `save_pretrained` wrote."""
    loader = import_transformers().AutoModelForImageClassification
    module, loading = loader.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    lacking = sorted(loading["missing_keys"])
    if lacking:  # the library has made them up at random
        kind = type(module).__name__
        raise UserError(
            f"{folder} is not a trained {kind}: it lacks {first_few(lacking, 3)}. {ANOTHER_WAY}"
        )
    add_stated(settings, folder)
    stored_type = module.dtype

    def save(out: Path) -> None:
        module.to(stored_type).save_pretrained(out)

    is_multilabel = module.config.problem_type == "multi_label_classification"
    score_kind = MULTILABEL if is_multilabel else LOGITS
    unused = tuple(sorted(loading["unexpected_keys"]))
    return TorchNetwork(module, save, score_kind, unused)


def open_users_network(path: Path, settings: Settings) -> TorchNetwork:
    """Load weights into the network that the function named by --network returns."""
    function = settings.get("function", "network")
    module = _call_function(Path(settings["network"]), function)
    match = match_weights(read_weights(path), module, path)
    if match.misfits:
        raise _misfit_error(path, f"what {function}() returns", match)
    add_stated(settings, path.parent)
    first = _first_convolution(module)
    if first and module.get_submodule(first).in_channels == 1:
        settings.overrule("the weights", "channels", 1)
    return _loaded(match, settings, score_kind=None)  # it may end in a sigmoid or a softmax


def _call_function(file: Path, name: str) -> nn.Module:
    """Run a user's Python file, and return the network that its function `name` builds."""
    spec = importlib.util.spec_from_file_location("sfp_users_network", file)
    if not (spec and spec.loader and file.is_file()):
        raise UserError(f"--network: {file} is no Python file. Write FILE.py:FUNCTION.")
    code = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = code
    sys.path.insert(0, str(file.parent))  # so that it imports its neighbours, as a script would
    try:
        spec.loader.exec_module(code)
        if not hasattr(code, name):
            raise UserError(f"--network: {file} has no function {name}. Write FILE.py:FUNCTION.")
        module = getattr(code, name)()
    finally:
        sys.path.remove(str(file.parent))
    if not isinstance(module, nn.Module):
        raise UserError(f"--network: {name}() of {file} must return a torch.nn.Module.")
    return module


@dataclass(frozen=True)
class Architecture:
    """One library's network of some name."""

    library: str
    build: Callable[[int, int], nn.Module]  # for so many channels and classes
    defaults: Callable[[nn.Module], dict[str, Any]]  # how the library usually feeds it


@dataclass(frozen=True)
class Attempt:
    """How some weights fit one library's network."""

    architecture: Architecture
    match: Match
    channels: int  # of the images that the weights are for


def open_architecture(path: Path, settings: Settings) -> TorchNetwork:
    """Load weights into a network of timm or torchvision, named by a flag or by timm's config."""
    config = config_in(path.parent)
    name = settings.get("architecture") or config.get("architecture")
    if not name:
        raise UserError(
            f"{path} holds weights alone. Name their network with --architecture. {ANOTHER_WAY}"
        )
    timm_arguments = {}
    without_tag, _, _ = name.partition(".")
    if config.get("architecture") == without_tag:
        add_stated(settings, path.parent)
        timm_arguments = dict(config.get("model_args", {}))
        timm_arguments["global_pool"] = config.get("global_pool")

    stored = read_weights(path)
    architectures = _architectures(name, timm_arguments, settings)
    best = _best_attempt(architectures, stored, path)
    match = best.match
    if match.misfits:
        raise _misfit_error(path, f"a {name}", match)

    if best.channels != settings.get("channels", 3):
        settings.overrule("the weights", "channels", best.channels)
    origin = f"{ASSUMED}, the defaults of {best.architecture.library}'s {name}"
    if settings.get("transform_input"):  # which undoes ImageNet's statistics
        settings.add(origin, **IMAGENET)
    defaults = best.architecture.defaults(match.module)
    settings.add(origin, **defaults)
    if name in MAY_TRANSFORM_INPUT:
        settings.add(origin, transform_input=False)
    return _loaded(match, settings, LOGITS)


def _architectures(
    name: str, timm_arguments: dict[str, Any], settings: Settings
) -> list[Architecture]:
    """List the libraries' networks of this name. Where both have one, their layers may differ."""
    found = []
    if timm.is_model(name):
        usual = timm.get_pretrained_cfg(name)
        if getattr(usual, "fixed_input_size", False):
            timm_arguments = {"img_size": settings.get("size")} | timm_arguments
        build = partial(_build_timm, name, timm_arguments)
        found.append(Architecture("timm", build, _defaults_of_timm))
    if name in torchvision.models.list_models(torchvision.models):
        build = partial(_build_torchvision, name)
        architecture = Architecture(
            library="torchvision",
            build=build,
            defaults=lambda _: _defaults_of_torchvision(name),
        )
        found.append(architecture)
    if not found:
        misspelt = unknown("network", name, timm.list_models())[:200]
        raise UserError(f"--architecture: {misspelt} {ANOTHER_WAY}")
    return found


def _best_attempt(
    architectures: list[Architecture], stored: dict[str, Tensor], path: Path
) -> Attempt:
    """Try networks until one fits exactly, and return the first with the fewest misfits."""
    tried = []
    for architecture in architectures:
        attempt = _fitted(architecture, stored, path)
        tried.append(attempt)
        if not attempt.match.misfits and not attempt.match.unused:
            break
    return min(tried, key=lambda each: len(each.match.misfits))


def _fitted(architecture: Architecture, stored: dict[str, Tensor], path: Path) -> Attempt:
    """Build the network for as many channels and classes as the weights have, and match them."""
    usual = architecture.build(3, 1000)
    tensors = match_weights(stored, usual, path).tensors
    classes = _stored_classes(usual, tensors)
    channels = _stored_channels(usual, tensors)
    module = architecture.build(channels, classes)
    match = match_weights(stored, module, path)
    return Attempt(architecture, match, channels)


def _stored_classes(usual: nn.Module, tensors: dict[str, Tensor]) -> int:
    """Count the classes by the stored tensor that stands for the usual network's last."""
    last_key = list(usual.state_dict())[-1]
    if last_key not in tensors:
        return 1000
    return len(tensors[last_key])


def _stored_channels(usual: nn.Module, tensors: dict[str, Tensor]) -> int:
    """Return 1 if the stored first convolution has a third of the usual inputs, and else 3."""
    first_key = f"{_first_convolution(usual)}.weight"
    weight = tensors.get(first_key)
    if weight is None or weight.ndim != 4:
        return 3
    stored_inputs = weight.shape[1]
    usual_inputs = usual.get_parameter(first_key).shape[1]  # a stem may take several pixels
    return 1 if 3 * stored_inputs == usual_inputs else 3


def _first_convolution(module: nn.Module) -> str | None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d):
            return str(name)
    return None


def _build_timm(name: str, arguments: dict[str, Any], channels: int, classes: int) -> nn.Module:
    arguments = arguments | {"in_chans": channels, "num_classes": classes}
    return timm.create_model(name, **arguments)


def _defaults_of_timm(module: Any) -> dict[str, Any]:
    return settings_of_timm(module.pretrained_cfg)


def _build_torchvision(name: str, channels: int, classes: int) -> nn.Module:
    arguments = {"init_weights": False} if name in MAY_TRANSFORM_INPUT else {}  # which is slow
    with warnings.catch_warnings(action="ignore"):
        module: nn.Module = torchvision.models.get_model(name, num_classes=classes, **arguments)
    if channels == 1:  # torchvision has no argument for it, so users replace the first layer
        first_name = str(_first_convolution(module))
        first: Any = module.get_submodule(first_name)
        first.in_channels = 1
        one_channel = first.weight[:, :1].clone()
        first.weight = nn.Parameter(one_channel)
    return module


def _defaults_of_torchvision(name: str) -> dict[str, Any]:
    weights = torchvision.models.get_model_weights(name).DEFAULT
    usual = weights.transforms()
    return {
        "size": usual.crop_size[0],
        "crop": usual.crop_size[0] / usual.resize_size[0],
        "filter": usual.interpolation.value,
        "mean": usual.mean,
        "std": usual.std,
    }


def _loaded(match: Match, settings: Settings, score_kind: str | None) -> TorchNetwork:
    """Load the matched tensors, and note in the settings those that serve only in training."""
    match.module.load_state_dict(match.tensors, strict=False)
    if match.for_training:
        settings.add("the weights", **{"left out as only for training:": match.for_training})
    return TorchNetwork(
        module=match.module,
        save=match.save,
        score_kind=score_kind,
        unused=tuple(match.unused),
    )


def _misfit_error(path: Path, network: str, match: Match) -> UserError:
    message = f"{path} is not {network}. These are missing or have another shape:"
    message += listing(match.misfits, 5)
    if match.unused:
        message += f"\nThe network has no place for these:{listing(match.unused, 5)}"
    return UserError(f"{message}\n{ANOTHER_WAY}")
