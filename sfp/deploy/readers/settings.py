"""How a model's input is prepared and its outputs are named, with where each setting came from."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sfp.core.errors import first_few
from sfp.data.listing import File

PICKLED = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin", ".pt2", ".joblib", ".h5", ".keras")
FLAGS, ASSUMED = "the flags", "an assumption"
SCALES: dict[str, dict[str, Any]] = {  # the usual choices
    "ImageNet's statistics": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "0 to 1": {"mean": (0,), "std": (1,)},
    "-1 to 1": {"mean": (0.5,), "std": (0.5,)},
    "0 to 255": {"mean": (0,), "std": (1 / 255,)},
}
Prepare = Callable[[File], np.ndarray]
Outputs = Callable[[np.ndarray], np.ndarray]  # of a batch of what `Prepare` gives


class Settings(dict[str, Any]):
    """The first source that gives a setting decides it: the flags, the model, its architecture."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.origins: dict[str, str] = {}
        self.prepare: Prepare | None = None  # if the model brings its own
        self.doubts: list[str] = []
        self.add(FLAGS, **flags)

    def add(self, origin: str, **values: Any) -> None:
        for key, value in values.items():
            if value is not None and key not in self:
                self[key], self.origins[key] = value, origin

    def flags(self) -> dict[str, Any]:
        """Those that would read the same model in the same way again."""
        return {key: self[key] for key in self if self.origins[key] == FLAGS or key == "classes"}

    def is_assumed(self, key: str) -> bool:
        return self.origins.get(key, "").startswith(ASSUMED)

    def describe(self) -> list[str]:
        lines: dict[str, list[str]] = {}
        for key, value in self.items():
            lines.setdefault(self.origins[key], []).append(f"{key} {in_words(value)}")
        return [f"From {origin}: {'; '.join(each)}." for origin, each in lines.items()]


def in_words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return first_few(list(map(in_words, value)), 12)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def in_order(names: Any) -> list[str]:
    """Class names, from a list or from a mapping of their numbers."""
    ordered = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    return list(map(str, ordered))
