"""Images listed in a table."""

import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import compress, islice
from pathlib import Path

import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.core.files import walk
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing import ROLES
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.splits import NUMBERS, are_splits, split_in, split_level
from sfp.data.tables import Table, heading, read_table

PATH_HEADINGS = (
    "path file_name filename filepath file_path image_path img_path img_filename file image "
    "image_name image_id id"
).split()
SPLIT_HEADINGS = r"subset|set|partition|phase|fold|usage|.*split.*|is_(train|val|test).*"
SUBJECT_HEADINGS = r"(patient|lesion|subject|person|identity|user|video|study|case|slide)(_?id)?"
MOST_SEARCHED = 2_000_000  # files


def from_manifest(file: File, source: Labelled) -> Reading:
    table, reading = _table(file, source.columns), Reading()
    headings = _roles(table, source.columns)
    cells = {role: table.column(name) for role, name in headings.items()}
    used = set(map(heading, headings.values()))
    if "label" not in cells:
        cells["label"], classes = _one_hot(table, used)
        used |= set(map(heading, classes))
        reading.notes.append(f"labels come from the {len(classes)} columns of 0 and 1")
    columns = zip(table.written, zip(*(row for _, row in table.lines), strict=True), strict=True)
    others = {name: column for name, column in columns if heading(name) not in {"", *used}}
    roles = [role if heading(h) == role else f"{h} as {role}" for role, h in headings.items()]
    reading.notes.append(f"columns used: {', '.join(roles)}")
    if others:
        reading.notes.append(f"columns ignored: {', '.join(others)}")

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
    reading.caveats += _doubts_about(others, "subject" in cells) if "split" not in cells else []
    files = find_files(file, cells["path"], source.root, reading)
    own = {"file": files, "written": written, "place": [f"line {n}" for n, _ in table.lines]}
    reading.images = pd.DataFrame({**cells, **own, **{OTHER + k: others[k] for k in others}})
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


def _roles(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    """The heading of each role. A column of split names is the split, whatever it is called."""
    taken = set(map(heading, given.values()))
    free = [name for name in table.headings if name not in taken]
    found = {"path": next((name for name in PATH_HEADINGS if name in free), "")}
    for role in ROLES[1:]:
        if role in free and (role == "label" or any(table.column(role))):
            found[role] = role
    found |= given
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
    marked = [list(compress(flags, (cell[0] == "1" for cell in row))) for row in rows]
    if len(flags) > 1 and all(len(names) == 1 for names in marked):
        return [names[0] for names in marked], list(flags)
    why = ""
    if len(flags) > 1:
        line = next(table.lines[n][0] for n, names in enumerate(marked) if len(names) != 1)
        why = f" Its columns of 0 and 1 are not classes, since line {line} has no single 1."
    raise UserError(
        f"{table.file} has no header with the columns path, label.{why} Name the column of labels "
        f"with --label-column; it has: {', '.join(free) or 'no other'}."
    )


def _doubts_about(ignored: Mapping[str, tuple[str, ...]], has_subjects: bool) -> Iterator[str]:
    for name, cells in ignored.items():
        values, repeats = sorted(set(cells)), len(set(cells)) < len(cells)
        if re.fullmatch(SPLIT_HEADINGS, heading(name)):
            yield (
                f"The column '{name}' ({', '.join(values[:5])}) may hold a split, but a random one "
                "was made. To keep it, name it with --split-column and its values with --split-map"
            )
        if re.fullmatch(SUBJECT_HEADINGS, heading(name)) and repeats and not has_subjects:
            yield f"Images with one '{name}' may be in two splits. Add --subject-column '{name}'"


def find_files(manifest: File, paths: list[str], root: Path | None, reading: Reading) -> list[File]:
    if root and not root.is_dir():
        raise UserError(f"the root {root} is not a folder.")
    folder = root or Path(str(manifest)).parent
    listed = [path for path in paths if path]
    names = [_as_on_disk(folder, path) for path in paths]
    if not listed or any(os.path.isfile(os.path.join(folder, name)) for name in names):
        return [File(folder, name) for name in names]

    on_disk = [name for name in islice(walk(folder), MOST_SEARCHED) if is_image(name)]
    has_suffix = is_image(listed[0])
    matches = _by_ending(on_disk, paths, has_suffix)
    if any(matches) and (root or not has_suffix):
        pairs = list(zip(paths, matches, strict=True))
        for path, found in pairs:
            if found[1:]:
                others = " or ".join(found[:3])
                raise UserError(f"{manifest}: '{path}' could be {others}. Write whole paths.")
        example = next(f"{path} is {found[0]}" for path, found in pairs if found)
        reading.notes.append(f"paths are matched by their endings: {example}")
        return [File(folder, (found or [path])[0]) for path, found in pairs]

    advice = "Replace the prefix of each path with where the files are now"
    if any(matches):
        parents = [str((folder / found[0]).parent) for found in matches if found]
        place = shlex.quote(os.path.commonpath(parents) or ".")
        advice = f"They seem to be elsewhere: add --root {place}"
    elif not root:
        advice += ", or name their folder with --root"
    raise UserError(
        f"{manifest}: no image was found, since none of its paths exists. The first is "
        f"{os.path.join(folder, listed[0])}\n{advice}"
    )


def _by_ending(on_disk: list[str], paths: list[str], has_suffix: bool) -> list[list[str]]:
    """For each path, the files that share its name and the most folders above that."""
    by_name = defaultdict(list)
    for name in on_disk:
        key = unicodedata.normalize("NFC", name if has_suffix else name.rpartition(".")[0])
        by_name[key.rpartition("/")[2]].append((key.split("/")[::-1], name))

    def best(path: str) -> list[str]:
        parts, common = path.split("/")[::-1], os.path.commonprefix  # of lists, here
        shared = {name: len(common([parts, own])) for own, name in by_name.get(parts[0], ())}
        return [name for name, count in shared.items() if count == max(shared.values())]

    return list(map(best, paths))


def _as_on_disk(folder: Path, path: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    if path.isascii() or (folder / path).exists():
        return path
    parts: list[str] = []
    for part in Path(path).parts:
        decomposed = unicodedata.normalize("NFD", part)
        parts.append(decomposed if folder.joinpath(*parts, decomposed).exists() else part)
    return str(Path(*parts))
