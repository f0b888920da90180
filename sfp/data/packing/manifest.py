"""Images listed in a table."""

import os
import re
from collections.abc import Mapping

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing.entries import ROLES, Entry, Options, Reading
from sfp.data.packing.paths import find_files
from sfp.data.packing.splits import NUMBERS, are_splits, split_in
from sfp.data.packing.tree import split_level
from sfp.data.tables import Table, heading, read_table

PATH_HEADINGS = (
    "path file_name filename filepath file_path image_path img_path img_filename file image "
    "image_name image_id id"
).split()
SPLIT_HEADINGS = r"subset|set|partition|phase|fold|usage|.*split.*|is_(train|val|test).*"
SUBJECT_HEADINGS = r"(patient|lesion|subject|person|identity|user|video|study|case|slide)(_?id)?"


def from_manifest(file: File, options: Options) -> Reading:
    table = _table(file, options.columns)
    reading = Reading([])
    headings = _roles(table, options.columns, reading)
    cells = {role: table.column(name) for role, name in headings.items()}
    used = set(map(heading, headings.values()))
    if "label" not in cells:
        cells["label"], classes = _one_hot(table, used)
        used |= set(map(heading, classes))
        reading.notes.append(f"labels come from the {len(classes)} columns of 0 and 1")
    others = [n for n, name in enumerate(table.headings) if name and name not in used]
    reading.other_columns = [table.written[n] for n in others]
    reading.notes.append(
        "columns used: "
        + ", ".join(
            f"{name} as {role}" if heading(name) != role else role
            for role, name in headings.items()
        )
    )
    if others:
        reading.notes.append(f"columns ignored: {', '.join(reading.other_columns)}")

    written = cells["path"]
    cells["path"] = [os.path.normpath(path.replace("\\", "/")) if path else "" for path in written]
    if "split" not in cells:
        folders = [path.split("/")[:-1] for path in cells["path"]]
        level = split_level(folders)
        if level is not None and all(path[level:] and split_in(path[level]) for path in folders):
            found = [path[level] for path in folders]
            if are_splits(found) and set(found) != set(cells["label"]):
                cells["split"] = found
                reading.notes.append("the split comes from the folders in the paths")
    _doubt_ignored_columns(table, reading, cells)
    files = find_files(file, cells["path"], options.root, reading)
    for n, (line, row) in enumerate(table.lines):
        own = {role: values[n] for role, values in cells.items()}
        reading.entries.append(
            Entry(f"line {line}", files[n], own, written[n], tuple(row[k] for k in others))
        )
    return reading


def _table(file: File, columns: Mapping[str, str]) -> Table:
    paths = [heading(columns["path"])] if "path" in columns else PATH_HEADINGS
    label = heading(columns.get("label", "label"))

    def has_path(found: list[str]) -> bool:
        return not set(paths).isdisjoint(found)

    table = read_table(file, lambda found: has_path(found) and label in found, ("path", "label"))
    table = table or read_table(file, has_path) or read_table(file, lambda found: True)
    if table is None:
        raise UserError(f"{file} has no header and no list of images. Begin it with: path,label")
    for role, name in columns.items():
        if heading(name) not in table.headings:
            raise UserError(f"{file}, --{role}-column: {unknown('column', name, table.written)}")
    if not has_path(table.headings):
        raise UserError(
            f"{file} has no header with the columns path, label (it begins "
            f"{', '.join(table.written)[:80]!r}). Add one, or name its column of images with "
            "--path-column."
        )
    return table


def _roles(table: Table, given: Mapping[str, str], reading: Reading) -> dict[str, str]:
    """The heading of each role. A column of split names is the split, whatever it is called."""
    taken = set(map(heading, given.values()))
    free = [name for name in table.headings if name not in taken]
    found = {
        role: role
        for role in ROLES[1:]
        if role in free and (role == "label" or any(table.column(role)))
    }
    found = (
        {"path": next((name for name in PATH_HEADINGS if name in free), "")} | found | dict(given)
    )
    if "split" in found:
        return found
    candidates = []
    for name in free:
        if name and name not in found.values() and table.headings.count(name) == 1:
            values = set(table.column(name))
            numbered = values == set(NUMBERS) and name in ("subset", "set", "partition")
            if numbered or (len(values) < 8 and are_splits(values)):
                candidates.append(name)
    if candidates[1:]:
        raise UserError(
            f"{table.file}: the columns {' and '.join(candidates)} each hold a split. "
            f"Choose one, as in --split-column {candidates[0]}"
        )
    return found | {"split": candidates[0]} if candidates else found


def _one_hot(table: Table, used: set[str]) -> tuple[list[str], list[str]]:
    """Each row's label, and the classes."""
    free = [name for name in table.written if name and heading(name) not in used]
    flags = {name: table.column(name) for name in free}
    flags = {name: cells for name, cells in flags.items() if set(cells) <= {"0", "1", "0.0", "1.0"}}
    rows = zip(*flags.values(), strict=True)
    marked = [
        [name for name, cell in zip(flags, row, strict=True) if cell[0] == "1"] for row in rows
    ]
    if len(flags) > 1 and all(len(names) == 1 for names in marked):
        return [names[0] for names in marked], list(flags)
    why = ""
    if len(flags) > 1:
        line = next(
            line for (line, _), names in zip(table.lines, marked, strict=True) if len(names) != 1
        )
        why = f" Its columns of 0 and 1 are not classes, since line {line} has no single 1."
    raise UserError(
        f"{table.file} has no header with the columns path, label.{why} Name the column of labels "
        f"with --label-column; it has: {', '.join(free) or 'no other'}."
    )


def _doubt_ignored_columns(table: Table, reading: Reading, cells: Mapping[str, list[str]]) -> None:
    for name in reading.other_columns if "split" not in cells else ():
        if re.fullmatch(SPLIT_HEADINGS, heading(name)):
            values = sorted(set(table.column(name)))
            reading.caveats.append(
                f"The column '{name}' ({', '.join(values[:5])}) may hold a split, but a random one "
                "was made. To keep it, name it with --split-column and its values with --split-map"
            )
        repeats = re.fullmatch(SUBJECT_HEADINGS, heading(name)) and "subject" not in cells
        if repeats and len(set(table.column(name))) < len(table.lines):
            reading.caveats.append(
                f"Images with one '{name}' may be in two splits. To keep them together, add "
                f"--subject-column '{name}'"
            )
