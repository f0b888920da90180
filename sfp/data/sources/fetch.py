"""Find a source in the user's data_dir, and download only what is not there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import digest, is_stray, read_json, write_atomic, write_json
from sfp.data.listing import TAR_SUFFIXES, Listing, unpack_tar
from sfp.data.sources.catalog import SOURCES, Download, Source
from sfp.specs.model import is_hub_name


def fetch(name: str, data_dir: Path | None, results: Path, may_download: bool = True) -> None:
    """Record in results/raw/NAME.json which folders and archives hold the source."""
    source = SOURCES[name]
    files = Listing()

    def add(path: Path) -> None:
        if path.name.lower().endswith(TAR_SUFFIXES):
            stamp = digest([str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns])
            unpacked = results / "raw" / f"{name}-{stamp}"
            if not unpacked.exists():
                unpack_tar(path, unpacked, [*source.patterns, r"[^/]+\.zip"])
            path = unpacked
        files.add(path)

    # Archives are opened only while something is lacking: an unneeded one can be huge.
    candidates = list(_candidates(data_dir, source)) if data_dir else []
    for path in candidates:
        if not _is_archive(path):
            add(path)
    archives = {Path(str(file)) for file in files.files if _is_archive(Path(file.name))}
    archives.update(filter(_is_archive, candidates))
    for path in sorted(archives, key=lambda path: (path.stat().st_size, path)):
        if _lacking(source, files):
            add(path)
    for wanted in _lacking(source, files):
        add(_download(name, wanted, data_dir, results, may_download))
    for wanted in _lacking(source, files):
        raise UserError(f"{wanted.filename} does not hold {name} in a known layout.")
    record = {"data_dir": str(data_dir or ""), "containers": list(map(str, files.containers))}
    write_json(results / "raw" / f"{name}.json", record)


def is_at_hand(name: str, data_dir: Path | None, results: Path) -> bool:
    """A quick look, which opens no archive."""
    known = (results / "raw" / f"{name}.json").exists()
    return known or bool(data_dir and next(_candidates(data_dir, SOURCES[name]), None))


def fetched(name: str, results: Path) -> Listing:
    record = results / "raw" / f"{name}.json"
    containers = [Path(path) for path in read_json(record)["containers"]]
    for path in containers:
        if not path.exists():
            raise UserError(f"{path} has moved. Delete {record} to look for {name} again.")
    return Listing(containers)


def fetch_weights(
    origin: str, target: Path, data_dir: Path | None, may_download: bool = True
) -> None:
    path = Path(origin)
    if is_hub_name(origin):
        path = (data_dir or Path("DATA_DIR")) / f"{origin}.safetensors"
        if not path.is_file():
            path = _from_hub(origin, path, may_download)
    write_atomic(target, path.read_bytes())


def _from_hub(tag: str, place: Path, may_download: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        offline = not may_download
        return Path(hf_hub_download(f"timm/{tag}", "model.safetensors", local_files_only=offline))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(
            f"could not get timm/{tag} from huggingface.co ({type(error).__name__}). "
            f"Save its model.safetensors as {place}, and pass --config data_dir={place.parent}"
        ) from None


def _download(
    name: str, wanted: Download, data_dir: Path | None, results: Path, may_download: bool
) -> Path:
    from sfp.data.sources.download import download

    folder = results / "downloads" / name
    try:
        if not may_download and not (folder / wanted.filename).exists():
            raise UserError(f"{wanted.filename} was not found, and download is false.")
        return download(wanted, folder)
    except UserError as error:
        place = data_dir or Path("DATA_DIR")
        raise UserError(
            f"{error}\nPut {wanted.filename}, or its unpacked contents, in {place / name}/ "
            f"and run again with --config data_dir={place}"
        ) from None


def _lacking(source: Source, files: Listing) -> list[Download]:
    if source.enough and all(map(files.find, source.enough)):
        return []
    return [wanted for wanted in source.downloads if not all(map(files.find, wanted.provides))]


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *TAR_SUFFIXES))


def _candidates(path: Path, source: Source, depth: int = 3) -> Iterator[Path]:
    """Folders and archives named after the source, and its loose files at the top."""
    name = path.resolve().name if depth == 3 else path.name
    if re.sub(r"[^a-z0-9]", "", name.lower()).startswith(source.aliases):
        yield path
    elif path.is_file():
        patterns = (pattern for wanted in source.downloads for pattern in wanted.provides)
        if depth == 2 and any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in patterns):
            yield path
    elif depth and path.is_dir() and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not is_stray(child.name):
                yield from _candidates(child, source, depth - 1)
