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
from safetensors.torch import load_file
from torch import Tensor

from sfp.core.errors import UserError
from sfp.core.files import check_format
from sfp.data import transforms
from sfp.data.images import load_all, load_square
from sfp.data.listing import File
from sfp.data.transforms import View
from sfp.deploy.outputs import prediction_table
from sfp.models.cut import cut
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
        return _prepared(self.preprocessing, images)

    @torch.no_grad()
    def predict(self, paths: Iterable[str | Path]) -> pd.DataFrame:
        """A row for each image file: its path, predicted class and each class's probability."""
        files = [File(Path(path).parent, Path(path).name) for path in paths]
        images = load_all(partial(prepared_file, self.preprocessing), files, 1)
        parts, device = [torch.empty(0, len(self.classes))], self.network.mean.device
        while batch := list(islice(images, 16)):
            parts.append(
                self.network(torch.from_numpy(np.stack(batch)).to(device)).softmax(1).cpu()
            )
        return prediction_table(files, self.classes, torch.cat(parts).numpy())


def _prepared(settings: dict[str, Any], images: Tensor) -> Tensor:
    return transforms.plain(
        images, **{key: settings[key] for key in View._fields if key in settings}
    )


def prepared_file(settings: dict[str, Any], file: File) -> np.ndarray:
    """As packing stores it, and then as evaluation sees it."""
    stored = load_square(file, settings["stored_size"], settings["fit"], settings.get("white"))
    image = torch.tensor(stored)[None]
    if settings["channels"] == 1:
        image = image.float().mean(1, keepdim=True).round().byte()
    return _prepared(settings, image[:, : settings["channels"]])[0].numpy()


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
