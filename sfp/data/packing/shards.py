"""A source in several files, such as train-00000-of-00002.parquet, and the split of each."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from sfp.core.errors import UserError, first_few
from sfp.data.listing import File
from sfp.data.packing.columns import assign_roles
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.splits import split_in

NUMBERING = re.compile(r"[-_.]?\d+(-of-\d+.*)?$")
ONE_OF_MANY = re.compile(r"(?P<series>.*?)\d+-of-(?P<count>\d+)")
SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]*)+$", re.IGNORECASE)


def read_shards(
    source: Labelled,
    shards: list[File],
    read_shard: Callable[[File], Reading],
    usual_labels: Sequence[str],
) -> Reading:
    """Return the images of all the shards, with the split that each shard's name gives.

    Args:
        source: The options.
        shards: The files, on disk.
        read_shard: Gives one shard's images, whose columns have no roles yet.
        usual_labels: What the format calls its labels, besides "label".
    """
    if source.label_pattern:
        raise UserError(
            f"--labels-from-names has no effect on {source.path}, whose labels are stored with "
            "its images. Remove it."
        )
    _check_one_dataset(source.path, shards)
    if source.path.is_dir() and not source.excluded:
        _check_none_is_missing(source.path, shards)

    splits = [_split_of(shard.name) for shard in shards]
    are_held_out = split_in(splits[0]) in ("val", "test")
    gives_splits = len(set(splits)) > 1 or are_held_out
    whole = Reading()
    parts = []
    for shard, split in zip(shards, splits, strict=True):
        part = read_shard(shard)
        if gives_splits:
            part.images = part.images.assign(split=split)
        parts.append(part.images)
        whole.notes += [note for note in part.notes if note not in whole.notes]

    images = pd.concat(parts, ignore_index=True)
    if images.empty:
        raise UserError(f"{source.path} has no images.")
    own_columns = list(images.filter(regex=f"^{OTHER}"))
    images[own_columns] = images[own_columns].fillna("")  # where a shard lacks a column
    whole.images = images
    assign_roles(whole, source, usual_labels)

    # Hugging Face calls a dataset's only split "train".
    final_splits = set(whole.images.get("split", ()))
    if final_splits == {"train"}:
        whole.images = whole.images.drop(columns="split")
    return whole


def _split_of(name: str) -> str:
    """Return what a shard's name or folder calls its split. That may be no split that we know."""
    path = PurePosixPath(name)
    stem = SUFFIXES.sub("", path.name)
    series = NUMBERING.sub("", stem)
    for part in (series, *reversed(path.parent.parts)):
        if split_in(part):
            return part
    before_any_number = re.split(r"[-_.]?\d", series)[0]
    return before_any_number or path.parent.name or "shard"


def _check_one_dataset(source: Path, shards: list[File]) -> None:
    """Refuse shards in folders that are not splits: those are other versions of the dataset."""
    homes = set()
    for shard in shards:
        folders = PurePosixPath(shard.name).parent.parts
        split = _split_of(shard.name)
        others = [name for name in folders if name != split and not split_in(name)]
        homes.add("/".join(others))
    if len(homes) > 1:
        names = first_few(sorted(home or "." for home in homes))
        raise UserError(
            f"{source} has shards in several folders ({names}), which may be different datasets. "
            "Give one of them as the source, or leave the others out with --exclude."
        )


def _check_none_is_missing(source: Path, shards: list[File]) -> None:
    """Refuse a series such as train-00000-of-00002 that has another number of files."""
    found = defaultdict(list)
    for shard in shards:
        match = ONE_OF_MANY.match(shard.name)
        if match:
            key = (match["series"], int(match["count"]))
            found[key].append(shard)
    for (series, count), present in found.items():
        if len(present) != count:
            raise UserError(
                f"{source} has {len(present)} of the {count} files {series}*. Get them again."
            )
