"""What every builder gives, and the steps that several of them share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.images import load_all, load_square
from sfp.data.listing import File
from sfp.store.datasets import SPLITS, Meta


@dataclass(frozen=True)
class Built:
    """A dataset that is ready to be written. Its images may be made only as they are asked for."""

    images: Iterable[np.ndarray]
    index: pd.DataFrame  # with a column `file`, if the images come from photographs
    meta: Meta


def count_caveats(name: str, found: Sequence[object], published: Sequence[object]) -> list[str]:
    """Return the caveat for data that are not the dataset whose name they carry, or none."""
    found = list(found)
    published = list(published)
    if found == published:
        return []
    print(f"warning: {name} has the counts {found}; published: {published}.")
    print("After mending the raw data, rebuild with: snakemake STUDY --forcerun fetch", flush=True)
    return [f"Miniature or altered data, not the published {name}"]


def group_counts(index: pd.DataFrame) -> list[list[int]]:
    """Count the images of two classes and two attributes: by split, then by `two_by_two` group."""
    groups = two_by_two(index)
    counts = []
    for name in SPLITS:
        in_split = groups[index["split"] == name]
        counts.append(np.bincount(in_split, minlength=4).tolist())
    return counts


def two_by_two(index: pd.DataFrame) -> np.ndarray:
    """Return each row's group, as 2 x label + attribute."""
    return np.asarray(2 * index["label"] + index["attribute"])


def files_named(names: pd.Series, found: dict[str, File], dataset: str) -> list[File]:
    """Return the file of each name that a dataset's list gives. All must be there."""
    missing = [name for name in names if name not in found]
    if missing:
        raise UserError(f"{dataset} lists images that are absent. Get it again:{listing(missing)}")
    return [found[name] for name in names]


def with_images(index: pd.DataFrame, meta: Meta, size: int, workers: int) -> Built:
    """Complete a dataset whose index has a `file` in each row."""
    files = list(index["file"])
    load = partial(load_square, size=size, fit=meta.fit)
    images = load_all(load, files, workers)
    paths = [file.name for file in files]
    return Built(images, index.assign(path=paths), meta)
