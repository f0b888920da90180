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

from sfp.core.errors import UserError, first_few
from sfp.data.sources.fetch import from_hub
from sfp.models.masks import plain_weights, weights_digest
from sfp.models.preparation import Processor, import_transformers
from sfp.specs.model import backbone_key
from sfp.store.migrations import was_pooled_wrongly
from sfp.store.weights import FORMAT, origin_of, write_sealed

About = dict[str, Any]  # how to build and feed a backbone, as its file stores that in JSON
SiteNames = tuple[str, str | None, str]  # the layers that make, normalise and read some channels

# How a transformers model's own classifier pools, where the model has no pooler of its own.
POOLINGS = {
    **dict.fromkeys(("vit", "deit", "pvt", "vit_hybrid", "vit_msn", "vit_mae", "yolos"), "first"),
    **dict.fromkeys(("segformer", "poolformer", "pvt_v2"), "positions"),
    "ijepa": "tokens",
}
ANY_SIZE: dict[str, Any] = {"dynamic_img_size": True, "dynamic_img_pad": True}  # for timm's ViTs
RESIDUAL_SITES = (  # a basic block has the first, and a bottleneck both
    ("conv1", "bn1", "conv2"),
    ("conv2", "bn2", "conv3"),
)
MLPS = (("fc1", "fc2"), ("intermediate.dense", "output.dense"))  # in timm, and in transformers


class Backbone(nn.Module):
    """A library's model, which turns images that are already normalised into a row of features."""

    def __init__(self, library: str, model: nn.Module, pooling: str | None) -> None:
        super().__init__()
        self.library = library
        self.model = model
        self.pooling = pooling
        self.options = {}
        parameters = inspect.signature(model.forward).parameters
        if "interpolate_pos_encoding" in parameters:
            self.options["interpolate_pos_encoding"] = True  # so that it takes any size

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(images, **self.options)
        features: Tensor = self._pooled(output) if self.library == "transformers" else output
        return features.flatten(1)

    def _pooled(self, output: Any) -> Any:
        """Reduce the output of a transformers model to one row for each image."""
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if self.pooling == "first":
            return states[:, 0]
        if self.pooling == "tokens":
            return states.mean(dim=1)
        if self.pooling == "positions":
            return states.mean(dim=(2, 3))
        raise UserError(
            f"model.backbone: sfp does not know how a {type(self.model).__name__} pools its "
            "features. Take that network from timm, or choose another."
        )


def build_backbone(about: About, weights: Path | None = None) -> Backbone:
    """Build the backbone that `fetch_backbone` stored, with its weights if their file is given."""
    library = about["library"]
    config = about["config"]
    if library == "timm":
        model = _headless_timm(config["architecture"], **config["arguments"])
    else:
        transformers = import_transformers()
        their_config = transformers.AutoConfig.for_model(**config)
        whole = transformers.AutoModel.from_config(their_config)
        model = _vision_part(whole)
    pooling = about.get("pooling", "first")
    backbone = Backbone(library, model.float(), pooling)
    if weights:
        try:
            backbone.load_state_dict(safetensors.torch.load_file(weights))
        except RuntimeError:
            raise UserError(
                f"{weights} was saved by {library} {about['version']}, whose layers have "
                "other names. Install that version, or delete the file to get it again."
            ) from None
    return backbone


def fetch_backbone(name: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """Store a backbone in one file, with all that is needed to build and feed it.

    Args:
        name: A tag of timm, or OWNER/NAME of transformers. Either may end in @COMMIT.
        target: The file to write.
        data_dir: If it has a folder of that name, the backbone is taken from there.
        may_download: Whether to ask the hub otherwise, or only its cache.
    """
    names_its_owner = "/" in name.removeprefix("timm/")
    library = "transformers" if names_its_owner else "timm"
    folder, revision = _find_folder(name, library, data_dir, may_download)
    _check_folder(folder, library)

    load = _load_timm if library == "timm" else _load_transformers
    model, about = load(folder)
    model_type = about["config"].get("model_type")
    pooling = POOLINGS.get(model_type)
    backbone = Backbone(library, model.float(), pooling).eval()
    blank_image = torch.zeros(1, 3, about["size"], about["size"])
    with torch.no_grad():
        features = backbone(blank_image)
    state = plain_weights(backbone)
    digest = weights_digest(state)
    if was_pooled_wrongly(about):  # its stored features must not be taken for the right ones
        digest += "-pooled"
    about |= {
        "format": FORMAT,
        "name": name,
        "library": library,
        "version": importlib.import_module(library).__version__,
        "revision": revision,
        "digest": digest,
        "width": features.shape[1],
        "pooling": pooling,
    }
    metadata = {"backbone": json.dumps(about)}
    stored = safetensors.torch.save(state, metadata=metadata)
    origin = origin_of(backbone_key(name), data_dir)
    write_sealed(target, stored, origin)


def _check_folder(folder: Path, library: str) -> None:
    """Refuse a folder that has no weights in safetensors, or that has an adapter."""
    # Under any other name, the library would prefer a pickle that lies beside it.
    weights_name = "model.safetensors" if library == "timm" else "model.safetensors*"
    if not any(folder.glob(weights_name)):
        raise UserError(f"{folder} has no model.safetensors. Pickled weights can run code.")
    if (folder / "adapter_config.json").exists():
        raise UserError(
            f"{folder} holds a PEFT adapter, such as LoRA. Merge it into its base model with "
            "model.merge_and_unload().save_pretrained(NEW_FOLDER), and name that folder."
        )


def _find_folder(
    name: str, library: str, data_dir: Path | None, may_download: bool
) -> tuple[Path, str]:
    """Return a backbone's folder, and its commit on the hub if it comes from there."""
    bare_name = name.removeprefix("timm/")
    tag, _, commit = bare_name.partition("@")
    local = (data_dir or Path("DATA_DIR")) / tag
    if local.is_dir():
        return local, ""
    repository = tag if library == "transformers" else _timm_repository(tag)
    if commit:
        repository += f"@{commit}"
    advice = f"Check the name, or save its files in {local}/ and set data_dir."
    folder = from_hub(repository, may_download, advice)
    return folder, folder.name  # the hub's cache names each snapshot by its commit


def _timm_repository(tag: str) -> str:
    """Return the hub's repository of a timm model's weights."""
    import timm

    if not timm.is_model(tag):
        raise UserError(
            f"model.backbone: timm has no model '{tag}'. See timm.list_models(pretrained=True); "
            "a Hugging Face model is written OWNER/NAME."
        )
    names_its_weights = "." in tag
    default = None if names_its_weights else timm.get_pretrained_cfg(tag)
    repository = getattr(default, "hf_hub_id", None)
    return str(repository or f"timm/{tag}")


def _headless_timm(name: str, **options: Any) -> Any:
    """Build a timm model without its classifier, for any size of image if it can be."""
    import timm

    options["num_classes"] = 0
    try:
        return timm.create_model(name, **options | ANY_SIZE)
    except TypeError:
        return timm.create_model(name, **options)


def _load_timm(folder: Path) -> tuple[nn.Module, About]:
    """Load a timm folder, and say how to build and feed its model."""
    config_file = folder / "config.json"
    stored = json.loads(config_file.read_text(encoding="utf-8"))
    model = _headless_timm(f"local-dir:{folder}", pretrained=True)
    stated = model.pretrained_cfg
    size = stated["input_size"][-1]
    arguments = stored.get("model_args", {})
    has_own_size = bool(stated.get("fixed_input_size"))
    if has_own_size:  # timm took it from the weights' settings, which a later build will not have
        arguments = {"img_size": size} | arguments
    is_bicubic = stated.get("interpolation") == "bicubic"
    return model, {
        "config": {"architecture": stored["architecture"], "arguments": arguments},
        "size": size,
        "fixed_size": has_own_size and not getattr(model, "dynamic_img_size", False),
        "crop": min(stated.get("crop_pct", 1.0), 1.0),
        "filter": "bicubic" if is_bicubic else "bilinear",
        "mean": stated["mean"],
        "std": stated["std"],
    }


def _load_transformers(folder: Path) -> tuple[nn.Module, About]:
    """Load a transformers folder, and say how to build and feed its model."""
    if not Processor.is_in(folder):
        raise UserError(f"{folder} has no preprocessor_config.json, so it is no vision model.")
    processor = Processor(folder)
    if not processor.is_reproduced(only_square=True):  # as a dataset's images are
        raise UserError(
            f"model.backbone: the {processor.name} in {folder} does more to an image than a size, "
            "a crop, a mean and a std say, so sfp would feed the network wrongly. Take that "
            "network from timm, or choose another."
        )
    loader = import_transformers().AutoModel
    whole, loading = loader.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if hasattr(whole.config, "mask_ratio"):  # ViT-MAE would hide patches at random
        whole.config.mask_ratio = 0.0
    model = _vision_part(whole)
    _check_trained(whole, set(loading["missing_keys"]), folder)
    config = json.loads(whole.config.to_json_string())
    about = processor.stated() | {
        "config": config,
        "fixed_size": False,
        "processor_checked": True,
    }
    return model, about


def _check_trained(whole: nn.Module, missing: set[str], folder: Path) -> None:
    """Refuse a model with a layer that the library had to make up at random."""
    made_up = []
    for name, values in whole.named_parameters():
        is_matrix = values.ndim > 1
        if is_matrix and name in missing and "mask_token" not in name:
            made_up.append(name)
    if made_up:
        kind = type(whole).__name__
        raise UserError(f"{folder} is not a whole {kind}: no {first_few(made_up)}.")


def _vision_part(model: Any) -> nn.Module:
    """Drop CLIP's text tower, and a ViT's dense pooler, which its checkpoints leave untrained."""
    pooler = getattr(model, "pooler", None)
    if hasattr(pooler, "dense"):
        model.pooler = None
    part: nn.Module = getattr(model, "vision_model", model)
    return part


def prunable_sites(backbone: nn.Module) -> Iterator[SiteNames]:
    """Yield where channels can be cut exactly: in plain MLPs, and inside residual blocks."""
    for name, block in backbone.named_modules():
        yield from _mlp_sites(block, f"{name}.")
        yield from _residual_sites(block, f"{name}.")


def _mlp_sites(block: nn.Module, prefix: str) -> Iterator[SiteNames]:
    layers = dict(block.named_modules())
    for first, second in MLPS:
        has_both = first in layers and second in layers
        if has_both and _is_plain_mlp(block, first, second):
            yield prefix + first, None, prefix + second


def _is_plain_mlp(block: nn.Module, first: str, second: str) -> bool:
    """Whether nothing mixes the units between the two layers, as a gated MLP or a norm would."""
    made = block.get_parameter(f"{first}.weight").shape[0]
    read = block.get_parameter(f"{second}.weight").shape[1]
    if made != read:
        return False
    if first != "fc1":  # the block is then a whole layer of a transformer, with its attention
        return True
    names = [name for name, _ in block.named_parameters()]
    return all(name.startswith((first, second)) for name in names)


def _residual_sites(block: nn.Module, prefix: str) -> Iterator[SiteNames]:
    """Yield the sites between the convolutions of one of timm's or torchvision's ResNet blocks."""
    is_resnet = type(block).__module__.endswith(".models.resnet")
    antialiasing = getattr(block, "aa", nn.Identity())
    blurs = not isinstance(antialiasing, nn.Identity)
    if not is_resnet or blurs:
        return
    layers = dict(block.named_modules())
    for maker, norm, reader in RESIDUAL_SITES:
        groups = [getattr(layers.get(name), "groups", 0) for name in (maker, reader)]
        are_ungrouped = groups == [1, 1]
        if are_ungrouped and type(layers[norm]) is nn.BatchNorm2d:
            yield prefix + maker, prefix + norm, prefix + reader
