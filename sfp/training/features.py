"""Compute a frozen backbone's features. Safe to repeat, to kill, and to start twice at once."""

import time
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from sfp.core.files import content_digest, file_digest, write_atomic, write_json
from sfp.data import transforms
from sfp.data.transforms import View, view_of
from sfp.devices.hardware import Hardware
from sfp.models.network import Network
from sfp.specs.model import ModelSpec
from sfp.specs.run import RunSpec
from sfp.store.datasets import load_dataset
from sfp.store.freshness import (
    FEATURES_FORMAT,
    are_features_whole,
    features_folder,
    has_features,
    record_in,
    sources_of,
)
from sfp.store.weights import read_backbone, weights_file

PIXELS_ON_CPU, PIXELS_ON_GPU = 2**18, 2**22  # in a batch


class Extractor:
    """From uint8 images to features."""

    def __init__(self, weights: Path, view: View, hardware: Hardware) -> None:
        about, self.view, self.hardware = read_backbone(weights), view, hardware
        spec = ModelSpec(backbone=about["name"], frozen=True, gates=False)
        network = Network(spec, 3, view.size, 2, weights, backbone=about)
        self.network = network.in_fastest_layout().to(hardware.device).eval()
        self.width, self.trunk = about["width"], network.body.get_submodule("trunk")
        pixels = PIXELS_ON_CPU if hardware.device.type == "cpu" else PIXELS_ON_GPU
        self.batch = max(8, pixels // view.size**2)

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        pixels = transforms.plain(torch.tensor(images).to(self.hardware.device), *self.view)
        with self.hardware.autocast():
            features: Tensor = self.trunk(self.network.normalised(pixels))
        return features.float().cpu().numpy()


def compute_features(
    spec: RunSpec, results: Path, data: Path | None, hardware: Hardware, save_seconds: float = 60
) -> None:
    folder = features_folder(spec, results)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not has_features(spec, results, data):
            _compute(spec, results, data, hardware, save_seconds)


def _compute(
    spec: RunSpec, results: Path, data: Path | None, hardware: Hardware, save_seconds: float
) -> None:
    folder, inputs = features_folder(spec, results), sources_of(spec, results, data)
    dataset = load_dataset(data or results / "data" / spec.data)
    weights = weights_file(str(spec.model.weights), results)
    extract = Extractor(weights, view_of(spec, dataset, read_backbone(weights)), hardware)
    path, progress = folder / "features.npy", folder / "progress.json"
    (folder / "meta.json").unlink(missing_ok=True)

    saved = record_in(progress)
    is_sound = saved.get("inputs") == inputs and saved.get("digest") == _digest(path, saved["rows"])
    first = saved["rows"] if is_sound else 0
    if first:
        print(f"{folder.name}: resumed at image {first}", flush=True)
    else:
        progress.unlink(missing_ok=True)
    shape = (len(dataset.images), extract.width)
    features = np.lib.format.open_memmap(path, "r+" if first else "w+", np.float32, shape)
    maker = repr([inputs["backbone"], extract.view, hardware.name, hardware.bf16]).encode()
    keys = [content_digest(maker + image.tobytes()) for image in dataset.images]
    known = _of_other_datasets(folder, set(keys))
    began = last_save = time.monotonic()
    with tqdm(desc="features", total=shape[0], initial=first, unit="image", mininterval=10) as bar:
        for start in range(first, shape[0], extract.batch):
            stop = min(start + extract.batch, shape[0])
            if new := [row for row in range(start, stop) if keys[row] not in known]:
                features[new] = extract(dataset.images[new])
            for row in set(range(start, stop)) - set(new):
                features[row] = known[keys[row]]
            bar.update(stop - start)
            if time.monotonic() - last_save >= save_seconds:
                features.flush()
                done = {"inputs": inputs, "rows": stop, "digest": _digest(path, stop)}
                write_json(progress, done)
                last_save = time.monotonic()
    features.flush()
    write_atomic(folder / "images.txt", "\n".join(keys))
    facts = {"format": FEATURES_FORMAT, "inputs": inputs, "digest": file_digest(path)}
    facts |= {"device": hardware.name, "seconds": round(time.monotonic() - began, 1)}
    write_json(folder / "meta.json", facts)
    progress.unlink(missing_ok=True)


def _of_other_datasets(folder: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """The features of those of these images that another dataset holds too, by their keys."""
    known: dict[str, np.ndarray] = {}
    for listed in sorted(folder.parent.glob("*/images.txt")):
        keys = listed.read_text(errors="replace").split("\n")
        rows = {key: row for row, key in enumerate(keys) if key in wanted and key not in known}
        if rows and are_features_whole(listed.parent):
            theirs = np.load(listed.with_name("features.npy"), "r")
            known |= {key: theirs[rows[key]] for key in rows} if len(theirs) == len(keys) else {}
    return known


def _digest(features: Path, rows: int) -> str | None:
    """Of the rows that are done."""
    try:
        return content_digest(np.load(features, "r")[:rows].tobytes())
    except (OSError, ValueError, EOFError):
        return None
