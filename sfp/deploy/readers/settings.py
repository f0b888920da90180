"""How a model's input is prepared and its outputs are named, with where each setting came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sfp.data.images import open_rgb
from sfp.data.listing import File

FLAGS, ASSUMED = "the flags", "an assumption"
SCALES: dict[str, dict[str, Any]] = {  # the usual choices of mean and standard deviation
    "ImageNet's statistics": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "0 to 1": {"mean": (0.0,), "std": (1.0,)},
    "-1 to 1": {"mean": (0.5,), "std": (0.5,)},
    "0 to 255": {"mean": (0.0,), "std": (1 / 255,)},
}
USUAL = {"size": (224, 224), "crop": "squash", "interpolation": "bilinear", "bgr": False}
Prepare = Callable[[File], np.ndarray]


@dataclass(frozen=True)
class Flags:
    """What the user says of a model. `settings` has those that `Settings` resolves."""

    architecture: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)  # of a prediction file, by role


class Settings:
    """The first source that gives a setting decides it: the flags, the model, its architecture."""

    def __init__(self, flags: Flags) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.stated: set[str] = set()  # by the user or the model, and not merely usual
        self.add(FLAGS, **flags.settings)

    def add(self, origin: str, stated: bool = True, **values: Any) -> None:
        for key, value in values.items():
            if value is not None and key not in self.values:
                self.values[key], self.origins[key] = value, origin
                self.stated |= {key} if stated else set()

    def completed(self) -> "Settings":
        self.add(ASSUMED, False, **USUAL | SCALES["ImageNet's statistics"])
        return self

    def describe(self) -> list[str]:
        """A line for each source."""
        words: dict[str, Any] = {
            "size": lambda size: "{} x {} pixels".format(*size),
            "crop": lambda crop: "squashed" if crop == "squash" else f"the central {crop:.3g}",
            "interpolation": str,
            "mean": lambda mean: "mean " + " ".join(f"{each:.4g}" for each in mean),
            "std": lambda std: "std " + " ".join(f"{each:.4g}" for each in std),
            "bgr": lambda bgr: "BGR" if bgr else "RGB",
        }
        by_origin: dict[str, list[str]] = {}
        for key in filter(self.values.__contains__, words):
            by_origin.setdefault(self.origins[key], []).append(words[key](self.values[key]))
        return [f"Input, from {origin}: {', '.join(each)}" for origin, each in by_origin.items()]

    def preparation(self, **changes: Any) -> Prepare:
        """timm's own transform for evaluation, which is torchvision's too."""
        from timm.data import create_transform

        values = self.values | changes
        squash, grey = values["crop"] == "squash", values.get("channels") == 1
        transform = create_transform(
            (3, values["size"][0], values["size"][1]),
            interpolation=values["interpolation"],
            mean=values["mean"],
            std=values["std"],
            crop_pct=1.0 if squash else values["crop"],
            crop_mode="squash" if squash else values.get("crop_mode", "center"),
        )
        return partial(_prepared, transform, values["bgr"], grey)


def _prepared(transform: Any, bgr: bool, grey: bool, file: File) -> np.ndarray:
    image = open_rgb(file)
    image = Image.merge("RGB", image.split()[::-1]) if bgr else image
    pixels = np.asarray(transform(image.convert("L").convert("RGB") if grey else image))
    return pixels.mean(0, keepdims=True) if grey else pixels


class Network(NamedTuple):
    """Any model that takes images."""

    outputs: Callable[[np.ndarray], np.ndarray]  # for a batch of what `prepare` gives
    prepare: Prepare
    settings: Settings
    notes: tuple[str, ...] = ()


class Answers(NamedTuple):
    predicted: list[str]
    confidence: np.ndarray  # NaN where the model gives none
    used: list[str]  # each setting, and where it came from
    doubts: list[str]
