"""Load a run's or an export's model, and classify image files with it."""

import json
import sys
from collections.abc import Iterable, Sequence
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
from sfp.data import transforms
from sfp.data.images import SUFFIXES, is_image, load_all, load_square
from sfp.data.listing import File, list_files
from sfp.data.transforms import View
from sfp.deploy.outputs import check_output
from sfp.devices.hardware import Hardware
from sfp.models.cut import cut
from sfp.models.network import Network
from sfp.report.tables.formats import to_csv
from sfp.specs.model import ModelSpec
from sfp.store.runs import Run, find_run, load_run
from sfp.store.weights import is_whole, read_backbone, weights_file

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

    def on_best_device(self) -> "Classifier":
        self.network.to(Hardware.for_job("fp32").device)
        return self

    @torch.no_grad()
    def probabilities(self, files: Sequence[File], workers: int = 1) -> np.ndarray:
        """Files x classes."""
        own, channels = self.preprocessing, self.preprocessing["channels"]
        load = partial(load_square, size=own["stored_size"], fit=own["fit"], white=own.get("white"))
        loaded = load_all(load, files, workers)
        parts = [torch.empty(0, len(self.classes))]
        while batch := list(islice(loaded, 16)):
            images = torch.from_numpy(np.stack(batch)).to(self.network.mean.device)
            if channels == 1:
                images = images.float().mean(1, keepdim=True).round().byte()
            parts.append(self.network(self.prepare(images[:, :channels])).softmax(1).cpu())
        return torch.cat(parts).numpy()

    def predict(self, paths: Iterable[str | Path]) -> pd.DataFrame:
        """A row for each image file: its path, predicted class and each class's probability."""
        files = [File(Path(path).parent, Path(path).name) for path in paths]
        found = self.probabilities(files)
        table = pd.DataFrame(found, columns=[f"p({name})" for name in self.classes])
        table.insert(0, "predicted", np.array(self.classes, dtype=object)[found.argmax(1)])
        table.insert(0, "path", [str(file) for file in files])
        return table


def predict_files(model: Path, sources: Sequence[Path], out: Path | None) -> None:
    paths = []
    for source in sources:
        files = list_files(source) if source.is_dir() else []
        found = [str(file) for file in files if is_image(file.name)]
        if source.is_dir() and not found:
            raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
        paths += found or [str(source)]
    check_output(out, [model, *sources], [b"path,predicted,p("])
    text = to_csv(load_model(model).on_best_device().predict(paths))
    if out:
        write_atomic(out, text)
    else:
        sys.stdout.write(text)


def load_model(path: str | Path) -> Classifier:
    """From a run's folder, or from an export's folder or model.safetensors."""
    path = find_run(path)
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
        stored = weights_file(run.provenance["axes"], run.results)
        for needed in (path, stored):
            if not is_whole(needed):
                raise UserError(
                    f"{needed} is missing or damaged. Run the study of {run.folder} again."
                )
        if read_backbone(path)["digest"] != run.provenance["backbone"]["digest"]:
            raise UserError(f"{path} is not the backbone that {run.folder} was trained on.")
        weights |= {f"body.trunk.{key}": value for key, value in load_file(path).items()}
        axes = load_file(stored)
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
