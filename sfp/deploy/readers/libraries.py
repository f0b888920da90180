"""Models of timm, torchvision and transformers. No code of a model's folder is ever run."""

import json
import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.data.images import open_rgb
from sfp.data.listing import File
from sfp.deploy.readers.settings import FLAGS, Flags, Network, Prepare, Settings
from sfp.models.backbones import has_processor, import_transformers, processor_settings
from sfp.training.hardware import Hardware

State = dict[str, Tensor]
WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|module)\.")  # of torch.compile and DataParallel
AUXILIARY = re.compile(r"aux\d*\.|AuxLogits\.")  # heads that only training uses


def config_in(folder: Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = folder / "config.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a whole JSON object ({error}). Save it again.") from None


def on_device(model: nn.Module) -> Any:
    """A function from a batch to the model's outputs, computed on a GPU if there is one."""
    device = Hardware.for_job("fp32").device
    model = model.float().to(device).eval()

    @torch.no_grad()
    def outputs(images: np.ndarray) -> np.ndarray:
        found = model(torch.from_numpy(images).to(device))
        return np.asarray(getattr(found, "logits", found).cpu())

    return outputs


def add_stated(settings: Settings, folder: Path) -> Prepare | None:
    """Add what the config files beside a model say. Returns transformers' own preparation, if
    they are its, and no flag changes that.
    """
    config, origin = config_in(folder), str(folder / "config.json")
    own = config.get("pretrained_cfg", {})
    names = config.get("label_names") or own.get("label_names") or config.get("id2label")
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=int)]
    if names and not all(re.fullmatch(r"LABEL_\d+", str(name)) for name in names):
        settings.add(origin, classes=list(map(str, names)))
    if "architecture" in config:
        settings.add(origin, **_timm_settings(own or config))
    if not has_processor(folder):
        return None
    loader = import_transformers().AutoImageProcessor
    processor = loader.from_pretrained(folder, trust_remote_code=False)
    found, is_changed = processor_settings(processor), bool(settings.origins.keys() - {"classes"})
    settings.add(
        f"the image processor in {folder}",
        size=found["shape"],
        crop="squash" if found["squashes"] else found["crop"],
        interpolation=found["filter"],
        **{key: found[key] for key in ("mean", "std")},
        bgr=False,
    )
    return (
        None
        if is_changed and FLAGS in settings.origins.values()
        else partial(_processed, processor)
    )


def _processed(processor: Any, file: File) -> np.ndarray:
    return np.asarray(processor(open_rgb(file), return_tensors="pt")["pixel_values"][0])


def _timm_settings(config: dict[str, Any]) -> dict[str, Any]:
    channels, *size = config.get("input_size") or [None]
    return {key: config.get(key) for key in ("mean", "std", "interpolation", "crop_mode")} | {
        "channels": channels,
        "size": tuple(size) or None,
        "crop": config.get("crop_pct"),
    }


def open_transformers(folder: Path, flags: Flags) -> Network:
    loader, settings = import_transformers().AutoModelForImageClassification, Settings(flags)
    options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
    model, loading = loader.from_pretrained(folder, **options)
    if lacking := sorted(loading["missing_keys"]):  # the library would make them up at random
        raise UserError(f"{folder} is not a trained classifier: it lacks {first_few(lacking, 3)}.")
    own = add_stated(settings, folder)
    side = getattr(model.config, "image_size", None)
    settings.add(str(folder / "config.json"), size=(side, side) if isinstance(side, int) else None)
    return Network(on_device(model), own or settings.completed().preparation(), settings)


def open_weights(path: Path, flags: Flags) -> Network:
    """Of timm or torchvision, with or without timm's config.json beside them."""
    config, settings = config_in(path.parent), Settings(flags)
    name = flags.architecture or config.get("architecture")
    if not name:
        raise UserError(
            f"{path} holds weights alone. Name their network, as in --architecture resnet18"
        )
    arguments = {}
    if config.get("architecture") == name.partition(".")[0]:
        add_stated(settings, path.parent)
        arguments = config.get("model_args", {}) | {"global_pool": config.get("global_pool")}
        arguments.pop("num_classes", None)
        arguments |= {"in_chans": 1} if settings.values.get("channels") == 1 else {}
    try:
        found = {WRAPPERS.sub("", key): value for key, value in load_file(path).items()}
    except SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}).") from None
    makers = {"timm": partial(_of_timm, name, arguments, settings)} if timm.is_model(name) else {}
    if name in torchvision.models.list_models(torchvision.models):
        makers["torchvision"] = partial(_of_torchvision, name)
    if not makers:
        raise UserError(f"--architecture: {unknown('network', name, timm.list_models())}"[:300])
    faults = []
    for library, make in makers.items():
        model, defaults = make(1000)
        state, unused = _matched(found, model, path)
        head = list(model.state_dict())[-1]
        model = make(len(state[head]))[0] if head in state and len(state[head]) != 1000 else model
        if not (wrong := _differences(state, model)):
            model.load_state_dict({k: v for k, v in state.items() if not AUXILIARY.match(k)}, False)
            settings.add(f"the defaults of {library}'s {name}", False, **defaults)
            notes = [f"Weights left out, as no part of {name}: {first_few(unused)}"] * bool(unused)
            return Network(
                on_device(model), settings.completed().preparation(), settings, (*notes,)
            )
        faults.append(wrong)
    raise UserError(
        f"{path} is not a {name} of timm or torchvision. Check --architecture. These differ:"
        + listing(min(faults, key=len), 5)
    )


def _of_timm(name: str, arguments: dict[str, Any], settings: Settings, classes: int) -> Any:
    config = timm.get_pretrained_cfg(name)
    if config and config.fixed_input_size and "size" in settings.values:
        arguments = {"img_size": settings.values["size"]} | arguments
    model: Any = timm.create_model(name, num_classes=classes, **arguments)
    return model, _timm_settings(model.pretrained_cfg)


def _of_torchvision(name: str, classes: int) -> Any:
    with warnings.catch_warnings(action="ignore"):
        own = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, num_classes=classes, **own)
    usual = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    return model, {
        "size": (*usual.crop_size,) * 2,
        "crop": usual.crop_size[0] / usual.resize_size[0],
        "interpolation": usual.interpolation.value,
        "mean": usual.mean,
        "std": usual.std,
    }


def _matched(found: State, model: nn.Module, path: Path) -> tuple[State, list[str]]:
    """The weights under the model's own names; and those that are of something else, as a loss."""
    needed = list(model.state_dict())
    first = f".{needed[0]}"
    prefixes = {key[: 1 - len(first)] for key in found if f".{key}".endswith(first)} or {""}
    hits = {prefix: sum(prefix + key in found for key in needed) for prefix in prefixes}
    prefix, *rivals = sorted(each for each in hits if hits[each] == max(hits.values()))
    if rivals:
        raise UserError(
            f"{path} holds a network under '{prefix}' and under '{rivals[0]}'. Save one alone."
        )
    inside = {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
    layers = {key.partition(".")[0] for key in needed}
    state = {key: value for key, value in inside.items() if key.partition(".")[0] in layers}
    unused = [key for key in found if not key.startswith(prefix) or key[len(prefix) :] not in state]
    # A head that gained or lost a Sequential differs in its numbers alone: fc.1.weight.
    for key in set(needed[-2:]) - set(state):
        alike = [each for each in state.keys() - needed if _unnumbered(each) == _unnumbered(key)]
        if len(alike) == 1:
            state[key] = state.pop(alike[0])
    return state, unused


def _unnumbered(key: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", key)


def _differences(state: State, model: nn.Module) -> list[str]:
    ours, theirs = (
        {k: v.shape for k, v in each.items() if "num_batches" not in k and not AUXILIARY.match(k)}
        for each in (model.state_dict(), state)
    )
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
