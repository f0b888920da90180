"""Packing many images, from files or from one file, and training on more than memory holds."""

import io
import json
import multiprocessing
import shutil
import tarfile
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
from sfp.store.layout import DATASET_FILES

IMAGES = 200_000
DISTINCT = 1000
SIDE = 64
CELEBA_SIZE = (178, 218)
FORMAT_COUNTS = (300, 3000)
FORMAT_SHAPE = (128, 128, 3)


def packing(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Time `sfp pack` on JPEGs of CelebA's size, against decoding them alone."""
    manifest = _write_jpegs(work / "raw")
    command = ("-m", "sfp", "pack", manifest, "packed", "--size", SIDE, "--workers", CORES)
    usage = watched(*command, cwd=work)
    yield (
        f"packing {IMAGES:,} images: {usage.seconds:.0f} s on {usage.busy_cores:.1f} cores, "
        f"{usage.peak_heap_megabytes:.0f} MB heap"
    )
    paths = [f"{manifest.parent}/{number}.jpg" for number in range(IMAGES)]
    for what, step in {"decoding": _decode, "decoding and resizing": _decode_and_resize}.items():
        with multiprocessing.Pool(CORES) as pool:
            alone = timed(partial(pool.map, step, paths, chunksize=256))
        yield f"  {usage.seconds / alone:.2f} times the {alone:.0f} s of {what} alone"
    shutil.rmtree(work / "packed")


def _write_jpegs(folder: Path) -> Path:
    """Write images and their manifest. Most are hard links, so that they take little disk."""
    folder.mkdir()
    rng = np.random.RandomState(0)
    lines = ["path,label"]
    for number in range(IMAGES):
        path = folder / f"{number}.jpg"
        if number < DISTINCT:
            pixels = rng.randint(256, size=(12, 12, 3)).astype(np.uint8)
            Image.fromarray(pixels).resize(CELEBA_SIZE).save(path)
        else:
            path.hardlink_to(folder / f"{number % DISTINCT}.jpg")
        lines.append(f"{path.name},{number % 10}")
    manifest = folder / "manifest.csv"
    manifest.write_text("\n".join(lines))
    return manifest


def _decode(path: str) -> None:
    with Image.open(path) as image:
        image.load()


def _decode_and_resize(path: str) -> None:
    with Image.open(path) as image:
        image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def formats(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Measure the memory that packing takes from each format, as the file grows tenfold."""
    writers = {"a.npz": _write_arrays, "a.parquet": _write_parquet, "a.tar.gz": _write_shard}
    rng = np.random.default_rng(0)
    for count in FORMAT_COUNTS:
        images = rng.integers(256, size=(count, *FORMAT_SHAPE), dtype=np.uint8)
        labels = np.arange(count) % 2
        for name, write in writers.items():
            source = work / name
            write(source, images, labels)
            usage = watched("-m", "sfp", "pack", source, "packed", "--size", SIDE, cwd=work)
            megabytes = source.stat().st_size / 1e6
            yield f"packing {name} of {megabytes:.0f} MB: {usage.peak_heap_megabytes:.0f} MB heap"
            source.unlink()
    shutil.rmtree(work / "packed")


def _encoded(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "BMP")
    return buffer.getvalue()


def _write_arrays(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    np.savez(path, images=images, labels=labels)


def _write_parquet(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    """Write groups of a hundred rows, as Hugging Face does for images."""
    cells = [{"bytes": _encoded(pixels)} for pixels in images]
    pd.DataFrame({"image": cells, "label": labels}).to_parquet(path, row_group_size=100)


def _write_shard(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    with tarfile.open(path, "w:gz", compresslevel=0) as shard:
        for number, pixels in enumerate(images):
            fields = {"bmp": _encoded(pixels), "cls": str(labels[number]).encode()}
            for field, content in fields.items():
                member = tarfile.TarInfo(f"{number}.{field}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def streaming(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Train on a dataset that is half as large again as the machine's memory."""
    shape = (3, 224, 224)
    memory = psutil.virtual_memory().total
    count = int(1.5 * memory / np.prod(shape))
    _write_sparse_dataset(work / "huge", count, shape)

    train = {"steps": 100, "batch_size": 64, "image_size": 32, "evaluations": 1}
    spec = json.dumps({"train": train})
    usage = watched("-c", f"import sfp; sfp.train_spec({spec}, 'huge')", cwd=work)
    gigabytes = count * np.prod(shape) / 1e9
    yield (
        f"training on {gigabytes:.0f} GB, memory {memory / 1e9:.0f} GB: {usage.seconds:.0f} s, "
        f"{usage.peak_heap_megabytes:.0f} MB heap"
    )


def _write_sparse_dataset(folder: Path, count: int, shape: tuple[int, int, int]) -> None:
    """Write a dataset of black images that is huge to a reader, but takes almost no disk."""
    split = ["val", "test"] * 50 + ["train"] * (count - 100)
    index = pd.DataFrame({"split": split, "label": np.arange(count) % 2})
    first_images = np.zeros((4, *shape), np.uint8)
    sfp.write_dataset(folder, first_images, index[:4], sfp.Meta(classes=["a", "b"]))
    index.to_csv(folder / "index.csv", index=False)
    np.lib.format.open_memmap(folder / "images.npy", "w+", np.uint8, (count, *shape))

    digest = read_json(folder / "meta.json")["digest"]
    is_intact(folder, DATASET_FILES, digest, lambda: digest)  # as after the reading that checks it
