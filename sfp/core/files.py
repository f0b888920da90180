"""Files: those that ship with the code, writes that happen whole or not at all, and digests."""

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
_PACKAGE = Path(__file__).parent.parent
# A wheel carries them inside the package; in a clone they are at the top.
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def digest(value: Any, length: int = 10) -> str:
    """Hash a JSON-like value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def content_digest(raw: bytes) -> str:
    return hashlib.sha1(raw).hexdigest()[:16]


def digest_if_readable(read: Callable[[], bytes]) -> str | None:
    with suppress(OSError):
        return content_digest(read())
    return None


def stamp(path: Path | str) -> str | None:
    """While this stays the same, so has the file. It saves reading one, and decides nothing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_intact(
    folder: Path,
    names: Iterable[str],
    recorded: str,
    compute: Callable[[], str],
    memo_name: str = ".verified",
) -> bool:
    """Whether `compute` gives the recorded digest. Untouched files are read only once."""
    stamps = [stamp(os.path.join(folder, name)) for name in names]
    memo, state = folder / memo_name, f"{recorded} {stamps}".encode()
    with suppress(OSError):
        if memo.read_bytes() == state:
            return True
    try:
        if compute() != recorded:
            return False
    except FileNotFoundError:
        return False
    if sum(int(each.split()[0]) for each in stamps if each) > 2**16:
        with suppress(OSError):  # a folder that cannot be written is read again next time
            memo.write_bytes(state)
    return True


def decode(raw: bytes) -> str | None:
    """Bytes as text, or None if they are not text."""
    from charset_normalizer import from_bytes

    best = from_bytes(raw, cp_isolation=ENCODINGS, threshold=1, language_threshold=1).best()
    return None if best is None else str(best)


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


def record_in(path: Path, newest_format: int | None = None) -> dict[str, Any]:
    """Empty if it is absent or damaged, so that what it describes is made again."""
    try:
        return read_json(path, newest_format)
    except (OSError, UserError):
        return {}


def check_format(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} has no format version, so sfp did not write it.")
    if found > newest:
        raise UserError(f"{path} has format {found}; this sfp reads up to {newest}. Upgrade sfp.")


def workflow() -> str:
    """The rules, for a Snakefile to include."""
    return str(ROOT / "workflow" / "rules" / "all.smk")
