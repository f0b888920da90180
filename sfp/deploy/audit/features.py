"""The features that slices are sought in. They are cached, so a second model takes seconds."""

import importlib.util
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from sfp.core.files import content_digest, digest, write_atomic
from sfp.data.listing import File
from sfp.data.packing.entries import Reading
from sfp.data.packing.pack import decoded, white_level
from sfp.deploy.audit.surface import layout_features, surface_features
from sfp.specs.model import backbone_key
from sfp.store.weights import read_backbone, weights_file

FORMAT = 1
SIDE = 140  # pixels


def default_backbone() -> str:
    has_extra = importlib.util.find_spec("transformers")
    return "facebook/dinov2-small" if has_extra else "resnet18.a1_in1k"


def plain_views(images: Iterator[np.ndarray] | np.ndarray) -> dict[str, np.ndarray]:
    surface, layout = zip(
        *((surface_features(each), layout_features(each)) for each in images), strict=True
    )
    return {"surface": np.array(surface, np.float32), "layout": np.array(layout, np.float32)}


def views_of(
    source: Path,
    reading: Reading,
    backbone: str,
    data_dir: Path | None,
    skip_bad: bool,
    workers: int,
) -> tuple[dict[str, np.ndarray], int | None]:
    """With the white level of 16-bit files. Bad images are dropped from the reading, or refused."""
    cache = user_cache_path("sfp")
    weights = weights_file(backbone_key(backbone), cache)
    if data_dir or not weights.exists():
        from sfp.models.backbones import fetch_backbone

        fetch_backbone(backbone, weights, data_dir, may_download=True)
    listed = reading.entries
    contents = [_content(entry.file) for entry in listed]
    key = digest([FORMAT, read_backbone(weights)["digest"], SIDE, skip_bad, contents], 16)
    path = cache / "audits" / f"{key}.npz"
    if path.exists():
        stored = dict(np.load(path))
        reading.entries = [listed[row] for row in stored["kept"]]
        if dropped := len(listed) - len(reading.entries):
            reading.caveats.append(f"{dropped:,} unusable images were left out")
    else:
        stored = _computed(source, reading, weights, None, skip_bad, workers)
        if white := white_level(int(stored["peak"])):
            stored = _computed(source, reading, weights, white, skip_bad, workers)
        kept = set(map(id, reading.entries))
        stored["kept"] = np.flatnonzero([id(entry) in kept for entry in listed])
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **stored)
        write_atomic(path, buffer.getvalue())
    views = {name: stored[name] for name in ("content", "surface", "layout")}
    return views, white_level(int(stored["peak"]))


def _content(file: File) -> str | None:
    try:
        return content_digest(file.read())
    except OSError:
        return None


def _computed(
    source: Path, reading: Reading, weights: Path, white: int | None, skip_bad: bool, workers: int
) -> dict[str, np.ndarray]:
    from sfp.data.batches.view import View
    from sfp.training.features import Extractor
    from sfp.training.hardware import Hardware

    about = read_backbone(weights)
    side = about["size"] if about["fixed_size"] else SIDE
    extract = Extractor(weights, View(side), Hardware.for_job("auto", workers, allow_cpu=True))
    images = (image for _, image in decoded(source, reading, side, "squash", white, skip_bad, 1))
    parts, peak = [], 0
    while batch := list(islice(images, extract.batch)):
        pixels = np.stack([image.pixels for image in batch])
        parts.append({"content": extract(pixels)} | plain_views(pixels))
        peak = max(peak, *(image.peak or 0 for image in batch))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} | {
        "peak": np.array(peak)
    }
