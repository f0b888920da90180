"""Additive counts to accuracies, in percent. No torch."""

import numpy as np
import pandas as pd

METRICS = ("accuracy", "group_mean", "train_weighted", "worst_group")


def group_keys(counts: pd.DataFrame) -> list[str]:
    """A group is label x attribute; without attributes, label x env; without either, a label."""
    return ["label", *[name for name in ("attribute", "env") if name in counts][:1]]


def metric_table(
    counts: pd.DataFrame, by: list[str], train: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Every metric for each value of `by`. `train` is the index of the training rows.

    Groups without samples, and samples without a group, are left out. If the training data have
    either, `train_weighted` is missing.
    """
    keys = group_keys(counts)
    totals = counts.groupby(by)[["correct", "count"]].sum()
    known = counts[counts["attribute"] >= 0] if "attribute" in counts else counts
    sums = known.groupby([*by, *keys])[["correct", "count"]].sum()
    groups = 100 * sums["correct"] / sums["count"]
    weighted = np.nan
    if train is not None:
        sizes = (
            train.groupby(keys).size().reindex(sums.index.droplevel(by), fill_value=0).to_numpy()
        )
        covered = pd.Series(sizes, sums.index).groupby(by).sum() == len(train)
        weighted = ((groups * sizes).groupby(by).sum() / len(train)).where(covered)
    columns = {
        "accuracy": 100 * totals["correct"] / totals["count"],
        "group_mean": groups.groupby(by).mean(),
        "train_weighted": weighted,
        "worst_group": groups.groupby(by).min(),
    }
    return pd.DataFrame(columns)


def metrics(counts: pd.DataFrame, train: pd.DataFrame | None = None) -> dict[str, float]:
    """For the counts of one split at one step."""
    if counts.empty:
        return dict.fromkeys(METRICS, np.nan)
    row = metric_table(counts.assign(all=0), ["all"], train).iloc[0]
    return {name: float(row[name]) for name in METRICS}
