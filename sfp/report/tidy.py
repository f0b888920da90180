"""The tidy frames from which every figure, table and claim takes its numbers.

Each function takes experiments' `Results` by name, and returns a row for each estimate. After the
row's keys come:

- `mean`, and `low` and `high`: the 95% interval to show, which is NaN for a single seed;
- `ci_low` and `ci_high` over seeds alone, and `total_ci_low` and `total_ci_high` with the images;
- `seeds`, and `values`: a tuple of each seed's value.

Accuracies are in percent. `methods` and `seeds` choose some; by default all are taken.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from sfp.report.answers import Question
from sfp.report.measures import Across, Measure, estimates
from sfp.report.results import RUN_KEYS, Results
from sfp.report.stats import PERCENT, Limits, intervals

Experiments = Mapping[str, Results]
NON_NEGATIVE = Limits(least=0)
SCORE_KEYS = ["experiment", "method", "quantity", "split", "group"]
HOLDOUT = "holdout"  # as `by`: a group for each held-out domain, under any metric


def methods_of(results: Experiments, methods: Sequence[str] = ()) -> list[str]:
    """Return the methods that these experiments have, in the order of `methods` if it is given."""
    trained = [method for each in results.values() for method in each.methods]
    return [method for method in dict.fromkeys(methods or trained) if method in trained]


def groups_of(results: Experiments, by: str) -> list[str]:
    """Return the groups of a breakdown in these experiments; or "all", if they have none."""
    names: list[str] = []
    for each in results.values():
        names += each.about["holdout"] if by == HOLDOUT else each.about["groups"].get(by, [])
    return list(dict.fromkeys(names)) or ["all"]


def scores(
    results: Experiments,
    methods: Sequence[str] = (),
    metric: str = "accuracy",
    by: str = "all",
    splits: Sequence[str] = ("test",),
    quantities: Sequence[str] = ("accuracy",),
    baseline: str | None = None,
    seeds: Sequence[int] = (),
    pool: bool = False,
    average: bool = False,
) -> pd.DataFrame:
    """Return the selected models' scores by experiment, method, quantity, split and group.

    What is missing has a row too, with no seeds. `removed` is the share of gated channels cut.

    Args:
        results: The experiments.
        methods: The methods to score.
        metric: The metric. Any but the accuracy is over all groups.
        by: A breakdown, or `HOLDOUT`.
        splits: Any of train, val and test.
        quantities: Any of accuracy and loss.
        baseline: If given, each score is the paired gain over this method, which has no row.
        seeds: The seeds to count.
        pool: Whether each experiment counts as one seed of a single experiment, named "".
        average: Whether to give each seed's mean over the experiments, as an experiment named "".
    """
    shown = [method for method in methods_of(results, methods) if method != baseline]
    needed = shown if baseline is None else [*shown, baseline]
    across: Across = None
    if pool:
        across = "pool"
    elif average:
        across = "average"

    parts = []
    for quantity in quantities:
        tables = {
            name: _selected_scores(each, metric, by, splits, quantity)
            for name, each in results.items()
        }
        measure = _measure(["quantity", "split", "group"], quantity, metric, by)
        measure = replace(measure, baseline=baseline, across=across)
        parts.append(estimates(_gathered(tables, needed, seeds), results, measure))
    found = pd.concat(parts)

    wanted = []
    sources = {"": results} if across else _apart(results)
    for name, own in sources.items():
        places = _places(own, by, splits, found, name)
        trained = [method for method in shown if method in methods_of(own)]
        for method, quantity, (split, group) in itertools.product(trained, quantities, places):
            wanted.append((name, method, quantity, split, group))
    keys = pd.DataFrame(wanted, columns=SCORE_KEYS, dtype="str")
    table = _with_missing(found, keys)
    return table.merge(_removed(results), how="left", on=["experiment", "method"])


def curves(
    results: Experiments,
    methods: Sequence[str] = (),
    metric: str = "accuracy",
    by: str = "all",
    splits: Sequence[str] = ("test",),
    quantities: Sequence[str] = ("accuracy",),
    seeds: Sequence[int] = (),
    pool: bool = False,
    each_seed: bool = False,
) -> pd.DataFrame:
    """Return scores over training: the keys of `scores`, with a `line` and `x` in epochs.

    The arguments are those of `scores`. With `each_seed`, each seed is a line of its own.
    """
    parts = []
    for quantity in quantities:
        tables = {
            name: _score_rows(each, each.table("curves"), metric, by, splits, quantity)
            for name, each in results.items()
        }
        runs = _gathered(tables, methods_of(results, methods), seeds).assign(line="")
        if each_seed and pool:
            runs["line"] = "seed " + runs["experiment"]
        elif each_seed:
            runs["line"] = "seed " + runs["seed"].astype(str)
        measure = _measure(["quantity", "split", "group", "line"], quantity, metric, by)
        measure = replace(measure, across="pool" if pool else None)
        parts.append(_over_training(runs, results, measure))
    return _in_order(pd.concat(parts), results, methods)


def saliency(
    results: Experiments,
    methods: Sequence[str] = (),
    sides: Sequence[str] = ("ID",),
    seeds: Sequence[int] = (),
) -> pd.DataFrame:
    """Return the mean saliency over training, by experiment, method, `layer`, `line` and `x`.

    The line is the side. It is "all" if the data have none of these sides.
    """
    runs = _traced(results, "saliency", methods, seeds)
    if not runs["side"].isin(sides).any():
        sides = ["all"]
    runs = runs[runs["side"].isin(sides)]
    runs = runs.rename(columns={"side": "line"}).astype({"layer": int})
    table = _over_training(runs, results, Measure(["layer", "line"], NON_NEGATIVE))
    return _in_order(table, results, methods)


def selected_saliency(
    results: Experiments, methods: Sequence[str], baseline: str | None = None, pool: bool = False
) -> pd.DataFrame:
    """Return 100 times the selected models' saliency on ID images, averaged over the layers.

    Its keys are the experiment and the method. The arguments are those of `scores`.
    """
    needed = methods if baseline is None else [*methods, baseline]
    traced = _traced(results, "saliency", needed, seeds=())
    layers = traced[traced["selected"] & (traced["side"] == "ID")]
    means = layers.groupby(["experiment", *RUN_KEYS], sort=False)["value"].mean()
    measure = Measure(baseline=baseline, across="pool" if pool else None)
    return estimates((100 * means).reset_index(), results, measure)


def cuts(
    results: Experiments,
    methods: Sequence[str] = (),
    metric: str = "accuracy",
    seeds: Sequence[int] = (),
) -> pd.DataFrame:
    """Return the test score by experiment, method and `x`: the percentage of channels removed.

    Each share is scored at the last evaluation that had it.
    """
    run = ["experiment", *RUN_KEYS]
    shares = _traced(results, "channels_removed", methods, seeds)
    shares = shares[[*run, "step"]].assign(x=shares["value"].round(3), line="")
    tables = {
        name: _score_rows(each, each.table("curves"), metric, "all", ["test"], "accuracy")
        for name, each in results.items()
    }
    runs = _gathered(tables, methods_of(results, methods), seeds).merge(shares)
    runs = runs.sort_values("step").drop_duplicates([*run, "x"], keep="last")
    table = estimates(runs, results, _measure(["line", "x"], "accuracy", metric, "all"))
    return _in_order(table, results, methods)


def channels(
    results: Experiments, name: str, methods: Sequence[str] = (), seeds: Sequence[int] = ()
) -> pd.DataFrame:
    """Return the stored rows of `channels` or `sensitivity`, which are of one seed."""
    tables = {experiment: each.table(name) for experiment, each in results.items()}
    return _gathered(tables, methods_of(results, methods), seeds)


def over_seeds(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return estimates from any table that has a row for each seed, with the keys and a `value`."""
    return intervals(table, keys)


def _measure(keys: list[str], quantity: str, metric: str, by: str) -> Measure:
    """Describe a loss, whose interval covers seeds alone, or an accuracy."""
    if quantity == "loss":
        return Measure(keys, NON_NEGATIVE)
    # A held-out domain is all that its runs are tested on.
    return Measure(keys, PERCENT, Question(metric, "all" if by == HOLDOUT else by))


def _gathered(
    tables: Mapping[str, pd.DataFrame], methods: Sequence[str], seeds: Sequence[int]
) -> pd.DataFrame:
    """Join the experiments' tables, and keep the rows of these methods and seeds."""
    parts = [table.assign(experiment=name) for name, table in tables.items()]
    filled = [part for part in parts if len(part)]  # an empty table's columns have no types
    table = pd.concat(filled or parts, ignore_index=True)
    table = table[table["method"].isin(methods)]
    return table[table["seed"].isin(seeds)] if seeds else table


def _traced(
    results: Experiments, quantity: str, methods: Sequence[str], seeds: Sequence[int]
) -> pd.DataFrame:
    """Return the rows of one quantity in the experiments' traces."""
    tables = {name: each.table("trace") for name, each in results.items()}
    trace = _gathered(tables, methods_of(results, methods), seeds)
    return trace[trace["quantity"] == quantity].astype({"value": float})


def _score_rows(
    results: Results, rows: pd.DataFrame, metric: str, by: str, splits: Sequence[str], quantity: str
) -> pd.DataFrame:
    """Pick one score from an experiment's curves, in the form that `estimates` takes."""
    if metric != "accuracy":
        rows = rows[(rows["by"] == "metric") & (rows["group"] == metric)].assign(group="all")
    else:
        rows = rows[rows["by"] == ("all" if by == HOLDOUT else by)]
    rows = rows[rows["split"].isin(splits)]
    if by == HOLDOUT:
        rows = rows.assign(group=rows["holdout"], overlap=1.0)

    names = results.chosen[[*RUN_KEYS, "run"]]
    rows = rows.merge(names, on=RUN_KEYS)
    has_answers = rows["selected"] & (rows["split"] == "test")
    return rows.assign(
        quantity=quantity,
        value=rows[quantity].astype(float),
        run=rows["run"].where(has_answers, ""),
    )


def _selected_scores(
    results: Results, metric: str, by: str, splits: Sequence[str], quantity: str
) -> pd.DataFrame:
    """Return a row for each selected model, split and group of one experiment."""
    is_headline = quantity == "accuracy" and by in ("all", HOLDOUT) and "test" in splits
    headline = [_headline_scores(results, metric, by)] if is_headline else []
    others = [split for split in splits if not (is_headline and split == "test")]
    if not others:
        return headline[0]
    table = results.stored_table("curves") if by == HOLDOUT else results.table("curves")
    rows = _score_rows(results, table[table["selected"]], metric, by, others, quantity)
    return pd.concat([rows, *headline])


def _headline_scores(results: Results, metric: str, by: str) -> pd.DataFrame:
    """Return a metric of all test images from the table of runs, which every release stored."""
    chosen = results.chosen
    values = chosen[metric].astype(float)
    is_known = values.notna()
    if by != HOLDOUT and results.about["holdout"]:  # a seed counts only with all of its domains
        is_known = is_known.groupby([chosen["method"], chosen["seed"]]).transform("all")
    columns = {key: chosen[key] for key in (*RUN_KEYS, "run")}
    columns |= {"value": values, "quantity": "accuracy", "split": "test"}
    columns["group"] = chosen["holdout"] if by == HOLDOUT else "all"
    runs = pd.DataFrame(columns)[is_known.astype(bool)]

    if not results.covers_images or results.answers.cover(runs["run"], "all"):
        return runs.assign(units=math.nan, overlap=math.nan)
    # Another rule selected steps of which only the counts are known.
    table = results.stored_table("curves")
    counts = _score_rows(results, table[table["selected"]], metric, by, ["test"], "accuracy")
    return runs.merge(counts[[*RUN_KEYS, "units", "overlap"]], on=RUN_KEYS)


def _over_training(runs: pd.DataFrame, results: Experiments, measure: Measure) -> pd.DataFrame:
    """Estimate at each evaluation, whose mean epoch is `x`.

    Evaluations are matched by their number, since held-out domains and a sweep's points can differ
    in length.
    """
    trained = runs["step"].astype(float).where(runs["step"] > 0)  # version 0.1 had no step 0
    by_run = trained.groupby([runs[key] for key in ("experiment", *RUN_KEYS)])
    runs = runs.assign(evaluation=by_run.rank(method="dense").fillna(0))
    table = estimates(runs, results, replace(measure, keys=[*measure.keys, "evaluation"]))

    if measure.across:
        runs = runs.assign(experiment="")
    moment = ["experiment", "method", "evaluation"]
    epochs = runs.astype({"epoch": float}).groupby(moment)["epoch"].mean()
    table["evaluation"] = table.join(epochs, on=moment)["epoch"]
    return table.rename(columns={"evaluation": "x"})


def _apart(results: Experiments) -> dict[str, Experiments]:
    return {name: {name: each} for name, each in results.items()}


def _places(
    results: Experiments, by: str, splits: Sequence[str], found: pd.DataFrame, name: str
) -> list[tuple[str, str]]:
    """Return each split and group that the experiment of this name should have a score for."""
    places = list(itertools.product(splits, groups_of(results, by)))
    if by != "env":
        return places
    # An environment belongs to some splits only.
    own = found[found["experiment"] == name]
    present = set(zip(own["split"], own["group"], strict=True))
    return [place for place in places if place in present] or places


def _with_missing(found: pd.DataFrame, wanted: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of the wanted keys, in their order."""
    table = wanted.merge(found.astype(wanted.dtypes), how="left", on=list(wanted))
    table["seeds"] = table["seeds"].fillna(0).astype(int)
    table["values"] = [each if isinstance(each, tuple) else () for each in table["values"]]
    return table


def _removed(results: Experiments) -> pd.DataFrame:
    """Return the mean percentage of gated channels that each method removed."""
    rows = [
        (name, method, each.by_seed(method, "channels_removed").mean())
        for name, each in results.items()
        for method in each.methods
    ]
    return pd.DataFrame(rows, columns=["experiment", "method", "removed"])


def _in_order(table: pd.DataFrame, results: Experiments, methods: Sequence[str]) -> pd.DataFrame:
    """Sort lines as their experiments and methods are listed, and each line by `x`."""
    orders = {"experiment": ["", *results], "method": methods_of(results, methods)}

    def position(column: pd.Series) -> pd.Series:
        return column.map(orders[column.name].index) if column.name in orders else column

    return table.sort_values([*orders, "x"], key=position, kind="stable", ignore_index=True)
