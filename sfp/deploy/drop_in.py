"""A run's model as timm or transformers would have saved it, so that their own code loads it."""

import shutil
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL.Image import Resampling
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.deploy import programs
from sfp.deploy.predict import Classifier, Preprocessing
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.networks import TorchNetwork, logits_in
from sfp.deploy.readers.settings import Settings
from sfp.deploy.readers.trained import Trained
from sfp.models.backbones import ANY_SIZE
from sfp.models.cut import last_weighted_layer
from sfp.models.preparation import import_transformers

Config = dict[str, Any]  # a backbone's, as its library writes it


def write_drop_in(model: Classifier, inputs: Tensor, folder: Path, onnx: bool) -> str:
    """Write the folder if the network has a library, and return what to tell the user of it.

    It is kept only if that library loads it, and gives the trained model's logits for `inputs`.
    """
    spec = model.network.spec
    body = model.network.body
    is_resnet = spec.name.startswith("resnet")
    has_library = spec.backbone or is_resnet or isinstance(body, Trained)
    if not has_library:
        return ""
    if model.network.gates:
        return "No drop_in/: other libraries have no gates. For one, train with model.gates: false."
    folder.mkdir()
    if isinstance(body, Trained):
        body.save(folder)
        return f"drop_in/ has the form of {body.source.path.name}, and takes the same input."
    try:
        _save_and_check(model, inputs, folder, onnx)
    except (ValueError, RuntimeError, UserError) as error:
        shutil.rmtree(folder)
        return f"No drop_in/: its own library does not run it as it was trained ({error!s:.200})."
    return "drop_in/ loads in the network's own library. Its files alone take normalised images."


def _save_and_check(model: Classifier, inputs: Tensor, folder: Path, onnx: bool) -> None:
    """Save the model for its library, and raise a ValueError if that gives other logits."""
    preprocessing = _with_normalisation(model)
    backbone = model.network.backbone
    if not backbone:
        config = {"architecture": model.network.spec.name}
        _save_for_timm(model, config, preprocessing, folder)
    elif backbone["library"] == "timm":
        _save_for_timm(model, backbone["config"], preprocessing, folder)
    else:
        _save_for_transformers(model, backbone["config"], preprocessing, folder)

    reopened = Model(folder, Settings({})).network
    assert isinstance(reopened, TorchNetwork)
    images = model.network.normalised(inputs).contiguous()
    if onnx:
        record = {"classes": model.classes, "preprocessing": preprocessing}
        program = programs.traced(reopened.module, images)
        found = programs.write_onnx(program, images, folder, record)
    else:
        found = logits_in(reopened.module(images))
    wanted = model.network(inputs)
    difference = (found - wanted).abs().max()
    is_close = difference <= programs.tolerance(wanted)  # false for NaN
    if not is_close:
        raise ValueError("its classifier gives other logits")


def _with_normalisation(model: Classifier) -> Preprocessing:
    """Return the preprocessing with the mean and std that our network would apply itself."""
    network = model.network
    preprocessing = {"filter": "bilinear"} | model.preprocessing
    if not network.spec.weights:
        unchanged = {"mean": [0, 0, 0], "std": [1, 1, 1]}
        return preprocessing | unchanged
    mean = network.mean.flatten().tolist()
    std = network.std.flatten().tolist()
    return preprocessing | {"mean": mean, "std": std}


def _save_for_timm(
    model: Classifier, config: Config, preprocessing: Preprocessing, folder: Path
) -> None:
    body = model.network.body
    trunk = body
    if model.network.backbone:
        trunk = body.get_submodule("trunk.model")
    size = preprocessing["size"]
    arguments = dict(config.get("arguments", {}))
    arguments["num_classes"] = len(model.classes)
    takes_any_size = getattr(trunk, "dynamic_img_size", False)
    if takes_any_size and size != arguments.get("img_size"):
        arguments |= ANY_SIZE
    theirs: Any = timm.create_model(config["architecture"], **arguments)
    theirs.load_state_dict(trunk.state_dict(), strict=False)
    _copy_head(model, theirs)
    theirs.pretrained_cfg = {
        "architecture": config["architecture"],
        "input_size": (3, size, size),
        "crop_pct": preprocessing["crop"],
        "crop_mode": "center" if preprocessing["fit"] == "crop" else "squash",
        "interpolation": preprocessing["filter"],
        "mean": preprocessing["mean"],
        "std": preprocessing["std"],
    }
    timm.models.save_for_hf(
        theirs,
        str(folder),
        model_config={"label_names": model.classes},
        model_args=arguments,
        safe_serialization=True,
    )


def _save_for_transformers(
    model: Classifier, config: Config, preprocessing: Preprocessing, folder: Path
) -> None:
    """Write the weights and an image processor as `save_pretrained` does."""
    transformers = import_transformers()
    changes = {
        "id2label": dict(enumerate(model.classes)),
        "label2id": {name: number for number, name in enumerate(model.classes)},
        "dtype": "float32",
    }
    new_config = transformers.AutoConfig.for_model(**config | changes)
    theirs = transformers.AutoModelForImageClassification.from_config(new_config)
    trunk = model.network.body.get_submodule("trunk.model")
    theirs.base_model.load_state_dict(trunk.state_dict(), strict=False)
    _copy_head(model, theirs)
    theirs.save_pretrained(folder)

    size = preprocessing["size"]
    keeps_shape = preprocessing["fit"] == "crop"
    resized_sides = ["shortest_edge"] if keeps_shape else ["height", "width"]
    size_before_crop = round(size / preprocessing["crop"])
    processor = transformers.BitImageProcessor(  # one that can resize in either way, and then crop
        size=dict.fromkeys(resized_sides, size_before_crop),
        crop_size={"height": size, "width": size},
        resample=Resampling[preprocessing["filter"].upper()],
        image_mean=preprocessing["mean"],
        image_std=preprocessing["std"],
    )
    processor.save_pretrained(folder)


@torch.no_grad()
def _copy_head(model: Classifier, theirs: nn.Module) -> None:
    """Copy our classifier into their last layer, with any standardising of features folded in."""
    ours: Any = model.network.classifier
    weight = ours.weight
    bias = ours.bias
    standardise = getattr(model.network.body, "standardise", None)
    if standardise is not None:
        weight = weight * standardise.scale
        bias = bias - weight @ standardise.mean
    head = last_weighted_layer(theirs)
    further = head.weight.shape[1] - weight.shape[1]  # features that DINOv2's head reads too
    weight = F.pad(weight, (0, further))
    weight = weight.view_as(head.weight)
    head.load_state_dict({"weight": weight, "bias": bias})
