"""Parquet files as Hugging Face writes them: a row for each image, with its encoded bytes."""

import json
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing.manifest import PATH_HEADINGS
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.shards import read_shards
from sfp.data.spool import spool
from sfp.data.tables import as_text, heading

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

ROWS_AT_ONCE = 32
BUFFER_BYTES = 2**20  # without a buffer, pyarrow reads a whole group of rows at once
USUAL_LABELS = ("labels",)
NO_LABEL = -1  # in a ClassLabel, as in a test split whose labels are withheld


def is_parquet(name: str) -> bool:
    """Return whether a file's name is that of a Parquet file."""
    return name.lower().endswith((".parquet", ".pq"))


def read_parquet(source: Labelled, shards: list[File]) -> Reading:
    """Return the images of these Parquet files. Their bytes go to disk as they are read."""
    if not find_spec("pyarrow"):
        raise UserError(f"{source.path} is Parquet, which needs: pip install 'sfp-ood[parquet]'")
    read_shard = partial(_read_shard, source)
    reading = read_shards(source, shards, read_shard, USUAL_LABELS)
    names_files = any(file.is_on_disk() for file in reading.images["file"])
    if source.root and not names_files:
        raise UserError(f"--root has no effect, since {source.path} holds its images. Remove it.")
    return reading


def _read_shard(source: Labelled, shard: File) -> Reading:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(str(shard), buffer_size=BUFFER_BYTES, pre_buffer=False) as table:
            return _read_table(source, shard, table)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{shard} is not a whole Parquet file ({error}). Get it again; in a clone, with git "
            "lfs pull."
        ) from None


def _read_table(source: Labelled, shard: File, table: "pq.ParquetFile") -> Reading:
    """Return one open shard's images, with its other columns as text."""
    schema = table.schema_arrow
    image_column = _image_column(source, shard, schema)
    names = _text_columns(source, schema, image_column)
    reading = Reading()
    left_out = [name for name in schema.names if name not in (image_column, *names)]
    if left_out:
        reading.notes.append(f"columns that hold no plain values: {', '.join(left_out)}")

    files: list[File] = []
    folder = source.root or Path(str(shard)).parent
    batches = table.iter_batches(ROWS_AT_ONCE, columns=[image_column], use_threads=False)
    for batch in batches:
        for cell in batch.column(0).to_pylist():
            file = _file_of(cell, shard, row=len(files), folder=folder)
            files.append(file)

    paths = [file.name for file in files]
    places = [f"{shard.name}, row {row}" for row in range(len(files))]
    columns = {
        "file": files,
        "path": paths,
        "written": paths,
        "place": places,
    }
    values = table.read(columns=names, use_threads=False)
    class_names = _class_names(schema)
    for name in names:
        column = values[name].to_pylist()
        classes = class_names.get(name)
        columns[OTHER + name] = [_cell(value, classes) for value in column]
    reading.images = pd.DataFrame(columns)
    return reading


def _image_column(source: Labelled, shard: File, schema: "pa.Schema") -> str:
    """Return the column that holds the images, or else their paths."""
    by_heading = {heading(name): name for name in schema.names}
    given = source.columns.get("path")
    if given:
        if heading(given) not in by_heading:
            problem = unknown("column", given, schema.names)
            raise UserError(f"{shard}, --path-column: {problem}")
        return by_heading[heading(given)]

    holding_bytes = [field.name for field in schema if _holds_bytes(field.type)]
    holding_paths = [by_heading[name] for name in PATH_HEADINGS if name in by_heading]
    candidates = holding_bytes or holding_paths[:1]
    if len(candidates) != 1:
        found = " and ".join(candidates) or "none"
        raise UserError(
            f"{shard} must have one column of images, and has {found}. Name it with "
            f"--path-column; the columns are: {', '.join(schema.names)}."
        )
    return candidates[0]


def _holds_bytes(kind: "pa.DataType") -> bool:
    """Return whether a column is binary, or Hugging Face's Image: {bytes, path}."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _text_columns(source: Labelled, schema: "pa.Schema", image_column: str) -> list[str]:
    """Return the columns that are read as text. A list is read only if it is to be the label."""
    import pyarrow as pa

    wanted = {"label", *USUAL_LABELS, *map(heading, source.columns.values())}
    names = []
    for field in schema:
        if field.name == image_column or _holds_bytes(field.type):
            continue
        is_flat = not pa.types.is_nested(field.type)
        if is_flat or heading(field.name) in wanted:
            names.append(field.name)
    return names


def _file_of(cell: object, shard: File, row: int, folder: Path) -> File:
    """Return the image in a cell: its bytes if it has them, and otherwise the file it names."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str):
        return File(folder, cell)
    content = cell if isinstance(cell, bytes) else b""  # which is reported as a bad image
    name = f"{shard.name}/{row:07d}"  # the zeros keep the rows in order when paths are sorted
    return File(shard.container, name, spool(content))


def _class_names(schema: "pa.Schema") -> dict[str, list[str]]:
    """Return the names behind each column of numbers that is a Hugging Face ClassLabel."""
    metadata = schema.metadata or {}
    described = json.loads(metadata.get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    found = {}
    for column, feature in features.items():
        if isinstance(feature, dict) and feature.get("names"):
            names = [as_text(name) for name in feature["names"]]
            found[column] = _told_apart(names)
    return found


def _told_apart(names: list[str]) -> list[str]:
    """Add its number to each repeated name. ImageNet has two classes called crane."""
    counts = Counter(names)
    distinct = []
    for number, name in enumerate(names):
        distinct.append(name if counts[name] == 1 else f"{name} ({number})")
    return distinct


def _cell(value: object, class_names: list[str] | None) -> str:
    """Return a value as text: the name of its class, if the column has such names."""
    if class_names and isinstance(value, int):
        if value == NO_LABEL:
            return ""
        if 0 <= value < len(class_names):
            return class_names[value]
    is_missing_number = isinstance(value, float) and pd.isna(value)
    return "" if is_missing_number else as_text(value)
