"""Models of timm, torchvision and transformers. No code of a model's folder is ever run."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import Tensor, nn

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.core.files import read_json
from sfp.data.images import open_rgb
from sfp.deploy.readers.settings import ASSUMED, FLAGS, Settings, in_order
from sfp.devices.hardware import Hardware
from sfp.models.backbones import import_transformers, processor_in
from sfp.models.network import misfits, read_weights

State = dict[str, Tensor]
WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|module)\.")  # of torch.compile and DataParallel
AUXILIARY = re.compile(r"aux\d*\.|AuxLogits\.")  # heads that only training uses
TIMM_KEYS = {"input_size": "size", "crop_pct": "crop", "interpolation": "filter"}
TIMM_KEYS |= {"mean": "mean", "std": "std"}


def config_in(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json") if (folder / "config.json").is_file() else {}


class Loaded:
    """A network on its device. `save` writes its weights into a folder, as they came in."""

    def __init__(self, network: nn.Module, save: Callable[[Path], Any]) -> None:
        self.device, self.save = Hardware.detect("fp32").device, save
        self.network = network.float().eval()

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        found = self.network.to(self.device)(torch.from_numpy(images).to(self.device))
        return np.asarray(getattr(found, "logits", found).cpu())


def add_stated(settings: Settings, folder: Path) -> None:
    """What the config files beside a model say."""
    config, origin = config_in(folder), str(folder / "config.json")
    own = config.get("pretrained_cfg", config)
    names = in_order(config.get("label_names") or own.get("label_names") or own.get("id2label", []))
    if not all(re.fullmatch(r"LABEL_\d+", name) for name in names):  # transformers' stand-ins
        settings.add(origin, classes=names)
    if "architecture" in config:
        settings.add(origin, **_timm_settings(own))
    if found := processor_in(folder):
        processor, stated = found
        if not any(settings.origins.get(key) == FLAGS for key in (*stated, "bgr")):
            settings.prepare = lambda file: np.asarray(processor(open_rgb(file)).pixel_values[0])
        settings.add(f"the image processor in {folder}", **stated)


def _timm_settings(config: dict[str, Any]) -> dict[str, Any]:
    found = {ours: config.get(theirs) for theirs, ours in TIMM_KEYS.items()}
    channels, *size = found["size"] or [None]
    return found | {"size": size or None, "channels": channels, "fit": config.get("crop_mode")}


def open_transformers(folder: Path, settings: Settings) -> Loaded:
    loader = import_transformers().AutoModelForImageClassification
    options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
    model, loading = loader.from_pretrained(folder, **options)
    if lacking := sorted(loading["missing_keys"]):  # the library would make them up at random
        raise UserError(f"{folder} is not a trained classifier: it lacks {first_few(lacking, 3)}.")
    add_stated(settings, folder)
    settings.add(str(folder / "config.json"), size=getattr(model.config, "image_size", None))
    stored_as = model.dtype
    return Loaded(model, lambda out: model.to(stored_as).save_pretrained(out))


def open_weights(path: Path, settings: Settings) -> Loaded:
    """Of timm or torchvision, with or without timm's config.json beside them."""
    config, arguments = config_in(path.parent), {}
    if not (name := settings.get("architecture") or config.get("architecture")):
        raise UserError(f"{path} holds weights alone. Name their network with --architecture.")
    if config.get("architecture") == name.partition(".")[0]:
        add_stated(settings, path.parent)
        arguments = config.get("model_args", {}) | {"global_pool": config.get("global_pool")}
        arguments["in_chans"] = settings.get("channels")
    makers = {"timm": partial(_of_timm, name, arguments, settings)} if timm.is_model(name) else {}
    if name in torchvision.models.list_models(torchvision.models):
        makers["torchvision"] = partial(_of_torchvision, name)
    if not makers:
        raise UserError(f"--architecture: {unknown('network', name, timm.list_models())}"[:300])
    stored = read_weights(path)
    found = {WRAPPERS.sub("", key): value for key, value in stored.items()}
    for library, make in makers.items():
        keys = list(make(1000)[0].state_dict())
        state = _renamed(found, keys, path)
        model, defaults = make(len(state.get(keys[-1], [0])))
        needed = {key: each for key, each in model.state_dict().items() if not AUXILIARY.match(key)}
        if not (wrong := misfits(needed, state) + [key for key in state if key not in needed]):
            model.load_state_dict(state, strict=False)
            settings.add(f"{ASSUMED}, the defaults of {library}'s {name}", **defaults)
            return Loaded(model, partial(_save_as, stored, state, model))
    raise UserError(f"{path} is not a {name}. These weights differ:{listing(wrong, 5)}")


def _save_as(stored: State, renamed: State, model: nn.Module, out: Path) -> None:
    """`renamed` has the very tensors of `stored`, under the network's names."""
    now = model.state_dict()
    new = {id(tensor): now[key].to("cpu", tensor.dtype) for key, tensor in renamed.items()}
    save_file({k: new.get(id(old), old) for k, old in stored.items()}, out / "model.safetensors")


def _of_timm(name: str, arguments: Any, settings: Settings, classes: int) -> Any:
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        arguments = {"img_size": settings.get("size")} | arguments
    model: Any = timm.create_model(name, **arguments | {"num_classes": classes})
    return model, _timm_settings(model.pretrained_cfg)


def _of_torchvision(name: str, classes: int) -> Any:
    with warnings.catch_warnings(action="ignore"):
        own = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, num_classes=classes, **own)
    usual = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    size, crop = usual.crop_size[0], usual.crop_size[0] / usual.resize_size[0]
    scale = {"mean": usual.mean, "std": usual.std}
    return model, {"size": size, "crop": crop, "filter": usual.interpolation.value} | scale


def _renamed(found: State, needed: list[str], path: Path) -> State:
    """Under the network's own names, and without what is no part of it, such as a loss."""
    first = f".{needed[0]}"
    prefixes = {key[: 1 - len(first)] for key in found if f".{key}".endswith(first)} or {""}
    hits = {prefix: sum(prefix + key in found for key in needed) for prefix in prefixes}
    prefix, *rivals = sorted(each for each in hits if hits[each] == max(hits.values()))
    if rivals:
        raise UserError(f"{path} has networks under '{prefix}' and '{rivals[0]}'. Save one alone.")
    layers = tuple({prefix + key.partition(".")[0] for key in needed if not AUXILIARY.match(key)})
    state = {key.removeprefix(prefix): found[key] for key in found if key.startswith(layers)}
    # A head that gained or lost a Sequential differs in its numbers alone: fc.1.weight.
    unnumbered = partial(re.sub, r"\.\d+(?=\.)", "")
    for key in set(needed[-2:]) - set(state):
        alike = [each for each in state.keys() - needed if unnumbered(each) == unnumbered(key)]
        state |= {key: state.pop(alike[0])} if len(alike) == 1 else {}
    return state
