"""Any source as one checked list of labelled images. This file only chooses the reader."""

from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from sfp.core.errors import UserError, first_few
from sfp.data.archives import is_tar, is_zip
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File, list_files
from sfp.data.packing import beside, webdataset
from sfp.data.packing.arrays import read_arrays
from sfp.data.packing.checks import check_reading
from sfp.data.packing.columns import assign_roles
from sfp.data.packing.manifest import read_manifest
from sfp.data.packing.parquet import is_parquet, read_parquet
from sfp.data.packing.reading import Labelled, Reading
from sfp.data.packing.splits import split_in
from sfp.data.packing.tree import read_tree

FEW_PICTURES = 10  # so few, in one folder beside shards, only illustrate a README

WRITE_IMAGES = "Write its images as image files, in a folder for each class."
UNPACK = "Unpack it, and give the folder."
ADVICE_BY_SUFFIX = {
    ".arrow": "Save each split with Hugging Face's to_parquet().",
    ".npy": "Save images and labels in one file: np.savez(FILE, images=..., labels=...).",
    **dict.fromkeys((".7z", ".rar", ".zst", ".gz", ".bz2", ".xz"), UNPACK),
    **dict.fromkeys((".h5", ".hdf5", ".mat", ".tfrecord", ".tfrecords", ".mdb"), WRITE_IMAGES),
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth"), f"Pickles are never loaded. {WRITE_IMAGES}"
    ),
}


def read_source(source: Labelled) -> Reading:
    """Return the source's images, sorted by path so that the order of its rows changes nothing."""
    path = source.path
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a manifest or a folder of images.")
    if path.is_dir() or is_zip(path.name) or is_tar(path.name):
        reading = _read_container(source)
    else:
        reading = _read_single_file(source)
    reading.images = reading.images.sort_values("path", kind="stable", ignore_index=True)
    check_reading(path, reading)
    return reading


def _read_single_file(source: Labelled) -> Reading:
    path = source.path
    suffix = path.suffix.lower()
    file = File(path.parent, path.name)
    if suffix in ADVICE_BY_SUFFIX:
        raise UserError(f"{path} is in a format that is not read. {ADVICE_BY_SUFFIX[suffix]}")
    if is_image(path.name):
        raise UserError(f"{path} is one image. Give a manifest or a folder of images.")
    if source.excluded:
        raise UserError(f"--exclude has no effect, since {path} is no folder. Remove it.")

    if suffix == ".npz":
        return read_arrays(source)
    if is_parquet(path.name):
        return read_parquet(source, [file])
    if source.label_pattern:
        raise UserError(f"{path} is a manifest, and labels are taken from names only in a folder.")
    reading = read_manifest(file, source)
    assign_roles(reading, source)
    return reading


def _read_container(source: Labelled) -> Reading:
    """Read a folder or an archive, and say which of its files were not used."""
    everything = list_files(source.path)
    files = _without_excluded(source, everything)
    images = [file for file in files if is_image(file.name)]

    shards = _shards_among(files, images)
    if shards:
        is_webdataset = is_tar(shards[0].name)
        read = webdataset.read_webdataset if is_webdataset else read_parquet
        reading = read(source, shards)
        others = [file for file in files if file not in shards]
        _note_left_out(reading, others, wanted="shards")
    elif _is_one_shard(source, files, images):
        shard = File(source.path.parent, source.path.name)
        reading = webdataset.read_webdataset(source, [shard], members=files)
    else:
        reading = _read_images(source, files, images)

    excluded_count = len(everything) - len(files)
    if excluded_count:
        reading.notes.append(f"--exclude left out {excluded_count:,} files")
    return reading


def _read_images(source: Labelled, files: list[File], images: list[File]) -> Reading:
    """Read image files, by the tables beside them or else by their paths."""
    if not images:
        raise _no_images(source.path, files)
    tables = beside.tables_about(images, files)
    flags = _flags_for_tables(source)

    wants_table = bool(flags) or not _has_class_folders(images)
    if tables and wants_table and not source.label_pattern:
        if source.root and not source.path.is_dir():
            raise UserError(f"--root has no effect, since {source.path} holds its images.")
        reading = beside.read_tables(source, tables, files)
        is_excluded = [_is_excluded(file.name, source) for file in reading.images["file"]]
        excluded_rows = reading.images.index[is_excluded]
        reading.images = reading.images.drop(index=excluded_rows)
        return reading

    if flags:
        why = "labels come from names" if tables else f"no table in {source.path} lists its images"
        raise UserError(
            f"{flags[0]} has no effect, since {why}. Remove it, or give a manifest as the source."
        )
    reading = read_tree(source, images)
    beside.refuse_overlooked(
        source=source,
        tables=tables,
        files=files,
        tree=reading,
    )
    others = [file for file in files if not is_image(file.name)]
    _note_left_out(reading, others, wanted="images")
    return reading


def _flags_for_tables(source: Labelled) -> list[str]:
    """Return the options that were given, of those that only a table has a use for."""
    flags = [f"--{role}-column" for role in source.columns]
    if source.ignored_columns:
        flags.append("--ignore-column")
    if source.root:
        flags.append("--root")
    return flags


def _without_excluded(source: Labelled, files: list[File]) -> list[File]:
    for glob in source.excluded:
        if not any(_matches(file.name, glob) for file in files):
            raise UserError(f"--exclude {glob} matches no file in {source.path}.")
    return [file for file in files if not _is_excluded(file.name, source)]


def _is_excluded(name: str, source: Labelled) -> bool:
    return any(_matches(name, glob) for glob in source.excluded)


def _matches(name: str, glob: str) -> bool:
    """Return whether a glob matches a file, or a folder above it, at any depth."""
    between_slashes = f"*/{glob.strip('/')}/*"
    return name == glob or fnmatchcase(f"/{name}/", between_slashes)


def _homes(images: list[File]) -> set[str]:
    """Return the names of the folders that directly hold images."""
    folders = {file.name.rpartition("/")[0] for file in images}
    return {PurePosixPath(folder).name for folder in folders}


def _has_class_folders(images: list[File]) -> bool:
    homes = _homes(images)
    return len(homes) > 1 and not all(map(split_in, homes))


def _shards_among(files: list[File], images: list[File]) -> list[File]:
    """Return a folder's tars or else its Parquet files, unless it is a folder of images."""
    if len(images) >= FEW_PICTURES or len(_homes(images)) > 1:
        return []
    on_disk = [file for file in files if file.is_on_disk()]
    parquet = [file for file in on_disk if is_parquet(file.name)]
    tars = [file for file in on_disk if is_tar(file.name)]
    return tars or parquet  # beside tars, Parquet is their index


def _is_one_shard(source: Labelled, files: list[File], images: list[File]) -> bool:
    """Return whether a tar is WebDataset. Class folders with captions in them are not."""
    if not is_tar(source.path.name) or source.label_pattern:
        return False
    if not webdataset.has_samples(files):
        return False
    if webdataset.has_class_files(files):
        return True
    wants_fields = bool(source.columns) or not _has_class_folders(images)
    return wants_fields and not beside.tables_about(images, files)


def _no_images(source: Path, files: list[File]) -> UserError:
    """Return the refusal of a source without images, with advice on what it has instead."""
    message = f"{source} holds no images ({', '.join(SUFFIXES)})."
    for file in files:
        suffix = PurePosixPath(file.name).suffix.lower()
        could_be_a_source = suffix in (".npz", ".zip") or is_parquet(file.name) or is_tar(file.name)
        if could_be_a_source:
            advice = "Give that as the source." if file.is_on_disk() else UNPACK
            return UserError(f"{message} It has {file.name}. {advice}")
        if suffix in ADVICE_BY_SUFFIX:
            return UserError(f"{message} It has {file.name}. {ADVICE_BY_SUFFIX[suffix]}")
    return UserError(message)


def _note_left_out(reading: Reading, files: list[File], wanted: str) -> None:
    if not files:
        return
    kinds = Counter(PurePosixPath(file.name).suffix or file.name for file in files)
    examples = first_few(list(kinds), most=8)
    first = files[0]
    reading.notes.append(
        f"left out {len(files):,} files that are not {wanted} ({examples}), such as {first.name}"
    )
