"""ONNX classifiers."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from sfp.core.errors import UserError
from sfp.deploy.readers.class_names import in_order, literal_in
from sfp.deploy.readers.probabilities import LOGITS, PROBABILITIES
from sfp.deploy.readers.settings import ASSUMED, ZERO_TO_255, ZERO_TO_ONE, Settings
from sfp.devices import cuda

FLOATS = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
}
METADATA_KEYS = {  # under which exporters store each setting
    "classes": ("names", "classes", "labels", "class_names", "label_names", "id2label"),
    "size": ("imgsz", "image_size"),
    "mean": ("mean", "image_mean"),
    "std": ("std", "image_std"),
}
# What the scores are, by the operation that makes them.
SCORE_KINDS = {
    **dict.fromkeys(("Softmax", "Sigmoid"), PROBABILITIES),
    **dict.fromkeys(("Gemm", "MatMul", "Conv", "Add", "LogSoftmax"), LOGITS),
}
KEEP_THE_KIND = {  # operations that only reshape, round or average the scores
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast"),
    *("QuantizeLinear", "DequantizeLinear", "ReduceMean", "GlobalAveragePool"),
}


class OnnxNetwork:
    """An ONNX file, which takes arrays with their channels first whatever its own layout."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._session = _start_session(path)
        inputs = self._session.get_inputs()
        outputs = self._session.get_outputs()
        self._outputs = [each.name for each in outputs if each.type in FLOATS]
        takes_images = len(inputs) == 1 and len(inputs[0].shape) == 4
        if not takes_images or not self._outputs:
            raise UserError(
                f"{path} must take one batch of images, and give a score for each class. For any "
                "other model, give a CSV of its predictions."
            )
        self._input = inputs[0]
        lengths = [_fixed_length(each) for each in self._input.shape]
        self._batch, *sides = lengths
        could_be_channels = [length in (1, 3) for length in sides]
        self._channels_last = could_be_channels[2] and not could_be_channels[0]
        channel_axis = 2 if self._channels_last else 0
        self._channels = sides.pop(channel_axis)
        self._size = sides
        self._metadata = self._session.get_modelmeta().custom_metadata_map
        self.score_kind = _score_kind(path, self._outputs[0])

    @property
    def own_record(self) -> dict[str, Any]:
        """What `sfp export` wrote into the file. It is empty for any other file."""
        text = self._metadata.get("sfp", "{}")
        return dict(json.loads(text))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if self._channels_last:
            images = images.transpose(0, 2, 3, 1)
        if self._input.type in FLOATS:
            images = images.astype(FLOATS[self._input.type])
        else:
            levels = images.round().clip(0, 255)
            images = levels.astype(np.uint8)
        # A model for batches of one size gets whole batches, filled up with repeats.
        batch = self._batch or len(images)
        batches = math.ceil(len(images) / batch)
        padded_shape = (batches * batch, *images.shape[1:])
        padded = np.resize(images, padded_shape)
        parts = [self._run(part) for part in np.split(padded, batches)]
        scores = np.concatenate(parts)
        scores = scores.reshape(len(padded), -1)
        return scores[: len(images)].astype(np.float32)

    def _run(self, images: np.ndarray) -> np.ndarray:
        first_output = self._outputs[:1]
        feed = {self._input.name: images}
        (scores,) = self._session.run(first_output, feed)
        return np.asarray(scores)

    def add_stated(self, settings: Settings) -> None:
        """Add the settings that the file's input and metadata state."""
        size = self._size if all(self._size) else None
        settings.add("the model's input", size=size, channels=self._channels)
        if self._input.type not in FLOATS:
            settings.add("the model's input", **ZERO_TO_255)
        if len(self._outputs) > 1:
            settings.add(ASSUMED, output=self._outputs[0])

        self._add_metadata(settings)

    def _add_metadata(self, settings: Settings) -> None:
        origin = "the model's metadata"
        for setting, keys in METADATA_KEYS.items():
            texts = [self._metadata[key] for key in keys if key in self._metadata]
            if not texts or setting in settings:
                continue
            value = _value_in(texts[0])
            if setting == "classes":
                value = in_order(value, f"the metadata of {self.path}")
            settings.add(origin, **{setting: value})
        if self._metadata.get("author") == "Ultralytics":  # its classifiers all take this
            settings.add(origin, crop=1.0, **ZERO_TO_ONE)


def _start_session(path: Path) -> Any:
    try:
        import onnx  # noqa: F401
        import onnxruntime
    except ImportError:
        raise UserError("an ONNX model needs: pip install onnx onnxruntime") from None
    providers = ["CPUExecutionProvider"]
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if has_cuda and cuda.is_usable():
        providers.insert(0, "CUDAExecutionProvider")
    return onnxruntime.InferenceSession(path, providers=providers)


def _fixed_length(dimension: object) -> int | None:
    """Return the length of an input's axis, or None if the model takes any."""
    if isinstance(dimension, int) and dimension > 0:
        return dimension
    return None


def _score_kind(path: Path, output: str) -> str | None:
    """Follow an output back to the operation that makes it. None if that does not tell."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    makers = {}
    for maker in graph.node:
        for name in maker.output:
            makers[name] = maker
    node = makers.get(output)
    while node is not None and node.op_type in KEEP_THE_KIND:
        node = makers.get(node.input[0])
    if node is None:
        return None
    return SCORE_KINDS.get(node.op_type)


def _value_in(text: str) -> object:
    """Read a text of the metadata as JSON or Python, or else as a list of names."""
    value = literal_in(text)
    if value is not None:
        return value
    text = text.strip()
    separator = "\n" if "\n" in text else ","
    return [name.strip() for name in text.split(separator)]
