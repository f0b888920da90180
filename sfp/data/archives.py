"""The members of zip and tar archives. A zip or a plain tar is read in place."""

import gzip
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import new_folder
from sfp.data.spool import Span, spool

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
BROKEN_TAR = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


def is_tar(name: str) -> bool:
    """Return whether a file's name is that of a tar, compressed or not."""
    return name.lower().endswith(TAR_SUFFIXES)


def is_zip(name: str) -> bool:
    """Return whether a file's name is that of a zip."""
    return name.lower().endswith(".zip")


def zip_names(path: Path) -> list[str]:
    """Return the names of a zip's files, with forward slashes."""
    _, members = _open_zip(path)
    return list(members)


def read_from_zip(path: Path, name: str, limit: int = -1) -> bytes:
    """Return a member's bytes, or only the first `limit` of them."""
    archive, members = _open_zip(path)
    if name not in members:
        raise FileNotFoundError(name)
    try:
        with archive.open(members[name]) as member:
            return member.read(limit)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise UserError(f"{path / name} cannot be read ({error}). Get the archive again.") from None


def _open_zip(path: Path) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    # Kept for each process, because forked workers must not share a file position.
    return _open_zip_once(path, os.getpid(), path.stat().st_mtime_ns)


@cache
def _open_zip_once(
    path: Path,
    _process: int,
    _modified: int,
) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip archive. Delete it and get it again.") from None
    files = [member for member in archive.infolist() if not member.is_dir()]
    return archive, {_plain_name(member.filename): member for member in files}


def tar_spans(path: Path) -> dict[str, Span]:
    """Return where each of a tar's files can be read. Those of a compressed tar are spooled."""
    spans: dict[str, Span] = {}
    links: dict[str, str] = {}
    is_compressed = _is_compressed(path)
    try:
        with tarfile.open(path) as tar:
            for member in tar:
                name = _plain_name(member.name)
                if member.islnk() or member.issym():
                    links[name] = _link_target(member)
                elif name in spans:
                    raise UserError(f"{path} holds {name} twice. Make it again with one of them.")
                elif member.isfile() and (is_compressed or member.issparse()):
                    spans[name] = spool(tar.extractfile(member) or b"")
                elif member.isfile():
                    spans[name] = Span(str(path), member.offset_data, member.size)
            _check_end(tar)
    except BROKEN_TAR:
        raise _not_whole(path) from None

    for name, target in links.items():
        if target not in spans:
            raise UserError(
                f"{path}: {name} is a link to {target}, which is not one of its files. Make the "
                "archive again with tar --dereference."
            )
        spans[name] = spans[target]
    return spans


def _is_compressed(path: Path) -> bool:
    try:
        tarfile.open(path, "r:").close()
    except tarfile.ReadError:
        return True
    return False


def _check_end(tar: tarfile.TarFile) -> None:
    """Raise if the closing zeros are missing. tarfile takes a cut between files for the end."""
    stream = tar.fileobj
    assert stream is not None
    if stream.tell() < tar.offset + tarfile.BLOCKSIZE:
        raise EOFError
    while rest := stream.read(2**20):  # reading to the end also verifies a gzip's checksum
        if rest.strip(b"\0"):
            raise EOFError


def _link_target(member: tarfile.TarInfo) -> str:
    if member.islnk():
        return _plain_name(member.linkname)
    link_folder = posixpath.dirname(member.name)
    return _plain_name(posixpath.join(link_folder, member.linkname))


def _plain_name(name: str) -> str:
    """Return a member's name with forward slashes, and with no ./ or / in front."""
    relative = name.replace("\\", "/").lstrip("/")
    as_if_whole = posixpath.normpath(f"/{relative}")  # so that .. cannot lead above the top
    return as_if_whole.removeprefix("/")


def unpack_tar(archive: Path, folder: Path, patterns: Iterable[str]) -> None:
    """Unpack the files whose paths end like one of the patterns, all or none.

    A wanted path or link that leads outside the folder is refused.
    """
    print(f"unpacking {archive}", flush=True)
    any_pattern = "|".join(patterns)
    wanted = re.compile(rf"(?:^|/)(?:{any_pattern})$", re.IGNORECASE)

    def if_wanted(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        # The name comes first: checking a path asks the file system about each of its folders,
        # and Places365 has 1.8 million members of which we want 3%.
        if not wanted.search(member.name):
            return None
        return tarfile.data_filter(member, destination)

    try:
        with new_folder(folder) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch, filter=if_wanted)
    except tarfile.FilterError as error:
        raise UserError(f"{archive} is unsafe and was not unpacked: {error}") from None
    except BROKEN_TAR:
        raise _not_whole(archive) from None


def _not_whole(archive: Path) -> UserError:
    return UserError(f"{archive} is not a whole archive. Delete it and get it again.")
