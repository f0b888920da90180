"""Files in folders and in archives, seen alike."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sfp.core.errors import UserError
from sfp.core.files import digest_if_readable, is_stray, walk
from sfp.data.archives import is_tar, is_zip, read_from_zip, tar_spans, zip_names
from sfp.data.spool import Span


class File(NamedTuple):
    """A file on disk, a member of an archive, or an image inside a file of many."""

    container: Path
    name: str  # inside the container, with forward slashes
    span: Span | None = None  # where its bytes are, unless the container is a folder or a zip

    def __str__(self) -> str:
        folder = str(self.container)  # pathlib would be a tenth of the time that packing takes
        return self.name if folder == "." else os.path.join(folder, self.name)

    def read(self, limit: int = -1) -> bytes:
        """Return its bytes, or only the first `limit` of them."""
        if self.span:
            return self.span.read(limit)
        if self._is_in_zip():
            return read_from_zip(self.container, self.name, limit)
        with open(str(self), "rb") as file:
            return file.read(limit)

    def digest(self) -> str | None:
        """Return a digest of its bytes, or None if it cannot be read."""
        return digest_if_readable(self.read)

    def is_on_disk(self) -> bool:
        """Return whether `str(file)` is a path that any program could open."""
        return not self.span and not self._is_in_zip()

    def _is_in_zip(self) -> bool:
        return is_zip(str(self.container)) and os.path.isfile(self.container)


def list_files(container: Path) -> list[File]:
    """Return the files of a folder, a zip or a tar, sorted, without strays such as .DS_Store.

    Any other file lists as itself.
    """
    if container.is_dir():
        return [File(container, name) for name in sorted(walk(container))]
    if is_zip(container.name):
        members = [File(container, name) for name in sorted(zip_names(container))]
    elif is_tar(container.name):
        spans = tar_spans(container)
        members = [File(container, name, spans[name]) for name in sorted(spans)]
    else:
        return [File(container.parent, container.name)]
    return [file for file in members if not _has_stray_part(file.name)]


def _has_stray_part(path: str) -> bool:
    return any(is_stray(part) for part in path.split("/"))


class Listing:
    """The files of several containers, found by how their paths end, whatever comes before."""

    def __init__(self, containers: Iterable[Path] = ()) -> None:
        self.containers: list[Path] = []
        self.files: list[File] = []
        for container in containers:
            self.add(container)

    def add(self, container: Path) -> None:
        """Take in a container's files. A tar is slow to list, so it counts as one file."""
        self.containers.append(container)
        if is_tar(container.name) and container.is_file():
            self.files.append(File(container.parent, container.name))
        else:
            self.files += list_files(container)

    def find(self, pattern: str) -> dict[str, File]:
        """Return the matching files, by the text that matched. The first container's copy wins."""
        ending = re.compile(rf"(?:^|/)({pattern})$", re.IGNORECASE)
        found: dict[str, File] = {}
        for file in self.files:
            match = ending.search(f"{file.container.name}/{file.name}")
            if match:
                found.setdefault(match[1], file)
        return found

    def one(self, pattern: str) -> File:
        """Return the first file that matches, or raise UserError."""
        found = list(self.find(pattern).values())
        if not found:
            searched = ", ".join(map(str, self.containers))
            raise UserError(f"no file like {pattern} in {searched}")
        return found[0]
