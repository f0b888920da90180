"""Any ordinary image file to RGB pixels."""

import io
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from sfp.core.errors import UserError, listing
from sfp.core.files import content_digest
from sfp.data.listing import File

MAX_PIXELS = 80_000_000
SUFFIXES = tuple(
    ".jpg .jpeg .jpe .jfif .mpo .jp2 .j2k .png .bmp .gif .tif .tiff .webp .avif .heic .heif .ppm "
    ".pgm .pbm .pnm .tga".split()
)
WHITE = 65535  # in a 16-bit file, unless its camera used fewer bits
Item = TypeVar("Item")
Result = TypeVar("Result")

pillow_heif.register_heif_opener()


class BadImage(UserError):
    pass


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_rgb(file: File, upright: bool = True, white: int | None = None) -> Image.Image:
    """Decode in full, since Pillow's verify() passes a JPEG that is cut in half.

    Its `info` gains the file's `digest` and, for 16-bit pixels, their `peak`.
    """
    try:
        raw = file.read()
        image: Image.Image = Image.open(io.BytesIO(raw))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        image = _to_rgb(image, white or WHITE)
        image.info["digest"] = content_digest(raw)
        return image
    except FileNotFoundError:
        problem = "no such file"
    except Image.DecompressionBombError:
        problem = f"more than {MAX_PIXELS:,} pixels; shrink it"
    except UnidentifiedImageError:
        problem = "not an image that Pillow reads; save it as PNG or JPEG"
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        problem = f"cannot be decoded ({error})"
    raise BadImage(f"{file}: {problem}")


def _to_rgb(image: Image.Image, white: int) -> Image.Image:
    peak = None
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > WHITE:
            raise ValueError("32-bit pixels have no standard range; save it with 8 or 16 bits")
        peak = int(values.max())
        image = Image.fromarray((values / (white / 255)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # convert() would turn it black
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info["peak"] = peak
    return image


def as_rgb(image: np.ndarray) -> np.ndarray:
    """C x H x W to H x W x 3. Two channels are red and green."""
    padded = np.concatenate([image, 0 * image[:1]]) if len(image) == 2 else image
    return np.broadcast_to(padded, (3, *image.shape[1:])).transpose(1, 2, 0)


def squared(image: Image.Image, size: int, fit: str = "squash") -> np.ndarray:
    if fit == "crop":
        image = ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def load_square(file: File, size: int, fit: str = "squash", white: int | None = None) -> np.ndarray:
    return squared(open_rgb(file, white=white), size, fit)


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
