"""Images whose folders, or whose own names, give their labels."""

import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath

from sfp.core.errors import UserError, listing
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File
from sfp.data.packing.entries import Entry, Options, Reading
from sfp.data.packing.splits import are_splits, is_plain, split_in

FROM_NAMES = (
    "If the file names hold the labels, as in diving_12.jpg, add --labels-from-names. Otherwise "
    "write a manifest: a CSV with the columns path and label."
)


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
    strays = []
    for file, path in zip(files, paths, strict=True):
        folders, cells = path[:-1], {"path": "/".join(path)}
        if level is not None:
            split = folders.pop(level) if len(folders) > level else ""
            if not split_in(split) and split not in options.split_map:
                strays.append(file.name)
                continue
            cells["split"] = split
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


def split_level(folders: list[list[str]]) -> int | None:
    """The depth at which folders name splits. One called train among classes is a class."""
    for level in (0, 1):
        names = {path[level] for path in folders if len(path) > level}
        above_classes = any(len(path) > level + 1 for path in folders)
        if are_splits(names) or (names and above_classes and all(map(is_plain, names))):
            return level
    return None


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
