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
WORTH_WORKERS = 256  # fewer images are loaded sooner than a pool of processes starts
Item = TypeVar("Item")
Result = TypeVar("Result")

pillow_heif.register_heif_opener()


class BadImage(UserError):
    """A file that is missing, or that cannot be decoded in full."""


def is_image(name: str) -> bool:
    """Return whether a file's name ends like an image's."""
    return name.lower().endswith(SUFFIXES)


def open_rgb(file: File, upright: bool = True, white: int | None = None) -> Image.Image:
    """Decode a file in full, since Pillow's verify() passes a JPEG that is cut in half.

    Args:
        file: The image.
        upright: Whether to turn it as its EXIF tag says.
        white: The value that is white in a 16-bit file, if not the highest.

    Returns:
        The image. Its `info` has the file's `digest`, and the `peak` of any 16-bit pixels.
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
    except (FileNotFoundError, NotADirectoryError):
        problem = "no such file"
    except Image.DecompressionBombError:
        problem = f"more than {MAX_PIXELS:,} pixels; shrink it"
    except UnidentifiedImageError:
        problem = "not an image that Pillow reads; save it as PNG or JPEG"
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        problem = f"cannot be decoded ({error})"
    raise BadImage(f"{file}: {problem}")


def _to_rgb(image: Image.Image, white: int) -> Image.Image:
    """Convert to RGB. Pillow alone would clip 16 bits to white, and turn transparency black."""
    peak = None
    has_deep_pixels = image.mode.startswith("I") or image.mode == "F"
    if has_deep_pixels:
        values = np.asarray(image)
        fits_16_bits = values.min() >= 0 and values.max() <= WHITE
        if image.mode == "F" or not fits_16_bits:
            raise ValueError("32-bit pixels have no standard range; save it with 8 or 16 bits")
        peak = int(values.max())
        scaled = values / (white / 255)
        levels = scaled.round().clip(0, 255)
        image = Image.fromarray(levels.astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info["peak"] = peak
    return image


def as_rgb(image: np.ndarray) -> np.ndarray:
    """Turn stored pixels, C x H x W, into H x W x 3. Two channels are red and green."""
    channels, height, width = image.shape
    if channels == 2:
        no_blue = np.zeros_like(image[:1])
        image = np.concatenate([image, no_blue])
    three_channels = np.broadcast_to(image, (3, height, width))
    return three_channels.transpose(1, 2, 0)


def squared(image: Image.Image, size: int, fit: str = "squash") -> np.ndarray:
    """Return the pixels as 3 x size x size. `fit` is "squash", or "crop" to keep the centre."""
    if fit == "crop":
        image = ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    square = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(square).transpose(2, 0, 1)


def load_square(file: File, size: int, fit: str = "squash", white: int | None = None) -> np.ndarray:
    """Decode a file, and return its pixels as 3 x size x size."""
    return squared(open_rgb(file, white=white), size, fit)


def try_all(
    load: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
) -> Iterator[Result | BadImage]:
    """Load the items in order on several cores, yielding each fault in its image's place."""
    attempt = partial(_attempt, load)
    with_progress = partial(
        tqdm,
        total=len(items),
        unit="image",
        mininterval=5,
        delay=2,
    )
    if workers == 1 or len(items) < WORTH_WORKERS:
        yield from with_progress(map(attempt, items))
        return
    with multiprocessing.Pool(workers) as pool:
        yield from with_progress(pool.imap(attempt, items, chunksize=64))


def _attempt(load: Callable[[Item], Result], item: Item) -> Result | BadImage:
    try:
        return load(item)
    except BadImage as problem:
        return problem


def load_all(
    load: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
) -> Iterator[Result]:
    """Do as `try_all` does, but end with one error that lists every bad image."""
    problems = []
    for result in try_all(load, items, workers):
        if isinstance(result, BadImage):
            problems.append(str(result))
        else:
            yield result
    if problems:
        raise UserError(f"{len(problems)} images are unusable; replace them:{listing(problems)}")
