"""The user's images, from a manifest or a tree of folders, as one checked table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.data.images import SUFFIXES
from sfp.data.listing import File, list_files
from sfp.data.tables import Row, read_rows

ROLES = ("path", "label", "split", "env", "attribute")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_NUMBERS = {"0": "train", "1": "val", "2": "test"}


@dataclass
class Entry:
    place: str  # how a message points at it
    file: File
    cells: Row


def read_entries(source: Path, columns: Mapping[str, str]) -> list[Entry]:
    """Sorted by path, so that the order of the rows changes nothing."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a manifest or a folder of images.")
    if source.is_dir() or source.suffix.lower() == ".zip":
        entries = _from_tree(source)
    else:
        entries = _from_manifest(source, columns)
    return sorted(entries, key=lambda entry: entry.cells["path"])


def _from_manifest(source: Path, columns: Mapping[str, str]) -> list[Entry]:
    headings = {role: columns.get(role, role) for role in ROLES}
    required = list(dict.fromkeys(["path", "label", *columns]))
    rows = read_rows(File(source.parent, source.name), headings, required)
    unused = [role for role in ROLES if role not in required and not any(r.get(role) for r in rows)]
    entries = []
    for row in rows:
        cells = {role: row[role] for role in ROLES if role not in unused}
        written = cells["path"].replace("\\", "/")
        cells["path"] = os.path.normpath(written) if written else ""
        file = File(source.parent, _as_on_disk(source.parent, cells["path"]))
        entries.append(Entry(f"line {row['line']}", file, cells))
    return entries


def _as_on_disk(folder: Path, path: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    if path.isascii() or (folder / path).exists():
        return path
    parts: list[str] = []
    for part in Path(path).parts:
        decomposed = unicodedata.normalize("NFD", part)
        parts.append(decomposed if folder.joinpath(*parts, decomposed).exists() else part)
    return str(Path(*parts))


def _from_tree(source: Path) -> list[Entry]:
    files = [file for file in list_files(source) if file.name.lower().endswith(SUFFIXES)]
    if not files:
        raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
    paths = [unicodedata.normalize("NFC", file.name).split("/") for file in files]
    while all(len(path) > 2 and path[0] == paths[0][0] for path in paths):  # an extra top folder
        paths = [path[1:] for path in paths]
    depths = [len(path) - 1 for path in paths]
    depth = max(sorted(set(depths)), key=depths.count)
    roles = {1: ["label"], 2: ["env", "label"]}.get(depth, [])
    if depth in (2, 3) and all(path[0].lower() in SPLIT_NAMES for path in paths if path[1:]):
        roles = ["split", *roles[1:]] if depth == 2 else ["split", "env", "label"]
    odd = [file.name for file, n in zip(files, depths, strict=True) if n != depth or not roles]
    if odd:
        raise UserError(
            f"{source} must hold all its images as class/image or as domain/class/image. "
            f"Move these, or write a manifest:{listing(odd)}"
        )
    return [
        Entry(file.name, file, dict(zip(roles, path, strict=False), path="/".join(path)))
        for file, path in zip(files, paths, strict=True)
    ]


def check_entries(entries: list[Entry]) -> list[str]:
    """Spell splits in the standard way, and list what is empty, repeated or ambiguous."""
    problems = []
    numbered = {entry.cells.get("split") for entry in entries} == set(SPLIT_NUMBERS)
    splits = SPLIT_NUMBERS if numbered else SPLIT_NAMES
    first: dict[str, Entry] = {}
    spellings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for entry in entries:
        cells = entry.cells
        problems += [f"{entry.place}: the {role} is empty" for role in cells if not cells[role]]
        if cells.get("split"):
            if cells["split"].lower() not in splits:
                problems.append(
                    f"{entry.place}: split '{cells['split']}' is not train, val or test"
                )
            cells["split"] = splits.get(cells["split"].lower(), cells["split"])
        earlier = first.setdefault(os.path.abspath(str(entry.file)), entry)
        if earlier is not entry and cells["path"]:
            how = "in two splits" if earlier.cells.get("split") != cells.get("split") else "twice"
            problems.append(f"{earlier.place} and {entry.place}: {cells['path']} is listed {how}")
        for role in ("label", "env", "attribute"):
            if name := cells.get(role):
                spellings[role, _loosely(name)].setdefault(name, entry.place)
    for (role, _), places in spellings.items():
        if len(places) > 1:
            found = " and ".join(f"'{name}' ({place})" for name, place in places.items())
            problems.append(f"is the {role} {found} the same? Spell it one way, or rename one")
    return problems


def _loosely(name: str) -> str:
    """Equal for names that are probably one: Cat and cat., or 1 and 1.0."""
    words = unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(words))
