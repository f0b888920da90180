"""WebDataset: tars in which the files of one sample share a name, as 0007.jpg and 0007.cls do."""

import json
import posixpath
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import pandas as pd

from sfp.core.errors import UserError, first_few, unknown
from sfp.data.images import is_image
from sfp.data.listing import File, list_files
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.shards import read_shards
from sfp.data.tables import as_text

Sample = dict[str, File]  # by field: all of a file's name after its first dot

USUAL_LABELS = ("cls",)
LONGEST_TEXT = 1024  # bytes. A longer field is no label
BINARY_FIELD = re.compile(r"(.*\.)?(npy|npz|pth|pt|pyd|pkl|pickle|ten|tb|mp|msg|msgpack|cbor|bin)")


def has_samples(files: list[File]) -> bool:
    """Return whether most of these images come with a file of their own that describes them."""
    with_images = 0
    described = 0
    for sample in _samples(files).values():
        image_count = len(_image_fields(sample))
        if not image_count:
            continue
        with_images += 1
        if len(sample) > image_count:
            described += 1
    return described > with_images / 2


def has_class_files(files: list[File]) -> bool:
    """Return whether any of these files is a sample's class, by WebDataset's own convention."""
    return any(file.name.lower().endswith((".cls", ".cls.txt")) for file in files)


def read_webdataset(
    source: Labelled,
    shards: list[File],
    members: list[File] | None = None,
) -> Reading:
    """Return the images of these shards. `members` saves listing a single shard again."""
    if source.root:
        raise UserError(f"--root has no effect, since {source.path} holds its images. Remove it.")
    read_shard = partial(_read_shard, source, members)
    return read_shards(source, shards, read_shard, USUAL_LABELS)


def _read_shard(source: Labelled, members: list[File] | None, shard: File) -> Reading:
    """Return a row for each of a shard's samples, with its other fields as columns."""
    members = members or list_files(Path(str(shard)))
    if members and not has_samples(members):
        raise UserError(
            f"{shard} is no WebDataset shard, since its images have no labels beside them. Give "
            "one archive as the source, or unpack them all into a folder."
        )
    rows = []
    unread: set[str] = set()
    for key, sample in _samples(members).items():
        if "/" not in key and re.fullmatch(r"__.*__", key):  # reserved for the shard's own facts
            continue
        place = f"{shard.name}, sample {key}"
        image_field = _image_field(sample, source, place)
        image = sample.pop(image_field)
        path = f"{shard.name}/{image.name}"
        row: dict[str, object] = {
            "file": image,
            "path": path,
            "written": path,
            "place": place,
        }
        for field, file in sample.items():
            cells = _cells_in(field, file)
            if cells is None:
                unread.add(field)
                continue
            for name, cell in cells.items():
                row[OTHER + name] = cell
        rows.append(row)

    reading = Reading(pd.DataFrame(rows))
    if unread:
        fields = first_few(sorted(unread))
        reading.notes.append(f"fields that hold no plain values: {fields}")
    return reading


def _samples(files: list[File]) -> dict[str, Sample]:
    """Group files by their key: the path up to the first dot of the file's name."""
    samples: defaultdict[str, Sample] = defaultdict(dict)
    for file in files:
        folder, name = posixpath.split(file.name)
        stem, _, field = name.partition(".")
        if field:
            key = posixpath.join(folder, stem)
            samples[key][field.lower()] = file
    return samples


def _image_fields(sample: Sample) -> list[str]:
    return [field for field, file in sample.items() if is_image(file.name)]


def _image_field(sample: Sample, source: Labelled, place: str) -> str:
    """Return the field that holds a sample's image."""
    given = source.columns.get("path", "").lower()
    if given and given not in sample:
        problem = unknown("field", given, sample)
        raise UserError(f"{place}, --path-column: {problem}")
    fields = [given] if given else _image_fields(sample)
    if not fields:
        raise UserError(f"{place} has no image, only {', '.join(sample)}. Write the shard again.")
    if len(fields) > 1:
        raise UserError(
            f"{place} has the images {' and '.join(fields)}. Choose one, as in --path-column "
            f"{fields[0]}"
        )
    return fields[0]


def _cells_in(field: str, file: File) -> dict[str, str] | None:
    """Return the columns that a field gives, or None if it is no short text and no JSON."""
    name = re.sub(r"\.(txt|cls|json)$", "", field)  # place.cls is the column place
    if field.endswith("json"):
        try:
            return _flattened(json.loads(file.read()), name)
        except ValueError as error:
            raise UserError(f"{file} is not JSON ({error}). Write the shard again.") from None

    if is_image(file.name) or BINARY_FIELD.fullmatch(field):
        return None
    raw = file.read(LONGEST_TEXT + 1)
    if len(raw) > LONGEST_TEXT:
        return None
    try:
        return {name: as_text(raw.decode())}
    except UnicodeDecodeError:
        return None


def _flattened(value: object, name: str) -> dict[str, str]:
    """Return a column for each key of a JSON object, or one called `name` for any other value."""
    if not isinstance(value, dict):
        return {name: as_text(value)}
    cells = {}
    for key, inner in value.items():
        if isinstance(inner, dict):
            for inner_key, cell in _flattened(inner, key).items():
                cells[f"{key}.{inner_key}"] = cell
        else:
            cells[key] = as_text(inner)
    return cells
