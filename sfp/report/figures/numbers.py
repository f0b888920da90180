"""The numbers behind each kind of figure, with a row for each seed. Nothing is drawn here."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from sfp.report.results import Results
from sfp.specs.figure import Figure
from sfp.specs.scoring import METRICS
from sfp.store.datasets import Dataset

SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


class Source(NamedTuple):
    """A figure's settings, and what it is drawn from."""

    figure: Figure
    results: dict[str, Results]  # by experiment
    dataset: Callable[[str], Dataset | None]  # of an experiment, if it is on this disk

    def methods(self, *experiments: str) -> list[str]:
        """Those to show, of these experiments or else of all."""
        trained = [m for name in experiments or self.results for m in self.results[name].methods]
        return [m for m in dict.fromkeys(self.figure.methods or trained) if m in trained]

    def groups(self, *experiments: str) -> list[str]:
        known = (self.results[name].about["groups"] for name in experiments or self.results)
        names = [name for each in known for name in each.get(self.figure.by, [])]
        return list(dict.fromkeys(names)) or ["all"]

    def title(self, experiment: str, text: str) -> str:
        """Of a panel. It names the experiment if the figure has several."""
        name = self.figure.experiments.get(experiment) if len(self.results) > 1 else None
        return ": ".join(filter(None, [name, text]))

    def axis_label(self, split: str | None = "test", quantity: str = "accuracy") -> str:
        what = "loss" if quantity == "loss" else f"{METRICS[self.figure.metric].title.lower()} (%)"
        return f"{SPLIT_NAMES[split]} {what}" if split else what.capitalize()

    def table(self, name: str) -> pd.DataFrame:
        parts = [each.table(name).assign(experiment=key) for key, each in self.results.items()]
        table = pd.concat(parts, ignore_index=True)
        table = table[table["method"].isin(self.methods())]
        return table[table["seed"].isin(self.figure.seeds)] if self.figure.seeds else table

    def scores(self) -> pd.DataFrame:
        """Accuracies or losses at each evaluation, with a row for each held-out domain."""
        table, figure = self.table("curves"), self.figure
        if figure.metric == "accuracy":
            table = table[table["by"] == figure.by]
        else:
            table = table.query("by == 'metric' and group == @figure.metric").assign(group="all")
        table = table[table["split"].isin(figure.splits)]
        keys = [name for name in table if name not in ("accuracy", "loss")]
        table = table.melt(keys, list(figure.quantities), "quantity", "value")
        images = table["images"].where(table["quantity"] == "accuracy")
        return table.assign(images=images).astype({"value": float, "images": float})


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
    table = over_domains(table, [*keys, "seed"])
    if pool:
        table = table.groupby(keys, sort=False)[["epoch", "value", "images"]].mean().reset_index()
        table = table.assign(seed=table["experiment"], experiment="")
    x = table.groupby(["experiment", "method", "number"])["epoch"].transform("mean")
    return table.assign(x=x).drop(columns=["epoch", "number"])


def over_domains(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean over held-out domains, and as how many images that is as noisy."""
    groups = table.assign(images=1 / table["images"]).groupby(keys, sort=False)
    means = groups[["epoch", "value", "images"]].mean()
    return means.assign(images=groups.size() / means["images"]).reset_index()
