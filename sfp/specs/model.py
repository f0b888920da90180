"""Which network a run trains."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, Spec
from sfp.specs.parts import Options


def is_hub_name(pretrained: str) -> bool:
    """Whether `model.pretrained` is a timm tag such as resnet18.a1_in1k, and not a file."""
    is_file = pretrained.endswith((".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl"))
    return not is_file and re.fullmatch(r"resnet\d+\.\w+", pretrained) is not None


class ModelSpec(Spec):
    name: Literal["mlp", "convnet", "wrn16_2", "resnet18", "resnet50", "plugin"] = "convnet"
    gates: bool = True
    widths: tuple[Count, ...] | None = Field(default=None, min_length=1)
    strides: tuple[Count, ...] | None = None
    norm: Literal["batch", "group"] | None = None
    head: Literal["flat", "pool"] | None = None
    small_stem: bool | None = None
    single_logit: bool | None = None  # for two classes, as in the IRM paper
    pretrained: str | None = None
    freeze_bn: bool = False
    file: str | None = None  # with `cls`, a network of the user's
    cls: str | None = None
    options: Options | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_family_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get("name", "plugin" if values.get("file") else "convnet")
        families: dict[str, dict[str, Any]] = {
            "mlp": {"widths": (390, 390), "single_logit": None},
            "convnet": {"widths": (16, 32, 64), "strides": None, "norm": "batch", "head": "flat"},
            "wrn16_2": {},
            "resnet18": {"small_stem": False, "pretrained": None},
            "resnet50": {"small_stem": False, "pretrained": None},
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
        tag = self.pretrained or ""
        if is_hub_name(tag) and not tag.startswith(f"{self.name}."):
            raise ValueError(f"the weights {tag} are not for {self.name}; change pretrained too")
        if self.small_stem and self.pretrained:
            raise ValueError("pretrained weights need the standard stem; drop small_stem")
        return self
