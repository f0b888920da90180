"""ONNX classifiers."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sfp.core.errors import UserError
from sfp.deploy.predict import prepared_file
from sfp.deploy.readers.libraries import add_stated
from sfp.deploy.readers.settings import SCALES, Flags, Network, Settings
from sfp.training import cuda

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
KEYS = {  # in its metadata
    "classes": ("names", "classes", "labels", "class_names", "label_names", "id2label"),
    "size": ("imgsz", "image_size"),
    "mean": ("mean", "image_mean"),
    "std": ("std", "image_std"),
}


def open_onnx(path: Path, flags: Flags) -> Network:
    try:
        import onnxruntime
    except ImportError:
        raise UserError("an ONNX model needs: pip install onnxruntime") from None
    usable = ["CUDAExecutionProvider"] * cuda.is_usable() + ["CPUExecutionProvider"]
    providers = [name for name in usable if name in onnxruntime.get_available_providers()]
    try:
        session = onnxruntime.InferenceSession(path, providers=providers)
    except Exception as error:  # it has an exception class for each cause
        raise UserError(f"{path} is not a whole ONNX model ({str(error)[:200]}).") from None
    given, metadata = session.get_inputs()[0], session.get_modelmeta().custom_metadata_map
    scores = [each.name for each in session.get_outputs() if each.type[7:-1] in list(TYPES)[:3]]
    if (
        len(session.get_inputs()) > 1
        or len(given.shape) != 4
        or given.type[7:-1] not in TYPES
        or not scores
    ):
        raise UserError(
            f"{path} must take one batch of images, and give a score for each class. "
            "Give a CSV of its predictions."
        )
    batch, *shape = [size if isinstance(size, int) and size > 0 else None for size in given.shape]
    channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)
    channels, *size = [shape[2], *shape[:2]] if channels_last else shape
    kind = TYPES[given.type[7:-1]]

    def outputs(images: np.ndarray) -> np.ndarray:
        images = images.transpose(0, 2, 3, 1) if channels_last else images
        images = (images.round().clip(0, 255) if kind is np.uint8 else images).astype(kind)
        step = batch or len(images)
        padded = np.resize(images, (-(-len(images) // step) * step, *images.shape[1:]))
        parts = [
            session.run(scores[:1], {given.name: part})[0]
            for part in np.split(padded, len(padded) // step)
        ]
        return np.concatenate(parts).reshape(len(padded), -1)[: len(images)].astype(np.float32)

    if "sfp" in metadata:
        return of_ours(outputs, json.loads(metadata["sfp"]), path, flags)
    settings = Settings(flags)
    settings.add(
        f"the input of {path.name}", size=tuple(size) if all(size) else None, channels=channels
    )
    settings.add(f"the metadata of {path.name}", **_stated_in(metadata))
    own = add_stated(settings, path.parent)
    if kind is np.uint8:
        own = None
        settings.add(f"the input of {path.name}", **SCALES["0 to 255"])
    return Network(outputs, own or settings.completed().preparation(), settings)


def of_ours(outputs: Any, about: Mapping[str, Any], path: Path, flags: Flags) -> Network:
    """A run or an export. It was trained on this preparation, so no flag may change that."""
    settings, size = Settings(Flags()), about["preprocessing"]["size"]
    settings.add(str(path), classes=about["classes"], size=(size, size), **SCALES["0 to 1"])
    notes = ["The model normalises its own input"]
    notes += ["The flags for a model are not used: sfp trained this one"] * bool(flags.settings)
    return Network(outputs, partial(prepared_file, about["preprocessing"]), settings, (*notes,))


def _stated_in(metadata: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for setting, keys in KEYS.items():
        for text in (metadata[key] for key in keys if key in metadata):
            value: Any = [name.strip() for name in text.replace("\n", ",").split(",")]
            with suppress(ValueError, SyntaxError):  # JSON, or Python's spelling of it
                value = ast.literal_eval(text)
            if isinstance(value, dict):
                value = [value[key] for key in sorted(value, key=int)]
            found.setdefault(setting, list(value) if isinstance(value, list | tuple) else [value])
    found |= {"classes": list(map(str, found["classes"]))} if "classes" in found else {}
    found |= {"size": tuple(found["size"] * 2)[-2:]} if "size" in found else {}
    if metadata.get("author") == "Ultralytics":  # its classifiers all take this
        return SCALES["0 to 1"] | {"crop": 1.0} | found
    return found
