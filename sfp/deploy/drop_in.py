"""A run's model as timm or transformers would have saved it, so that their own code loads it."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL.Image import Resampling
from torch import nn

from sfp.deploy.predict import Classifier
from sfp.deploy.readers.libraries import TIMM_KEYS
from sfp.models.backbones import ANY_SIZE, import_transformers


def save_drop_in(model: Classifier, folder: Path) -> dict[str, Any]:
    """Of a gateless backbone or standard ResNet. Returns its preprocessing, normalising and all."""
    network, view = model.network, {"filter": "bilinear"} | model.preprocessing
    view["mean"], view["std"] = network.mean.flatten().tolist(), network.std.flatten().tolist()
    if not network.spec.weights:
        view["mean"], view["std"] = [0] * 3, [1] * 3
    about = network.backbone or {"library": "timm", "config": {"architecture": network.spec.name}}
    save = _save_for_timm if about["library"] == "timm" else _save_for_transformers
    save(model, about["config"], view, folder)
    return view


def _save_for_timm(model: Classifier, config: Any, view: Any, folder: Path) -> None:
    body, name, size = model.network.body, config["architecture"], view["size"]
    trunk = body.get_submodule("trunk.model") if model.network.backbone else body
    arguments = config.get("arguments", {}) | {"num_classes": len(model.classes)}
    if getattr(trunk, "dynamic_img_size", False) and size != arguments.get("img_size"):
        arguments |= ANY_SIZE
    own: Any = timm.create_model(name, **arguments)
    own.load_state_dict(trunk.state_dict(), strict=False)
    _copy_head(model, own)
    stated = {theirs: view[ours] for theirs, ours in TIMM_KEYS.items()}
    stated |= {"input_size": (3, size, size), "crop_mode": view["fit"].replace("crop", "center")}
    own.pretrained_cfg = stated | {"architecture": name}
    timm.models.save_for_hf(own, str(folder), {"label_names": model.classes}, arguments, True)


def _save_for_transformers(model: Classifier, config: Any, view: Any, folder: Path) -> None:
    library, names = import_transformers(), dict(enumerate(model.classes))
    labels = {"id2label": names, "label2id": {name: number for number, name in names.items()}}
    config = library.AutoConfig.for_model(**config | labels | {"dtype": "float32"})
    own = library.AutoModelForImageClassification.from_config(config)
    trunk = model.network.body.get_submodule("trunk.model")
    own.base_model.load_state_dict(trunk.state_dict(), strict=False)
    _copy_head(model, own)
    own.save_pretrained(folder)
    sides = ["shortest_edge"] if view["fit"] == "crop" else ["height", "width"]
    library.BitImageProcessor(  # one that can resize in either way, and then crop
        size=dict.fromkeys(sides, round(view["size"] / view["crop"])),
        crop_size=dict.fromkeys(["height", "width"], view["size"]),
        resample=Resampling[view["filter"].upper()],
        image_mean=view["mean"],
        image_std=view["std"],
    ).save_pretrained(folder)


@torch.no_grad()
def _copy_head(model: Classifier, own: nn.Module) -> None:
    """With any standardising folded in. DINOv2's classifier reads further features, which get 0."""
    ours: Any = model.network.weighted_layers()[-1]
    weight, bias = ours.weight, ours.bias
    if standardise := getattr(model.network.body, "standardise", None):
        weight = weight * standardise.scale
        bias = bias - weight @ standardise.mean
    theirs = [layer for layer in own.modules() if isinstance(layer, nn.Conv2d | nn.Linear)][-1]
    weight = F.pad(weight, (0, theirs.weight.shape[1] - weight.shape[1])).view_as(theirs.weight)
    theirs.load_state_dict({"weight": weight, "bias": bias})
