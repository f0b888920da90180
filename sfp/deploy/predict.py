"""Load a run's or an export's model, and classify image files with it."""

import json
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
from safetensors.torch import load_file, save
from torch import Tensor

from sfp.core.errors import UserError
from sfp.core.files import check_format, write_atomic
from sfp.data import transforms
from sfp.data.images import load_all, load_square
from sfp.data.listing import File
from sfp.data.transforms import View
from sfp.deploy.readers.settings import Outputs, Prepare
from sfp.models.cut import cut
from sfp.models.masks import plain_weights
from sfp.models.network import Network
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
        return _viewed(self.preprocessing, images)

    @torch.no_grad()
    def predict(self, paths: Iterable[str | Path]) -> pd.DataFrame:
        """A row for each image file: its path, predicted class and each class's probability."""
        files = [File(Path(path).parent, Path(path).name) for path in paths]

        def outputs(images: np.ndarray) -> Any:
            return self.network(torch.tensor(images).to(self.network.mean.device)).softmax(1).cpu()

        found = in_batches(outputs, partial(prepared_file, self.preprocessing), files)
        return prediction_table(files, self.classes, found.reshape(len(files), len(self.classes)))


def _viewed(settings: dict[str, Any], images: Tensor) -> Tensor:
    view = {key: value for key, value in settings.items() if key in View._fields}
    return transforms.plain(images, **view)


def prepared_file(settings: dict[str, Any], file: File) -> np.ndarray:
    """As packing stores it, and then as evaluation sees it."""
    stored = load_square(file, settings["stored_size"], settings["fit"], settings.get("white"))
    image, channels = torch.tensor(stored)[None], settings["channels"]
    image = image.float().mean(1, keepdim=True).round() if channels == 1 else image[:, :channels]
    mean, std = np.float32(settings.get("mean", 0)), np.float32(settings.get("std", 1))
    return ((_viewed(settings, image)[0].numpy().T - mean) / std).T  # only a drop-in has those


def in_batches(outputs: Outputs, prepare: Prepare, files: Sequence[File]) -> np.ndarray:
    images, parts = load_all(prepare, files, 1), []
    while batch := list(islice(images, 32)):
        parts.append(outputs(np.stack(batch)))
    return np.concatenate(parts or [np.zeros(0)])


def prediction_table(files: list[File], classes: list[str], found: np.ndarray) -> pd.DataFrame:
    named = {"path": list(map(str, files)), "predicted": [classes[n] for n in found.argmax(1)]}
    return pd.DataFrame(named).join(pd.DataFrame(found, columns=[f"p({name})" for name in classes]))


def is_ours(file: Path) -> bool:
    if not file.is_file() or file.suffix != ".safetensors":
        return False
    with file.open("rb") as stored:
        return b'"sfp"' in stored.read(64) or file.with_name("provenance.json").exists()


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
    return _built(ModelSpec(**about["model"]), about, load_file(file), file.parent)


def save_model(model: Classifier, folder: Path, **facts: Any) -> dict[str, Any]:
    """As `load_model` reads it. Returns what the file says of itself."""
    network = model.network
    about = {"format": FORMAT, **facts, "model": network.spec.dump(), "backbone": network.backbone}
    about["gated_channels"] = [len(gate.mask) for gate in network.gates]
    about |= {"classes": model.classes, "preprocessing": model.preprocessing}
    weights = save(plain_weights(network), {"sfp": json.dumps(about)})
    write_atomic(folder / "model.safetensors", weights)
    if network.spec.file:  # the user's own network is built from it
        code = f"plugins/{network.spec.file}.py"
        write_atomic(folder / code, (network.results / code).read_bytes())
    return about


def classifier_of(run: Run) -> Classifier:
    weights = run.weights()
    if run.spec.model.frozen:  # the run stores its head alone
        path = weights_file(str(run.spec.model.weights), run.results)
        stored = weights_file(run.provenance["axes"], run.results)
        for needed in (path, stored):
            if not is_whole(needed):
                raise UserError(f"{needed} is missing or damaged. Run {run.folder}'s study again.")
        if read_backbone(path)["digest"] != run.provenance["backbone"]["digest"]:
            raise UserError(f"{path} is not the backbone that {run.folder} was trained on.")
        weights |= {f"body.trunk.{key}": value for key, value in load_file(path).items()}
        axes = load_file(stored)
        weights |= {f"body.standardise.{key}": value for key, value in axes.items()}
    return _built(run.spec.model, run.provenance, weights, run.results)


def _built(spec: ModelSpec, about: Any, weights: dict[str, Tensor], results: Path) -> Classifier:
    settings = about["preprocessing"]
    shape = settings["channels"], settings["size"], len(about["classes"])
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        network = Network(spec, *shape, None, results, about.get("backbone"))
    cut(network, [torch.arange(width) for width in about.get("gated_channels", ())])
    network.load_state_dict(weights)
    return Classifier(network.in_fastest_layout().eval(), about["classes"], settings)
