"""Features of what a backbone is trained to overlook: colour, sharpness, and where they lie."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sfp.data.images import as_rgb

GRID = 8  # cells along a side
LAYOUT_WIDTH = 5 * GRID**2  # three tints, brightness and texture, for each cell
QUANTILES = (0.01, 0.25, 0.75, 0.99)


class Trait(NamedTuple):
    """The words for images that have less of a quality than their peers, and more."""

    less: str
    more: str


# These name the first of the surface features, in order.
TRAITS = (
    Trait("darker", "brighter"),
    Trait("lower in contrast", "higher in contrast"),
    Trait("greyer", "more colourful"),
    Trait("blurrier or smoother", "sharper or noisier"),
    Trait("less red", "redder"),
    Trait("less green", "greener"),
    Trait("less blue", "bluer"),
)


def plain_views(images: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the `surface` and `layout` features of square uint8 images, C x H x W."""
    surface = []
    layout = []
    for image in images:
        pixels = as_rgb(image).transpose(2, 0, 1) / np.float32(255)
        surface.append(_surface_features(pixels))
        layout.append(_layout_features(pixels))
    return {
        "surface": np.array(surface, np.float32),
        "layout": np.array(layout, np.float32),
    }


def _surface_features(pixels: np.ndarray) -> np.ndarray:
    """Return an image's traits, its detail at three scales, and the quantiles of its colours."""
    grey = pixels.mean(axis=0)
    fine = _detail(grey, step=1)
    medium = _detail(grey, step=2)
    coarse = _detail(grey, step=4)

    brightness = grey.mean()
    colourfulness = np.ptp(pixels, axis=0).mean()
    sharpness = sum(fine) - sum(coarse)
    tints = pixels.mean(axis=(1, 2)) - brightness
    traits = [brightness, grey.std(), colourfulness, sharpness, *tints]

    sampled = pixels[:, ::2, ::2].reshape(3, -1)
    quantiles = np.quantile(sampled, QUANTILES, axis=1)
    quantile_tints = quantiles - quantiles.mean(axis=1, keepdims=True)
    parts: list[ArrayLike] = [
        traits,
        fine,
        medium,
        coarse,
        quantiles.ravel(),
        quantile_tints.ravel(),
    ]
    return np.concatenate(parts)


def _detail(grey: np.ndarray, step: int) -> list[float]:
    """Return the log energy of second differences, down and across, between every `step` pixels."""
    if len(grey) <= 3 * step:
        return [0.0, 0.0]
    sampled = grey[::step, ::step]
    log_energies = []
    for axis in (0, 1):
        curvature = np.diff(sampled, n=2, axis=axis)
        energy = np.square(curvature).mean()
        log_energies.append(np.log(energy + 1e-6))
    return log_energies


def _layout_features(pixels: np.ndarray) -> np.ndarray:
    """Return how far the tints, brightness and texture of each cell of a grid stand out."""
    grey = pixels.mean(axis=0, keepdims=True)
    tints = _cell_means(pixels - grey)
    brightness = _cell_means(grey)
    variance = _cell_means(grey**2) - brightness**2
    texture = np.sqrt(variance.clip(min=0))

    cells = np.concatenate([tints, brightness, texture])
    usual = np.median(cells, axis=(1, 2), keepdims=True)
    return np.ravel(cells - usual)


def _cell_means(maps: np.ndarray) -> np.ndarray:
    """Average square maps, C x H x W, over each cell of the grid."""
    side = maps.shape[-1]
    cells_a_side = min(GRID, side)
    edges = np.linspace(0, side, cells_a_side + 1).astype(int)
    starts = edges[:-1]
    lengths = np.diff(edges)
    bands = np.add.reduceat(maps, starts, axis=1)
    sums = np.add.reduceat(bands, starts, axis=2)
    return np.asarray(sums / np.outer(lengths, lengths))
