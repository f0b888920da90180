"""From a row for each run to a row for each estimate: pair, average over domains, count the units.

`tidy` gathers the rows. Every one of its estimates is made here, by `estimates`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from sfp.report.answers import Entry, Question
from sfp.report.results import Results
from sfp.report.stats import UNLIMITED, Limits, Margins, intervals, wilson_margins
from sfp.specs.scoring import METRICS

Across = Literal["pool", "average"] | None
SIDES = ["below", "above"]


@dataclass(frozen=True)
class Measure:
    """What to estimate from a table of runs.

    Attributes:
        keys: The columns that tell estimates apart, beside `experiment` and `method`.
        limits: The range of the values.
        question: For accuracies, what was asked of the images. Other values cover seeds alone.
        baseline: The method to subtract, seed by seed and image by image.
        across: How to join the experiments: `pool` takes each as one seed, and `average` takes
            each seed's mean over them.
    """

    keys: Sequence[str] = ()
    limits: Limits = UNLIMITED
    question: Question | None = None
    baseline: str | None = None
    across: Across = None


def estimates(
    runs: pd.DataFrame,
    results: Mapping[str, Results],
    measure: Measure,
) -> pd.DataFrame:
    """Return the mean and interval of each experiment, method and combination of keys.

    `runs` has the keys, and `experiment`, `method`, `seed`, `holdout` and `value`. Accuracies also
    need `units` and `overlap`; and `run`, which is blank unless the row is of a selected model on
    the test images.
    """
    keys = ["experiment", "method", *measure.keys]
    limits = measure.limits
    runs = runs.dropna(subset=["value"])
    if measure.baseline is not None:
        runs = _paired(runs, measure.baseline, measure.keys)
        limits = limits.of_differences()

    margins = None
    if measure.question is not None:
        margins = _images_margins(runs, keys, results, measure.question)

    by_seed = _mean(runs, [*keys, "seed"], ["value"])  # over held-out domains
    if measure.across is not None:
        by_seed = _joined(by_seed, keys, measure.across, count=len(results))
        if margins is not None:
            # Experiments often share their test images, so their luck is not taken to cancel.
            as_one = margins.assign(experiment="")
            margins = _mean(as_one, keys, SIDES)
    return intervals(by_seed, keys, margins, limits)


def _mean(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """Average some columns for each combination of keys, in the order of first appearance."""
    numbers = table.astype(dict.fromkeys(columns, float))
    grouped = numbers.groupby(keys, sort=False)
    return grouped[columns].mean().reset_index()


def _paired(runs: pd.DataFrame, baseline: str, keys: Sequence[str]) -> pd.DataFrame:
    """Subtract the baseline's run from each other run of the same seed and held-out domain."""
    shared = ["experiment", "seed", "holdout", *keys]
    is_baseline = runs["method"] == baseline
    theirs = runs[is_baseline].set_index(shared)
    theirs = theirs.filter(["value", "units", "run"])
    theirs = theirs.add_prefix("baseline_").reset_index()
    pairs = runs[~is_baseline].merge(theirs, on=shared)
    pairs["own_value"] = pairs["value"]
    pairs["value"] = pairs["own_value"] - pairs["baseline_value"]
    return pairs


def _joined(
    by_seed: pd.DataFrame,
    keys: list[str],
    across: str,
    count: int,
) -> pd.DataFrame:
    """Make `count` experiments into one, whose name is blank."""
    if across == "pool":
        by_experiment = _mean(by_seed, keys, ["value"])
        return by_experiment.assign(experiment="")
    as_one = by_seed.assign(experiment="")
    values = as_one.groupby([*keys, "seed"], sort=False)["value"]
    is_in_all = values.count() == count
    means = values.mean()
    return means[is_in_all].reset_index()


def _images_margins(
    runs: pd.DataFrame,
    keys: list[str],
    results: Mapping[str, Results],
    question: Question,
) -> pd.DataFrame | None:
    """Return each estimate's margins: by the bootstrap where that can be, and else from counts."""
    parts = _drawn_margins(runs, keys, results, question)
    if runs["units"].notna().any():
        is_extreme = METRICS[question.metric].is_extreme
        parts.append(_counted_margins(runs, keys, is_extreme))
    if not parts:
        return None
    return pd.concat(parts).drop_duplicates(keys)  # which keeps the bootstrap's, as they come first


def _drawn_margins(
    runs: pd.DataFrame,
    keys: list[str],
    results: Mapping[str, Results],
    question: Question,
) -> list[pd.DataFrame]:
    """Return the margins of the estimates for which each image's answer was kept."""
    # One question gives the margins of all of a breakdown's groups at once.
    shared = [key for key in keys if key != "group" or question.by == "all"]
    if "baseline_run" not in runs:
        runs = runs.assign(baseline_run=None)

    records = []
    for values, entries in _entries_by_key(runs, shared).items():
        record = dict(zip(shared, values, strict=True))
        answers = results[record["experiment"]].answers
        if not all(answers.cover(entry.runs, question.by) for entry in entries):
            continue
        margins = answers.margins(entries, question)
        sides = zip(margins.below, margins.above, strict=True)
        for position, (below, above) in enumerate(sides):
            if question.by != "all":
                names = answers.groups[question.by]
                record["group"] = names[position]
            records.append(record | {"below": below, "above": above})
    return [pd.DataFrame(records)] if records else []


def _entries_by_key(runs: pd.DataFrame, keys: list[str]) -> dict[tuple, list[Entry]]:
    """Return the distinct runs that enter the mean of each combination of keys."""
    distinct = runs[[*keys, *Entry._fields]].drop_duplicates()
    entries = defaultdict(list)
    for *key, seed, run, baseline_run in distinct.itertuples(index=False):
        entry = Entry(seed, run, baseline_run)
        entries[tuple(key)].append(entry)
    return entries


def _counted_margins(
    runs: pd.DataFrame,
    keys: list[str],
    is_extreme: bool,
) -> pd.DataFrame:
    """Return Wilson's margins for the units. Two methods are taken to err independently."""
    columns = ["value", "units", "overlap", "own_value", "baseline_value", "baseline_units"]
    columns = [column for column in columns if column in runs]
    domains = _mean(runs, [*keys, "holdout"], columns)  # over seeds, which share their images
    if "baseline_value" in domains:
        own = wilson_margins(
            accuracy=domains["own_value"],
            units=domains["units"],
            is_extreme=is_extreme,
        )
        theirs = wilson_margins(
            accuracy=domains["baseline_value"],
            units=domains["baseline_units"],
            is_extreme=is_extreme,
        )
        margins = Margins(
            below=np.hypot(own.below, theirs.above),
            above=np.hypot(own.above, theirs.below),
        )
    else:
        margins = wilson_margins(
            accuracy=domains["value"],
            units=domains["units"],
            is_extreme=is_extreme,
        )

    # The domains' margins add as squares, but for the units that they share.
    overlap = domains["overlap"].fillna(1)
    squares = domains.assign(
        below=overlap * margins.below**2,
        above=overlap * margins.above**2,
    )
    by_estimate = squares.groupby(keys, sort=False)[SIDES]
    total = by_estimate.sum(min_count=1) ** 0.5
    of_the_mean = total / by_estimate.count()
    return of_the_mean.reset_index()
