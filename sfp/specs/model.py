"""Which network a run trains."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, Options, Spec, one_of
from sfp.specs.merging import implied_name

BACKBONE = r"\w[\w.-]*(/\w[\w.-]*)?(@[0-9a-f]{7,40})?"  # perhaps pinned to a commit on the hub
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl")
START_FROM = str(Path(__file__).parent.parent / "deploy" / "start_from.py")

# Each network, with the keys that not every network takes, and its defaults for them.
FAMILY_KEYS: dict[str, dict[str, Any]] = {
    "mlp": {"widths": (390, 390), "single_logit": None},
    "convnet": {
        "widths": (16, 32, 64),
        "strides": None,
        "norm": "batch",
        "head": "flat",
        "relu_first": None,
    },
    "vgg11": {"widths": (64, 128, 256, 256, 512, 512, 512, 512), "floor_pooling": None},
    "wrn16_2": {},
    "resnet18": {"small_stem": None, "pretrained": None},
    "resnet50": {"small_stem": None, "pretrained": None},
    "backbone": {"backbone": None, "frozen": None},
    "plugin": {"file": None, "cls": None, "options": {}, "files": None},
}
PARTICULAR_KEYS = {key for keys in FAMILY_KEYS.values() for key in keys}


def is_hub_name(pretrained: str) -> bool:
    """Say whether `model.pretrained` is a timm tag such as resnet18.a1_in1k, and not a file."""
    if pretrained.endswith(WEIGHT_SUFFIXES):
        return False
    return re.fullmatch(r"resnet\d+\.\w+", pretrained) is not None


def backbone_key(name: str) -> str:
    """Return the name of a backbone's file in results/weights."""
    return "backbone-" + name.replace("/", "--")


class ModelSpec(Spec):
    """A network: a built-in family, a pretrained backbone, or a class of the user's."""

    name: Annotated[str, one_of("value", FAMILY_KEYS)] = "convnet"
    gates: bool = True
    gate: Literal["scaling", "authors"] = "scaling"  # vgg11's default is the authors'
    widths: tuple[Count, ...] | None = Field(default=None, min_length=1)
    strides: tuple[Count, ...] | None = None
    norm: Literal["batch", "group"] | None = None
    head: Literal["flat", "pool"] | None = None
    relu_first: bool = False  # before the normalisation, as in MRM's network
    floor_pooling: bool = False  # pooling drops an odd last row, as in the code of SFP's author
    small_stem: bool = False
    single_logit: bool = False  # for two classes, as in the IRM paper
    pretrained: str | None = None
    freeze_bn: bool = False
    backbone: str | None = None  # a timm model, or a Hugging Face one as OWNER/NAME
    frozen: bool = False
    file: str | None = None  # with `cls`, a network of the user's
    cls: str | None = None
    options: Options | None = None
    files: dict[str, str] = {}  # the digest of each file that `options` names

    @model_validator(mode="before")
    @classmethod
    def _fill_family_defaults(cls, values: Any) -> Any:
        """Add the defaults of the network that is named, and refuse the keys of other networks."""
        if not isinstance(values, dict):
            return values
        name = values.get("name") or implied_name(values) or "convnet"
        if not isinstance(name, str) or name not in FAMILY_KEYS:
            return values  # the field's own check will name the fault

        given = {key: value for key, value in values.items() if value is not None}
        if "start_from" in given:  # it is a plug-in of ours, whose options are its flags
            options = given.get("options", {}) | {"path": given.pop("start_from")}
            given |= {"file": START_FROM, "cls": "StartFrom", "options": options}

        for key, value in given.items():
            is_foreign = key in PARTICULAR_KEYS and key not in FAMILY_KEYS[name]
            if is_foreign and value != cls.model_fields[key].default:
                raise ValueError(f"'{key}' does not apply to {name}; remove it")

        defaults = dict(FAMILY_KEYS[name])
        if name == "vgg11":
            defaults["gate"] = "authors"
        return defaults | given | {"name": name}

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse settings that contradict each other."""
        if self.strides and len(self.strides) != len(self.widths or ()):
            raise ValueError("give one stride for each width")
        if self.name == "plugin" and not (self.file and self.cls):
            raise ValueError("a network of your own needs both file and cls")
        if self.name == "backbone" and not re.fullmatch(BACKBONE, self.backbone or ""):
            raise ValueError("backbone must name a model, as resnet50 or facebook/dinov2-small do")
        tag = self.pretrained or ""
        if is_hub_name(tag) and not tag.startswith(f"{self.name}."):
            raise ValueError(f"the weights {tag} are not for {self.name}; change pretrained too")
        if self.small_stem and self.pretrained:
            raise ValueError("pretrained weights need the standard stem; drop small_stem")
        return self

    def is_default(self, key: str) -> bool:
        """Count strides that are all 2 as the default too."""
        if key == "strides" and self.strides:
            return set(self.strides) == {2}
        return super().is_default(key)

    @property
    def family(self) -> str:
        """What is trained: the network of this name or, on a frozen backbone, a head alone."""
        return "head" if self.frozen else self.name

    @property
    def weights(self) -> str | None:
        """The name of its pretrained file in results/weights, if it has one."""
        return backbone_key(self.backbone) if self.backbone else self.pretrained
