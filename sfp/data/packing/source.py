"""A manifest, a folder or a zip as one checked list of labelled images."""

import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sfp.core.errors import UserError, listing
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File, list_files
from sfp.data.packing import entries
from sfp.data.packing.entries import Entry, Options, Reading
from sfp.data.packing.manifest import from_manifest
from sfp.data.packing.splits import rename_splits, split_in, split_level

METADATA = ("metadata.jsonl", "metadata.csv", "_classes.csv")  # Hugging Face's and Roboflow's
FROM_NAMES = (
    "If the file names hold the labels, as in diving_12.jpg, add --labels-from-names. Otherwise "
    "write a manifest: a CSV with the columns path and label."
)


class Labelled(NamedTuple):
    """The user's images, and how to read them."""

    path: Path
    options: Options = Options()
    skip_bad: bool = False
    workers: int = 1


def read_source(source: Path, options: Options) -> Reading:
    """Entries are sorted by path, so that the order of the rows changes nothing."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a manifest or a folder of images.")
    if source.is_dir() or source.suffix.lower() == ".zip":
        reading = _from_folder(source, options)
    elif options.label_pattern:
        raise UserError(
            f"{source} is a manifest, and labels are taken from names only in a folder."
        )
    else:
        reading = from_manifest(File(source.parent, source.name), options)
    rename_splits(reading, options.split_map)
    reading.entries.sort(key=lambda entry: entry.cells["path"])
    entries.blank_unknown_attributes(reading)
    if problems := entries.problems_of(reading.entries):
        raise UserError(f"{source} cannot be read until these are fixed:{listing(problems)}")
    if not reading.entries:
        raise UserError(f"{source} has no image in any split that is kept.")
    reading.caveats += entries.doubts_about_names(reading)
    return reading


def _from_folder(source: Path, options: Options) -> Reading:
    files = list_files(source)
    tables = [file for file in files if PurePosixPath(file.name).name in METADATA]
    # Where images lie in class folders, those give the labels, whatever table is beside them.
    homes = {PurePosixPath(file.name).parent for file in files if is_image(file.name)}
    flat = len(homes) == 1 or all(split_in(home.name) for home in homes)
    if not (tables and flat and source.is_dir()) or options.label_pattern:
        reading = from_tree(source, files, options)
        if options.columns or options.root:
            reading.notes.append("this is no manifest, so column names and the root are not used")
        return reading
    whole = Reading([], tables=[Path(str(table)) for table in tables])
    columns = set()
    for table in tables:
        folder, part = PurePosixPath(table.name).parent, from_manifest(table, options)
        columns.add((*part.other_columns, *sorted({*part.entries[0].cells, "split"})))
        if len(columns) > 1:
            raise UserError(f"{table} has other columns than {tables[0]}. Give both the same.")
        for entry in part.entries:
            entry.place = f"{table.name}, {entry.place}"
            entry.cells["path"] = entry.written = str(folder / entry.cells["path"])
            if split_in(folder.name):
                entry.cells.setdefault("split", folder.name)
        whole.entries += part.entries
        whole.other_columns = part.other_columns
        whole.notes += [f"{table.name}: {note}" for note in part.notes]
        whole.caveats += part.caveats
    return whole


def from_tree(source: Path, listed: list[File], options: Options) -> Reading:
    files = [file for file in listed if is_image(file.name)]
    if not files:
        raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
    reading = Reading([])
    if others := [file.name for file in listed if not is_image(file.name)]:
        kinds = Counter(PurePosixPath(name).suffix or name for name in others)
        reading.notes.append(
            f"left out {len(others):,} files that are not images ({', '.join(list(kinds)[:8])}), "
            f"such as {others[0]}"
        )
    paths = [unicodedata.normalize("NFC", file.name).split("/") for file in files]
    while all(len(path) > 2 and path[0] == paths[0][0] for path in paths):  # an extra top folder
        paths = [path[1:] for path in paths]
    level = split_level([path[:-1] for path in paths])
    strays, placed = [], []
    for file, path in zip(files, paths, strict=True):
        folders, cells = path[:-1], {"path": "/".join(path)}
        if level is not None:
            cells["split"] = folders.pop(level) if len(folders) > level else ""
            if not split_in(cells["split"]) and cells["split"] not in options.split_map:
                strays.append(file.name)
                continue
        placed.append((file, path, folders, cells))
    idle = _idle_levels([folders for _, _, folders, _ in placed])
    for name in idle.values():
        reading.notes.append(f"every path has the folder '{name}', so it is no class or domain")
    for file, path, folders, cells in placed:
        folders = [name for depth, name in enumerate(folders) if depth not in idle]
        if options.label_pattern:
            cells["label"] = _label_in(path[-1], options.label_pattern, file)
        else:
            cells |= dict(zip(("label", "env", "too deep"), reversed(folders), strict=False))
        reading.entries.append(Entry(file.name, file, cells, file.name))
    if strays:
        reading.notes.append(
            f"left out {len(strays):,} images that are in no split's folder, such as {strays[0]}"
        )
    _check_depths(source, reading.entries, level is not None)
    return reading


def _idle_levels(folders: list[list[str]]) -> dict[int, str]:
    """The depths at which every path has one name, such as images/, if another depth varies."""
    levels = [set(names) for names in zip(*folders, strict=False)]
    idle = {depth: min(names) for depth, names in enumerate(levels) if len(names) == 1}
    return idle if len(idle) < len(levels) else {}


def _label_in(name: str, pattern: str, file: File) -> str:
    if not (found := re.match(pattern, name.rpartition(".")[0])) or not found[1]:
        raise UserError(
            f"{file}: the pattern {pattern} finds no label in this name. Rename the file, or give "
            "a pattern whose first group is the label."
        )
    return found[1]


def _check_depths(source: Path, entries: list[Entry], has_splits: bool) -> None:
    if not any("label" in entry.cells for entry in entries):
        what = "its folders are splits, and hold" if has_splits else "it holds"
        raise UserError(f"{source} gives no labels: {what} no class folders. {FROM_NAMES}")
    usual = Counter(len(entry.cells) for entry in entries if "label" in entry.cells).most_common(1)
    odd = [e.place for e in entries if len(e.cells) != usual[0][0] or "too deep" in e.cells]
    if odd:
        raise UserError(
            f"{source} must hold all its images as class/image or as domain/class/image. "
            f"Move these, or write a manifest:{listing(odd)}"
        )
