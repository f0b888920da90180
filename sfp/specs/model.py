"""Which network a run trains."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, Spec, implied_name
from sfp.specs.parts import Options

BACKBONE = r"\w[\w.-]*(/\w[\w.-]*)?"


def is_hub_name(pretrained: str) -> bool:
    """Whether `model.pretrained` is a timm tag such as resnet18.a1_in1k, and not a file."""
    is_file = pretrained.endswith((".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl"))
    return not is_file and re.fullmatch(r"resnet\d+\.\w+", pretrained) is not None


class ModelSpec(Spec):
    name: Literal["mlp", "convnet", "wrn16_2", "resnet18", "resnet50", "backbone", "plugin"] = (
        "convnet"
    )
    gates: bool = True
    widths: tuple[Count, ...] | None = Field(default=None, min_length=1)
    strides: tuple[Count, ...] | None = None
    norm: Literal["batch", "group"] | None = None
    head: Literal["flat", "pool"] | None = None
    relu_first: bool | None = None  # before the normalisation, as in MRM's network
    small_stem: bool | None = None
    single_logit: bool | None = None  # for two classes, as in the IRM paper
    pretrained: str | None = None
    freeze_bn: bool = False
    backbone: str | None = None  # a timm model, or a Hugging Face one as OWNER/NAME
    frozen: bool | None = None
    file: str | None = None  # with `cls`, a network of the user's
    cls: str | None = None
    options: Options | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_family_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get("name") or implied_name(values) or "convnet"
        families: dict[str, dict[str, Any]] = {
            "mlp": {"widths": (390, 390), "single_logit": None},
            "convnet": {
                "widths": (16, 32, 64),
                "strides": None,
                "norm": "batch",
                "head": "flat",
                "relu_first": None,
            },
            "wrn16_2": {},
            "resnet18": {"small_stem": False, "pretrained": None},
            "resnet50": {"small_stem": False, "pretrained": None},
            "backbone": {"backbone": None, "frozen": False},
            "plugin": {"file": None, "cls": None, "options": {}},
        }
        if not isinstance(name, str) or name not in families:
            return values
        given = {key: value for key, value in values.items() if value is not None}
        for key in given:
            if key not in families[name] and any(key in keys for keys in families.values()):
                raise ValueError(f"'{key}' does not apply to {name}; remove it")
        return families[name] | given | {"name": name}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strides and len(self.strides) != len(self.widths or ()):
            raise ValueError("give one stride for each width")
        if self.name == "plugin" and not (self.file and self.cls):
            raise ValueError("a network of your own needs both file and cls")
        if self.name == "backbone" and not re.fullmatch(BACKBONE, self.backbone or ""):
            raise ValueError(
                "backbone must name a model, such as resnet50.a1_in1k or facebook/dinov2-small"
            )
        tag = self.pretrained or ""
        if is_hub_name(tag) and not tag.startswith(f"{self.name}."):
            raise ValueError(f"the weights {tag} are not for {self.name}; change pretrained too")
        if self.small_stem and self.pretrained:
            raise ValueError("pretrained weights need the standard stem; drop small_stem")
        return self

    @property
    def weights(self) -> str | None:
        """The name of its file in results/weights."""
        return backbone_key(self.backbone) if self.backbone else self.pretrained


def backbone_key(name: str) -> str:
    return "backbone-" + name.replace("/", "--")
