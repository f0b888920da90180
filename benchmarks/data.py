"""Packing many images, and training on more than memory holds."""

import json
import multiprocessing
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import sfp
from benchmarks.common import CORES, timed, watched
from sfp.core.files import is_intact, read_json
from sfp.store.datasets import FILES

IMAGES, SIDE = 200_000, 64


def _decode(path: str, resize: bool) -> None:
    with Image.open(path) as image:
        image.load()
        if resize:
            image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def packing(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Hard links to a thousand JPEGs of CelebA's size, so that the source takes little disk."""
    rng, raw = np.random.RandomState(0), work / "raw"
    raw.mkdir()
    for number in range(IMAGES):
        if number < 1000:
            pixels = rng.randint(256, size=(12, 12, 3)).astype(np.uint8)
            Image.fromarray(pixels).resize((178, 218)).save(raw / f"{number}.jpg")
        else:
            (raw / f"{number}.jpg").hardlink_to(raw / f"{number % 1000}.jpg")
    rows = "".join(f"{number}.jpg,{number % 10}\n" for number in range(IMAGES))
    (raw / "manifest.csv").write_text(f"path,label\n{rows}")
    command = ("-m", "sfp", "pack", raw / "manifest.csv", "packed", "--size", SIDE)
    seconds, cores, heap = watched(*command, "--workers", CORES, cwd=work)
    yield f"packing {IMAGES:,} images: {seconds:.0f} s on {cores:.1f} cores, {heap:.0f} MB heap"
    paths = [f"{raw}/{number}.jpg" for number in range(IMAGES)]
    for resize in (False, True):
        with multiprocessing.Pool(CORES) as pool:
            alone = timed(partial(pool.map, partial(_decode, resize=resize), paths, 256))
        what = "decoding and resizing" if resize else "decoding"
        yield f"  {seconds / alone:.2f} times the {alone:.0f} s of {what} alone"
    shutil.rmtree(work / "packed")


def streaming(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """A sparse file: larger than memory to a reader, but with almost nothing on disk."""
    count = int(1.5 * psutil.virtual_memory().total) // (3 * 224**2)
    index = pd.DataFrame(
        {"split": ["val", "test"] * 50 + ["train"] * (count - 100), "label": np.arange(count) % 2}
    )
    folder = work / "huge"
    sfp.write_dataset(
        folder, np.zeros((4, 3, 224, 224), np.uint8), index[:4], sfp.Meta(classes=["a", "b"])
    )
    index.to_csv(folder / "index.csv", index=False)
    np.lib.format.open_memmap(folder / "images.npy", "w+", np.uint8, (count, 3, 224, 224))
    digest = read_json(folder / "meta.json")["digest"]
    is_intact(folder, FILES, digest, lambda: digest)  # as after the one reading that checks it
    spec = json.dumps(
        {"train": {"steps": 100, "batch_size": 64, "image_size": 32, "evaluations": 1}}
    )
    seconds, _, heap = watched("-c", f"import sfp; sfp.train_spec({spec}, 'huge')", cwd=work)
    size, memory = (each / 1e9 for each in (count * 3 * 224**2, psutil.virtual_memory().total))
    yield f"training on {size:.0f} GB, memory {memory:.0f} GB: {seconds:.0f} s, {heap:.0f} MB heap"
