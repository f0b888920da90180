"""How often the interval over seeds and images covers the truth: python -m benchmarks.intervals

Two methods are tested on the same images, in four groups. Each seed shifts a method's skill, and
the methods and seeds share most of each image's difficulty. Two of the groups tie for the worst.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sfp.report.stats import TestSet, estimate, margins
from sfp.specs.scoring import METRICS, Groups

SKILLS = np.array([[1.8, 1.0, 0.3, 0.3], [1.6, 1.1, 0.9, 0.5]])  # of each method on each group
SEED_SPREAD, SHARED = 0.1, 0.7
SHARES = np.full(4, 0.25)


def _scores(accuracies: np.ndarray, metric: str) -> np.ndarray:
    return METRICS[metric].of(Groups(accuracies.mean(-1), accuracies, SHARES))


def coverage(seeds: int, size: int, trials: int) -> pd.DataFrame:
    """In percent, with the mean width, for groups of `size` images."""
    rng, groups, rows = np.random.default_rng([seeds, size]), np.arange(4).repeat(size), []
    every_seed = 100 * ndtr(SKILLS[:, None] + SEED_SPREAD * rng.normal(size=(2, 20_000, 1)))
    for trial in range(trials):
        skills = SKILLS[:, None, groups] + SEED_SPREAD * rng.normal(size=(2, seeds, 1))
        difficulty = SHARED**0.5 * rng.normal(size=len(groups))
        correct = skills > difficulty + (1 - SHARED) ** 0.5 * rng.normal(size=skills.shape)
        test_set = TestSet(np.vstack(correct), groups, np.arange(len(groups)), SHARES, trial)
        for metric in ("accuracy", "group_mean", "worst_group"):
            values = _scores(100 * correct.reshape(2, seeds, 4, size).mean(3), metric)
            runs = np.arange(2 * seeds).reshape(2, seeds).tolist()
            draws = np.array([test_set.draws(runs[n], metric, str(n)).mean(1) for n in (0, 1)])
            truths = _scores(every_seed, metric).mean(1)
            for name, weights in ((metric, [1, 0]), (f"{metric}, paired", [-1, 1])):
                found = estimate(weights @ values)
                below, above = margins(found.mean, weights @ draws, metric)
                low, high = found.with_images(below, above, 100 * min(weights)).interval
                rows.append((name, 100 * (low <= weights @ truths <= high), high - low))
    return pd.DataFrame(rows, columns=["of", "covered", "width"]).groupby("of").mean()


if __name__ == "__main__":
    cases = itertools.product((3, 10), (4, 500))
    found = {
        f"{seeds} seeds, groups of {size}": coverage(seeds, size, 400) for seeds, size in cases
    }
    print(pd.concat(found, axis=1).round(1).to_string())
