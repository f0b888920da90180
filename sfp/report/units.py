"""Which images count as one in an interval: an image and its copies, or one subject's images."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from sfp.core.files import record_in, write_json
from sfp.report.groupings import group_names, stored_groupings
from sfp.store.datasets import SPLITS, Dataset

OVERLAP_KEYS = ["split", "by", "group"]


def identical_rows(data: Dataset, results: Path) -> list[list[int]]:
    """Return the sets of rows with the same pixels. That reads every image, so they are kept."""
    digest = data.meta.digest[:16]
    path = results / "cards" / f"identical-{digest}.json"
    if not record_in(path):
        rows_by_content = defaultdict(list)
        for row, image in enumerate(np.asarray(data.images)):
            content = hashlib.sha1(image.tobytes()).digest()
            rows_by_content[content].append(row)
        repeated = [rows for rows in rows_by_content.values() if len(rows) > 1]
        write_json(path, {"rows": repeated})
    return list(record_in(path)["rows"])


def units_of(data: Dataset, identical: list[list[int]]) -> np.ndarray:
    """Return a number for each row, which copies share, as do one subject's images."""
    contents = np.arange(len(data.index))
    for rows in identical:
        contents[rows] = rows[0]
    subjects = data.file_column("subject")
    if subjects is None:
        return joined(contents)
    return joined(contents, subjects)


def joined(*keys: Any) -> np.ndarray:
    """Return a number for each image, equal for any two that a chain of equal keys links."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    count = len(keys[0])
    all_images = np.arange(count)
    images = np.tile(all_images, len(keys))
    firsts = np.concatenate([_first_alike(key) for key in keys])
    ones = np.ones(len(images))
    links = coo_array((ones, (images, firsts)), shape=(count, count))
    _, numbers = connected_components(links, directed=False)
    return np.asarray(numbers)


def _first_alike(key: Any) -> np.ndarray:
    """Return, for each image, the first image with the same key."""
    codes, _ = pd.factorize(np.asarray(key))
    _, firsts = np.unique(codes, return_index=True)
    return np.asarray(firsts[codes])


def overlap_of_domains(views: Sequence[Dataset], units: np.ndarray) -> pd.DataFrame:
    """Return by what factor shared units raise the variance of a mean over held-out domains.

    The factor is 1 where the domains share nothing, and their number where they share everything.
    `views` are one dataset with each domain held out. There is a row for each split and group.
    """
    parts = [_unit_shares(view, units) for view in views]
    shares = pd.concat(parts)
    apart = _sum_of_squares(shares)
    merged = shares.groupby([*OVERLAP_KEYS, "unit"]).sum()
    together = _sum_of_squares(merged)
    factors = together / apart
    return factors.rename("overlap").reset_index()


def _sum_of_squares(shares: pd.Series) -> pd.Series:
    """Return the variance of each group's mean, if each share is that of one independent answer."""
    squares = shares**2
    return squares.groupby(OVERLAP_KEYS).sum()


def _unit_shares(data: Dataset, units: np.ndarray) -> pd.Series:
    """Return each unit's share of each group that it is in."""
    images = pd.DataFrame({"split": data.index["split"], "unit": units})
    parts = []
    for by in stored_groupings(data):
        groups = group_names(data.index, data, by)
        parts.append(images.assign(by=by, group=groups))
    table = pd.concat(parts)
    used = table[table["split"].isin(SPLITS)]
    units_by_group = used.groupby(OVERLAP_KEYS)["unit"]
    return units_by_group.value_counts(normalize=True)
