"""Groups of rows. Planning reads this file, so it imports neither torch nor pandas."""

from typing import TYPE_CHECKING

import numpy as np

from sfp.core.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from sfp.store.datasets import Dataset

NO_GROUP = -1  # of a row whose attribute is unknown


def group_keys(table: "pd.DataFrame") -> list[str]:
    """Return the columns that make a group: the label, with the attribute or else the env."""
    for second in ("attribute", "env"):
        if second in table:
            return ["label", second]
    return ["label"]


def metric_groups(table: "pd.DataFrame") -> np.ndarray:
    """Return a number for each row's group, as metrics and selection see it, or -1 if unknown."""
    labels = table["label"].to_numpy(dtype=np.int64)
    second_key = group_keys(table)[-1]
    within_class = table[second_key].to_numpy(dtype=np.int64)
    groups_per_class = within_class.max(initial=0) + 1
    groups = labels * groups_per_class + within_class
    return np.where(within_class < 0, NO_GROUP, groups)


def group_column(data: "Dataset", groups: str) -> str:
    """Return the column behind a method's `groups` setting. `auto` prefers attributes."""
    wanted = ["attribute", "env"] if groups == "auto" else [groups]
    for name in wanted:
        if name in data.index:
            return name
    alternatives = " or ".join(map(repr, wanted))
    raise UserError(
        f"needs the column {alternatives}, which {data.folder} lacks. "
        "Add it to the manifest, or use a method that needs no group labels, such as WLA."
    )


def group_ids(data: "Dataset", groups: str) -> np.ndarray:
    """Return a number for each row's environment, or its label x attribute, or -1 if unknown."""
    name = group_column(data, groups)
    values = data.column(name)
    if name != "attribute":
        return values
    groups_per_class = len(data.meta.attributes)
    pairs = data.column("label") * groups_per_class + values
    return np.where(values < 0, NO_GROUP, pairs)


def group_pools(data: "Dataset", groups: str, rows: np.ndarray) -> list[np.ndarray]:
    """Sort `rows` into their groups. Empty groups, and rows of no known group, are left out."""
    ids = group_ids(data, groups)[rows]
    present = np.unique(ids[ids != NO_GROUP])
    return [rows[ids == group] for group in present]
