"""Invented images with a planted shortcut or failure, and models' answers to them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.helpers import sfp_says

COUNT = 240
CLASSES = np.array(["cat", "<dog>"])
NUMBERS = np.arange(COUNT)
BY_OLD_CAMERA = NUMBERS % 5 == 0
NOTHING = np.zeros(COUNT, bool)


def write_cameras(folder):
    """A class is a brightness. A fifth of the images are an old camera's, with a red corner."""
    rng = np.random.RandomState(0)
    (folder / "im").mkdir()
    for number in NUMBERS:
        pixels = rng.randint(80, size=(16, 16, 3)).astype(np.uint8) + 120 * int(number % 2)
        if BY_OLD_CAMERA[number]:
            pixels[:3, :3, 0] = 255
        Image.fromarray(pixels).save(folder / f"im/{number}.png")
    table = {
        "path": [f"./im/{number}.png" for number in NUMBERS],
        "label": CLASSES[NUMBERS % 2],
        "camera": np.where(BY_OLD_CAMERA, "old", "new"),
    }
    pd.DataFrame(table).to_csv(folder / "list.csv", index=False)
    return folder / "list.csv"


def predictions(source, wrong, path):
    """Write a table of predictions that errs on just the images that `wrong` marks."""
    table = pd.read_csv(source).assign(predicted=CLASSES[(NUMBERS + wrong) % 2])
    table[["path", "predicted"]].to_csv(path, index=False)
    return path


def variant(source, name, rows=slice(None), **columns):
    """Write another manifest of the same images, with more columns or fewer rows."""
    path = source.with_name(f"{name}.csv")
    pd.read_csv(source).assign(**columns)[rows].to_csv(path, index=False)
    return path


def status_of(*arguments):
    """Run a command, and return its exit status."""
    try:
        sfp_says(*arguments)
    except SystemExit as stop:
        return stop.code
    return 0


def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on the PATH")
    return path
