"""A model that sfp trained: loading it from a run or an export, saving it, and running it."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from sfp.core.errors import UserError
from sfp.core.files import check_format, write_atomic
from sfp.data import transforms
from sfp.data.images import load_all, load_square
from sfp.data.listing import File
from sfp.models.cut import cut
from sfp.models.masks import plain_weights
from sfp.models.network import Network, for_each_channel
from sfp.specs.model import ModelSpec
from sfp.store.runs import Run, find_run, load_run
from sfp.store.weights import is_whole, read_backbone, weights_file

Preprocessing = dict[str, Any]  # the sizes, crop and filter of evaluation, as in model.json
FORMAT = 1
BATCH = 32


@dataclass
class Classifier:
    """A trained network, with the names of its classes and the way to feed it.

    Attributes:
        network: Maps what `prepare` returns to a logit for each class.
        classes: Their names, in the order of the logits.
        preprocessing: The sizes, crop and filter that it was evaluated with, as in model.json.
    """

    network: Network
    classes: list[str]
    preprocessing: Preprocessing

    def prepare(self, images: Tensor) -> Tensor:
        """Turn images as a dataset stores them (uint8, N x C x H x W) into the network's input."""
        return _as_evaluated(self.preprocessing, images)

    def predict(self, paths: Iterable[str | Path]) -> pd.DataFrame:
        """Return a row for each image file: its path, its class, and each class's probability."""
        files = [File(path.parent, path.name) for path in map(Path, paths)]
        prepare = partial(prepared_file, self.preprocessing)
        probabilities = in_batches(self._probabilities, prepare, files)
        shape = (len(files), len(self.classes))  # which no file at all does not show
        return prediction_table(files, self.classes, probabilities.reshape(shape))

    @torch.no_grad()
    def _probabilities(self, images: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(images, device=self.network.mean.device)
        logits: Tensor = self.network(inputs)
        return logits.softmax(dim=1).cpu().numpy()


def _as_evaluated(preprocessing: Mapping[str, Any], images: Tensor) -> Tensor:
    """Crop and resize stored images as the run's evaluation did."""
    view = {}
    for key in ("size", "crop", "filter"):
        if key in preprocessing:
            view[key] = preprocessing[key]
    return transforms.plain(images, **view)


def prepared_file(preprocessing: Mapping[str, Any], file: File) -> np.ndarray:
    """Return an image as packing would store it, and evaluation would then see it."""
    side = preprocessing["stored_size"]
    white = preprocessing.get("white")
    stored = load_square(file, side, preprocessing["fit"], white)
    batch = torch.tensor(stored)[None]
    if preprocessing["channels"] == 1:
        grey = batch.float().mean(dim=1, keepdim=True)
        batch = grey.round()
    else:
        batch = batch[:, : preprocessing["channels"]]
    pixels = _as_evaluated(preprocessing, batch)[0]
    if "mean" in preprocessing:  # as a drop-in's has. Our other networks normalise for themselves
        mean = for_each_channel(preprocessing["mean"])
        std = for_each_channel(preprocessing["std"])
        pixels = (pixels - mean) / std
    return pixels.numpy()


def in_batches(
    network: Callable[[np.ndarray], np.ndarray],
    prepare: Callable[[File], np.ndarray],
    files: Sequence[File],
    batch_size: int = BATCH,
) -> np.ndarray:
    """Return a network's outputs for image files, which are read a batch at a time."""
    images = load_all(prepare, files, workers=1)
    outputs = []
    while True:
        batch = list(islice(images, batch_size))
        if not batch:
            break
        outputs.append(network(np.stack(batch)))
    if not outputs:
        return np.zeros(0)
    return np.concatenate(outputs)


def prediction_table(
    files: Sequence[File], classes: Sequence[str], probabilities: np.ndarray
) -> pd.DataFrame:
    """Return the columns path and predicted, and then p(CLASS) for each class."""
    headings = [f"p({name})" for name in classes]
    best = probabilities.argmax(axis=1)
    paths = [str(file) for file in files]
    predicted = [classes[number] for number in best]
    table = pd.DataFrame(probabilities, columns=headings)
    table.insert(0, "path", paths)
    table.insert(1, "predicted", predicted)
    return table


def is_ours(file: Path) -> bool:
    """Whether a file is the weights of a run or of an export."""
    if not file.is_file() or file.suffix != ".safetensors":
        return False
    with file.open("rb") as stored:
        has_record = b'"sfp"' in stored.read(64)  # the metadata comes first
    return has_record or file.with_name("provenance.json").exists()


def load_model(path: str | Path) -> Classifier:
    """Load a trained model, on the CPU and ready to predict.

    Args:
        path: A run's folder or name, or an export's folder or its model.safetensors.
    """
    path = find_run(path)
    folder = path.parent if path.name == "model.safetensors" else path
    if (folder / "spec.json").exists():
        return classifier_of(load_run(folder))
    file = path / "model.safetensors" if path.is_dir() else path
    record = record_in(file)
    return _built(
        spec=ModelSpec(**record["model"]),
        record=record,
        weights=load_file(file),
        results=file.parent,
    )


def record_in(file: Path) -> dict[str, Any]:
    """Return what an export's model.safetensors says of itself."""
    try:
        with safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
            record: dict[str, Any] = json.loads(metadata["sfp"])
    except (SafetensorError, OSError, KeyError):
        raise UserError(
            f"{file} is not a model. Give a finished run's folder, or what sfp export wrote: "
            "its folder or its model.safetensors."
        ) from None
    check_format(file, record.get("format"), FORMAT)
    return record


def save_model(model: Classifier, folder: Path, **facts: object) -> dict[str, Any]:
    """Write a model as `load_model` reads it. Return its record, which includes the `facts`."""
    network = model.network
    record = {
        "format": FORMAT,
        **facts,
        "model": network.spec.dump(),
        "backbone": network.backbone,
        "gated_channels": [len(gate.mask) for gate in network.gates],
        "classes": model.classes,
        "preprocessing": model.preprocessing,
    }
    metadata = {"sfp": json.dumps(record)}
    weights = save(plain_weights(network), metadata=metadata)
    write_atomic(folder / "model.safetensors", weights)
    if network.spec.file:  # the user's own network is built from this code
        code = f"plugins/{network.spec.file}.py"
        source = network.results / code
        write_atomic(folder / code, source.read_bytes())
    return record


def classifier_of(run: Run) -> Classifier:
    """Build a finished run's whole model, from pixels to logits."""
    weights = run.weights()
    if run.spec.model.frozen:
        weights |= _frozen_weights(run)
    return _built(
        spec=run.spec.model,
        record=run.provenance,
        weights=weights,
        results=run.results,
    )


def _frozen_weights(run: Run) -> dict[str, Tensor]:
    """Read what a run on a frozen backbone shares with others, and so does not store itself."""
    trunk_file = weights_file(str(run.spec.model.weights), run.results)
    axes_file = weights_file(run.provenance["axes"], run.results)
    for file in (trunk_file, axes_file):
        if not is_whole(file):
            raise UserError(f"{file} is missing or damaged. Run {run.folder}'s study again.")
    trained_on = run.provenance["backbone"]["digest"]
    if read_backbone(trunk_file)["digest"] != trained_on:
        raise UserError(f"{trunk_file} is not the backbone that {run.folder} was trained on.")
    trunk = _under("body.trunk.", trunk_file)
    axes = _under("body.standardise.", axes_file)
    return trunk | axes


def _under(prefix: str, file: Path) -> dict[str, Tensor]:
    """Read a file's tensors, with `prefix` before each name."""
    tensors = load_file(file)
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _built(
    spec: ModelSpec, record: Mapping[str, Any], weights: dict[str, Tensor], results: Path
) -> Classifier:
    """Build the network that an export's record, or a run's provenance, describes."""
    preprocessing = record["preprocessing"]
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        network = Network(
            spec,
            channels=preprocessing["channels"],
            size=preprocessing["size"],
            classes=len(record["classes"]),
            results=results,
            backbone=record.get("backbone"),
        )
    # An export was cut, so the new network must take its shapes before it can take its weights.
    widths = record.get("gated_channels", ())
    cut(network, [torch.arange(width) for width in widths])
    network.load_state_dict(weights)
    network.in_fastest_layout().eval()
    return Classifier(network, record["classes"], preprocessing)
