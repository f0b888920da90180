"""How a model's input is prepared and its outputs are named, with where each setting came from."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sfp.core.errors import first_few

# Two origins of a setting. The others are worded where they are read, such as a config's path.
FLAGS = "the flags"
ASSUMED = "an assumption"

Scale = dict[str, Any]  # the settings "mean" and "std"

# The usual ranges of a network's input, as a mean and a standard deviation of pixels from 0 to 1.
IMAGENET: Scale = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
ZERO_TO_ONE: Scale = {"mean": (0,), "std": (1,)}
MINUS_ONE_TO_ONE: Scale = {"mean": (0.5,), "std": (0.5,)}
ZERO_TO_255: Scale = {"mean": (0,), "std": (1 / 255,)}


class Settings(dict[str, Any]):
    """Settings by name. The first origin to give one decides it: flags, model, then defaults."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.origins: dict[str, str] = {}
        self.add(FLAGS, **flags)

    def add(self, origin: str, **values: Any) -> None:
        """Take the values that are not None, and that no earlier origin has given."""
        for key, value in values.items():
            if value is not None and key not in self:
                self.overrule(origin, key, value)

    def overrule(self, origin: str, key: str, value: Any) -> None:
        """Set a value, whatever an earlier origin said."""
        self[key] = value
        self.origins[key] = origin

    def flags(self) -> dict[str, Any]:
        """Return the flags that would read the same model in the same way again."""
        flags = {}
        for key, value in self.items():
            if self.is_flag(key) or key == "classes":
                flags[key] = value
        return flags

    def is_flag(self, key: str) -> bool:
        return key in self and self.origins[key] == FLAGS

    def is_assumed(self, key: str) -> bool:
        return key in self and self.origins[key].startswith(ASSUMED)

    def describe(self) -> list[str]:
        """Return a sentence for each origin, with the settings that it gave."""
        by_origin = defaultdict(list)
        for key, value in self.items():
            origin = self.origins[key]
            setting = f"{key} {_in_words(value)}"
            by_origin[origin].append(setting)
        sentences = []
        for origin, given in by_origin.items():
            listed = "; ".join(given)
            sentences.append(f"From {origin}: {listed}.")
        return sentences


def _in_words(value: object) -> str:
    if isinstance(value, list | tuple):
        items = [_in_words(each) for each in value]
        return first_few(items, 12)
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)
