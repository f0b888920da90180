"""Writes that happen whole or not at all, versioned JSON, and digests."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError


def digest(value: Any, length: int = 10) -> str:
    """Hash a JSON-like value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def content_digest(raw: bytes) -> str:
    return hashlib.sha1(raw).hexdigest()[:16]


def stamp(path: Path | str) -> str | None:
    """While this stays the same, so has the file. It saves reading one, and decides nothing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_intact(
    folder: Path, names: Iterable[str], recorded: str, compute: Callable[[], str]
) -> bool:
    """Whether `compute` gives the recorded digest. Untouched files are read only once."""
    stamps = [stamp(os.path.join(folder, name)) for name in names]
    memo, state = folder / ".verified", f"{recorded} {stamps}"
    with suppress(OSError):
        if memo.read_text() == state:
            return True
    if compute() != recorded:
        return False
    if sum(int(each.split()[0]) for each in stamps if each) > 2**16:
        with suppress(OSError):  # a folder that cannot be written is read again next time
            memo.write_text(state)
    return True


def is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "@eaDir")


def walk(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link that loops
        return
    for entry in os.scandir(folder):
        if is_stray(entry.name):
            continue
        if entry.is_dir():
            yield from walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name


def write_atomic(path: Path, *parts: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            for part in parts:
                file.write(
                    part.encode(errors="backslashreplace") if isinstance(part, str) else part
                )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a failed write() names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that replaces `path` only if the block succeeds."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            shutil.rmtree(path)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomic(path, json.dumps(value, indent=indent, ensure_ascii=False), "\n")


def read_json(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    try:
        value: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete its folder to rebuild it.") from None
    if newest_format is not None:
        check_format(path, value.get("format"), newest_format)
    return value


def check_format(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} has no format version, so sfp did not write it.")
    if found > newest:
        raise UserError(f"{path} has format {found}; this sfp reads up to {newest}. Upgrade sfp.")
