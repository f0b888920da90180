"""How often the interval over seeds and images covers the truth: python -m benchmarks.intervals

Two methods are tested on the same images, in four groups. Each seed shifts a method's skill, and
the methods and seeds share most of each image's difficulty. Two of the groups tie for the worst.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sfp.report.bootstrap import Bootstrap, TestSet, mean_of
from sfp.report.stats import PERCENT, intervals
from sfp.specs.scoring import METRICS, Groups

SKILLS = np.array([[1.8, 1.0, 0.3, 0.3], [1.6, 1.1, 0.9, 0.5]])  # of each method on each group
SEED_SPREAD = 0.1
SHARED = 0.7  # of the variance of an image's difficulty
GROUP_COUNT = 4
SHARES = np.full(GROUP_COUNT, 1 / GROUP_COUNT)
CHECKED = ("accuracy", "group_mean", "worst_group")
TRIALS = 400


def coverage(seeds: int, size: int, trials: int) -> pd.DataFrame:
    """Return the percentage of intervals that hold the truth, and their mean width.

    Args:
        seeds: The seeds of each method.
        size: The images in each group.
        trials: The number of simulated experiments.
    """
    rng = np.random.default_rng([seeds, size])
    truths = _truths(rng)
    records = []
    for trial in range(trials):
        test_set = _simulated(rng, seeds, size)
        records += [record | {"trial": trial} for record in _measured(test_set, trial)]

    table = pd.DataFrame(records)
    keys = ["of", "trial"]
    margins = table[[*keys, "below", "above"]]
    by_seed = table[[*keys, "value"]].explode("value")
    is_paired = by_seed["of"].str.endswith("paired")
    scores = intervals(by_seed[~is_paired], keys, margins, PERCENT)
    gains = intervals(by_seed[is_paired], keys, margins, PERCENT.of_differences())

    found = pd.concat([scores, gains], ignore_index=True)
    truth = found["of"].map(truths)
    found["covered"] = 100 * truth.between(found["low"], found["high"])
    found["width"] = found["high"] - found["low"]
    return found.groupby("of")[["covered", "width"]].mean()


def _truths(rng: np.random.Generator) -> dict[str, float]:
    """Return the first method's scores, and the second's gains, over all seeds and images."""
    shifts = SEED_SPREAD * rng.normal(size=(2, 20_000, 1))
    accuracies = 100 * ndtr(SKILLS[:, None] + shifts)
    groups = Groups(accuracies.mean(-1), accuracies, SHARES)
    truths = {}
    for metric in CHECKED:
        first, second = METRICS[metric].of(groups).mean(1)
        truths[metric] = first
        truths[f"{metric}, paired"] = second - first
    return truths


def _simulated(rng: np.random.Generator, seeds: int, size: int) -> TestSet:
    """Return one experiment's answers. Its runs are named `METHOD SEED`."""
    groups = np.arange(GROUP_COUNT).repeat(size)
    skills = SKILLS[:, None, groups] + SEED_SPREAD * rng.normal(size=(2, seeds, 1))
    shared = SHARED**0.5 * rng.normal(size=len(groups))
    own = (1 - SHARED) ** 0.5 * rng.normal(size=skills.shape)
    correct = skills > shared + own
    runs = [f"{method} {seed}" for method in (0, 1) for seed in range(seeds)]
    return TestSet(runs, np.vstack(correct), np.arange(len(groups)), groups, SHARES)


def _measured(test_set: TestSet, trial: int) -> list[dict[str, Any]]:
    """Return each seed's value and the images' margins, for each score and each gain."""
    methods = {run: run.split()[0] for run in test_set.runs}
    bootstrap = Bootstrap([test_set], methods, seed=trial)
    records = []
    for metric in CHECKED:
        drawn = [bootstrap.metric(run, metric) for run in test_set.runs]
        first = drawn[: len(drawn) // 2]
        second = drawn[len(drawn) // 2 :]
        gains = [own.less(other) for own, other in zip(second, first, strict=True)]
        for name, by_seed in ((metric, first), (f"{metric}, paired", gains)):
            below, above = mean_of(by_seed).margins(METRICS[metric].is_extreme)
            values = [each.value.item() for each in by_seed]
            records.append({"of": name, "value": values, "below": below[0], "above": above[0]})
    return records


def main() -> None:
    """Print the coverage for few and many seeds, and for small and large groups."""
    found = {}
    for seeds, size in itertools.product((3, 10), (4, 500)):
        found[f"{seeds} seeds, groups of {size}"] = coverage(seeds, size, TRIALS)
    print(pd.concat(found, axis=1).round(1).to_string())


if __name__ == "__main__":
    main()
