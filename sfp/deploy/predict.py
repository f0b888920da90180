"""Load a run's or an export's model, and classify image files with it."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from sfp.core.errors import UserError
from sfp.core.files import check_format, write_atomic
from sfp.data.batches import transforms
from sfp.data.batches.view import View
from sfp.data.images import SUFFIXES, load_all, load_square
from sfp.data.listing import File, list_files
from sfp.models.cut import cut
from sfp.models.network import Network
from sfp.report.tables.formats import to_csv
from sfp.specs.model import ModelSpec
from sfp.store.runs import Run, load_run
from sfp.store.weights import read_backbone, weights_file

FORMAT = 1


@dataclass
class Classifier:
    """`network` maps what `prepare` returns to a logit for each of `classes`."""

    network: Network
    classes: list[str]
    preprocessing: dict[str, Any]

    def prepare(self, images: Tensor) -> Tensor:
        """From uint8 images as a dataset stores them."""
        view = {key: value for key, value in self.preprocessing.items() if key in View._fields}
        return transforms.plain(images, **view)

    @torch.no_grad()
    def chances(self, files: Sequence[File], workers: int = 1) -> np.ndarray:
        """Files x classes."""
        settings = self.preprocessing
        load = partial(
            load_square,
            size=settings["stored_size"],
            fit=settings["fit"],
            white=settings.get("white"),
        )
        parts = [torch.empty(0, len(self.classes))]
        for images in _batches(load_all(load, files, workers)):
            if settings["channels"] == 1:
                images = images.float().mean(1, keepdim=True).round().byte()
            parts.append(self.network(self.prepare(images[:, : settings["channels"]])).softmax(1))
        return torch.cat(parts).numpy()

    def predict(self, paths: Iterable[str | Path]) -> pd.DataFrame:
        """A row for each image file: its path, predicted class and each class's probability."""
        files = [File(Path(path).parent, Path(path).name) for path in paths]
        chances = self.chances(files)
        table = pd.DataFrame(chances, columns=[f"p({name})" for name in self.classes])
        table.insert(0, "predicted", np.array(self.classes, dtype=object)[chances.argmax(1)])
        table.insert(0, "path", [str(file) for file in files])
        return table


def _batches(images: Iterator[np.ndarray]) -> Iterator[Tensor]:
    while batch := list(islice(images, 16)):
        yield torch.from_numpy(np.stack(batch))


def load_model(path: str | Path) -> Classifier:
    """From a run's folder, or from an export's folder or model.safetensors."""
    path = Path(path)
    folder = path.parent if path.name == "model.safetensors" else path
    if (folder / "spec.json").exists():
        return classifier_of(load_run(folder))
    file = path / "model.safetensors" if path.is_dir() else path
    try:
        with safe_open(file, "pt") as stored:
            about = json.loads((stored.metadata() or {})["sfp"])
    except (SafetensorError, OSError, KeyError):
        raise UserError(
            f"{path} is not a model. Give a finished run's folder, or what sfp export wrote: "
            "its folder or its model.safetensors."
        ) from None
    check_format(file, about.get("format"), FORMAT)
    return _built(
        ModelSpec(**about["model"]), about, load_file(file), file.parent, about["gated_channels"]
    )


def classifier_of(run: Run) -> Classifier:
    weights = run.weights()
    if run.spec.model.frozen:  # the run stores its head alone
        path = weights_file(str(run.spec.model.weights), run.results)
        if read_backbone(path)["digest"] != run.provenance["backbone"]["digest"]:
            raise UserError(f"{path} is not the backbone that {run.folder} was trained on.")
        weights |= {f"body.trunk.{key}": value for key, value in load_file(path).items()}
        axes = load_file(weights_file(run.provenance["axes"], run.results))
        weights |= {f"body.standardise.{key}": value for key, value in axes.items()}
    return _built(run.spec.model, run.provenance, weights, run.results)


def _built(
    spec: ModelSpec,
    about: dict[str, Any],
    weights: dict[str, Tensor],
    results: Path,
    widths: Sequence[int] = (),
) -> Classifier:
    settings = about["preprocessing"]
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        network = Network(
            spec,
            settings["channels"],
            settings["size"],
            len(about["classes"]),
            None,
            results,
            about.get("backbone"),
        )
    cut(network, [torch.arange(width) for width in widths])
    network.load_state_dict(weights)
    return Classifier(network.in_fastest_layout().eval(), about["classes"], settings)


def predict_files(model: Path, sources: Sequence[Path], out: Path | None) -> None:
    paths = []
    for source in sources:
        files = list_files(source) if source.is_dir() else []
        found = [str(file) for file in files if file.name.lower().endswith(SUFFIXES)]
        if source.is_dir() and not found:
            raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
        paths += found or [str(source)]
    if out and out.suffix.lower() in SUFFIXES:
        raise UserError(f"--out {out} names an image. Give a CSV file, such as predictions.csv.")
    text = to_csv(load_model(model).predict(paths))
    if out:
        write_atomic(out, text)
    else:
        sys.stdout.write(text)
