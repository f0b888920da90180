"""Compute a frozen backbone's features. Safe to repeat, to kill, and to start twice at once.

A folder holds features.npy, and rows.txt with a line for each of its rows: the key of the image,
and the digest of the row. So an image is computed once, whichever dataset it was first met in.
"""

import io
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import trange

from sfp.core.files import content_digest, file_digest, write_atomic, write_json
from sfp.data import transforms
from sfp.data.transforms import View, view_of
from sfp.devices.hardware import Hardware
from sfp.models.network import Network
from sfp.specs.model import ModelSpec
from sfp.specs.run import RunSpec
from sfp.store.datasets import load_dataset
from sfp.store.freshness import FEATURES_FORMAT, features_folder, has_features, sources_of
from sfp.store.weights import read_backbone, weights_file
from sfp.training.pace import Pace

# How many pixels are in one batch.
PIXELS_ON_CPU = 2**18
PIXELS_ON_GPU = 2**22
Rows = dict[str, np.ndarray]  # features, by the key of their image


class Extractor:
    """Turns a batch of uint8 images into the features of the backbone in a weights file."""

    def __init__(self, weights: Path, view: View, hardware: Hardware) -> None:
        self.view = view
        self.hardware = hardware
        about = read_backbone(weights)
        spec = ModelSpec(backbone=about["name"], frozen=True, gates=False)
        network = Network(
            spec,
            channels=3,
            size=view.size,
            classes=2,  # any number would do, since its head is not used
            weights=weights,
            backbone=about,
        )
        network = network.in_fastest_layout()
        self.network = network.to(hardware.device).eval()
        self.trunk = network.body.get_submodule("trunk")
        self.width = about["width"]
        on_cpu = hardware.device.type == "cpu"
        pixels = PIXELS_ON_CPU if on_cpu else PIXELS_ON_GPU
        self.batch = max(8, pixels // view.size**2)

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        on_device = torch.tensor(images).to(self.hardware.device)
        pixels = transforms.plain(on_device, *self.view)
        with self.hardware.autocast():
            features: Tensor = self.trunk(self.network.normalised(pixels))
        return features.float().cpu().numpy()


def compute_features(
    spec: RunSpec,
    results: Path,
    data: Path | None,
    hardware: Hardware,
    save_seconds: float | None = None,
) -> None:
    """Store the features that a run's head trains on, unless they are there.

    Unfinished work is saved every `save_seconds`. None goes by its size and cost.
    """
    folder = features_folder(spec, results)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if has_features(spec, results, data):
            return
        (folder / "meta.json").unlink(missing_ok=True)
        dataset = load_dataset(data or results / "data" / spec.data)
        inputs = sources_of(spec, results, data)
        weights = weights_file(str(spec.model.weights), results)
        view = view_of(spec, dataset, read_backbone(weights))
        extract = Extractor(weights, view, hardware)

        # An image's key covers all that decides its features.
        circumstances = [inputs["backbone"], view, hardware.name, hardware.bf16]
        maker = repr(circumstances).encode()
        keys = [content_digest(maker + image.tobytes()) for image in dataset.images]
        began = time.monotonic()
        _fill(
            folder,
            images=dataset.images,
            keys=keys,
            extract=extract,
            pace=Pace(save_seconds),
        )
        facts = {
            "format": FEATURES_FORMAT,
            "inputs": inputs,
            "device": hardware.name,
            "digest": file_digest(folder / "features.npy"),
            "seconds": round(time.monotonic() - began, 1),
        }
        write_json(folder / "meta.json", facts)


def _fill(
    folder: Path,
    images: np.ndarray,
    keys: list[str],
    extract: Extractor,
    pace: Pace,
) -> None:
    """Save the features of every image, computing those that no folder has, finished or not."""
    known = stored_rows(folder.parent, set(keys))
    missing = []
    for position, key in enumerate(keys):
        if key not in known:
            missing.append(position)
    starts = trange(
        0,
        len(missing),
        extract.batch,
        mininterval=10,  # seconds between updates of the bar
        delay=10,  # so that short work shows none
    )
    for start in starts:
        batch = missing[start : start + extract.batch]
        computed = extract(images[batch])
        for position, features in zip(batch, computed, strict=True):
            known[keys[position]] = features
        pace.save_if_due(
            save=lambda: save_rows(folder, list(known), known),
            size=lambda: sum(row.nbytes for row in known.values()),
        )
    save_rows(folder, keys, known)


def save_rows(folder: Path, keys: list[str], known: Rows) -> None:
    """Write the features of the images with these keys, in this order."""
    rows = [known[key] for key in keys]
    buffer = io.BytesIO()
    np.save(buffer, np.stack(rows))
    write_atomic(folder / "features.npy", buffer.getvalue())

    lines = []
    for key, row in zip(keys, rows, strict=True):
        row_digest = content_digest(row.tobytes())
        lines.append(f"{key} {row_digest}")
    write_atomic(folder / "rows.txt", "\n".join(lines))


def stored_rows(folders: Path, wanted: set[str]) -> Rows:
    """Return the undamaged features of the wanted images, from any folder under `folders`."""
    known = {}
    for listed in sorted(folders.glob("*/rows.txt")):
        with suppress(OSError, ValueError, EOFError):
            rows = np.load(listed.with_name("features.npy"), mmap_mode="r")
            lines = listed.read_text().splitlines()
            for line, row in zip(lines, rows, strict=False):
                key, _, recorded = line.partition(" ")
                if key in wanted and content_digest(row.tobytes()) == recorded:
                    known[key] = np.array(row)
    return known
