"""`sfp pack`: the user's images to a dataset folder."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.data.images import BadImage, open_rgb, squared, try_all
from sfp.data.listing import File
from sfp.data.packing.reading import NAMED, Labelled, Reading
from sfp.data.packing.source import read_source
from sfp.data.packing.splits import complete_split
from sfp.store.datasets import SPLITS, UNKNOWN, Meta, dataset_writer
from sfp.store.freshness import record_sources

NEARLY_BLACK = 16


class Decoded(NamedTuple):
    file: File
    pixels: np.ndarray
    digest: str
    peak: int | None  # of a 16-bit file


def pack(
    source: Labelled, out: Path, size: int, seed: int = 0, augment: Any = "none", aligned: Any = ()
) -> None:
    """Write the dataset, and describe it. A fault leaves no output."""
    reading = read_source(source)
    with dataset_writer(out) as writer:
        white, digests, brightest = None, dict.fromkeys(map(str, reading.images["file"])), 0
        while True:  # twice, if 16-bit files turn out to use fewer bits
            peak = 0
            for image in decoded(source, reading, size, white):
                writer.add(image.pixels)
                digests[str(image.file)], peak = image.digest, max(peak, image.peak or 0)
                if brightest <= NEARLY_BLACK:
                    brightest = max(brightest, int(image.pixels.max()))
            if white or not (white := white_level(peak)):
                break
            reading.notes.append(f"16-bit values reach only {peak}, so {white} is taken for white")
            writer.restart()
        if brightest <= NEARLY_BLACK:
            reading.caveats.append(f"The images are nearly black: none is above {brightest} of 255")
        record_sources(writer.folder, source.path, digests)
        index, meta = numbered(source.path, reading, seed)
        meta.augment, meta.white, meta.caveats = augment, white, reading.caveats
        meta.aligned = _pairing(meta, aligned or {})
        written = writer.finish(index, meta)
    print(describe_packed(out, index, written, reading))


def _pairing(meta: Meta, aligned: Mapping[str, str]) -> list[int]:
    for name in meta.classes if aligned else ():
        if name not in aligned:
            raise UserError(f"--aligned gives no attribute for the class '{name}'. Add one.")
        if aligned[name] not in meta.attributes:
            raise UserError(f"--aligned: {unknown('attribute', aligned[name], meta.attributes)}")
    return [meta.attributes.index(aligned[name]) for name in meta.classes if aligned]


def white_level(peak: int) -> int | None:
    """Cameras put 8 to 14 bits in 16-bit files. One level serves the whole set."""
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if 0 < peak < 2**bits), None)


def _decode(file: File, size: int, white: int | None) -> Decoded:
    image = open_rgb(file, white=white)
    pixels = np.ascontiguousarray(squared(image, size))
    return Decoded(file, pixels, image.info["digest"], image.info["peak"])


def decoded(source: Labelled, reading: Reading, size: int, white: int | None) -> Iterator[Any]:
    """Each image. Bad ones end it with one error, or are dropped from the reading."""
    load, files, problems = partial(_decode, size=size, white=white), reading.images["file"], {}
    for row, image in zip(files.index, try_all(load, list(files), source.workers), strict=True):
        if isinstance(image, BadImage):
            place = reading.images["place"][row]
            problems[row] = f"{place}: " * (place != files[row].name) + str(image)
        else:
            yield image
    reading.images = reading.images.drop(index=list(problems)).reset_index(drop=True)
    listed = listing(list(problems.values()))
    if reading.images.empty:
        raise UserError(f"{source.path} has no usable image. Replace them:{listed}")
    if problems and not source.skip_bad:
        raise UserError(
            f"{source.path} has unusable images. Replace them, or leave them out with "
            f"--skip-bad-images:{listed}"
        )
    if problems:
        print(f"warning: skipped {len(problems)} images:{listed}")
        reading.caveats.append(f"{len(problems):,} unusable images were left out")


def numbered(source: Path, reading: Reading, seed: int) -> tuple[pd.DataFrame, Meta]:
    table, index, names = reading.images, pd.DataFrame(), {}
    for role in NAMED:
        if role in table and (found := sorted(set(table[role]) - {""}, key=naturally)):
            names[role] = found
            index[role] = table[role].map({name: n for n, name in enumerate(found)} | {"": UNKNOWN})
    if len(names["label"]) < 2:
        raise UserError(f"{source} has only the class '{names['label'][0]}'; two are needed.")
    strata = index.groupby(list(index)).ngroup().to_numpy()
    index["split"] = complete_split(table, strata, seed, reading)
    index = index.assign(path=table["written"], **table.filter(["subject"]))
    train, test = (sorted({*table["label"][index["split"] == each]}) for each in ("train", "test"))
    if train and test and set(train).isdisjoint(test):
        raise UserError(
            f"{source}: no test class has a training image. Training has {first_few(train)}; "
            f"the test has {first_few(test)}. Give each class one name, or write a manifest."
        )
    envs, attributes = names.get("env", []), names.get("attribute", [])
    return index, Meta(classes=names["label"], envs=envs, attributes=attributes)


def describe_packed(out: Path, index: pd.DataFrame, meta: Meta, reading: Reading) -> str:
    counts = pd.crosstab(np.array(meta.classes, dtype=object)[index["label"]], index["split"])
    counts = counts.reindex(meta.classes)[[split for split in SPLITS if split in counts]]
    totals = ", ".join(f"{count} {split}" for split, count in counts.sum().items())
    lines = [f"{out}: {len(meta.classes)} classes; {totals}"]
    lines.append(counts.rename_axis(index=None, columns=None).to_string(max_rows=30))
    for word, names in (("envs", meta.envs), ("attributes", meta.attributes)):
        lines += [f"{word}: {first_few(names, 12)}"] if names else []
    paired = zip(meta.classes, meta.aligned, strict=False)
    if pairs := [f"{name} with {meta.attributes[n]}" for name, n in paired]:
        lines.append(f"the shortcut is taken to pair {first_few(pairs, 12)}")
    elif meta.attributes:
        lines.append("note: for ID and OOD sides, add --aligned CLASS=ATTRIBUTE for each class")
    lines += [f"note: {note}" for note in reading.notes]
    absent = [
        f"No {split} image of {first_few(list(counts.index[counts[split] == 0]))}"
        for split in counts
        if not counts[split].all()
    ]
    return "\n".join([*lines, *(f"warning: {note}" for note in [*reading.caveats, *absent])])


def naturally(name: str) -> tuple[str, str]:
    """Sort 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
