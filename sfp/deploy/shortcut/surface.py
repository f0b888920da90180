"""How well colour and texture alone name the class, on each side of the split."""

import numpy as np
import pandas as pd

from sfp.methods.base.cells import ID, OOD
from sfp.store.datasets import Dataset

SAMPLE = 4000  # of the training images, and of the held-out ones
EDGES = 2.0 ** np.arange(1, 8)  # bins of the difference between neighbouring pixels


def surface_features(image: np.ndarray) -> np.ndarray:
    """Histograms of colours and of edge strengths. They keep no position, and so no shape."""
    stride = max(1, image.shape[-1] // 64)
    image = image[:3, ::stride, ::stride].astype(int)
    colors = sum((channel // 64) * 4**number for number, channel in enumerate(image))
    grey = image.mean(0)
    edges = np.digitize(np.abs(np.concatenate([np.diff(grey), np.diff(grey.T)])), EDGES)
    counts = [np.bincount(np.ravel(colors), minlength=64), np.bincount(edges.ravel(), minlength=8)]
    return np.sqrt(np.concatenate([each / max(each.sum(), 1) for each in counts]))


def surface_predictions(data: Dataset) -> pd.DataFrame:
    """Of a ridge classifier fitted on training images, for held-out ones."""
    rng, labels = np.random.RandomState(0), data.column("label")
    held_out = np.concatenate([data.rows("val"), data.rows("test")])
    train, held_out = (
        np.sort(rng.permutation(rows)[:SAMPLE]) for rows in (data.rows("train"), held_out)
    )
    fitted, scored = (
        np.stack([np.append(surface_features(data.images[row]), 1) for row in rows])
        for rows in (train, held_out)
    )
    weighted = fitted.T / np.bincount(labels[train])[labels[train]]  # every class counts alike
    targets = np.eye(len(data.meta.classes))[labels[train]]
    weights = np.linalg.solve(weighted @ fitted + 1e-3 * np.eye(len(weighted)), weighted @ targets)
    predicted = (scored @ weights).argmax(1)
    return pd.DataFrame({"row": held_out, "label": labels[held_out], "predicted": predicted})


def surface_accuracy(predictions: pd.DataFrame, sides: np.ndarray) -> dict[str, float]:
    """On each side, averaged over classes."""
    right = 100.0 * (predictions["label"] == predictions["predicted"])
    side_of = sides[predictions["row"]]
    return {
        name: float(right[side_of == side].groupby(predictions["label"]).mean().mean())
        for name, side in (("ID", ID), ("OOD", OOD))
    }
