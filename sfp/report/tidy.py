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
    trained = []
    for each in results.values():
        trained += each.methods
    ordered = dict.fromkeys(methods or trained)
    return [method for method in ordered if method in trained]


def groups_of(results: Experiments, by: str) -> list[str]:
    """Return the groups of a breakdown in these experiments; or "all", if they have none."""
    names: list[str] = []
    for each in results.values():
        if by == HOLDOUT:
            names += each.about["holdout"]
        else:
            names += each.about["groups"].get(by, [])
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
    available = methods_of(results, methods)
    shown = [method for method in available if method != baseline]
    needed = shown if baseline is None else [*shown, baseline]
    across: Across = None
    if pool:
        across = "pool"
    elif average:
        across = "average"

    parts = []
    for quantity in quantities:
        tables = {}
        for name, each in results.items():
            tables[name] = _selected_scores(each, metric, by, splits, quantity)
        runs = _gathered(tables, needed, seeds)
        keys_within = ["quantity", "split", "group"]
        measure = _measure(keys_within, quantity, metric, by)
        measure = replace(measure, baseline=baseline, across=across)
        parts.append(estimates(runs, results, measure))
    found = pd.concat(parts)

    sources: dict[str, Experiments] = {"": results} if across else _apart(results)
    wanted = []
    for name, own in sources.items():
        places = _places(
            own,
            by=by,
            splits=splits,
            found=found[found["experiment"] == name],
        )
        own_methods = methods_of(own)
        trained = [method for method in shown if method in own_methods]
        combinations = itertools.product(trained, quantities, places)
        for method, quantity, (split, group) in combinations:
            wanted.append((name, method, quantity, split, group))
    keys = pd.DataFrame(wanted, columns=SCORE_KEYS, dtype="str")
    table = _with_missing(found, keys)
    removed = _removed(results)
    return table.merge(removed, how="left", on=["experiment", "method"])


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
    shown = methods_of(results, methods)
    parts = []
    for quantity in quantities:
        tables = _curve_rows(results, metric, by, splits, quantity)
        runs = _gathered(tables, shown, seeds).assign(line="")
        if each_seed and pool:
            runs["line"] = "seed " + runs["experiment"]
        elif each_seed:
            runs["line"] = "seed " + runs["seed"].astype(str)
        keys = ["quantity", "split", "group", "line"]
        measure = _measure(keys, quantity, metric, by)
        measure = replace(measure, across="pool" if pool else None)
        parts.append(_over_training(runs, results, measure))
    table = pd.concat(parts)
    return _in_order(table, results, methods)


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
    runs = runs.rename(columns={"side": "line"})
    runs = runs.astype({"layer": int})
    measure = Measure(keys=["layer", "line"], limits=NON_NEGATIVE)
    table = _over_training(runs, results, measure)
    return _in_order(table, results, methods)


def selected_saliency(
    results: Experiments,
    methods: Sequence[str],
    baseline: str | None = None,
    pool: bool = False,
) -> pd.DataFrame:
    """Return 100 times the selected models' saliency on ID images, averaged over the layers.

    Its keys are the experiment and the method. The arguments are those of `scores`.
    """
    needed = methods if baseline is None else [*methods, baseline]
    traced = _traced(results, "saliency", needed, seeds=())
    is_on_id = traced["side"] == "ID"
    layers = traced[traced["selected"] & is_on_id]
    by_run = layers.groupby(["experiment", *RUN_KEYS], sort=False)
    means = 100 * by_run["value"].mean()
    measure = Measure(baseline=baseline, across="pool" if pool else None)
    return estimates(means.reset_index(), results, measure)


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
    traced = _traced(results, "channels_removed", methods, seeds)
    removed = traced["value"].round(3)
    shares = traced[[*run, "step"]].assign(x=removed, line="")

    tables = _curve_rows(results, metric, by="all", splits=["test"], quantity="accuracy")
    shown = methods_of(results, methods)
    runs = _gathered(tables, shown, seeds).merge(shares)
    runs = runs.sort_values("step")
    runs = runs.drop_duplicates([*run, "x"], keep="last")

    measure = _measure(["line", "x"], "accuracy", metric, by="all")
    table = estimates(runs, results, measure)
    return _in_order(table, results, methods)


def channels(
    results: Experiments,
    name: str,
    methods: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> pd.DataFrame:
    """Return the stored rows of `channels` or `sensitivity`, which are of one seed."""
    tables = {experiment: each.table(name) for experiment, each in results.items()}
    shown = methods_of(results, methods)
    return _gathered(tables, shown, seeds)


def over_seeds(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Return estimates from any table that has a row for each seed, with the keys and a `value`."""
    return intervals(table, keys)


def _measure(
    keys: list[str],
    quantity: str,
    metric: str,
    by: str,
) -> Measure:
    """Describe a loss, whose interval covers seeds alone, or an accuracy."""
    if quantity == "loss":
        return Measure(keys, NON_NEGATIVE)
    # A held-out domain is all that its runs are tested on.
    question = Question(metric, by="all" if by == HOLDOUT else by)
    return Measure(keys, PERCENT, question)


def _gathered(
    tables: Mapping[str, pd.DataFrame],
    methods: Sequence[str],
    seeds: Sequence[int],
) -> pd.DataFrame:
    """Join the experiments' tables, and keep the rows of these methods and seeds."""
    parts = [table.assign(experiment=name) for name, table in tables.items()]
    filled = [part for part in parts if len(part)]  # an empty table's columns have no types
    table = pd.concat(filled or parts, ignore_index=True)
    table = table[table["method"].isin(methods)]
    if seeds:
        table = table[table["seed"].isin(seeds)]
    return table


def _traced(
    results: Experiments,
    quantity: str,
    methods: Sequence[str],
    seeds: Sequence[int],
) -> pd.DataFrame:
    """Return the rows of one quantity in the experiments' traces."""
    tables = {name: each.table("trace") for name, each in results.items()}
    shown = methods_of(results, methods)
    trace = _gathered(tables, shown, seeds)
    rows = trace[trace["quantity"] == quantity]
    return rows.astype({"value": float})


def _curve_rows(
    results: Experiments,
    metric: str,
    by: str,
    splits: Sequence[str],
    quantity: str,
) -> dict[str, pd.DataFrame]:
    """Pick one score at every evaluation, for each experiment."""
    tables = {}
    for name, each in results.items():
        rows = each.table("curves")
        tables[name] = _score_rows(each, rows, metric, by, splits, quantity)
    return tables


def _score_rows(
    results: Results,
    rows: pd.DataFrame,
    metric: str,
    by: str,
    splits: Sequence[str],
    quantity: str,
) -> pd.DataFrame:
    """Pick one score from an experiment's curves, in the form that `estimates` takes."""
    if metric != "accuracy":
        is_metric = rows["by"] == "metric"
        is_wanted = is_metric & (rows["group"] == metric)
        rows = rows[is_wanted].assign(group="all")
    else:
        stored_by = "all" if by == HOLDOUT else by
        rows = rows[rows["by"] == stored_by]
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
    results: Results,
    metric: str,
    by: str,
    splits: Sequence[str],
    quantity: str,
) -> pd.DataFrame:
    """Return a row for each selected model, split and group of one experiment."""
    # The headline is the score of all test images. The table of runs has it.
    has_headline = quantity == "accuracy" and by in ("all", HOLDOUT) and "test" in splits
    headline = []
    other_splits = list(splits)
    if has_headline:
        headline = [_headline_scores(results, metric, by)]
        other_splits = [split for split in splits if split != "test"]
    if not other_splits:
        return headline[0]

    table = results.stored_table("curves") if by == HOLDOUT else results.table("curves")
    selected = table[table["selected"]]
    rows = _score_rows(
        results,
        rows=selected,
        metric=metric,
        by=by,
        splits=other_splits,
        quantity=quantity,
    )
    return pd.concat([rows, *headline])


def _headline_scores(results: Results, metric: str, by: str) -> pd.DataFrame:
    """Return a metric of all test images from the table of runs, which every release stored."""
    chosen = results.chosen
    values = chosen[metric].astype(float)
    is_known = values.notna()
    if by != HOLDOUT and results.about["holdout"]:  # a seed counts only with all of its domains
        by_seed = is_known.groupby([chosen["method"], chosen["seed"]])
        is_known = by_seed.transform("all")
    columns = {key: chosen[key] for key in (*RUN_KEYS, "run")}
    columns |= {
        "value": values,
        "quantity": "accuracy",
        "split": "test",
        "group": chosen["holdout"] if by == HOLDOUT else "all",
    }
    runs = pd.DataFrame(columns)[is_known.astype(bool)]

    if not results.covers_images or results.answers.cover(runs["run"], "all"):
        return runs.assign(units=math.nan, overlap=math.nan)
    # Another rule selected steps of which only the counts are known.
    table = results.stored_table("curves")
    selected = table[table["selected"]]
    scored = _score_rows(
        results,
        rows=selected,
        metric=metric,
        by=by,
        splits=["test"],
        quantity="accuracy",
    )
    counts = scored[[*RUN_KEYS, "units", "overlap"]]
    return runs.merge(counts, on=RUN_KEYS)


def _over_training(
    runs: pd.DataFrame,
    results: Experiments,
    measure: Measure,
) -> pd.DataFrame:
    """Estimate at each evaluation, whose mean epoch is `x`.

    Evaluations are matched by their number, since held-out domains and a sweep's points can differ
    in length.
    """
    steps = runs["step"]
    trained = steps.astype(float).where(steps > 0)  # version 0.1 had no step 0
    run_columns = [runs[key] for key in ("experiment", *RUN_KEYS)]
    numbers = trained.groupby(run_columns).rank(method="dense")
    runs = runs.assign(evaluation=numbers.fillna(0))
    by_evaluation = replace(measure, keys=[*measure.keys, "evaluation"])
    table = estimates(runs, results, by_evaluation)

    if measure.across:
        runs = runs.assign(experiment="")
    moment = ["experiment", "method", "evaluation"]
    by_moment = runs.astype({"epoch": float}).groupby(moment)
    epochs = by_moment["epoch"].mean()
    with_epochs = table.join(epochs, on=moment)
    table["evaluation"] = with_epochs["epoch"]
    return table.rename(columns={"evaluation": "x"})


def _apart(results: Experiments) -> dict[str, Experiments]:
    """Return each experiment as a set of experiments of its own."""
    return {name: {name: each} for name, each in results.items()}


def _places(
    results: Experiments,
    by: str,
    splits: Sequence[str],
    found: pd.DataFrame,
) -> list[tuple[str, str]]:
    """Return each split and group that should have a score. `found` has those that do."""
    groups = groups_of(results, by)
    places = list(itertools.product(splits, groups))
    if by != "env":
        return places
    # An environment belongs to some splits only.
    present = set(zip(found["split"], found["group"], strict=True))
    with_scores = [place for place in places if place in present]
    return with_scores or places


def _with_missing(found: pd.DataFrame, wanted: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of the wanted keys, in their order."""
    alike = found.astype(wanted.dtypes)
    table = wanted.merge(alike, how="left", on=list(wanted))
    table["seeds"] = table["seeds"].fillna(0).astype(int)
    values = table["values"]  # NaN in a row that was not found
    table["values"] = [each if isinstance(each, tuple) else () for each in values]
    return table


def _removed(results: Experiments) -> pd.DataFrame:
    """Return the mean percentage of gated channels that each method removed."""
    rows = []
    for name, each in results.items():
        for method in each.methods:
            shares = each.by_seed(method, "channels_removed")
            rows.append((name, method, shares.mean()))
    return pd.DataFrame(rows, columns=["experiment", "method", "removed"])


def _in_order(
    table: pd.DataFrame,
    results: Experiments,
    methods: Sequence[str],
) -> pd.DataFrame:
    """Sort lines as their experiments and methods are listed, and each line by `x`."""
    orders = {
        "experiment": ["", *results],
        "method": methods_of(results, methods),
    }

    def position(column: pd.Series) -> pd.Series:
        if column.name not in orders:
            return column
        order = orders[column.name]
        return column.map(order.index)

    return table.sort_values(
        [*orders, "x"],
        key=position,
        kind="stable",
        ignore_index=True,
    )
