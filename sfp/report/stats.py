"""95% intervals: over seeds, over test images, and over both together."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from sfp.specs.scoring import METRICS, Groups

Z = 1.959964
DRAWS = 1000
AT_ONCE = 5_000_000  # weights


class Estimate(NamedTuple):
    """`ci` is the interval over seeds, and `total_ci` that over seeds and test images."""

    mean: float
    ci_low: float
    ci_high: float
    seeds: int
    total_ci_low: float = math.nan
    total_ci_high: float = math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The one to show and to judge by: over both, where the images' part is known."""
        has_total = not math.isnan(self.total_ci_low)
        return (self.total_ci_low, self.total_ci_high) if has_total else (self.ci_low, self.ci_high)

    def with_images(self, below: float, above: float, least: float = 0) -> "Estimate":
        low, high = _combined(self.mean, self.ci_high - self.mean, below, above, least)
        return self._replace(total_ci_low=float(low), total_ci_high=float(high))

    def text(self, signed: bool = False, digits: int = 2) -> str:
        if math.isnan(self.mean):
            return "missing"
        form = f"{'+' if signed else ''}.{digits}f"
        ends = np.clip(self.interval, -100 * signed, 100)
        interval = f" [{ends[0]:{form}}, {ends[1]:{form}}]" if self.seeds > 1 else ""
        return f"{self.mean:{form}}{interval}"


def _combined(mean: Any, over_seeds: Any, below: Any, above: Any, least: float = 0) -> Any:
    """Seeds and images vary independently, so their margins add as squares."""
    low, high = mean - np.hypot(over_seeds, below), mean + np.hypot(over_seeds, above)
    return np.clip(low, least, 100), np.clip(high, least, 100)


def estimate(values: Iterable[float]) -> Estimate:
    """Missing values are left out. One value gets no interval."""
    known = np.array([value for value in values if pd.notna(value)], dtype=float)
    if len(known) < 2:
        return Estimate(float(known[0]) if len(known) else math.nan, math.nan, math.nan, len(known))
    mean = float(known.mean())
    half = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / math.sqrt(len(known)))
    return Estimate(mean, mean - half, mean + half, len(known))


def wilson(correct: Any, count: Any) -> tuple[Any, Any]:
    """The 95% interval of an accuracy over images, in percent. It takes arrays too."""
    share = np.clip(correct / count, 0, 1)
    half = Z * np.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    centre, scale = share + Z**2 / (2 * count), 100 / (1 + Z**2 / count)
    return np.clip((centre - half) * scale, 0, 100), np.clip((centre + half) * scale, 0, 100)


def estimates(table: pd.DataFrame, keys: list[str], value: str = "value") -> pd.DataFrame:
    """An estimate for each combination of keys, over its rows.

    Where the table says on how many `images` an accuracy rests, Wilson's interval joins the seeds'.
    """
    table = table.assign(images=table.get("images", np.nan)).astype({"images": float})
    parts = {"mean": (value, "mean"), "spread": (value, "std"), "seeds": (value, "count")}
    result = table.groupby(keys, sort=False).agg(**parts, images=("images", "mean")).reset_index()
    count = result["seeds"].to_numpy(dtype=float)
    half = stdtrit(count - 1, 0.975) * result["spread"].astype(float) / np.sqrt(count.clip(1))
    mean = result["mean"].astype(float)
    low, high = wilson(mean / 100 * result["images"], result["images"])
    result = result.assign(ci_low=mean - half, ci_high=mean + half)
    result["total_ci_low"], result["total_ci_high"] = _combined(mean, half, mean - low, high - mean)
    return result[[*keys, *Estimate._fields]]


@dataclass
class TestSet:
    """`correct` is runs x images. `groups` numbers each image's from 0, or is -1. Images of one
    `unit`, such as copies or one patient's, are drawn together, and so count once.
    """

    __test__ = False  # for pytest

    correct: np.ndarray
    groups: np.ndarray
    units: np.ndarray
    shares: np.ndarray
    seed: int = 0

    def draws(self, runs: list[int], metric: str, method: str) -> np.ndarray:
        """Draws x runs. `method` sets which of the imagined images these runs get right."""
        rng = np.random.default_rng([self.seed, zlib.crc32(method.encode())])
        count = self._by_group[1].shape[-1]
        # Over many groups, a whole imagined image in each would pull their mean towards 50.
        imagined = 1 if METRICS[metric].is_extreme else 1 / max(count, 1)
        overall = _accuracies(*self._overall, runs, 1, rng)[..., 0]
        if not count and metric != "accuracy":
            return overall * np.nan
        by_group = _accuracies(*self._by_group, runs, imagined, rng)
        return METRICS[metric].of(Groups(overall, by_group, self.shares))

    @cached_property
    def _overall(self) -> tuple[np.ndarray, np.ndarray]:
        return self._weighted_counts(np.zeros_like(self.groups))

    @cached_property
    def _by_group(self) -> tuple[np.ndarray, np.ndarray]:
        return self._weighted_counts(self.groups)

    def _weighted_counts(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Right answers, as draws x runs x groups; and all answers. Both are counted in units."""
        known = groups >= 0
        numbers = np.unique(self.units, return_inverse=True)[1]
        groups, units, runs = groups[known], numbers[known], len(self.correct)
        shape = (numbers.max() + 1, groups.max(initial=-1) + 1)
        tables = [
            sparse.csr_array((values[known].astype(np.float32), (units, groups)), shape)
            for values in (*self.correct, np.ones(len(known)))
        ]
        sizes = (tables[-1] > 0).sum(0)
        # Under a plain bootstrap, a group of n varies too little by about (n - 1) / (n + 1).
        shapes = np.ones(shape[0], np.float32)
        shapes[units] = (1 - 2 / sizes[groups]).clip(0.2)
        rng, stacked = np.random.default_rng(self.seed), sparse.hstack(tables, "csc")
        step = max(1, AT_ONCE // shape[0])
        blocks = [(min(step, DRAWS - first), shape[0]) for first in range(0, DRAWS, step)]
        parts = [rng.standard_gamma(shapes, each, np.float32) / shapes @ stacked for each in blocks]
        sums = np.concatenate(parts).reshape(DRAWS, runs + 1, shape[1]) * sizes / tables[-1].sum(0)
        return sums[:, :-1], sums[:, -1:]


def _accuracies(
    right: np.ndarray, total: np.ndarray, runs: list[int], imagined: float, rng: np.random.Generator
) -> np.ndarray:
    """Each group gains an imagined image, right or wrong by a coin. So four right answers of four
    still leave doubt, as in the mid-p interval.
    """
    weights, coins = rng.standard_gamma(imagined, total.shape), rng.random(total.shape) < 0.5
    return np.asarray(100 * (right[:, runs] + weights * coins) / (total + weights + 1e-12))


def margins(value: float, draws: np.ndarray, metric: str) -> tuple[float, float]:
    """How far a 95% interval reaches below and above the value."""
    if METRICS[metric].is_extreme:
        # The worst of noisy groups is too low, and lower still in each draw. So the draws are
        # mirrored, and cut further out, which the simulation in benchmarks/ shows to suffice.
        return (float(np.quantile(np.abs(draws - value), 0.99)),) * 2
    low, high = np.quantile(draws, [0.025, 0.975])
    return max(value - low, 0), max(high - value, 0)
