"""Any ordinary image file to RGB pixels."""

import io
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from sfp.core.errors import UserError, listing
from sfp.data.listing import File

MAX_PIXELS = 80_000_000
# HEIC is listed so that it is refused, not passed over.
SUFFIXES = tuple(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .heic".split())
Item = TypeVar("Item")
Result = TypeVar("Result")


class BadImage(UserError):
    pass


def open_rgb(file: File, upright: bool = True) -> Image.Image:
    """Decode in full, since Pillow's verify() passes a JPEG that is cut in half."""
    try:
        image: Image.Image = Image.open(io.BytesIO(file.read()))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return _to_rgb(ImageOps.exif_transpose(image) if upright else image)
    except FileNotFoundError:
        problem = "no such file"
    except Image.DecompressionBombError:
        problem = f"more than {MAX_PIXELS:,} pixels; shrink it"
    except UnidentifiedImageError:
        problem = "not an image that Pillow reads; save it as PNG or JPEG"
    except (OSError, ValueError, SyntaxError) as error:
        problem = f"cannot be decoded ({error})"
    raise BadImage(f"{file}: {problem}")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError("32-bit pixels have no standard range; save it with 8 or 16 bits")
        image = Image.fromarray((values / 257).round().astype(np.uint8))
    if image.has_transparency_data:  # convert() would turn it black
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def load_square(file: File, size: int, fit: str = "squash") -> np.ndarray:
    image = open_rgb(file)
    if fit == "crop":
        image = ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def _attempt(load: Callable[[Item], Result], item: Item) -> Result | BadImage:
    try:
        return load(item)
    except BadImage as problem:
        return problem


def try_all(
    load: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result | BadImage]:
    """Load in order on several cores, yielding each fault in its image's place."""
    attempt = partial(_attempt, load)
    progress = partial(tqdm, total=len(items), unit="image", mininterval=5, delay=2)
    if workers == 1 or len(items) < 256:
        yield from progress(map(attempt, items))
        return
    with multiprocessing.Pool(workers) as pool:
        yield from progress(pool.imap(attempt, items, chunksize=64))


def load_all(
    load: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """Like try_all, but ends with one error that lists every bad image."""
    problems = []
    for result in try_all(load, items, workers):
        if isinstance(result, BadImage):
            problems.append(str(result))
        else:
            yield result
    if problems:
        raise UserError(f"{len(problems)} images are unusable; replace them:{listing(problems)}")
