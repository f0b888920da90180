"""The 95% interval of every figure, table and claim: a margin for seeds and one for images.

`intervals` is the one function that makes it. The images' margin comes from `bootstrap` where each
image's answer is known, and from `wilson_margins` where only counts are.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

Z_95 = 1.959964
Z_99 = 2.575829


class Limits(NamedTuple):
    """The range that a quantity cannot leave, and so neither can its interval."""

    least: float = -math.inf
    most: float = math.inf

    def of_differences(self) -> "Limits":
        """Return the range of the difference between two such quantities."""
        return Limits(
            least=self.least - self.most,
            most=self.most - self.least,
        )


UNLIMITED = Limits()
PERCENT = Limits(0, 100)


class Margins(NamedTuple):
    """How far an interval reaches on each side of its value. Both may be arrays."""

    below: Any
    above: Any


class Estimate(NamedTuple):
    """A mean, with its interval over seeds (`ci`) and over seeds and images (`total_ci`)."""

    mean: float
    ci_low: float
    ci_high: float
    seeds: int
    total_ci_low: float = math.nan
    total_ci_high: float = math.nan

    @classmethod
    def of_row(cls, row: Any) -> "Estimate":
        """Read one row of a frame that `intervals` made."""
        values = [row[field] for field in cls._fields]
        return cls(*values)

    @property
    def interval(self) -> tuple[float, float]:
        """The interval to show and to judge by: over both, where the images' part is known."""
        if math.isnan(self.total_ci_low):
            return self.ci_low, self.ci_high
        return self.total_ci_low, self.total_ci_high

    def text(
        self,
        signed: bool = False,
        digits: int = 2,
        limits: Limits = PERCENT,
    ) -> str:
        """Write a value within limits as `82.4 [79.5, 85.0]`; or `signed`, a difference of two."""
        if math.isnan(self.mean):
            return "missing"
        form = f"+z.{digits}f" if signed else f"z.{digits}f"
        mean = format(self.mean, form)
        if self.seeds < 2:
            return mean
        if signed:
            limits = limits.of_differences()
        low, high = np.clip(self.interval, *limits)
        low_text = format(low, form)
        high_text = format(high, form)
        return f"{mean} [{low_text}, {high_text}]"


def estimate(values: Iterable[float]) -> Estimate:
    """Return the mean of a value for each seed, with its t-interval. Missing values are skipped."""
    known = pd.Series(list(values), dtype=float).dropna()
    mean = float(known.mean())
    spread = known.std()
    margin = float(_seeds_margin(spread, count=len(known)))
    return Estimate(
        mean=mean,
        ci_low=mean - margin,
        ci_high=mean + margin,
        seeds=len(known),
    )


def intervals(
    by_seed: pd.DataFrame,
    keys: Sequence[str],
    margins: pd.DataFrame | None = None,
    limits: Limits = UNLIMITED,
) -> pd.DataFrame:
    """Return the mean and its 95% interval for each combination of keys.

    Args:
        by_seed: A row for each seed, with the keys and a `value`.
        keys: The columns that tell one estimate from another.
        margins: The images' margins `below` and `above`, by the same keys, where they are known.
        limits: The range that the quantity cannot leave.

    Returns:
        The keys, the fields of `Estimate`, the interval to show (`low`, `high`), and the seeds'
        `values`. One seed gives no interval.
    """
    known = by_seed.dropna(subset=["value"])
    known = known.astype({"value": float})
    values = known.groupby(list(keys), sort=False)["value"]
    table = values.agg(
        mean="mean",
        spread="std",
        seeds="count",
    )
    table = table.reset_index()
    table["values"] = [tuple(each) for _, each in values]
    if margins is None:
        table = table.assign(below=math.nan, above=math.nan)
    else:
        table = table.merge(margins, how="left", on=list(keys))

    mean = table["mean"]
    over_seeds = _seeds_margin(table["spread"], table["seeds"])
    table["ci_low"] = mean - over_seeds
    table["ci_high"] = mean + over_seeds

    # Seeds and images vary independently, so their margins add as squares.
    images_below = table["below"].astype(float)
    images_above = table["above"].astype(float)
    below = np.hypot(over_seeds, images_below)
    above = np.hypot(over_seeds, images_above)
    table["total_ci_low"] = np.clip(mean - below, *limits)
    table["total_ci_high"] = np.clip(mean + above, *limits)

    low = table["total_ci_low"].fillna(table["ci_low"])
    high = table["total_ci_high"].fillna(table["ci_high"])
    table["low"] = low.clip(*limits)
    table["high"] = high.clip(*limits)
    columns = [*keys, *Estimate._fields, "low", "high", "values"]
    return table[columns]


def _seeds_margin(spread: Any, count: Any) -> Any:
    """Return half the width of Student's interval, or NaN for fewer than two seeds."""
    count = np.asarray(count, dtype=float)
    t = stdtrit(count - 1, 0.975)
    return t * spread / np.sqrt(count.clip(1))


def wilson(correct: Any, count: Any, z: float = Z_95) -> tuple[Any, Any]:
    """Return Wilson's interval for so many right answers of a count, in percent.

    It takes arrays too. With the default `z` it is a 95% interval.
    """
    share = np.clip(correct / count, 0, 1)
    centre = share + z**2 / (2 * count)
    variance = share * (1 - share) / count
    correction = (z / (2 * count)) ** 2
    half = z * np.sqrt(variance + correction)
    scale = 100 / (1 + z**2 / count)
    low = (centre - half) * scale
    high = (centre + half) * scale
    return np.clip(low, *PERCENT), np.clip(high, *PERCENT)


def wilson_margins(accuracy: Any, units: Any, is_extreme: bool = False) -> Margins:
    """Return the images' margins of an accuracy in percent that rests on so many units.

    The worst of noisy groups is too low. So an extreme gets the 99% margin, and the same on both
    sides, as it does in the bootstrap.
    """
    z = Z_99 if is_extreme else Z_95
    correct = accuracy / 100 * units
    low, high = wilson(correct, units, z)
    margins = Margins(
        below=accuracy - low,
        above=high - accuracy,
    )
    if is_extreme:
        wider = np.maximum(*margins)
        return Margins(wider, wider)
    return margins
