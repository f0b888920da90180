"""The features that slices are sought in: a backbone's, and what it is trained to overlook."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from sfp.core.files import digest
from sfp.data.images import as_rgb
from sfp.data.packing.pack import decoded, white_level
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.transforms import View
from sfp.devices.hardware import Hardware
from sfp.models.backbones import fetch_backbone
from sfp.specs.model import backbone_key
from sfp.store.weights import is_whole, origin_of, read_backbone, read_seal, weights_file
from sfp.training.features import Extractor, save_rows, stored_rows

FORMAT = 2  # of the cache
DEFAULT_BACKBONE = "facebook/dinov2-small" if find_spec("transformers") else "resnet18.a1_in1k"
SIDE = 140  # pixels
MANY, SMALL_SIDE = 1000, 84  # so many images make up for a backbone's seeing fewer pixels
GRID = 8
LAYOUT = 5 * GRID**2  # features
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


def plain_views(images: Iterator[np.ndarray] | np.ndarray) -> dict[str, np.ndarray]:
    pairs = ((surface_features(each), layout_features(each)) for each in images)
    surface, layout = zip(*pairs, strict=True)
    return {"surface": np.array(surface, np.float32), "layout": np.array(layout, np.float32)}


def views_of(source: Labelled, images: Any, backbone: str, data_dir: Path | None) -> Any:
    """With the white level of 16-bit files. Each file's are computed once, for any command."""
    cache, name = user_cache_path("sfp"), backbone_key(backbone)
    origin = origin_of(name, data_dir)  # a local variant is kept apart, by content
    weights = weights_file(name, cache / "local" / digest(origin) if origin else cache)
    if read_seal(weights).get("origin") != origin or not is_whole(weights):
        fetch_backbone(backbone, weights, data_dir, may_download=True)
    about, keys = read_backbone(weights), [str(file.digest()) for file in images["file"]]
    side = about["size"] if about["fixed_size"] else SMALL_SIDE if len(keys) > MANY else SIDE

    def rows(white: int | None) -> np.ndarray:
        folder = cache / "audits" / digest([FORMAT, about["digest"], side, white])
        known = stored_rows(folder, set(keys))
        if missing := {key: row for row, key in enumerate(keys) if key not in known}:
            found = _computed(source, images.iloc[[*missing.values()]], weights, side, white)
            known.update(zip(missing, found, strict=True))
            save_rows(folder / digest(list(missing)), list(missing), known)
        return np.stack([known[key] for key in keys])

    found = rows(None)
    if white := white_level(int(found[:, 0].max())):
        found = rows(white)
    parts = np.split(found[:, 1:], [about["width"], -LAYOUT], 1)
    return dict(zip(("content", "surface", "layout"), parts, strict=True)), white


def _computed(source: Labelled, images: Any, weights: Path, side: int, white: Any) -> Any:
    """A row for each image: its 16-bit peak, then its views."""
    extract, parts = Extractor(weights, View(side), Hardware.detect("auto", source.workers)), []
    images = decoded(source._replace(workers=1), Reading(images), max(side, SIDE), white)
    while batch := list(islice(images, extract.batch)):
        pixels, peaks = np.stack([x.pixels for x in batch]), [[x.peak or 0] for x in batch]
        parts.append(np.hstack([peaks, extract(pixels), *plain_views(pixels).values()]))
    return np.concatenate(parts, dtype=np.float32)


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
