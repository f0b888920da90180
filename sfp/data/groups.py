"""Groups of rows. Planning reads this file, so it imports neither torch nor pandas."""

from typing import TYPE_CHECKING

import numpy as np

from sfp.core.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from sfp.store.datasets import Dataset


def group_keys(table: "pd.DataFrame") -> list[str]:
    """A group is label x attribute; without attributes, label x env; without either, a label."""
    return ["label", *[name for name in ("attribute", "env") if name in table][:1]]


def metric_groups(table: "pd.DataFrame") -> np.ndarray:
    """A number for each row's group, as metrics and selection see it; -1 if that is unknown."""
    labels, second = (table[group_keys(table)[n]].to_numpy(dtype=np.int64) for n in (0, -1))
    return np.where(second < 0, -1, labels * (second.max(initial=0) + 1) + second)


def group_column(data: "Dataset", groups: str) -> str:
    """The column behind a `groups` setting. `auto` prefers attributes."""
    wanted = ["attribute", "env"] if groups == "auto" else [groups]
    for name in wanted:
        if name in data.index:
            return name
    raise UserError(
        f"needs the column {' or '.join(map(repr, wanted))}, which {data.folder} lacks. "
        "Add it to the manifest, or use a method that needs no group labels, such as WLA."
    )


def group_ids(data: "Dataset", groups: str) -> np.ndarray:
    """For each row, its environment or its label x attribute; -1 if that is unknown."""
    name = group_column(data, groups)
    by_label = len(data.meta.attributes) if name == "attribute" else 0
    values = data.column(name)
    return np.where(values < 0, -1, values + data.column("label") * by_label)


def group_pools(data: "Dataset", groups: str, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` by group. Empty groups are left out."""
    ids = group_ids(data, groups)[rows]
    return [rows[ids == group] for group in np.unique(ids[ids >= 0])]
