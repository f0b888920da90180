"""The files that a dataset was packed from, and whether they have changed since.

Their content decides. Sizes and times only save reading a file again.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from sfp.core.files import digest, file_digest, is_intact, read_json, stamp, walk, write_json

RECORD = "sources.json"
FORMAT = 2
MEMO = ".sources.verified"  # so that after a copy the files are read only once

State = Literal["current", "changed", "gone"]


def record_sources(
    dataset: Path, source: Path, images: Mapping[str, str | None], others: Sequence[Path] = ()
) -> None:
    """Record what a dataset was packed from. Paths stay as given, so that a project can move.

    Args:
        dataset: The folder to write the record in.
        source: The manifest, folder or archive that was packed.
        images: The digest of each image file that was read, if it is known. An archive has none.
        others: Further files that it was made from, such as a person's answers.
    """
    other_paths = [str(path) for path in others]
    paths = [*images, *_files_of(source), *other_paths]
    files = {}
    for path in dict.fromkeys(paths):
        stamped = stamp(path)  # before it is read, so that a change meanwhile shows later
        content = images.get(path) or _content_of(path)
        files[path] = [stamped, content]
    record = {
        "format": FORMAT,
        "source": str(source),
        "images": len(images) or len(files) - len(others),  # they come first in `files`
        "files": files,
    }
    write_json(dataset / RECORD, record, indent=None)


def recorded_source(dataset: Path) -> Path:
    """Return the manifest, folder or archive that a dataset was packed from."""
    record = read_json(dataset / RECORD)
    if "format" not in record:  # format 1 lists it first
        return Path(next(iter(record)))
    return Path(record["source"])


def source_state(dataset: Path) -> State:
    """Compare a dataset's source with its record.

    A source whose images are all gone has not changed: the packed copy is then the only one.
    """
    if not (dataset / RECORD).exists():
        return "current"
    record = read_json(dataset / RECORD)
    if "format" not in record:
        return _state_in_format_1(record)

    recorded = record["files"]
    if set(_files_of(Path(record["source"]))) - set(recorded):
        return "changed"

    stamps = {path: stamp(path) for path in recorded}
    images = list(recorded)[: record["images"] or None]
    are_gone = not any(stamps[path] for path in images)
    touched = {}
    for path, (old_stamp, content) in recorded.items():
        went_with_the_images = are_gone and stamps[path] is None
        if stamps[path] != old_stamp and not went_with_the_images:
            touched[path] = content
    if not _still_hold(touched, dataset):
        return "changed"
    return "gone" if are_gone else "current"


def _still_hold(contents: dict[str, str | None], dataset: Path) -> bool:
    """Say whether these files have the contents recorded for them."""

    def today() -> str:
        return digest([_content_of(path) for path in contents])

    paths = map(os.path.abspath, contents)
    return is_intact(dataset, paths, digest(list(contents.values())), today, MEMO)


def has_whole_source(dataset: Path) -> bool:
    """Say whether packing again would give the dataset back."""
    if not (dataset / RECORD).exists() or source_state(dataset) != "current":
        return False
    record = read_json(dataset / RECORD)
    paths = record["files"] if "format" in record else record
    return all(map(os.path.exists, paths))


def _files_of(source: Path) -> list[str]:
    """List the files in a folder, or else the source itself."""
    if not source.is_dir():
        return [str(source)]
    if source == Path():
        return list(walk(source))
    return [os.path.join(source, name) for name in walk(source)]


def _content_of(path: str) -> str | None:
    """Hash a file as `content_digest` would its bytes, or return None if it cannot be read."""
    try:
        return file_digest(Path(path), "sha1")[:16]
    except OSError:
        return None


def _state_in_format_1(recorded: dict[str, Any]) -> State:
    """Compare by sizes and times, which is all that format 1 held of its absolute paths."""
    source = Path(next(iter(recorded)))
    if not source.exists():
        # If the project has moved, some tail of the path is here, and packing again will tell.
        tails = [source.relative_to(parent) for parent in source.parents]
        return "changed" if any(tail.exists() for tail in tails) else "gone"

    sizes_and_times = {}
    for path in recorded:
        if found := stamp(path):
            sizes_and_times[path] = found.rpartition(" ")[0]
    if not any(map(os.path.isfile, sizes_and_times)):
        return "gone"
    differs = any(recorded[path] != found for path, found in sizes_and_times.items())
    return "changed" if differs else "current"
