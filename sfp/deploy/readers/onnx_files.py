"""ONNX classifiers."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sfp.core.errors import UserError
from sfp.deploy.readers.settings import SCALES, Outputs, Settings, in_order
from sfp.devices import cuda

FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
KEYS = {  # in its metadata
    "classes": ("names", "classes", "labels", "class_names", "label_names", "id2label"),
    "size": ("imgsz", "image_size"),
    "mean": ("mean", "image_mean"),
    "std": ("std", "image_std"),
}


def open_onnx(path: Path, settings: Settings) -> tuple[Outputs, dict[str, Any]]:
    """With what an export of ours says of itself."""
    try:
        import onnxruntime
    except ImportError:
        raise UserError("an ONNX model needs: pip install onnxruntime") from None
    usable = ["CUDAExecutionProvider"] * cuda.is_usable() + ["CPUExecutionProvider"]
    providers = [name for name in usable if name in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(path, providers=providers)
    given, metadata = session.get_inputs()[0], session.get_modelmeta().custom_metadata_map
    scores = [each.name for each in session.get_outputs() if each.type in FLOATS][:1]
    if len(session.get_inputs()) > 1 or len(given.shape) != 4 or not scores:
        raise ValueError("it must take one batch of images, and give a score for each class")
    batch, *shape = [size if isinstance(size, int) and size > 0 else None for size in given.shape]
    channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)
    channels, *size = [shape[2], *shape[:2]] if channels_last else shape

    def outputs(images: np.ndarray) -> np.ndarray:
        images = images.transpose(0, 2, 3, 1) if channels_last else images
        kind = FLOATS.get(given.type)
        images = images.astype(kind) if kind else images.round().clip(0, 255).astype(np.uint8)
        count = -(-len(images) // batch) if batch else 1
        padded = np.resize(images, (count * (batch or len(images)), *images.shape[1:]))
        parts = [session.run(scores, {given.name: part})[0] for part in np.split(padded, count)]
        return np.concatenate(parts).reshape(len(padded), -1)[: len(images)].astype(np.float32)

    scale = {} if given.type in FLOATS else SCALES["0 to 255"]
    settings.add("the model's input", size=size if all(size) else None, channels=channels, **scale)
    settings.add("the model's metadata", **_stated_in(metadata))
    return outputs, json.loads(metadata.get("sfp", "{}"))


def _stated_in(metadata: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if metadata.get("author") == "Ultralytics":  # its classifiers all take this
        found = SCALES["0 to 1"] | {"crop": 1.0}
    for setting, keys in KEYS.items():
        for text in (metadata[key] for key in keys if key in metadata):
            value = [name.strip() for name in text.replace("\n", ",").split(",")]
            with suppress(ValueError, SyntaxError):  # JSON, or Python's spelling of it
                value = ast.literal_eval(text)
            found[setting] = in_order(value) if setting == "classes" else value
    return found
