"""From the paths in a manifest to files."""

import os
import shlex
import unicodedata
from collections import defaultdict
from itertools import islice, takewhile
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import walk
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.entries import Reading

MOST_SEARCHED = 2_000_000  # files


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
        for path, found in zip(paths, matches, strict=True):
            if found[1:]:
                raise UserError(
                    f"{manifest}: '{path}' could be {' or '.join(found[:3])}. Write whole paths."
                )
        example = next(
            (path, found[0]) for path, found in zip(paths, matches, strict=True) if found
        )
        reading.notes.append("paths are matched by their endings: {} is {}".format(*example))
        return [
            File(folder, (found or [path])[0]) for path, found in zip(paths, matches, strict=True)
        ]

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
        parts = path.split("/")[::-1]
        shared = {name: _alike(parts, own) for own, name in by_name.get(parts[0], ())}
        return [name for name, count in shared.items() if count == max(shared.values())]

    return list(map(best, paths))


def _alike(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _as_on_disk(folder: Path, path: str) -> str:
    """macOS stores an accent apart from its letter, and other systems with it."""
    if path.isascii() or (folder / path).exists():
        return path
    parts: list[str] = []
    for part in Path(path).parts:
        decomposed = unicodedata.normalize("NFD", part)
        parts.append(decomposed if folder.joinpath(*parts, decomposed).exists() else part)
    return str(Path(*parts))
