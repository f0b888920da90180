"""Finding a source in the user's data_dir, and downloading only what is not there."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from sfp.core.errors import UserError, describe, unknown
from sfp.core.files import digest, is_stray, read_json, write_json
from sfp.data.archives import is_tar, is_zip, unpack_tar
from sfp.data.listing import Listing
from sfp.data.sources.catalog import SOURCES, Download, Source
from sfp.store.weights import backbone_name, local_files, weights_file

CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")  # beside weights
DEEPEST = 3  # levels below data_dir at which a source is looked for
INNER_ZIP = r"[^/]+\.zip"


def fetch(
    name: str,
    data_dir: Path | None,
    results: Path,
    may_download: bool = True,
    addresses: str | Mapping[str, str] | None = None,
) -> None:
    """Record in results/raw/NAME.json which folders and archives hold a source.

    Args:
        name: One of the catalog's `SOURCES`.
        data_dir: The user's own copies, which come before any download. It is never written.
        results: Downloads and unpacked tars go under it.
        may_download: Whether to fetch what is not found.
        addresses: The user's addresses in place of ours. See `with_addresses`.

    Raises:
        UserError: If the source cannot be had, for whatever reason.
    """
    source = with_addresses(name, addresses or {})
    try:
        files = _find_locally(name, source, data_dir, results)
        for wanted in _lacking(source, files):
            path = _download(
                name=name,
                wanted=wanted,
                data_dir=data_dir,
                results=results,
                may_download=may_download,
            )
            container = _readable(path, name, source, results)
            files.add(container)
    except OSError as error:
        raise UserError(f"could not get {name}: {describe(error)}") from None

    still_lacking = _lacking(source, files)
    if still_lacking:
        raise UserError(f"{still_lacking[0].filename} does not hold {name} in a known layout.")
    containers = [str(path) for path in files.containers]
    record = {"data_dir": str(data_dir or ""), "containers": containers}
    write_json(_record(name, results), record)


def fetched(name: str, results: Path) -> Listing:
    """Return the files of a source that `fetch` has recorded."""
    record = _record(name, results)
    recorded_paths = read_json(record)["containers"]
    containers = [Path(path) for path in recorded_paths]
    for path in containers:
        if not path.exists():
            raise UserError(f"{path} has moved. Delete {record} to look for {name} again.")
    return Listing(containers)


def with_addresses(name: str, given: str | Mapping[str, str]) -> Source:
    """Return a source with the user's addresses in place of ours.

    `given` has an address for each file, or is one address: that of the source's only file, or of
    a folder that ends in / and holds them all.
    """
    if name not in SOURCES:
        raise UserError(f"config at sources: {unknown('source', name, SOURCES)}")
    source = SOURCES[name]
    filenames = [wanted.filename for wanted in source.downloads]
    addresses = _by_file(name, given, filenames) if isinstance(given, str) else given
    for filename in addresses:
        if filename not in filenames:
            raise UserError(f"config at sources.{name}: {unknown('file', filename, filenames)}")

    downloads = []
    for wanted in source.downloads:
        address = addresses.get(wanted.filename)
        if address:
            downloads.append(replace(wanted, urls=(address,)))
        else:
            downloads.append(wanted)
    return replace(source, downloads=tuple(downloads))


def _by_file(name: str, address: str, filenames: list[str]) -> dict[str, str]:
    """Return the address of each file, from that of their folder or of the only file."""
    if address.endswith("/"):
        return {filename: address + filename for filename in filenames}
    if len(filenames) > 1:
        raise UserError(
            f"config at sources.{name}: give a folder's address, ending in /, or one for each "
            f"of {', '.join(filenames)}."
        )
    return {filenames[0]: address}


@cache
def is_complete(name: str, data_dir: Path | None, results: Path) -> bool:
    """Return whether `fetch` can do without a download."""
    if _record(name, results).exists():
        return True
    source = SOURCES[name]
    downloaded = results.glob(f"downloads/{name}/[!.]*")
    files = Listing([*_candidates(data_dir, source), *downloaded])
    for archive in _archives_among(files):
        if is_tar(archive.name):  # taken on trust, since opening it is slow
            return True
        if archive.is_file():  # and not inside another zip
            files.add(archive)
    return not _lacking(source, files)


def has_weights(key: str, data_dir: Path | None, results: Path) -> bool:
    """Return whether a backbone's weights can be had without a download."""
    from huggingface_hub import try_to_load_from_cache

    if weights_file(key, results).exists() or local_files(key, data_dir):
        return True
    name, _, revision = backbone_name(key).partition("@")
    repository = name if "/" in name else f"timm/{name}"
    cached = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    return isinstance(cached, str)


def from_hub(name: str, may_download: bool, advice: str) -> Path:
    """Return the folder of OWNER/NAME or OWNER/NAME@COMMIT, with no code and no pickle in it."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    try:
        folder = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=[*CONFIGS, "model*.safetensors*"],
            local_files_only=not may_download,
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(
            f"could not get {name} from huggingface.co ({type(error).__name__}). {advice}"
        ) from None
    return Path(folder)


def _record(name: str, results: Path) -> Path:
    """Return the file in which `fetch` notes where a source lies."""
    return results / "raw" / f"{name}.json"


def _find_locally(name: str, source: Source, data_dir: Path | None, results: Path) -> Listing:
    """Return the source's files in data_dir."""
    candidates = _candidates(data_dir, source)
    files = Listing(path for path in candidates if not _is_archive(path))

    named_archives = set(filter(_is_archive, candidates))
    inner_archives = set(_archives_among(files))
    archives = named_archives | inner_archives
    smallest_first = sorted(archives, key=lambda path: (path.stat().st_size, path))
    for archive in smallest_first:
        if not _lacking(source, files):  # an archive that is not needed can be huge
            break
        container = _readable(
            path=archive,
            name=name,
            source=source,
            results=results,
        )
        files.add(container)
    return files


def _readable(path: Path, name: str, source: Source, results: Path) -> Path:
    """Return a container that can be read in any order: `path`, or the folder of a tar's files."""
    if not is_tar(path.name):
        return path
    status = path.stat()
    version = digest([str(path.resolve()), status.st_size, status.st_mtime_ns])
    unpacked = results / "raw" / f"{name}-{version}"
    if not unpacked.exists():
        patterns = [*source.patterns, *source.enough, INNER_ZIP]
        unpack_tar(path, unpacked, patterns)
    return unpacked


def _download(
    name: str,
    wanted: Download,
    data_dir: Path | None,
    results: Path,
    may_download: bool,
) -> Path:
    """Download one file, or refuse with advice on how to supply it by hand."""
    from sfp.data.sources.download import download

    folder = results / "downloads" / name
    place = data_dir or Path("DATA_DIR")
    advice = (
        f"Put {wanted.filename}, or its unpacked contents, in {place / name}/ "
        f"and run again with --config data_dir={place}"
    )
    is_downloaded = (folder / wanted.filename).exists()
    if not may_download and not is_downloaded:
        raise UserError(f"{wanted.filename} was not found, and download is false.\n{advice}")
    try:
        return download(wanted, folder)
    except UserError as error:
        raise UserError(f"{error}\n{advice}") from None


def _lacking(source: Source, files: Listing) -> list[Download]:
    """Return the downloads that provide something which these files lack."""
    if source.enough and all(map(files.find, source.enough)):
        return []
    lacking = []
    for wanted in source.downloads:
        is_present = all(map(files.find, wanted.provides))
        if not is_present:
            lacking.append(wanted)
    return lacking


def _is_archive(path: Path) -> bool:
    return is_zip(path.name) or is_tar(path.name)


def _archives_among(files: Listing) -> list[Path]:
    archives = []
    for file in files.files:
        if is_zip(file.name) or is_tar(file.name):
            archives.append(Path(str(file)))
    return archives


def _candidates(data_dir: Path | None, source: Source) -> list[Path]:
    """Return the folders and archives named after a source, and its loose files at the top."""
    if data_dir is None:
        return []
    if _is_named_after(data_dir.resolve().name, source):
        return [data_dir]
    return list(_search(data_dir, source, depth=1))


def _search(folder: Path, source: Source, depth: int) -> Iterator[Path]:
    """Yield the candidates below a folder, without looking inside those that are found."""
    can_be_listed = folder.is_dir() and os.access(folder, os.R_OK)
    if depth > DEEPEST or not can_be_listed:
        return
    for path in sorted(folder.iterdir()):
        if is_stray(path.name):
            continue
        is_at_the_top = depth == 1
        if _is_named_after(path.name, source) or (is_at_the_top and _is_loose_file(path, source)):
            yield path
        else:
            yield from _search(path, source, depth + 1)


def _is_named_after(name: str, source: Source) -> bool:
    letters_and_digits = re.sub(r"[^a-z0-9]", "", name.lower())
    return letters_and_digits.startswith(source.aliases)


def _is_loose_file(path: Path, source: Source) -> bool:
    matches = (re.fullmatch(pattern, path.name, re.IGNORECASE) for pattern in source.patterns)
    return any(matches) and path.is_file()
