"""Additive counts to metrics, and the ways to break an accuracy down."""

import itertools

import numpy as np
import pandas as pd

from sfp.data.groups import group_keys
from sfp.specs.scoring import METRICS, Groups
from sfp.store.datasets import Dataset, Meta

MOST_PANELS = 32
NEEDS = {"env": "env", "side": "attribute", "class_ood": "attribute"}


def group_names(cells: pd.DataFrame, data: Dataset, by: str) -> pd.Series | None:
    """Each row's group; NaN for a row in none; None if the data lack the column."""
    if by in NEEDS and NEEDS[by] not in cells:
        return None
    meta = data.meta

    def named(column: str, names: list[str]) -> pd.Series:
        found = pd.Series(np.array(names, dtype=object)[cells[column]], cells.index)
        return found.where(cells[column] >= 0)

    classes = named("label", meta.classes)
    if by in ("side", "class_ood"):
        is_ood = pd.Series(data.ood_cells()[cells["label"], cells["attribute"]], cells.index)
        names = is_ood.map({True: "OOD", False: "ID"}) if by == "side" else classes.where(is_ood)
        return names.where(cells["attribute"] >= 0)
    if by == "group" and (second := group_keys(cells)[-1]) != "label":
        return classes + ", " + named(second, meta.envs if second == "env" else meta.attributes)
    if by == "env":
        return named("env", meta.envs)
    return pd.Series("all", cells.index) if by == "all" else classes


def expected_groups(index: pd.DataFrame, meta: Meta) -> dict[str, list[str]]:
    """Every group of each breakdown that the data allow, with or without samples."""
    second = meta.attributes if "attribute" in index else meta.envs if "env" in index else None
    pairs = [", ".join(pair) for pair in itertools.product(meta.classes, second or [])]
    groups = {
        "all": ["all"],
        "env": meta.envs,
        "class": meta.classes,
        "group": pairs or meta.classes,
        "side": ["ID", "OOD"],
        "class_ood": meta.classes,
    }
    if not meta.aligned:
        del groups["side"], groups["class_ood"]
    return {by: names for by, names in groups.items() if by not in NEEDS or NEEDS[by] in index}


def training_shares(groups: pd.DataFrame, train: pd.DataFrame | None) -> np.ndarray:
    """Of each group, a row of `groups`. NaN unless those hold all of the training rows."""
    if train is None:
        return np.full(len(groups), np.nan)
    sizes = train.groupby(list(groups)).size().rename("size").reset_index()
    shares = groups.merge(sizes, how="left")["size"].fillna(0).to_numpy() / len(train)
    return np.asarray(shares if np.isclose(shares.sum(), 1) else shares * np.nan)


def by_group(counts: pd.DataFrame) -> pd.DataFrame:
    """Groups without images, and images without a group, are left out."""
    keys = group_keys(counts)
    return counts[counts[keys[-1]] >= 0].groupby(keys)[["correct", "count"]].sum()


def scored(counts: pd.DataFrame, train: pd.DataFrame | None = None) -> pd.DataFrame:
    """Of one split at one step: each metric's `value`, and as how many `images` it is as noisy."""
    sums = by_group(counts)
    overall = np.array(100 * counts["correct"].sum() / max(counts["count"].sum(), 1))
    if sums.empty:
        alone = {"accuracy": (overall, counts["count"].sum())} if len(counts) else {}
        return pd.DataFrame(alone, ["value", "images"], dtype=float).T.reindex(list(METRICS))
    accuracies, sizes = 100 * (sums["correct"] / sums["count"]).to_numpy(), sums["count"].to_numpy()
    groups = Groups(overall, accuracies, training_shares(sums.index.to_frame(index=False), train))
    nudged = groups._replace(accuracies=accuracies - 1e-3 * np.eye(len(sizes)))
    rows = {}
    for name, metric in METRICS.items():
        value = float(metric.of(groups))
        slopes = (value - metric.of(nudged)) / 1e-3  # how much it leans on each group
        variance = np.sum((slopes / (slopes.sum() or 1)) ** 2 / sizes)
        rows[name] = value, 1 / variance if variance else counts["count"].sum()
    return pd.DataFrame(rows, ["value", "images"]).T


def metrics(counts: pd.DataFrame, train: pd.DataFrame | None = None) -> dict[str, float]:
    return dict(scored(counts, train)["value"])
