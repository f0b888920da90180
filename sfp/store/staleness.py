"""Whether a packed dataset's source has changed. Its rule names only a manifest or a folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from sfp.core.files import content_digest, read_json, stamp, walk, write_json

RECORD, FORMAT = "sources.json", 2
State = Literal["current", "changed", "gone"]


def record_sources(dataset: Path, source: Path, images: Mapping[str, str | None]) -> None:
    """`images` has the digest of each file that was read. Paths stay as they were given, so that
    a project can move.
    """
    digests = {} if source.suffix.lower() == ".zip" else dict(images)
    others = [path for path in _listed(source) if path not in digests]
    files = {
        path: [stamp(path), digests.get(path) or _digest(path)] for path in [*digests, *others]
    }
    write_json(
        dataset / RECORD,
        {"format": FORMAT, "source": str(source), "images": len(digests), "files": files},
        indent=None,
    )


def source_state(dataset: Path) -> State:
    """A source whose images are all gone has not changed: the packed copy is then the only one."""
    if not (dataset / RECORD).exists():
        return "current"
    record = read_json(dataset / RECORD)
    if "format" not in record:
        return _state_by_stamps(record)
    source, files = Path(record["source"]), record["files"]
    now = {path: stamp(path) for path in files}
    images = list(files)[: record["images"]] or list(files)
    gone = not any(now[path] for path in images)
    touched = [path for path in files if now[path] != files[path][0] and (now[path] or not gone)]
    if set(_listed(source)) - set(files) or any(
        _digest(path) != files[path][1] for path in touched
    ):
        return "changed"
    if touched and os.access(dataset, os.W_OK):  # as after a copy; they need not be read again
        files |= {path: [now[path], files[path][1]] for path in touched}
        write_json(dataset / RECORD, record, indent=None)
    return "gone" if gone else "current"


def has_whole_source(dataset: Path) -> bool:
    """Whether packing again would give it back."""
    if not (dataset / RECORD).exists() or source_state(dataset) != "current":
        return False
    record = read_json(dataset / RECORD)
    return all(map(os.path.exists, record["files"] if "format" in record else record))


def keep_as_newest(dataset: Path) -> None:
    """Emptying a folder makes it newer than its dataset, which Snakemake would then rebuild."""
    record = read_json(dataset / RECORD)
    source, made = (
        Path(record.get("source") or next(iter(record))),
        dataset / ".snakemake_timestamp",
    )
    if source.exists() and made.exists() and source.stat().st_mtime > made.stat().st_mtime:
        print(f"note: the images of {source} are gone, so {dataset} is kept as it is")
        made.touch()


def _listed(source: Path) -> list[str]:
    if not source.is_dir():
        return [str(source)]
    return [name if source == Path() else os.path.join(source, name) for name in walk(source)]


def _digest(path: str) -> str | None:
    try:
        return content_digest(Path(path).read_bytes())
    except OSError:
        return None


def _state_by_stamps(recorded: dict[str, Any]) -> State:
    """Format 1 held absolute paths with sizes and times. After a move, packing again tells."""
    source = Path(next(iter(recorded)))
    if not source.exists():
        moved = any(Path(*source.parts[n:]).exists() for n in range(1, len(source.parts)))
        return "changed" if moved else "gone"
    now = {path: found.rpartition(" ")[0] for path in recorded if (found := stamp(path))}
    if not any(map(os.path.isfile, now)):
        return "gone"
    return "changed" if any(recorded[path] != found for path, found in now.items()) else "current"
