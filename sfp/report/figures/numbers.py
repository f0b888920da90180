"""The numbers behind each kind of figure, with a row for each seed. Nothing is drawn here."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from sfp.report.results import Results
from sfp.specs.study import Figure
from sfp.store.datasets import Dataset


class Source(NamedTuple):
    """What a figure is drawn from."""

    results: dict[str, Results]  # by experiment
    dataset: Callable[[str], Dataset | None]  # of an experiment, if it is on this disk


def methods_of(figure: Figure, results: dict[str, Results]) -> list[str]:
    trained = [method for each in results.values() for method in each.about["methods"]]
    return list(figure.methods or dict.fromkeys(trained))


def stacked(figure: Figure, results: dict[str, Results], name: str) -> pd.DataFrame:
    parts = [each.table(name).assign(experiment=key) for key, each in results.items()]
    table = pd.concat(parts, ignore_index=True)
    table = table[table["method"].isin(methods_of(figure, results))]
    return table[table["seed"].isin(figure.seeds)] if figure.seeds else table


def scores(figure: Figure, results: dict[str, Results]) -> pd.DataFrame:
    """Accuracies or losses at each evaluation, with a row for each held-out domain."""
    table = stacked(figure, results, "curves")
    if figure.metric == "accuracy":
        table = table[table["by"] == figure.by]
    else:
        table = table.query("by == 'metric' and group == @figure.metric").assign(group="all")
    table = table[table["split"].isin(figure.splits)]
    keys = [name for name in table if name not in ("accuracy", "loss")]
    table = table.melt(keys, list(figure.quantities), "quantity", "value").astype({"value": float})
    return table.assign(images=table["images"].astype(float).where(table["quantity"] == "accuracy"))


def over_time(table: pd.DataFrame, keys: list[str], pool: bool = False) -> pd.DataFrame:
    """One value for each seed and evaluation, with `x` in epochs.

    Evaluations are matched by their number: held-out domains and a sweep's points can differ in
    length. Pooled experiments, such as colour mappings, each count as one seed.
    """
    run = ["experiment", "method", "seed", "holdout"]
    trained = table["step"].where(table["step"] > 0)  # runs of version 0.1 have no step 0
    number = trained.groupby([table[key] for key in run]).rank(method="dense").fillna(0)
    table = table.assign(number=number, images=table.get("images", float("nan")))
    keys = ["experiment", "method", *keys, "number"]
    table = _over_domains(table, [*keys, "seed"])
    if pool:
        table = table.groupby(keys, sort=False)[["epoch", "value", "images"]].mean().reset_index()
        table = table.assign(seed=table["experiment"], experiment="")
    x = table.groupby(["experiment", "method", "number"])["epoch"].transform("mean")
    return table.assign(x=x).drop(columns=["epoch", "number"])


def at_selected_step(table: pd.DataFrame) -> pd.DataFrame:
    keys = ["experiment", "method", "quantity", "split", "group", "seed"]
    return _over_domains(table[table["selected"]], keys)


def _over_domains(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean over held-out domains, and as how many images that is as noisy."""
    groups = table.assign(images=1 / table["images"]).groupby(keys, sort=False)
    means = groups[["epoch", "value", "images"]].mean()
    return means.assign(images=groups.size() / means["images"]).reset_index()


def groups_of(figure: Figure, results: dict[str, Results]) -> list[str]:
    names = [name for each in results.values() for name in each.about["groups"].get(figure.by, [])]
    return list(dict.fromkeys(names)) or ["all"]
