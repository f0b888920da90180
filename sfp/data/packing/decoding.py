"""Decoding the images of a reading, and what is learnt from seeing them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sfp.core.errors import UserError, listing
from sfp.data.images import BadImage, open_rgb, squared, try_all
from sfp.data.listing import File
from sfp.data.packing.copies import Sketch, sketch_of
from sfp.data.packing.reading import Labelled, Reading
from sfp.store.datasets import DatasetWriter

NEARLY_BLACK = 16  # of 255


@dataclass(frozen=True)
class Decoded:
    """One image, made square."""

    file: File
    pixels: np.ndarray
    digest: str  # of the file's bytes
    peak: int | None  # the highest value in a 16-bit file
    sketch: Sketch | None  # by which its copies are found


@dataclass
class Survey:
    """What a pass over all the images found. The lists follow the reading's rows."""

    white: int | None  # the 16-bit value that was taken for white, if not the highest
    digests: list[str] = field(default_factory=list)
    sketches: list[Sketch] = field(default_factory=list)
    peak: int = 0  # the highest value in any 16-bit file
    is_nearly_black: bool = True


def survey(
    source: Labelled,
    reading: Reading,
    size: int = 1,
    writer: DatasetWriter | None = None,
) -> Survey:
    """Decode every image, and hand its pixels to any `writer`."""
    found = _one_pass(source, reading, size, writer, white=None)
    white = white_level(found.peak)
    if white:
        reading.notes.append(
            f"16-bit values reach only {found.peak}, so {white} is taken for white"
        )
        if writer:
            writer.restart()
        found = _one_pass(source, reading, size, writer, white)
    return found


def _one_pass(
    source: Labelled,
    reading: Reading,
    size: int,
    writer: DatasetWriter | None,
    white: int | None,
) -> Survey:
    """Decode every image once, with this 16-bit value for white."""
    found = Survey(white)
    # Copies matter only where they could end up on two sides of a line that we draw.
    splits = set(reading.images.get("split", ()))
    may_part_copies = "val" not in splits or "env" in reading.images
    for image in decoded(source, reading, size, white, with_sketches=may_part_copies):
        if writer:
            writer.add(image.pixels)
        if image.sketch:
            found.sketches.append(image.sketch)
        found.digests.append(image.digest)
        found.peak = max(found.peak, image.peak or 0)
        if found.is_nearly_black and image.pixels.max() > NEARLY_BLACK:
            found.is_nearly_black = False
    return found


def white_level(peak: int) -> int | None:
    """Return the white of 16-bit files that reach only `peak`, or None if they use all their bits.

    Cameras put 8 to 14 bits in such files. One level serves the whole set.
    """
    for bits in (8, 10, 12, 14):
        if 0 < peak < 2**bits:
            return 2**bits - 1
    return None


def decoded(
    source: Labelled,
    reading: Reading,
    size: int,
    white: int | None,
    with_sketches: bool = False,
) -> Iterator[Decoded]:
    """Yield each image. Bad ones end this with one error, or are dropped from the reading."""
    decode = partial(
        _decode,
        size=size,
        white=white,
        with_sketch=with_sketches,
    )
    files = reading.images["file"]
    results = try_all(decode, list(files), source.workers)
    problems = {}
    for row, result in zip(files.index, results, strict=True):
        if not isinstance(result, BadImage):
            yield result
            continue
        place = reading.images["place"][row]
        is_named_already = place == files[row].name
        problems[row] = str(result) if is_named_already else f"{place}: {result}"
    _drop_bad_images(source, reading, problems)


def _decode(file: File, size: int, white: int | None, with_sketch: bool) -> Decoded:
    image = open_rgb(file, white=white)
    return Decoded(
        file=file,
        pixels=np.ascontiguousarray(squared(image, size)),
        digest=image.info["digest"],
        peak=image.info["peak"],
        sketch=sketch_of(image) if with_sketch else None,
    )


def _drop_bad_images(source: Labelled, reading: Reading, problems: dict[int, str]) -> None:
    """Take the rows that have `problems` out of the reading, if the user allows it."""
    usable = reading.images.drop(index=list(problems))
    reading.images = usable.reset_index(drop=True)
    if not problems:
        return
    listed = listing(list(problems.values()))
    if reading.images.empty:
        raise UserError(f"{source.path} has no usable image. Replace them:{listed}")
    if not source.skip_bad:
        raise UserError(
            f"{source.path} has unusable images. Replace them, or leave them out with "
            f"--skip-bad-images:{listed}"
        )
    print(f"warning: skipped {len(problems)} images:{listed}")
    reading.caveats.append(f"{len(problems):,} unusable images were left out")
