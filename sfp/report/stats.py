"""95% intervals: of means over seeds, and of accuracies over images."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit


class Estimate(NamedTuple):
    mean: float
    ci_low: float
    ci_high: float
    seeds: int

    def text(self, signed: bool = False, digits: int = 2) -> str:
        if math.isnan(self.mean):
            return "missing"
        mean = f"{self.mean:{'+' if signed else ''}.{digits}f}"
        return mean if self.seeds < 2 else f"{mean} ± {self.ci_high - self.mean:.{digits}f}"


def estimate(values: Iterable[float]) -> Estimate:
    """Missing values are left out. One value gets no interval."""
    known = np.array([value for value in values if pd.notna(value)], dtype=float)
    if len(known) < 2:
        return Estimate(float(known[0]) if len(known) else math.nan, math.nan, math.nan, len(known))
    mean = float(known.mean())
    half = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / math.sqrt(len(known)))
    return Estimate(mean, mean - half, mean + half, len(known))


def wilson(correct: int, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy over images, in percent."""
    z, share = 1.959964, correct / count
    half = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    centre, scale = share + z**2 / (2 * count), 100 / (1 + z**2 / count)
    return max(0, (centre - half) * scale), min(100, (centre + half) * scale)


def paired(values: pd.Series, baseline: pd.Series) -> Estimate:
    """Of the difference, over the seeds that both have."""
    return estimate(values - baseline)


def estimates(table: pd.DataFrame, keys: list[str], value: str = "value") -> pd.DataFrame:
    """An estimate for each combination of keys, over its rows."""
    groups = table.groupby(keys, sort=False)[value]
    result = groups.agg(mean="mean", spread="std", seeds="count").reset_index()
    count = result["seeds"].to_numpy(dtype=float)
    half = stdtrit(count - 1, 0.975) * result["spread"].astype(float) / np.sqrt(count.clip(1))
    result = result.assign(ci_low=result["mean"] - half, ci_high=result["mean"] + half)
    return result[[*keys, *Estimate._fields]]
