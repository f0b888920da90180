"""Additive counts to accuracies, in percent. No torch."""

import numpy as np
import pandas as pd

METRICS = ("accuracy", "group_mean", "train_weighted", "worst_group")


def group_keys(counts: pd.DataFrame) -> list[str]:
    """A group is label x attribute; without attributes, label x env; without either, a label."""
    return ["label", *[name for name in ("attribute", "env") if name in counts][:1]]


def metrics(counts: pd.DataFrame, train: pd.DataFrame | None = None) -> dict[str, float]:
    """`counts` are one split's at one step; `train` is the index of the training rows.

    Groups without samples are left out. If one of them is in the training data,
    `train_weighted` is missing.
    """
    if counts.empty:
        return dict.fromkeys(METRICS, np.nan)
    keys = group_keys(counts)
    sums = counts.groupby(keys)[["correct", "count"]].sum()
    groups = 100 * sums["correct"] / sums["count"]
    weighted = np.nan
    if train is not None:
        shares = train.groupby(keys).size() / len(train)
        weighted = (shares * groups.reindex(shares.index)).sum(skipna=False)
    return {
        "accuracy": float(100 * sums["correct"].sum() / sums["count"].sum()),
        "group_mean": float(groups.mean()),
        "train_weighted": float(weighted),
        "worst_group": float(groups.min()),
    }
