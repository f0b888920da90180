"""The ways to break an accuracy down (`by`), and the metrics of a table of additive counts."""

import itertools
import math

import numpy as np
import pandas as pd

from sfp.data.groups import group_keys, metric_groups
from sfp.report.bootstrap import score
from sfp.specs.scoring import METRICS, Groups
from sfp.store.datasets import Dataset, Meta

MOST_PANELS = 32  # groups of class x attribute that are stored one by one
NEEDS = {"env": "env", "side": "attribute", "class_ood": "attribute"}  # the column that each reads


def group_names(cells: pd.DataFrame, data: Dataset, by: str) -> pd.Series | None:
    """Return each row's group, NaN for a row in none; or None if the data lack the column."""
    if by in NEEDS and NEEDS[by] not in cells:
        return None
    if by == "all":
        return pd.Series("all", cells.index)
    if by == "env":
        return _named(cells["env"], data.meta.envs)
    if by == "side":
        return _sides(cells, data)

    classes = _named(cells["label"], data.meta.classes)
    if by == "class_ood":
        return classes.where(_sides(cells, data) == "OOD")
    if by == "group" and "attribute" in cells:
        attributes = _named(cells["attribute"], data.meta.attributes)
        return classes + ", " + attributes
    if by == "group" and "env" in cells:
        envs = _named(cells["env"], data.meta.envs)
        return classes + ", " + envs
    return classes


def _named(numbers: pd.Series, names: list[str]) -> pd.Series:
    """Replace numbers by their names, and -1 by NaN."""
    name_of = dict(enumerate(names))
    return numbers.map(name_of).astype(object)


def _sides(cells: pd.DataFrame, data: Dataset) -> pd.Series:
    """Return whether each row is ID or OOD; or NaN, where its attribute is unknown."""
    attributes = cells["attribute"]
    is_ood = data.ood_cells()[cells["label"], attributes]
    words = np.where(is_ood, "OOD", "ID")
    sides = pd.Series(words, cells.index)
    return sides.where(attributes >= 0)


def group_numbers(
    cells: pd.DataFrame,
    data: Dataset,
    by: str,
    names: list[str],
) -> np.ndarray:
    """Return each row's place among the names of a breakdown's groups, or -1."""
    found = group_names(cells, data, by)
    assert found is not None
    places = {name: place for place, name in enumerate(names)}
    numbers = found.map(places).fillna(-1)
    return np.asarray(numbers, dtype=np.int32)


def expected_groups(index: pd.DataFrame, meta: Meta) -> dict[str, list[str]]:
    """Return every group of each breakdown that the data allow, with or without images."""
    groups = {"all": ["all"]}
    if "env" in index:
        groups["env"] = meta.envs
    groups["class"] = meta.classes

    if "attribute" in index:
        second = meta.attributes
    elif "env" in index:
        second = meta.envs
    else:
        second = []
    pairs = itertools.product(meta.classes, second)
    pair_names = [", ".join(pair) for pair in pairs]
    groups["group"] = pair_names or meta.classes

    if "attribute" in index and meta.aligned:
        groups["side"] = ["ID", "OOD"]
        groups["class_ood"] = meta.classes
    return groups


def stored_groupings(data: Dataset) -> dict[str, list[str]]:
    """Return the breakdowns that are kept for every evaluation, with their groups."""
    groups = expected_groups(data.index, data.meta)
    if len(groups["group"]) > MOST_PANELS:
        del groups["group"]
    return groups


def training_shares(groups: pd.DataFrame, train: pd.DataFrame | None) -> np.ndarray:
    """Return the share of the training rows in each group, which is a row of `groups`.

    All are NaN unless those groups hold all of the training rows.
    """
    unknown = np.full(len(groups), np.nan)
    if train is None or train.empty:
        return unknown
    sizes = train.groupby(list(groups)).size()
    size_table = sizes.rename("size").reset_index()
    matched = groups.merge(size_table, how="left")
    matched_sizes = matched["size"].fillna(0)
    shares = matched_sizes.to_numpy() / len(train)
    if not np.isclose(shares.sum(), 1):
        return unknown
    return np.asarray(shares)


def numbered_groups(table: pd.DataFrame, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Number the metrics' groups as they first appear in a table of images or of cells.

    Returns:
        Each row's number, which is -1 if its group is unknown; and each group's training share.
    """
    codes = metric_groups(table)
    is_known = codes >= 0
    numbers = np.full(len(table), -1, np.int32)
    known_numbers, _ = pd.factorize(codes[is_known])
    numbers[is_known] = known_numbers
    keys = group_keys(table)
    groups = table.loc[is_known, keys].drop_duplicates()
    train = data.index.iloc[data.rows("train")]
    return numbers, training_shares(groups, train)


def by_group(counts: pd.DataFrame) -> pd.DataFrame:
    """Sum counts by group. Groups without images, and images without a group, are left out."""
    keys = group_keys(counts)
    last_key = keys[-1]  # whose column has -1 where the attribute is unknown
    has_group = counts[last_key] >= 0
    grouped = counts[has_group].groupby(keys)
    return grouped[["correct", "count"]].sum()


def metrics(counts: pd.DataFrame, train: pd.DataFrame | None = None) -> dict[str, float]:
    """Return every metric, from the counts of one split at one step and the training rows."""
    if counts.empty:
        return dict.fromkeys(METRICS, math.nan)
    correct = counts["correct"].sum()
    total = counts["count"].sum()
    sums = by_group(counts)
    shares_right = sums["correct"] / sums["count"]
    present = sums.index.to_frame(index=False)
    groups = Groups(
        overall=np.array(100 * correct / total),
        accuracies=100 * shares_right.to_numpy(),
        train_shares=training_shares(present, train),
    )
    return {name: float(score(name, groups)) for name in METRICS}
