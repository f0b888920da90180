"""Finding the images that are one picture, though renamed, saved again or resized.

Crops, flips and rotations are not found. A subject column keeps those together.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

SIDE = 16  # of a thumbnail
GRID = 4  # candidates are sought by their mean brightness in this many rows and columns

# How far the thumbnails of two copies may differ, in levels of 255 where no other unit is given.
MEAN_TOLERANCE = 3  # in a cell of the grid, or in a colour channel
PIXEL_TOLERANCE = 8
CONTRAST_TOLERANCE = 0.04  # the root mean square, as a share of the thumbnail's own contrast

# More lookalikes than this, or than a quarter of the images, are no copies. They are a set whose
# images all look alike when small, as in the inspection of parts.
MOST_LOOKALIKES = 8


@dataclass(frozen=True, slots=True)
class Sketch:
    """The little that is kept of each image to find its copies."""

    pixel_digest: bytes
    thumbnail: bytes  # grey, SIDE x SIDE
    colour: bytes  # the mean of red, green and blue


def sketch_of(image: Image.Image) -> Sketch:
    """Sketch an RGB image. The size at which it will be stored plays no part."""
    digest = hashlib.sha1(repr(image.size).encode())
    digest.update(image.tobytes())
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return Sketch(
        pixel_digest=digest.digest(),
        thumbnail=small.convert("L").tobytes(),
        colour=small.reduce(SIDE).tobytes(),
    )


def picture_numbers(sketches: Sequence[Sketch]) -> np.ndarray:
    """Return a number for each image, which it shares with its copies and with no other."""
    digests = [sketch.pixel_digest.hex() for sketch in sketches]
    same_pixels = _numbered(digests)
    _, first_rows = np.unique(same_pixels, return_index=True)
    distinct = [sketches[row] for row in first_rows]

    count = len(distinct)
    lookalikes = _components(count, _lookalike_pairs(distinct))
    quarter = max(count // 4, 2)
    most = min(MOST_LOOKALIKES, quarter)
    size_of_own_set = np.bincount(lookalikes)[lookalikes]
    is_crowded = size_of_own_set > most
    numbers_of_their_own = count + np.arange(count)
    pictures = np.where(is_crowded, numbers_of_their_own, lookalikes)
    return _numbered(pictures[same_pixels])


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a number for each row, equal for rows that a chain of equal keys links."""
    rows = np.arange(len(first))
    pairs = []
    for keys in (first, second):
        numbers = _numbered(keys)
        _, first_rows = np.unique(numbers, return_index=True)
        first_with_same_key = first_rows[numbers]
        pairs.append(np.column_stack([rows, first_with_same_key]))
    return _components(len(first), np.concatenate(pairs))


def _lookalike_pairs(sketches: Sequence[Sketch]) -> np.ndarray:
    """Return the pairs of rows whose thumbnails match. A tree spares comparing all with all."""
    from scipy.spatial import KDTree

    count = len(sketches)
    thumbnails = _stacked([sketch.thumbnail for sketch in sketches])
    colours = _stacked([sketch.colour for sketch in sketches])
    cell_side = SIDE // GRID
    cells = thumbnails.reshape(count, GRID, cell_side, GRID, cell_side)
    cell_means = cells.mean(axis=(2, 4)).reshape(count, -1)
    outlines = np.hstack([cell_means, colours])

    tree = KDTree(outlines)
    _, neighbours = tree.query(
        outlines,
        k=MOST_LOOKALIKES + 1,  # the nearest is the image itself
        p=np.inf,
        distance_upper_bound=MEAN_TOLERANCE,
    )
    is_found = neighbours < count  # the tree gives `count` where nothing is near enough
    is_itself = neighbours == np.arange(count)[:, None]
    pairs = []
    for row, rank in np.argwhere(is_found & ~is_itself):
        other = neighbours[row, rank]
        if _match(thumbnails[row], thumbnails[other]):
            pairs.append((row, other))
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def _match(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two thumbnails are close enough to be of one picture."""
    difference = first.astype(np.float32) - second
    if np.abs(difference).max() > PIXEL_TOLERANCE:
        return False
    root_mean_square = np.sqrt(np.square(difference).mean())
    return bool(root_mean_square < CONTRAST_TOLERANCE * first.std())


def _stacked(rows: list[bytes]) -> np.ndarray:
    values = np.frombuffer(b"".join(rows), np.uint8)
    return values.reshape(len(rows), -1)


def _numbered(keys: Sequence[str] | np.ndarray) -> np.ndarray:
    """Number the distinct keys in the order in which they first occur."""
    numbers, _ = pd.factorize(pd.Series(keys))
    return np.asarray(numbers)


def _components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return a number for each of `count` rows, equal for rows that `pairs` connect."""
    from scipy.sparse import coo_array, csgraph

    starts, ends = pairs.T
    weights = np.ones(len(pairs))
    links = coo_array((weights, (starts, ends)), shape=(count, count))
    _, numbers = csgraph.connected_components(links, directed=False)
    return np.asarray(numbers)
