"""Any timm model, or a Hugging Face vision model, as a map from images to features."""

import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.data.sources.fetch import from_hub
from sfp.models.masks import plain_weights, weights_digest
from sfp.released.names import was_pooled_wrongly
from sfp.specs.model import backbone_key
from sfp.store.weights import FORMAT, origin_of, write_sealed

About = dict[str, Any]
# How a transformers model's own classifier pools, where the model has no pooler of its own.
POOLINGS = {
    "first": ("vit", "deit", "pvt", "vit_hybrid", "vit_msn", "vit_mae", "yolos"),
    "tokens": ("ijepa",),
    "positions": ("segformer", "poolformer", "pvt_v2"),
}
ANY_SIZE: Any = {"dynamic_img_size": True, "dynamic_img_pad": True}  # only timm's ViTs take these
MLPS = (("fc1", "fc2"), ("intermediate.dense", "output.dense"))


class Backbone(nn.Module):
    """Takes images that are already normalised."""

    def __init__(self, library: str, model: nn.Module, pooling: str | None) -> None:
        super().__init__()
        self.library, self.model, self.pooling = library, model, pooling
        flexible = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if flexible else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(images, **self.options)
        if self.library == "transformers":
            pooled = getattr(output, "pooler_output", None)
            output = self._pooled(output.last_hidden_state) if pooled is None else pooled
        features: Tensor = output.flatten(1)
        return features

    def _pooled(self, states: Tensor) -> Tensor:
        if self.pooling is None:
            raise UserError(
                f"model.backbone: sfp does not know how a {type(self.model).__name__} pools its "
                "features. Take that network from timm, or choose another."
            )
        if self.pooling == "first":
            return states[:, 0]
        return states.mean(1 if self.pooling == "tokens" else (2, 3))


def build_backbone(about: About, weights: Path | None = None) -> Backbone:
    if about["library"] == "timm":
        model = _timm(about["config"]["architecture"], **about["config"]["arguments"])
    else:
        transformers = import_transformers()
        config = transformers.AutoConfig.for_model(**about["config"])
        model = _vision_part(transformers.AutoModel.from_config(config))
    backbone = Backbone(about["library"], model.float(), about.get("pooling", "first"))
    if weights:
        try:
            backbone.load_state_dict(safetensors.torch.load_file(weights))
        except RuntimeError:
            raise UserError(
                f"{weights} was saved by {about['library']} {about['version']}, whose layers have "
                "other names. Install that version, or delete the file to get it again."
            ) from None
    return backbone


def fetch_backbone(name: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """From the folder DATA_DIR/NAME if there is one, and otherwise from the hub."""
    library = "transformers" if "/" in name.removeprefix("timm/") else "timm"
    tag, at, pin = name.removeprefix("timm/").partition("@")
    folder, revision = (data_dir or Path("DATA_DIR")) / tag, ""
    if not folder.is_dir():
        repository = tag if library == "transformers" else _timm_repository(tag)
        advice = f"Check the name, or save its files in {folder}/ and set data_dir."
        folder = from_hub(repository + at + pin, may_download, advice)
        revision = folder.name  # the hub's cache names each snapshot by its commit
    # Under any other name, the library would prefer a pickle that lies beside it.
    if not any(folder.glob("model.safetensors*" if library != "timm" else "model.safetensors")):
        raise UserError(f"{folder} has no model.safetensors. Pickled weights can run code.")
    model, about = _load_timm(folder) if library == "timm" else _load_transformers(folder)
    kind = about["config"].get("model_type")
    pooling = next((name for name, kinds in POOLINGS.items() if kind in kinds), None)
    backbone = Backbone(library, model.float(), pooling).eval()
    with torch.no_grad():
        width = backbone(torch.zeros(1, 3, about["size"], about["size"])).shape[1]
    state = plain_weights(backbone)
    about |= {"format": FORMAT, "name": name, "library": library, "width": width}
    about |= {"version": importlib.import_module(library).__version__}
    corrected = "-pooled" * was_pooled_wrongly(about)  # so that their features are made again
    about |= {"digest": weights_digest(state) + corrected, "pooling": pooling, "revision": revision}
    stored = safetensors.torch.save(state, {"backbone": json.dumps(about)})
    write_sealed(target, stored, origin_of(backbone_key(name), data_dir))


def prunable_sites(backbone: nn.Module) -> Iterator[tuple[str, str | None, str]]:
    """The units of plain MLPs, and the channels inside timm's and torchvision's residual blocks."""
    for name, block in backbone.named_modules():
        layers: dict[str, Any] = dict(block.named_modules())
        for first, second in MLPS:
            if first in layers and second in layers and _is_plain(block, first, second):
                yield f"{name}.{first}", None, f"{name}.{second}"
        has_no_blur = isinstance(getattr(block, "aa", nn.Identity()), nn.Identity)
        if type(block).__module__.endswith(".models.resnet") and has_no_blur:
            for n in (1, 2):
                pair = [layers.get(f"conv{n}"), layers.get(f"conv{n + 1}")]
                plain = all(getattr(layer, "groups", 0) == 1 for layer in pair)
                if plain and type(layers[f"bn{n}"]) is nn.BatchNorm2d:
                    yield f"{name}.conv{n}", f"{name}.bn{n}", f"{name}.conv{n + 1}"


def _is_plain(block: nn.Module, first: str, second: str) -> bool:
    """Nothing mixes the units between the two layers, as a gated MLP or a norm would."""
    makes, reads = (block.get_parameter(f"{name}.weight").shape for name in (first, second))
    others = [n for n, _ in block.named_parameters() if not n.startswith((first, second))]
    return makes[0] == reads[1] and (first != "fc1" or not others)


def _timm_repository(tag: str) -> str:
    import timm

    if not timm.is_model(tag):
        raise UserError(
            f"model.backbone: timm has no model '{tag}'. See timm.list_models(pretrained=True); "
            "a Hugging Face model is written OWNER/NAME."
        )
    default = None if "." in tag else timm.get_pretrained_cfg(tag)
    return str(getattr(default, "hf_hub_id", None) or f"timm/{tag}")


def _timm(name: str, **options: Any) -> Any:
    import timm

    options["num_classes"] = 0
    try:
        return timm.create_model(name, **options | ANY_SIZE)
    except TypeError:
        return timm.create_model(name, **options)


def _load_timm(folder: Path) -> tuple[nn.Module, About]:
    stored = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    model = _timm(f"local-dir:{folder}", pretrained=True)
    own = model.pretrained_cfg
    arguments = stored.get("model_args", {})
    fixed = own.get("fixed_input_size") and not getattr(model, "dynamic_img_size", False)
    if own.get("fixed_input_size"):  # timm sizes the model by its weights' own settings
        arguments = {"img_size": own["input_size"][-1]} | arguments
    return model, {
        "config": {"architecture": stored["architecture"], "arguments": arguments},
        "size": own["input_size"][-1],
        "fixed_size": bool(fixed),
        "crop": min(own.get("crop_pct", 1.0), 1.0),
        "filter": "bicubic" if own.get("interpolation") == "bicubic" else "bilinear",
        "mean": own["mean"],
        "std": own["std"],
    }


def _load_transformers(folder: Path) -> tuple[nn.Module, About]:
    if not (found := processor_in(folder)):
        raise UserError(f"{folder} has no preprocessor_config.json, so it is no vision model.")
    loader = import_transformers().AutoModel
    whole = loader.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
    if hasattr(whole.config, "mask_ratio"):  # ViT-MAE would hide patches at random
        whole.config.mask_ratio = 0.0
    about = found[1] | {"config": json.loads(whole.config.to_json_string()), "fixed_size": False}
    return _vision_part(whole), about


def processor_in(folder: Path) -> tuple[Any, About] | None:
    """transformers' own image processor, if the folder has one; and what it does."""
    if not any(folder.glob("*processor_config.json")):
        return None
    loader = import_transformers().AutoImageProcessor
    own = (processor := loader.from_pretrained(folder, trust_remote_code=False)).to_dict()

    def side(key: str) -> int:
        return int(own[key].get("shortest_edge") or own[key]["height"])

    size = side("crop_size" if own.get("do_center_crop") else "size")
    normalises = own.get("do_normalize", True)
    keeps_shape = own.get("do_center_crop") or own["size"].get("shortest_edge")
    return processor, {
        "size": size,
        "crop": min(own.get("crop_pct") or size / side("size"), 1.0),
        "fit": "center" if keeps_shape else "squash",
        "filter": "bicubic" if own.get("resample") == 3 else "bilinear",
        "mean": own["image_mean"] if normalises and own.get("image_mean") else [0, 0, 0],
        "std": own["image_std"] if normalises and own.get("image_std") else [1, 1, 1],
    }


def _vision_part(model: Any) -> nn.Module:
    """Without CLIP's text tower, or a ViT's dense pooler, which its checkpoints leave untrained."""
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None
    part: nn.Module = getattr(model, "vision_model", model)
    return part


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise UserError("a Hugging Face model needs: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
