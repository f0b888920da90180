"""Tables that lie in a folder or an archive, beside the images that they describe."""

import os
import posixpath
import re
import shlex
import unicodedata
from pathlib import Path, PurePosixPath

import pandas as pd

from sfp.core.errors import UserError, first_few
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing import ROLES
from sfp.data.packing.columns import assign_roles
from sfp.data.packing.manifest import read_manifest
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.splits import split_in

METADATA = ("metadata.jsonl", "metadata.csv", "_classes.csv")  # Hugging Face's and Roboflow's
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".lst")
OTHER_SUFFIXES = (".xlsx", ".xls", ".ods", ".mat", ".parquet")  # known by their names alone
NAME_OF_LABELS = re.compile(r"label|meta|anno|split|train|test", re.IGNORECASE)
NAME_OF_CREDITS = re.compile(r"licen[cs]e|readme|credit|attribution|checksum|sha\d|md5", re.I)
MOST_OPENED = 200  # of the files that could be tables, those nearest the top
BYTES_SEEN = 2**16
ENOUGH_NAMED = 8  # images that a table must name, if the folder has twice as many


def tables_about(images: list[File], files: list[File]) -> list[File]:
    """Return those of the files that seem to list these images."""
    paths = [PurePosixPath(unicodedata.normalize("NFC", file.name)) for file in images]
    names = {path.name for path in paths}
    stems = {path.stem for path in paths}
    half_of_the_names = len(names) // 2
    needed_names = max(min(ENOUGH_NAMED, half_of_the_names), 1)
    # A list of numbered classes names as many of 0.jpg, 1.jpg and so on as there are folders.
    folders = {path.parent for path in paths}
    needed_stems = max(needed_names, len(folders) + 1)

    tables = []
    for file in _candidates(files, images):
        if _name(file) in METADATA or file.name.lower().endswith(OTHER_SUFFIXES):
            tables.append(file)
            continue
        mentioned = _mentioned(file)
        lists_names = len(mentioned & names) >= needed_names
        lists_stems = len(mentioned & stems) >= needed_stems
        if lists_names or lists_stems:
            tables.append(file)
    return sorted(tables)


def read_tables(source: Labelled, tables: list[File], files: list[File]) -> Reading:
    """Return the images that a folder's tables list: one table, or one for each split."""
    standard = [table for table in tables if _name(table) in METADATA]
    tables = standard or tables
    has_several = len(tables) > 1
    splits = [_split_of(table, use_name=has_several) for table in tables]
    if has_several and not standard and not all(splits):
        raise UserError(
            f"{source.path} has several tables of its images: {_names(tables)}. Give one as the "
            "source, or leave the others out with --exclude."
        )

    on_disk = [table for table in tables if table.is_on_disk()]
    whole = Reading(tables=[Path(str(table)) for table in on_disk])
    parts: list[pd.DataFrame] = []
    for table, split in zip(tables, splits, strict=True):
        archive = None if table.is_on_disk() else files
        part = read_manifest(table, source, archive)
        images = _seen_from_the_top(part.images, table)
        if any(splits):
            images["split"] = split or _name(table)
        if parts and set(images) != set(parts[0]):
            raise UserError(f"{table} has other columns than {tables[0]}. Give both the same.")
        parts.append(images)
        whole.notes += [f"{table.name}: {note}" for note in part.notes]
    whole.images = pd.concat(parts, ignore_index=True)
    whole.notes.append(f"the labels come from {_names(tables)}")
    _note_unlisted(whole, files)
    assign_roles(whole, source)
    return whole


def refuse_overlooked(
    source: Labelled,
    tables: list[File],
    files: list[File],
    tree: Reading,
) -> None:
    """Raise UserError if a table may say something of the images that their paths do not."""
    overlooked = [table for table in tables if not _adds_nothing(source, table, files, tree)]
    if not overlooked:
        return
    from_paths = "names" if source.label_pattern else "folders"
    quoted_names = [shlex.quote(table.name) for table in overlooked[:5]]
    exclusions = " ".join(f"--exclude {name}" for name in quoted_names)
    raise UserError(
        f"{source.path} also has {_names(overlooked)}, which may give other labels or a split. To "
        "use a table, give it as the source, or name its column with --label-column. To go by the "
        f"{from_paths} alone, add {exclusions}"
    )


def _candidates(files: list[File], images: list[File]) -> list[File]:
    """Return the files that could be tables. One named after an image describes only that."""
    image_stems = {posixpath.splitext(file.name)[0] for file in images}
    candidates = []
    for file in files:
        stem, suffix = posixpath.splitext(file.name)
        if stem in image_stems or NAME_OF_CREDITS.search(_name(file)):
            continue
        is_named_like_labels = NAME_OF_LABELS.search(_name(file))
        is_text = suffix.lower() in TEXT_SUFFIXES
        is_other_table = suffix.lower() in OTHER_SUFFIXES and is_named_like_labels
        if is_text or is_other_table:
            candidates.append(file)
    standard = [file for file in candidates if _name(file) in METADATA]
    nearest_first = sorted(candidates, key=lambda file: file.name.count("/"))
    return list({*standard, *nearest_first[:MOST_OPENED]})


def _start_of(file: File) -> str:
    """Return enough of a file's text to see names in it. Dropping NULs does for UTF-16."""
    raw = file.read(BYTES_SEEN).replace(b"\0", b"")
    text = raw.decode("utf-8-sig", errors="ignore")
    return unicodedata.normalize("NFC", text)


def _mentioned(file: File) -> set[str]:
    """Return all that could be a file's name at the start of a text."""
    cells = re.split(r"""[,;|"\t\r\n/\\]""", _start_of(file))
    mentioned = set()
    for cell in cells:
        words = cell.split()
        before_a_label = " ".join(words[:-1])  # as in "my cat.jpg 3"
        mentioned.update([cell.strip(), before_a_label, *words])
    return mentioned


def _name(file: File) -> str:
    return posixpath.basename(file.name)


def _names(tables: list[File]) -> str:
    return first_few([table.name for table in tables])


def _split_of(table: File, use_name: bool) -> str | None:
    """Return the split that a table's folder or its name says that it lists."""
    path = PurePosixPath(table.name)
    if use_name and split_in(path.stem):
        return path.stem
    folder = path.parent.name
    return folder if split_in(folder) else None


def _seen_from_the_top(images: pd.DataFrame, table: File) -> pd.DataFrame:
    """Make a table's paths and lines unique among those of the other tables."""
    folder = PurePosixPath(table.name).parent
    paths = [str(folder / path) if path else "" for path in images["path"]]
    places = f"{table.name}, " + images["place"]
    return images.assign(path=paths, written=paths, place=places)


def _whole_paths(files: pd.Series | list[File]) -> list[str]:
    return [os.path.abspath(str(file)) for file in files]


def _note_unlisted(reading: Reading, files: list[File]) -> None:
    listed = set(_whole_paths(reading.images["file"]))
    images = [file for file in files if is_image(file.name)]
    pairs = zip(images, _whole_paths(images), strict=True)
    unlisted = [file.name for file, path in pairs if path not in listed]
    if unlisted:
        reading.notes.append(
            f"left out {len(unlisted):,} images that no table lists, such as {unlisted[0]}"
        )


def _adds_nothing(source: Labelled, table: File, files: list[File], tree: Reading) -> bool:
    """Return whether a table only repeats what the images' paths say."""
    is_named_after_a_split = split_in(PurePosixPath(table.name).stem)
    if is_named_after_a_split and "split" not in tree.images:
        return False
    if _lists_only_paths(table):
        return True
    try:
        without_options = Labelled(source.path)
        listed = read_tables(without_options, [table], files).images
    except UserError:
        return False

    listed = _by_file(listed)
    known = _by_file(tree.images).reindex(listed.index)
    roles = listed.filter(ROLES).drop(columns="path")
    for role in roles:
        if role not in known or not _say_the_same(listed[role], known[role]):
            return False
    if "split" in listed:  # whose names matter too
        return list(listed["split"]) == list(known["split"])
    return True


def _by_file(images: pd.DataFrame) -> pd.DataFrame:
    return images.set_axis(_whole_paths(images["file"]))


def _lists_only_paths(table: File) -> bool:
    whole_lines = _start_of(table).splitlines()[:-1]
    if not whole_lines:
        return False
    return all(re.fullmatch(r"[^\s,;|]*", line) for line in whole_lines)


def _say_the_same(first: pd.Series, second: pd.Series) -> bool:
    """Return whether two columns differ only in what they call their values."""
    pairs = set(zip(first, second, strict=True))
    return len(pairs) == first.nunique() == second.nunique()
