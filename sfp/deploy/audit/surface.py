"""What a backbone is trained to overlook: colour, sharpness, and marks in a fixed place."""

import numpy as np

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


def surface_features(image: np.ndarray) -> np.ndarray:
    """Of a uint8 image, C x H x W: its traits, its detail by scale, and colour quantiles."""
    pixels = _rgb(image)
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
    pixels = _rgb(image)
    cells = min(GRID, pixels.shape[-1])
    starts = np.linspace(0, pixels.shape[-1], cells + 1).astype(int)
    areas = np.outer(np.diff(starts), np.diff(starts))

    def means(maps: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.add.reduceat(np.add.reduceat(maps, starts[:-1], 1), starts[:-1], 2) / areas
        )

    grey = pixels.mean(0, keepdims=True)
    colours = means(np.concatenate([pixels - grey, grey]))
    texture = np.sqrt((means(grey**2) - colours[3:] ** 2).clip(0))
    found = np.concatenate([colours, texture])
    return np.asarray(found - np.median(found, (1, 2), keepdims=True)).ravel()


def _rgb(image: np.ndarray) -> np.ndarray:
    padded = np.concatenate([image, 0 * image[:1]]) if len(image) == 2 else image
    return np.broadcast_to(padded, (3, *image.shape[1:])) / np.float32(255)
