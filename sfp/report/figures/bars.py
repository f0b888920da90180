"""Bars of the selected models' scores, or of their gains, with each seed as a dot."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from sfp.report.figures.canvas import HATCHES, Canvas
from sfp.report.figures.numbers import SPLIT_NAMES, Source, over_domains
from sfp.report.figures.samples import short
from sfp.report.stats import Estimate, estimates

KEYS = ["quantity", "experiment", "split", "group", "method"]
MOST_GROUPS = 24


def bars_figure(canvas: Canvas, source: Source) -> None:
    """Without a breakdown, experiments stand side by side; with one, each gets a panel."""
    figure, results = source.figure, source.results
    table = over_domains(source.scores().query("selected"), [*KEYS, "seed"])
    seeds = {key: rows["value"] for key, rows in table.groupby(KEYS)}
    rows = estimates(table, KEYS).to_numpy().tolist()
    scores = {tuple(row[: len(KEYS)]): Estimate(*row[len(KEYS) :]) for row in rows}
    for key in scores if figure.by == "all" and not figure.seeds else ():
        if (key[0], key[2]) == ("accuracy", "test"):  # as in tables
            seeds[key] = results[key[1]].by_seed(key[4], figure.metric, figure.baseline).dropna()
            scores[key] = results[key[1]].estimate(key[4], figure.metric, figure.baseline)
    rows = [(*key, *score) for key, score in scores.items()]
    canvas.plotted = pd.DataFrame(rows, columns=[*KEYS, *Estimate._fields])
    canvas.explain_intervals(results)

    sets, layouts = [list(results)] if figure.by == "all" else [[name] for name in results], []
    for quantity, names in itertools.product(figure.quantities, sets):
        own = table[table["experiment"].isin(names) & (table["quantity"] == quantity)]
        groups = _worst(canvas, source.groups(*names), own, quantity)
        places = list(itertools.product([quantity], names, figure.splits, groups))
        if figure.by == "env":  # an environment belongs to some splits only
            places = [place for place in places if place in {key[:-1] for key in seeds}] or places
        layouts.append(places)
    methods = [method for method in source.methods() if method != figure.baseline]
    longest = max(len(word) for word in " ".join([*figure.experiments.values(), "-"]).split())
    wide = max(map(len, layouts)) * max(len(methods) + 1, longest * (figure.by == "all") / 2) > 20
    panels = canvas.panels(len(layouts), 2.0, 1 if wide else min(len(layouts), 2), wide)
    fills: dict[str, Any] = {  # hatching keeps methods apart in greyscale
        method: {"facecolor": canvas.color(method), "hatch": hatch, "edgecolor": "white", "lw": 0}
        for method, hatch in zip(methods, itertools.cycle(HATCHES))
    }
    width = 0.84 / len(methods)
    for axes, places in zip(panels, layouts, strict=True):
        is_percentage = places[0][0] == "accuracy"
        limits = (-100 if figure.baseline else 0, 100 if is_percentage else None)
        for slot, place in enumerate(places):
            trained = [method for method in methods if method in results[place[1]].methods]
            for number, method in enumerate(trained):
                x, key = slot + (number - (len(trained) - 1) / 2) * width, (*place, method)
                _bar(axes, x, width, seeds.get(key), scores.get(key), fills[method], limits)
        _label_places(canvas, axes, source, places)
        if figure.baseline:
            axes.set_ylabel(f"{source.axis_label()}\nless {canvas.name(figure.baseline)}'s")
        else:
            axes.set_ylim(*limits)
        if figure.by != "all":
            canvas.title(axes, source.title(places[0][1], ""))
    canvas.legend({method: Patch(**fill) for method, fill in fills.items()})


def _worst(canvas: Canvas, groups: list[str], table: pd.DataFrame, quantity: str) -> list[str]:
    if len(groups) <= MOST_GROUPS or table.empty:
        return groups[:MOST_GROUPS]
    canvas.notes.append(f"The {MOST_GROUPS} worst of {len(groups)}; the CSV has every one")
    means = table.groupby("group")["value"].mean().sort_values(ascending=quantity == "accuracy")
    return list(means.index[:MOST_GROUPS])


def _bar(axes: Axes, x: float, width: float, seeds: Any, score: Any, fill: Any, ends: Any) -> None:
    if not score or not score.seeds:
        place = axes.get_xaxis_transform()
        axes.text(x, 0.03, "missing", rotation=90, ha="center", size="x-small", transform=place)
        return
    axes.bar(x, score.mean, width * 0.94, **fill)
    axes.vlines(x, *np.clip(score.interval, *ends), color="black", linewidth=0.8, zorder=4)
    across = x + width * 0.6 * ((np.arange(len(seeds)) + 0.5) / len(seeds) - 0.5)
    axes.scatter(across, seeds, 4, "white", edgecolors="black", lw=0.4, zorder=3, clip_on=False)


def _label_places(canvas: Canvas, axes: Axes, source: Source, places: list[Any]) -> None:
    figure, several = source.figure, len(source.figure.splits) > 1
    labels = [
        (f"{SPLIT_NAMES[split]}, " if several else "")
        + (figure.experiments[name] if figure.by == "all" else canvas.name(group))
        for _, name, split, group in places
    ]
    share = 0.85 / canvas.columns / len(places)
    fits = canvas.figure.get_figwidth() * share * 72 / (0.55 * canvas.style.font_size)
    if max(len(word) for label in labels for word in label.split() or [""]) <= fits:
        axes.set_xticks(range(len(places)), [canvas.wrapped(label, share) for label in labels])
    else:
        axes.set_xticks(range(len(places)), list(map(short, labels)), rotation=90)
        canvas.grow(0.55 * max(len(short(label)) for label in labels))
    axes.set(xlim=(-0.55, len(places) - 0.45), axisbelow=True)
    axes.set_ylabel(source.axis_label(None if several else figure.splits[0], places[0][0]))
    axes.tick_params(axis="x", length=0)
    axes.grid(axis="y", linewidth=0.4, color="#DDDDDD")
