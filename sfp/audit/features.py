"""The features that slices are sought in: a backbone's, and what it is trained to overlook."""

import importlib.util
import io
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from sfp.core.files import digest, write_atomic
from sfp.data.images import as_rgb
from sfp.data.packing.entries import Reading
from sfp.data.packing.pack import decoded, white_level
from sfp.data.packing.source import Labelled
from sfp.specs.model import backbone_key
from sfp.store.weights import is_whole, origin_of, read_backbone, read_seal, weights_file

FORMAT = 1
SIDE = 140  # pixels
GRID = 8
# The first features, with the words for a slice that has less and more of each.
TRAITS = (
    ("darker", "brighter"),
    ("lower in contrast", "higher in contrast"),
    ("greyer", "more colourful"),
    ("blurrier or smoother", "sharper or noisier"),
    ("less red", "redder"),
    ("less green", "greener"),
    ("less blue", "bluer"),
)


def default_backbone() -> str:
    has_extra = importlib.util.find_spec("transformers")
    return "facebook/dinov2-small" if has_extra else "resnet18.a1_in1k"


def plain_views(images: Iterator[np.ndarray] | np.ndarray) -> dict[str, np.ndarray]:
    pairs = ((surface_features(each), layout_features(each)) for each in images)
    surface, layout = zip(*pairs, strict=True)
    return {"surface": np.array(surface, np.float32), "layout": np.array(layout, np.float32)}


def views_of(
    source: Labelled, reading: Reading, backbone: str, data_dir: Path | None
) -> tuple[dict[str, np.ndarray], int | None]:
    """With the white level of 16-bit files."""
    cache, name = user_cache_path("sfp"), backbone_key(backbone)
    origin = origin_of(name, data_dir)  # a local variant is kept apart, by content
    weights = weights_file(name, cache / "local" / digest(origin) if origin else cache)
    if read_seal(weights).get("origin") != origin or not is_whole(weights):
        from sfp.models.backbones import fetch_backbone

        fetch_backbone(backbone, weights, data_dir, may_download=True)
    contents = [entry.file.digest() for entry in reading.entries]
    key = digest([FORMAT, read_backbone(weights)["digest"], SIDE, False, contents], 16)
    path = cache / "audits" / f"{key}.npz"
    try:
        stored = dict(np.load(path))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # absent, or fails its checksums
        stored = _computed(source, reading, weights, None)
        if white := white_level(int(stored["peak"])):
            stored = _computed(source, reading, weights, white)
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **stored)
        write_atomic(path, buffer.getvalue())
    views = {name: stored[name] for name in ("content", "surface", "layout")}
    return views, white_level(int(stored["peak"]))


def _computed(source: Labelled, reading: Reading, weights: Path, white: int | None) -> Any:
    from sfp.data.transforms import View
    from sfp.devices.hardware import Hardware
    from sfp.training.features import Extractor

    about = read_backbone(weights)
    side = about["size"] if about["fixed_size"] else SIDE
    extract = Extractor(weights, View(side), Hardware.for_job("auto", source.workers))
    images = (image for _, image in decoded(source._replace(workers=1), reading, side, white))
    parts, peak = [], 0
    while batch := list(islice(images, extract.batch)):
        pixels = np.stack([image.pixels for image in batch])
        parts.append({"content": extract(pixels)} | plain_views(pixels))
        peak = max(peak, *(image.peak or 0 for image in batch))
    views = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return views | {"peak": np.array(peak)}


def surface_features(image: np.ndarray) -> np.ndarray:
    """Of a uint8 image, C x H x W: its traits, its detail by scale, and colour quantiles."""
    pixels = as_rgb(image).transpose(2, 0, 1) / np.float32(255)
    grey = pixels.mean(0)
    detail = [
        np.log(np.square(np.diff(grey[::step, ::step], 2, axis)).mean() + 1e-6)
        if len(grey) > 3 * step
        else 0.0
        for step in (1, 2, 4)
        for axis in (0, 1)
    ]
    sharpness = detail[0] + detail[1] - (detail[4] + detail[5])
    tints = pixels.mean((1, 2)) - grey.mean()
    traits = [grey.mean(), grey.std(), np.ptp(pixels, axis=0).mean(), sharpness, *tints]
    quantiles = np.quantile(pixels[:, ::2, ::2].reshape(3, -1), [0.01, 0.25, 0.75, 0.99], axis=1)
    return np.concatenate(
        [traits, detail, quantiles.ravel(), (quantiles - quantiles.mean(1, keepdims=True)).ravel()]
    )


def layout_features(image: np.ndarray) -> np.ndarray:
    """For each cell of a grid: how far its tints, brightness and texture stand out."""
    pixels = as_rgb(image).transpose(2, 0, 1) / np.float32(255)
    cells = min(GRID, pixels.shape[-1])
    starts = np.linspace(0, pixels.shape[-1], cells + 1).astype(int)
    areas = np.outer(np.diff(starts), np.diff(starts))

    def means(maps: np.ndarray) -> np.ndarray:
        bands = np.add.reduceat(maps, starts[:-1], 1)
        return np.asarray(np.add.reduceat(bands, starts[:-1], 2) / areas)

    grey = pixels.mean(0, keepdims=True)
    colours = means(np.concatenate([pixels - grey, grey]))
    texture = np.sqrt((means(grey**2) - colours[3:] ** 2).clip(0))
    found = np.concatenate([colours, texture])
    return np.asarray(found - np.median(found, (1, 2), keepdims=True)).ravel()
