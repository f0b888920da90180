"""Which row of a table of predictions is of which image, although folders may have moved."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.core.errors import UserError, first_few, listing
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.splits import is_plain, split_in

Parts = tuple[str, ...]
START = "/"  # a part that stands before a whole path, to tell it from the ending of a longer one
NEAR = 3  # folders above where two paths part, in which a split's name is taken to mean one


def lines_of_images(paths: pd.Series, images: pd.DataFrame, table: Path) -> list[int]:
    """Return for each image the line whose path shares the longest ending with its own.

    Args:
        paths: As the table writes them, indexed by line.
        images: The source's images.
        table: The table's own path.
    """
    with_suffix = any(is_image(path) for path in paths)  # Kaggle's ids have none
    lines_by_ending = _index_by_ending(paths, with_suffix)

    lines = []
    problems = []
    for image in images.itertuples():
        endings = _endings(image.path, image.file, with_suffix)
        found = _lines_of_first(endings, lines_by_ending)
        if len(found) != 1:
            rows = first_few([f"line {line}" for line in found]) or "no row"
            problems.append(f"{image.written}: {rows}")
            continue
        (line,) = found
        lines.append(line)
        written = paths[line]
        if _is_another_image(written, image, table.parent):
            problem = f"line {line} is of another image, {written}"
            problems.append(f"{image.file}: {problem}")
    shares_a_line = len(set(lines)) < len(lines)
    if not problems and shares_a_line:
        problems.append("several images have the name that one row gives")
    if problems:
        raise UserError(
            f"{table} must have one row for each image, with its path as the source gives it. "
            f"To leave a split out, add --split-map NAME=skip.{listing(problems, 8)}"
        )
    return lines


def _index_by_ending(paths: pd.Series, with_suffix: bool) -> dict[Parts, list[int]]:
    """Return, for each ending that any path has, the lines of the paths that have it."""
    lines_by_ending = defaultdict(list)
    for line, path in paths.items():
        parts = (START, *_parts(path, with_suffix))
        for start in range(len(parts)):
            ending = parts[start:]
            lines_by_ending[ending].append(line)
    return lines_by_ending


def _lines_of_first(endings: Iterator[Parts], lines_by_ending: dict[Parts, list[int]]) -> list[int]:
    """Return the lines of the first of these endings that the table has."""
    for ending in endings:
        if ending in lines_by_ending:
            return lines_by_ending[ending]
    return []


def _parts(path: str, with_suffix: bool) -> Parts:
    """Split a path of any system into its folders and its file's name."""
    with_slashes = path.replace("\\", "/")
    path = os.path.normpath(with_slashes)
    if is_image(path) and not with_suffix:
        path = path.rpartition(".")[0]
    return tuple(path.split("/"))


def _endings(path: str, file: File, with_suffix: bool) -> Iterator[Parts]:
    """Yield the ways in which a row may name an image, the surest first."""
    in_source = _parts(path, with_suffix)
    absolute_path = os.path.abspath(str(file))
    absolute = _parts(absolute_path, with_suffix)
    yield (START, *in_source)
    for start in range(len(absolute)):  # the row's whole path is an ending of the image's
        yield (START, *absolute[start:])
    folders_above = len(absolute) - len(in_source)
    for start in range(folders_above):  # they begin otherwise, and end alike
        yield absolute[start:]
    yield in_source


def _is_another_image(written: str, image: Any, table_folder: Path) -> bool:
    """Whether a path that ends as that of a source's image does is of another file."""
    file = image.file
    # Both paths run from the file upwards.
    theirs = _parts(written, with_suffix=False)[::-1]
    absolute = os.path.abspath(str(file))
    ours = _parts(absolute, with_suffix=False)[::-1]
    shared = _shared_length(theirs, ours)
    if shared == len(theirs):
        return False
    places = (Path(written), table_folder / written)
    named_files = [path for path in places if path.is_file()]
    if named_files:
        return all(path.read_bytes() != file.read() for path in named_files)

    # The file is elsewhere, perhaps on another machine, so only its folders can tell.
    shared_folders = set(ours[1:shared]) - {image.label}  # a class may be called train
    if any(map(is_plain, shared_folders)):
        return False  # both lie in one split's folder
    their_split = _nearest_split(theirs[shared:])
    split_in_source = getattr(image, "split", None)
    split_in_path = _nearest_split(ours[shared:])
    our_splits = {split_in_path, split_in_source} - {None}
    if their_split is None or their_split in our_splits:
        return False
    if our_splits:
        return True
    return split_in(theirs[shared]) == "train"


def _shared_length(first: Parts, second: Parts) -> int:
    """Count the parts with which both begin."""
    length = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        length += 1
    return length


def _nearest_split(folders: Sequence[str]) -> str | None:
    """Return the split that the first few of these folders name, if any does."""
    for folder in folders[:NEAR]:
        split = split_in(folder)
        if split:
            return split
    return None
