"""Compute a frozen backbone's features. Safe to repeat, to kill, and to start twice at once."""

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
    """An image is computed once: any dataset's stored features serve, and so do unfinished ones."""
    folder = features_folder(spec, results)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if has_features(spec, results, data):
            return
        (folder / "meta.json").unlink(missing_ok=True)
        dataset = load_dataset(data or results / "data" / spec.data)
        inputs = sources_of(spec, results, data)
        weights = weights_file(str(spec.model.weights), results)
        extract = Extractor(weights, view_of(spec, dataset, read_backbone(weights)), hardware)
        maker = repr([inputs["backbone"], extract.view, hardware.name, hardware.bf16]).encode()
        keys = [content_digest(maker + image.tobytes()) for image in dataset.images]
        known = stored_rows(folder.parent, set(keys))
        missing = [row for row, key in enumerate(keys) if key not in known]
        began = last_save = time.monotonic()
        for start in trange(0, len(missing), extract.batch, mininterval=10, delay=10):
            rows = missing[start : start + extract.batch]
            known.update(zip([keys[n] for n in rows], extract(dataset.images[rows]), strict=True))
            if time.monotonic() - last_save >= save_seconds:
                save_rows(folder, list(known), known)
                last_save = time.monotonic()
        save_rows(folder, keys, known)
        facts = {"format": FEATURES_FORMAT, "inputs": inputs, "device": hardware.name}
        facts["digest"] = file_digest(folder / "features.npy")
        write_json(folder / "meta.json", facts | {"seconds": round(time.monotonic() - began, 1)})


def save_rows(folder: Path, keys: list[str], known: dict[str, np.ndarray]) -> None:
    """rows.txt has a line for each row: the key of its image, and its own digest."""
    np.save(buffer := io.BytesIO(), np.stack([known[key] for key in keys]))
    write_atomic(folder / "features.npy", buffer.getvalue())
    lines = (f"{key} {content_digest(known[key].tobytes())}" for key in keys)
    write_atomic(folder / "rows.txt", "\n".join(lines))


def stored_rows(folders: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """By key, the undamaged rows of these images."""
    known = {}
    for listed in sorted(folders.glob("*/rows.txt")):
        with suppress(OSError, ValueError, EOFError):
            rows = np.load(listed.with_name("features.npy"), "r")
            for line, row in zip(listed.read_text().splitlines(), rows, strict=False):
                key, _, recorded = line.partition(" ")
                if key in wanted and content_digest(row.tobytes()) == recorded:
                    known[key] = np.array(row)
    return known
