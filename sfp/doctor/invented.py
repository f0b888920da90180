"""A tiny dataset that needs no download, for checks that only need something to train on."""

from pathlib import Path

import numpy as np
import pandas as pd

from sfp.store.datasets import Meta, write_dataset

IMAGES_IN_A_SPLIT = 32
SPLITS = ["train", "val", "test"]


def invent_dataset(folder: Path, side: int) -> Path:
    """Write noise in which one class is brighter, with random environments and attributes."""
    random = np.random.RandomState(0)
    count = IMAGES_IN_A_SPLIT * len(SPLITS)
    columns = ("label", "env", "attribute")
    index = pd.DataFrame({name: random.randint(2, size=count) for name in columns})
    index["split"] = np.repeat(SPLITS, IMAGES_IN_A_SPLIT)

    noise = random.randint(128, size=(count, 3, side, side))
    brightness = 60 * index["label"].to_numpy().reshape(count, 1, 1, 1)
    images = (noise + brightness).astype(np.uint8)
    names = ["0", "1"]
    write_dataset(folder, images, index, Meta(classes=names, envs=names, attributes=names))
    return folder
