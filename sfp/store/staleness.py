"""Notice a replaced image, which Snakemake cannot: a packing rule names only the manifest."""

import os
from collections.abc import Sequence
from pathlib import Path

from sfp.core.files import read_json, write_json

RECORD = "sources.json"


def record_sources(dataset: Path, source: Path, images: Sequence[Path]) -> None:
    paths = [source, *images]
    if source.is_dir():  # a folder's time changes when a file is added to it or removed
        folders = {
            folder for parent in {i.parent for i in images} for folder in (parent / "x").parents
        }
        paths += sorted(folder for folder in folders if folder.is_relative_to(source))
    write_json(dataset / RECORD, {os.path.abspath(path): _stamp(path) for path in paths})


def is_stale(dataset: Path) -> bool:
    """A source that is gone does not count, or deleting raw data would destroy the packed copy."""
    if not (dataset / RECORD).exists():
        return False
    recorded = read_json(dataset / RECORD)
    return any(_stamp(path) not in (None, stamp) for path, stamp in recorded.items())


def _stamp(path: Path | str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"
