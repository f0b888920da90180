"""Files: those that ship with the code, digests, and writes that happen whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError

# What editors and spreadsheets write. Windows-1252 is Excel's plain "CSV" in Western locales.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
STRAY_NAMES = ("__MACOSX", "Thumbs.db", "@eaDir")
WORTH_A_MEMO_BYTES = 2**16  # less than this is read as quickly as a memo is
_keeps_memos = True

# A wheel carries the workflow and the studies inside the package. A clone has them at its top.
_PACKAGE = Path(__file__).parent.parent
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def workflow() -> str:
    """Return the path of the package's rules, for a Snakefile to include."""
    return str(ROOT / "workflow" / "rules" / "all.smk")


# Digests


def digest(value: object, length: int = 10) -> str:
    """Hash a JSON-like value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    """Hash a file, without holding it in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def content_digest(raw: bytes) -> str:
    """Hash bytes quickly, to tell files or images apart."""
    return hashlib.sha1(raw).hexdigest()[:16]


def digest_if_readable(read: Callable[[], bytes]) -> str | None:
    """Hash what `read` returns, or return None if it cannot be read."""
    try:
        return content_digest(read())
    except OSError:
        return None


def stamp(path: Path | str) -> str | None:
    """Return a file's size and times, or None. While they stay the same, so has the file.

    A stamp only saves reading a file again. A changed one decides nothing.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def keep_no_memos() -> None:
    """Stop `is_intact` from writing anything in this process, as a dry run must."""
    global _keeps_memos
    _keeps_memos = False


def is_intact(
    folder: Path,
    names: Iterable[str],
    recorded: str,
    compute: Callable[[], str],
    memo_name: str = ".verified",
) -> bool:
    """Return whether `compute` gives the recorded digest of the named files in a folder.

    A memo in the folder holds their stamps, so that untouched files are read only once.
    """
    stamps = [stamp(os.path.join(folder, name)) for name in names]
    memo = folder / memo_name
    state = f"{recorded} {stamps}".encode()
    with suppress(OSError):
        if memo.read_bytes() == state:
            return True
    try:
        if compute() != recorded:
            return False
    except FileNotFoundError:
        return False
    sizes = [int(each.split()[0]) for each in stamps if each]
    if _keeps_memos and sum(sizes) > WORTH_A_MEMO_BYTES:
        with suppress(OSError):  # a folder that cannot be written is read again next time
            memo.write_bytes(state)
    return True


# Reading what users bring


def decode(raw: bytes) -> str | None:
    """Return bytes as text, or None if they are not text."""
    from charset_normalizer import from_bytes

    best = from_bytes(raw, cp_isolation=ENCODINGS, threshold=1, language_threshold=1).best()
    return None if best is None else str(best)


def is_stray(name: str) -> bool:
    """Return whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name in STRAY_NAMES


def walk(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the relative path of each file under a folder, following links and skipping strays."""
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


# Writing whole or not at all


def _partial(path: Path) -> Path:
    """Return the hidden name under which this process writes what will become `path`."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def write_atomic(path: Path, *parts: bytes | str) -> None:
    """Write the parts one after another, replacing `path` only once all are on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            for part in parts:
                raw = part.encode(errors="backslashreplace") if isinstance(part, str) else part
                file.write(raw)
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
    partial = _partial(path)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            shutil.rmtree(path)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


# Our own records


def write_json(path: Path, value: object, indent: int | None = 1) -> None:
    """Write a value as JSON, whole or not at all."""
    write_atomic(path, json.dumps(value, indent=indent, ensure_ascii=False), "\n")


def read_json(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    """Read a record. Given `newest_format`, refuse one that a later version wrote."""
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete its folder to rebuild it.") from None
    if newest_format is not None:
        check_format(path, record.get("format"), newest_format)
    return record


def record_in(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    """Read a record, or nothing if it is absent or damaged, so that its subject is made again."""
    try:
        return read_json(path, newest_format)
    except (OSError, UserError):
        return {}


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a file whose format version is missing, or newer than this package reads."""
    if not isinstance(found, int):
        raise UserError(f"{path} has no format version, so sfp did not write it.")
    if found > newest:
        raise UserError(f"{path} has format {found}; this sfp reads up to {newest}. Upgrade sfp.")
