"""Finding the files that a table lists."""

import os
import posixpath
import shlex
import unicodedata
from collections import defaultdict
from itertools import islice
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import walk
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.reading import Reading
from sfp.data.packing.split_paths import shared_length

MOST_SEARCHED = 2_000_000  # files


def find_on_disk(
    table: File,
    paths: list[str],
    table_folder: Path,
    root: Path | None,
    reading: Reading,
) -> list[File]:
    """Return the file of each path, which starts at `root` or else beside the table.

    If none is there, the paths are matched by their endings. That is done only where the user
    gave a root, or the paths are bare ids: otherwise they might be another folder's images.
    """
    if root and not root.is_dir():
        raise UserError(f"the root {root} is not a folder.")
    folder = root or table_folder
    listed = [path for path in paths if path]
    names = [_as_on_disk(folder, path) for path in paths]
    some_exist = any((folder / name).is_file() for name in names)
    if some_exist or not listed:
        if root and all(map(os.path.isabs, listed)):
            raise UserError(f"--root has no effect, since {table} has whole paths. Remove it.")
        return [File(folder, name) for name in names]

    names = _found_by_endings(
        table=table,
        paths=paths,
        folder=folder,
        has_root=bool(root),
        reading=reading,
    )
    return [File(folder, name) for name in names]


def _found_by_endings(
    table: File,
    paths: list[str],
    folder: Path,
    has_root: bool,
    reading: Reading,
) -> list[str]:
    """Return the image in `folder` that ends like each path, where none exists as written."""
    searched = islice(walk(folder), MOST_SEARCHED)
    on_disk = [name for name in searched if is_image(name)]
    first_path = next(path for path in paths if path)
    has_suffixes = is_image(first_path)
    matches = _by_ending(on_disk, paths, has_suffixes)
    may_match_endings = has_root or not has_suffixes
    if not any(matches) or not may_match_endings:
        advice = _advice(folder, matches, has_root)
        raise UserError(
            f"{table}: no image was found, since none of its paths exists. The first is "
            f"{os.path.join(folder, first_path)}\n{advice}"
        )

    names = _only_matches(table, paths, matches)
    row = next(row for row, found in enumerate(matches) if found)
    reading.notes.append(f"paths are matched by their endings: {paths[row]} is {names[row]}")
    return names


def find_in_archive(table: File, paths: list[str], archive: list[File]) -> list[File]:
    """Return the member that each path names: the one beside the table, or that ends like it."""
    members = {file.name: file for file in archive if is_image(file.name)}
    folder = posixpath.dirname(table.name)
    names = [posixpath.normpath(posixpath.join(folder, path)) for path in paths]
    if not all(name in members for name in names):
        some_exist = any(name in members for name in names)
        has_suffixes = any(map(is_image, paths))
        matches = _by_ending(list(members), names, has_suffixes)
        if some_exist:  # then only the accents can be written another way
            pairs = zip(names, matches, strict=True)
            matches = [_same_text(name, found) for name, found in pairs]
        names = _only_matches(table, names, matches)
    return [members.get(name, File(table.container, name)) for name in names]


def _same_text(name: str, candidates: list[str]) -> list[str]:
    return [other for other in candidates if _composed(other) == _composed(name)]


def _advice(folder: Path, matches: list[list[str]], has_root: bool) -> str:
    """Return what to do about a table none of whose paths exists."""
    found_files = [folder / found[0] for found in matches if found]
    if found_files:
        homes = [str(file.parent) for file in found_files]
        root = os.path.commonpath(homes) or "."
        return f"They seem to be elsewhere: add --root {shlex.quote(root)}"
    advice = "Replace the prefix of each path with where the files are now"
    return advice if has_root else f"{advice}, or name their folder with --root"


def _only_matches(table: File, paths: list[str], matches: list[list[str]]) -> list[str]:
    """Return each path's one match. A path with none stays, to be reported as missing."""
    names = []
    for path, found in zip(paths, matches, strict=True):
        if len(found) > 1:
            others = " or ".join(found[:3])
            raise UserError(f"{table}: '{path}' could be {others}. Write whole paths.")
        names.append(found[0] if found else path)
    return names


def _by_ending(files: list[str], paths: list[str], has_suffixes: bool) -> list[list[str]]:
    """Return, for each path, the files that share its name and the most folders above that."""
    candidates = defaultdict(list)
    for file in files:
        compared = file if has_suffixes else file.rpartition(".")[0]
        parts = _from_the_end(compared)
        name = parts[0]
        candidates[name].append((file, parts))

    matches = []
    for path in paths:
        wanted = _from_the_end(path)
        namesakes = candidates.get(wanted[0], ())
        shared = {file: shared_length([wanted, parts]) for file, parts in namesakes}
        most = max(shared.values(), default=0)
        matches.append([file for file, count in shared.items() if count == most])
    return matches


def _from_the_end(path: str) -> list[str]:
    return _composed(path).split("/")[::-1]


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _as_on_disk(folder: Path, path: str) -> str:
    """Return a path as the disk spells it. macOS stores an accent apart from its letter."""
    if path.isascii() or (folder / path).exists():
        return path
    found = Path()
    for part in Path(path).parts:
        decomposed = unicodedata.normalize("NFD", part)
        is_stored_apart = (folder / found / decomposed).exists()
        found /= decomposed if is_stored_apart else part
    return str(found)
