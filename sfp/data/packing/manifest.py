"""Images that are listed in a table of text."""

import os
import re
from pathlib import Path

import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing.columns import columns_of
from sfp.data.packing.finding import find_in_archive, find_on_disk
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.splits import is_plain
from sfp.data.tables import Table, heading, read_table

# What the column of images is called, from the likeliest name down.
PATH_HEADINGS = (
    "path file_name filename filepath file_path image_path img_path img_filename file image "
    "image_name image_id id"
).split()


def read_manifest(file: File, source: Labelled, archive: list[File] | None = None) -> Reading:
    """Return the images that a table lists. Its other columns have no roles yet.

    Args:
        file: The table.
        source: The options.
        archive: The files of the archive that the table is in, if it is in one.
    """
    table = _read_table(file, source)
    path_heading = _path_heading(table, source)
    written = table.column(path_heading)
    paths = [_plain_path(path) for path in written]

    reading = Reading()
    if path_heading != "path":
        reading.notes.append(f"the column {path_heading} names the images")
    if archive is None:
        folder = Path(str(file)).parent
        files = find_on_disk(
            table=file,
            paths=paths,
            table_folder=folder,
            root=source.root,
            reading=reading,
        )
    else:
        files = find_in_archive(file, paths, archive)

    places = [f"line {line}" for line, _ in table.lines]
    own = {
        "file": files,
        "path": paths,
        "written": written,
        "place": places,
    }
    is_also_named = path_heading in _named_for_other_roles(source)
    only_for_paths = "" if is_also_named else path_heading
    others = columns_of(table, source, but=only_for_paths)
    reading.images = pd.DataFrame(own | others)
    return reading


def _read_table(file: File, source: Labelled) -> Table:
    """Read the table under its likeliest header: one with paths and labels, if there is such."""
    given_path = source.columns.get("path")
    path_headings = {heading(given_path)} if given_path else set(PATH_HEADINGS)
    label_heading = heading(source.columns.get("label", "label"))

    def has_paths(headings: list[str]) -> bool:
        return not path_headings.isdisjoint(headings)

    def has_paths_and_labels(headings: list[str]) -> bool:
        return has_paths(headings) and label_heading in headings

    table = read_table(file, has_paths_and_labels) or _read_bare_list(file)
    table = table or read_table(file, has_paths)
    table = table or read_table(file, lambda headings: True)  # a message will quote its first row
    if table is None:
        raise UserError(f"{file} has no header and no list of images. Begin it with: path,label")
    return table


def _read_bare_list(file: File) -> Table | None:
    """Read a list that has a path and a label on each line, and no header."""
    table = read_table(file, lambda headings: False, bare=("path", "label"))
    if table is None:
        return None
    has_more_in_paths = all(map(_starts_with_a_cell, table.column("path")))
    has_more_in_labels = all(map(_holds_two_cells, table.column("label")))
    if has_more_in_paths or has_more_in_labels:
        raise UserError(
            f"{file} has no header, and more than a path and a label on each line. Add a header "
            "that names its columns in their order, such as: split,path,label"
        )
    return table


def _starts_with_a_cell(path: str) -> bool:
    """Return whether a path is like "TRAIN,a.png" or "7 a.png"."""
    if re.search(r"[,;\t]", path):
        return True
    first_word, space, _ = path.partition(" ")
    is_split_or_number = is_plain(first_word) or first_word.isdigit()
    return bool(space) and "/" not in first_word and is_split_or_number


def _holds_two_cells(label: str) -> bool:
    """Return whether a label is like "cat train" or "3 cat"."""
    words = label.split()
    if len(words) < 2:
        return False
    return words[0].isdigit() or any(map(is_plain, words))


def _path_heading(table: Table, source: Labelled) -> str:
    """Return the heading of the column of images."""
    given = source.columns.get("path")
    if given:
        if heading(given) not in table.headings:
            problem = unknown("column", given, table.written)
            raise UserError(f"{table.file}, --path-column: {problem}")
        return heading(given)

    ignored = {heading(name) for name in source.ignored_columns}
    taken = _named_for_other_roles(source) | ignored
    for name in PATH_HEADINGS:
        if name in table.headings and name not in taken:
            return name
    start = ", ".join(table.written)[:80]
    raise UserError(
        f"{table.file} has no header with the columns path, label (it begins {start!r}). Add "
        "one, or name its column of images with --path-column."
    )


def _named_for_other_roles(source: Labelled) -> set[str]:
    return {heading(name) for role, name in source.columns.items() if role != "path"}


def _plain_path(path: str) -> str:
    if not path:
        return ""
    return os.path.normpath(path.replace("\\", "/"))
