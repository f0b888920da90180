"""What the config.json of timm or transformers says of the model beside it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sfp.core.files import read_json
from sfp.deploy.readers.class_names import in_order
from sfp.deploy.readers.settings import Settings

STAND_IN = re.compile(r"LABEL_\d+")  # what transformers calls a class that was given no name


def config_in(folder: Path) -> dict[str, Any]:
    """Return a folder's config.json, which is empty if there is none."""
    path = folder / "config.json"
    return read_json(path) if path.is_file() else {}


def add_stated(settings: Settings, folder: Path) -> None:
    """Add the classes and the preparation that a folder's config.json states."""
    config = config_in(folder)
    origin = str(folder / "config.json")
    pretrained = config.get("pretrained_cfg", config)
    names_of_timm = config.get("label_names") or pretrained.get("label_names")
    written = names_of_timm or config.get("id2label")
    if written and "classes" not in settings:
        classes = in_order(written, origin)
        are_stand_ins = all(STAND_IN.fullmatch(name) for name in classes)
        if not are_stand_ins:
            settings.add(origin, classes=classes)
    if "architecture" in config:
        settings.add(origin, **settings_of_timm(pretrained))
    if config.get("num_channels") == 1:
        settings.add(origin, channels=1)


def settings_of_timm(pretrained: Mapping[str, Any]) -> dict[str, Any]:
    """Translate timm's `pretrained_cfg` into settings, with None for what it leaves out."""
    shape = pretrained.get("input_size") or [None]
    channels, *size = shape
    return {
        "size": size or None,
        "crop": pretrained.get("crop_pct"),
        "filter": pretrained.get("interpolation"),
        "mean": pretrained.get("mean"),
        "std": pretrained.get("std"),
        "channels": channels,
        "fit": pretrained.get("crop_mode"),
    }
