"""NumPy's .npz archives, as MedMNIST has them: train_images, train_labels, val_images and so on."""

import io
import math
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import IO

import numpy as np
import pandas as pd
from PIL import Image

from sfp.core.errors import UserError, first_few, unknown
from sfp.data.listing import File
from sfp.data.packing.columns import assign_roles
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.splits import WORDS
from sfp.data.spool import spool
from sfp.data.tables import as_text

USUAL_LABELS = ("labels", "y", "target", "targets")
MOST_COLUMNS = 1000  # a wider array holds features or pixels, and no labels


@dataclass(frozen=True)
class Array:
    """What an array's header says. Its values stay in the archive."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran_order: bool


def read_arrays(source: Labelled) -> Reading:
    """Return the images of an .npz file. They go to disk one by one, and nothing is unpickled."""
    if source.root or source.label_pattern:
        flag = "--root" if source.root else "--labels-from-names"
        raise UserError(f"{flag} has no effect, since {source.path} holds arrays. Remove it.")
    try:
        with zipfile.ZipFile(source.path) as archive:
            reading = _read_archive(source, archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(
            f"{source.path} is not a whole .npz file ({error}). Get it again."
        ) from None
    assign_roles(reading, source, USUAL_LABELS)
    return reading


def _read_archive(source: Labelled, archive: zipfile.ZipFile) -> Reading:
    """Return the images of every split, with the other arrays as columns that have no roles."""
    by_split = _arrays_by_split(archive)
    image_field = _image_field(source, by_split)
    unused: set[str] = set()
    for arrays in by_split.values():
        unused.update(array.key for array in arrays.values())

    parts = []
    for split, arrays in by_split.items():
        if image_field not in arrays:
            continue
        pixels = arrays[image_field]
        columns = _columns(source, archive, arrays, pixels)
        files = _spooled_images(source, archive, pixels)
        paths = [file.name for file in files]
        places = [f"{pixels.key}[{row}]" for row in range(len(files))]
        own = {
            "file": files,
            "path": paths,
            "written": paths,
            "place": places,
            "split": split,
        }
        parts.append(pd.DataFrame(own | columns))
        for array in arrays.values():
            if _is_column(array, pixels):
                unused.discard(array.key)
        unused.remove(pixels.key)

    images = pd.concat(parts, ignore_index=True).fillna("")
    if not any(images["split"]):
        images = images.drop(columns="split")
    reading = Reading(images)
    if unused:
        keys = first_few(sorted(unused), most=20)
        reading.notes.append(f"arrays that were left out: {keys}")
    return reading


def _arrays_by_split(archive: zipfile.ZipFile) -> dict[str, dict[str, Array]]:
    """Sort the arrays by split and field: train_images and x_train are both of the split train."""
    by_split: defaultdict[str, dict[str, Array]] = defaultdict(dict)
    for name in archive.namelist():
        if not name.endswith(".npy"):
            continue
        key = name.removesuffix(".npy")
        words = key.split("_")
        split_words = (word for word in words if word.lower() in WORDS)
        split = next(split_words, "")
        field = "_".join(word for word in words if word != split)
        with archive.open(name) as stream:
            by_split[split][field or "images"] = _read_header(key, stream)
    return by_split


def _read_header(key: str, stream: IO[bytes]) -> Array:
    """Read an array's header, which leaves the stream at its first value."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
    return Array(key, shape, dtype, is_fortran_order)


def _image_field(source: Labelled, by_split: dict[str, dict[str, Array]]) -> str:
    """Return the field whose arrays hold the images."""
    everything: list[tuple[str, Array]] = []
    for arrays in by_split.values():
        everything += arrays.items()
    fields = sorted({field for field, array in everything if len(array.shape) >= 3})
    given = source.columns.get("path")
    if given and given not in fields:
        raise UserError(f"{source.path}, --path-column: {unknown('array', given, fields)}")
    if not fields:
        described = [f"{array.key} {array.shape}" for _, array in everything]
        shapes = first_few(described, most=12)
        raise UserError(
            f"{source.path} has no array of images, as N x H x W or N x H x W x 3. It has: "
            f"{shapes or 'nothing'}. Reshape them, or write image files."
        )
    if len(fields) > 1 and not given:
        raise UserError(
            f"{source.path} has several arrays of images: {' and '.join(fields)}. Choose one, as "
            f"in --path-column {fields[0]}"
        )
    return given or fields[0]


def _is_column(array: Array, pixels: Array) -> bool:
    """Return whether an array has a plain value, or a few, for each image."""
    if len(array.shape) not in (1, 2) or array.dtype.hasobject:
        return False
    rows, *width = array.shape
    return rows == pixels.shape[0] and math.prod(width) <= MOST_COLUMNS


def _columns(
    source: Labelled,
    archive: zipfile.ZipFile,
    arrays: dict[str, Array],
    pixels: Array,
) -> dict[str, list[str]]:
    """Return the cells of each array that describes the images."""
    label_fields = {source.columns.get("label"), "label", *USUAL_LABELS}
    columns = {}
    for field, array in arrays.items():
        if _is_column(array, pixels):
            with archive.open(f"{array.key}.npy") as stream:
                values = np.lib.format.read_array(stream, allow_pickle=False)
            columns.update(_as_columns(field, values))
        elif field in label_fields and array.dtype.hasobject:
            raise UserError(
                f"{source.path}: {array.key} holds pickled objects, which are never loaded. Save "
                "it as numbers, or with .astype(str)."
            )
        elif field in label_fields:
            raise UserError(
                f"{source.path}: {array.key} has the shape {array.shape}, which is not one label "
                f"for each of the {pixels.shape[0]:,} images in {pixels.key}."
            )
    return columns


def _as_columns(field: str, values: np.ndarray) -> dict[str, list[str]]:
    """Return one column, unless each row has several values that are not one-hot."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and _is_one_hot(values):
        values = values.argmax(axis=1)
    if values.ndim == 1:
        return {OTHER + field: _cells(values)}
    columns = {}
    for number, column in enumerate(values.T):
        columns[f"{OTHER}{field}_{number}"] = _cells(column)
    return columns


def _is_one_hot(values: np.ndarray) -> bool:
    if not np.isin(values, (0, 1)).all():
        return False
    ones_in_each_row = values.sum(axis=1)
    return bool((ones_in_each_row == 1).all())


def _cells(values: np.ndarray) -> list[str]:
    """Return values as text. Not-a-number is blank, and 3.0 is 3."""
    cells = []
    for value in values.tolist():
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif isinstance(value, float) and math.isnan(value):
            value = None
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        cells.append(as_text(value))
    return cells


def _spooled_images(source: Labelled, archive: zipfile.ZipFile, array: Array) -> list[File]:
    """Copy an array's images to disk one at a time, as PNGs without compression."""
    _check_pixels(source, array)
    count, *shape = array.shape
    bytes_each = math.prod(shape) * array.dtype.itemsize
    files = []
    with archive.open(f"{array.key}.npy") as stream:
        _read_header(array.key, stream)
        for row in range(count):
            raw = stream.read(bytes_each)
            pixels = np.frombuffer(raw, array.dtype).reshape(shape)
            span = spool(_as_png(pixels))
            name = f"{array.key}/{row:07d}"
            files.append(File(source.path, name, span))
    return files


def _as_png(pixels: np.ndarray) -> bytes:
    image = Image.fromarray(_channels_last(pixels))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=0)
    return encoded.getvalue()


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    """Return an image as H x W if it is grey, and otherwise as H x W x 3."""
    if pixels.ndim == 3 and pixels.shape[-1] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    return pixels


def _check_pixels(source: Labelled, array: Array) -> None:
    """Refuse an array that is not plainly of flat images with a known range."""
    shape = array.shape
    channels = {1}
    if len(shape) > 3:
        first_or_last = {shape[1], shape[-1]}
        channels = first_or_last & {1, 3}
    is_deep_grey = array.dtype == np.uint16 and channels == {1}
    if len(shape) > 4 or not channels:
        problem = (
            f"has the shape {shape}, so it holds volumes or other channels than grey or RGB. "
            "Save flat images, as N x H x W or N x H x W x 3"
        )
    elif array.dtype != np.uint8 and not is_deep_grey:
        problem = f"is {array.dtype}, which has no standard range. Save it as uint8, from 0 to 255"
    elif array.is_fortran_order:
        problem = "is in Fortran order. Save np.ascontiguousarray() of it"
    else:
        return
    raise UserError(f"{source.path}: {array.key} {problem}.")
