"""Files in folders and zip archives, seen alike. A zip is read in place, never unpacked."""

import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sfp.core.errors import UserError
from sfp.core.files import digest_if_readable, is_stray, new_folder, walk

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class File(NamedTuple):
    container: Path  # a folder or a zip
    name: str  # inside it, with forward slashes

    def __str__(self) -> str:
        folder = str(self.container)  # pathlib would be a tenth of the time that packing takes
        return self.name if folder == "." else os.path.join(folder, self.name)

    def read(self) -> bytes:
        if not os.path.isfile(self.container):
            with open(str(self), "rb") as file:
                return file.read()
        archive, members = _open_zip(self.container)
        try:
            return archive.read(members[self.name])
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"{self} cannot be read ({error}). Get the archive again.") from None

    def digest(self) -> str | None:
        """Of its contents; None if it cannot be read."""
        return digest_if_readable(self.read)


def _open_zip(path: Path) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    # Keyed by process, because forked workers must not share a file position.
    return _cached_zip(path, os.getpid(), path.stat().st_mtime_ns)


@cache
def _cached_zip(path: Path, *_: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip archive. Delete it and get it again.") from None
    files = (member for member in archive.infolist() if not member.is_dir())
    return archive, {member.filename.replace("\\", "/"): member for member in files}


def list_files(container: Path) -> list[File]:
    """Sorted, without stray files. A file that is not a zip lists as itself."""
    names: Iterable[str]
    if container.is_dir():
        names = walk(container)
    elif container.suffix.lower() == ".zip":
        members = _open_zip(container)[1]
        names = (name for name in members if not any(map(is_stray, name.split("/"))))
    else:
        return [File(container.parent, container.name)]
    return [File(container, name) for name in sorted(names)]


class Listing:
    """The files of several containers, found by how their paths end, whatever comes before."""

    def __init__(self, containers: Iterable[Path] = ()) -> None:
        self.containers: list[Path] = []
        self.files: list[File] = []
        for container in containers:
            self.add(container)

    def add(self, container: Path) -> None:
        self.containers.append(container)
        self.files += list_files(container)

    def find(self, pattern: str) -> dict[str, File]:
        """Matching files by the matched text. Of two copies, the first container's wins."""
        ending = re.compile(rf"(?:^|/)({pattern})$", re.IGNORECASE)
        found: dict[str, File] = {}
        for file in self.files:
            if match := ending.search(f"{file.container.name}/{file.name}"):
                found.setdefault(match[1], file)
        return found

    def one(self, pattern: str) -> File:
        for file in self.find(pattern).values():
            return file
        raise UserError(f"no file like {pattern} in {', '.join(map(str, self.containers))}")


def unpack_tar(archive: Path, folder: Path, patterns: Iterable[str]) -> None:
    """Unpack the matching files, all or none. Paths and links that lead outside are refused."""
    print(f"unpacking {archive}", flush=True)
    wanted = re.compile(rf"(?:^|/)(?:{'|'.join(patterns)})$", re.IGNORECASE)

    def only_wanted(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        safe = tarfile.data_filter(member, path)
        return safe if wanted.search(member.name) else None

    try:
        with new_folder(folder) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch, filter=only_wanted)
    except tarfile.FilterError as error:
        raise UserError(f"{archive} is unsafe and was not unpacked: {error}") from None
    except (tarfile.TarError, EOFError, zlib.error):
        raise UserError(f"{archive} is not a whole archive. Delete it and get it again.") from None
