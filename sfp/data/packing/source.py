"""A manifest, a folder or a zip as one checked list of labelled images."""

from pathlib import Path, PurePosixPath

from sfp.core.errors import UserError, listing
from sfp.data.images import is_image
from sfp.data.listing import File, list_files
from sfp.data.packing import entries
from sfp.data.packing.entries import Options, Reading
from sfp.data.packing.manifest import from_manifest
from sfp.data.packing.splits import rename_splits, split_in
from sfp.data.packing.tree import from_tree

METADATA = ("metadata.jsonl", "metadata.csv", "_classes.csv")  # Hugging Face's and Roboflow's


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
    whole = Reading([])
    for table in tables:
        folder, part = PurePosixPath(table.name).parent, from_manifest(table, options)
        if whole.entries and (part.other_columns, set(part.entries[0].cells) | {"split"}) != (
            whole.other_columns,
            set(whole.entries[0].cells) | {"split"},
        ):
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
