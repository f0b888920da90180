"""Find a source in the user's data_dir, and download only what is not there."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.core.files import digest, is_stray, read_json, write_json
from sfp.data.listing import TAR_SUFFIXES, Listing, unpack_tar
from sfp.data.sources.catalog import SOURCES, Download, Source
from sfp.store.weights import backbone_name, local_files, weights_file

CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")  # beside weights


def fetch(
    name: str,
    data_dir: Path | None,
    results: Path,
    may_download: bool = True,
    addresses: str | Mapping[str, str] | None = None,
) -> None:
    """Record in results/raw/NAME.json which folders and archives hold the source."""
    source, files = with_addresses(name, addresses or {}), Listing()
    patterns = [pattern for wanted in source.downloads for pattern in wanted.provides]

    def add(path: Path) -> None:
        if path.name.lower().endswith(TAR_SUFFIXES):
            stamp = digest([str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns])
            unpacked = results / "raw" / f"{name}-{stamp}"
            if not unpacked.exists():
                unpack_tar(path, unpacked, [*patterns, *source.enough, r"[^/]+\.zip"])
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


def with_addresses(name: str, given: str | Mapping[str, str]) -> Source:
    """The user gives an address for each file, or one that ends in / and holds them all."""
    if name not in SOURCES:
        raise UserError(f"config at sources: {unknown('source', name, SOURCES)}")
    files = [wanted.filename for wanted in SOURCES[name].downloads]
    if isinstance(given, str):
        if files[1:] and not given.endswith("/"):
            raise UserError(
                f"config at sources.{name}: give a folder's address, ending in /, or one for each "
                f"of {', '.join(files)}."
            )
        given = {file: given + file * given.endswith("/") for file in files}
    for file in set(given) - set(files):
        raise UserError(f"config at sources.{name}: {unknown('file', file, files)}")
    downloads = (
        each._replace(urls=(given[each.filename],)) if each.filename in given else each
        for each in SOURCES[name].downloads
    )
    return SOURCES[name]._replace(downloads=tuple(downloads))


@cache
def is_complete(name: str, data_dir: Path | None, results: Path) -> bool:
    """Whether `fetch` can do without a download. A tar is taken on trust: opening it is slow."""
    if (results / "raw" / f"{name}.json").exists():
        return True
    found = [*_candidates(data_dir, SOURCES[name])] if data_dir else []
    found += results.glob(f"downloads/{name}/[!.]*")
    files = Listing(found)
    for path in [Path(str(file)) for file in files.files if _is_archive(Path(file.name))]:
        if not path.name.lower().endswith(".zip"):
            return True
        if path.is_file():  # and not inside another zip
            files.add(path)
    return not _lacking(SOURCES[name], files)


def has_weights(key: str, data_dir: Path | None, results: Path) -> bool:
    """Whether these weights can be had without a download."""
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = backbone_name(key).partition("@")
    repository = name if "/" in name else f"timm/{name}"
    cached = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    is_here = weights_file(key, results).exists() or local_files(key, data_dir)
    return bool(is_here) or isinstance(cached, str)


def fetched(name: str, results: Path) -> Listing:
    record = results / "raw" / f"{name}.json"
    containers = [Path(path) for path in read_json(record)["containers"]]
    for path in containers:
        if not path.exists():
            raise UserError(f"{path} has moved. Delete {record} to look for {name} again.")
    return Listing(containers)


def from_hub(name: str, may_download: bool, advice: str) -> Path:
    """The folder of OWNER/NAME or OWNER/NAME@COMMIT, with no code and no pickle in it."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    wanted = [*CONFIGS, "model*.safetensors*"]
    try:
        options: Any = {"allow_patterns": wanted, "local_files_only": not may_download}
        return Path(snapshot_download(repository, revision=revision or None, **options))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(
            f"could not get {name} from huggingface.co ({type(error).__name__}). {advice}"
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
