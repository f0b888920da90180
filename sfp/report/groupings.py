"""The ways to break an accuracy down: which cells make each named group."""

import itertools

import numpy as np
import pandas as pd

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
    if by == "group" and "attribute" in cells:
        return classes + ", " + named("attribute", meta.attributes)
    if by == "group" and "env" in cells:
        return classes + ", " + named("env", meta.envs)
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
