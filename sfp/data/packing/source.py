"""A manifest, a folder or a zip as one checked list of labelled images."""

import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath

import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File, list_files
from sfp.data.packing import reading as checks
from sfp.data.packing.manifest import from_manifest
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.splits import rename_splits, split_in, split_level

METADATA = ("metadata.jsonl", "metadata.csv", "_classes.csv")  # Hugging Face's and Roboflow's
FROM_NAMES = (
    "If the file names hold the labels, as in diving_12.jpg, add --labels-from-names. Otherwise "
    "write a manifest: a CSV with the columns path and label."
)


def read_source(source: Labelled) -> Reading:
    """Images are sorted by path, so that the order of the rows changes nothing."""
    if not (path := source.path).exists():
        raise UserError(f"{path} does not exist. Give a manifest or a folder of images.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        reading = _from_folder(source)
    elif source.label_pattern:
        raise UserError(f"{path} is a manifest, and labels are taken from names only in a folder.")
    else:
        reading = from_manifest(File(path.parent, path.name), source)
    if "split" in reading.images or source.split_map:
        rename_splits(reading, source.split_map)
    reading.images = reading.images.sort_values("path", kind="stable", ignore_index=True)
    if reading.images.empty:
        raise UserError(f"{path} has no image in any split that is kept.")
    if "attribute" in reading.images:
        checks.blank_unknown_attributes(reading)
    if problems := checks.problems_of(reading.images):
        raise UserError(f"{path} cannot be read until these are fixed:{listing(problems)}")
    reading.caveats += checks.doubts_about_names(reading.images)
    return reading


def _from_folder(source: Labelled) -> Reading:
    files = list_files(source.path)
    tables = [file for file in files if PurePosixPath(file.name).name in METADATA]
    # Where images lie in class folders, those give the labels, whatever table is beside them.
    homes = {PurePosixPath(file.name).parent for file in files if is_image(file.name)}
    flat = len(homes) == 1 or all(split_in(home.name) for home in homes)
    if not (tables and flat and source.path.is_dir()) or source.label_pattern:
        return from_tree(source, files)
    whole = Reading(tables=[Path(str(table)) for table in tables])
    for table in tables:
        folder, part = PurePosixPath(table.name).parent, from_manifest(table, source)
        images, paths = part.images, [str(folder / path) for path in part.images["path"]]
        images = images.assign(path=paths, written=paths, place=f"{table.name}, " + images["place"])
        if split_in(folder.name) and "split" not in images:
            images["split"] = folder.name
        whole.images = pd.concat([whole.images, images])
        if whole.images.isna().any(axis=None):
            raise UserError(f"{table} has other columns than {tables[0]}. Give both the same.")
        whole.notes += [f"{table.name}: {note}" for note in part.notes]
        whole.caveats += part.caveats
    return whole


def from_tree(source: Labelled, listed: list[File]) -> Reading:
    files, reading = [file for file in listed if is_image(file.name)], Reading()
    if not files:
        raise UserError(f"{source.path} holds no images ({', '.join(SUFFIXES)}).")
    if source.columns or source.root:
        reading.notes.append("this is no manifest, so column names and the root are not used")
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
        folders, cells = path[:-1], {"file": file, "path": "/".join(path), "written": file.name}
        if level is not None:
            cells["split"] = split = folders.pop(level) if len(folders) > level else ""
            if not split_in(split) and split not in source.split_map:
                strays.append(file.name)
                continue
        placed.append((file, folders, cells))
    idle = _idle_levels([folders for _, folders, _ in placed])
    for name in idle.values():
        reading.notes.append(f"every path has the folder '{name}', so it is no class or domain")
    for file, folders, cells in placed:
        folders = [name for depth, name in enumerate(folders) if depth not in idle]
        if source.label_pattern:
            cells["label"] = _label_in(file, source.label_pattern)
        else:
            cells |= dict(zip(("label", "env", "too deep"), reversed(folders), strict=False))
    reading.images = pd.DataFrame([cells | {"place": file.name} for file, _, cells in placed])
    if strays:
        reading.notes.append(
            f"left out {len(strays):,} images that are in no split's folder, such as {strays[0]}"
        )
    _check_depths(source.path, reading.images)
    return reading


def _idle_levels(folders: list[list[str]]) -> dict[int, str]:
    """The depths at which every path has one name, such as images/, if another depth varies."""
    levels = [set(names) for names in zip(*folders, strict=False)]
    idle = {depth: min(names) for depth, names in enumerate(levels) if len(names) == 1}
    return idle if len(idle) < len(levels) else {}


def _label_in(file: File, pattern: str) -> str:
    found = re.match(pattern, unicodedata.normalize("NFC", PurePosixPath(file.name).stem))
    if not found or not found[1]:
        raise UserError(
            f"{file}: the pattern {pattern} finds no label in this name. Rename the file, or give "
            "a pattern whose first group is the label."
        )
    return found[1]


def _check_depths(source: Path, images: pd.DataFrame) -> None:
    if "label" not in images:
        what = "its folders are splits, and hold" if "split" in images else "it holds"
        raise UserError(f"{source} gives no labels: {what} no class folders. {FROM_NAMES}")
    depths = images.filter(["label", "env", "too deep"]).count(axis=1)
    if odd := list(images["place"][(depths != depths[depths > 0].mode()[0]) | (depths > 2)]):
        raise UserError(
            f"{source} must hold all its images as class/image or as domain/class/image. "
            f"Move these, or write a manifest:{listing(odd)}"
        )
