"""Bars of the selected models' scores, with each seed as a dot."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from sfp.report.figures import numbers
from sfp.report.figures.canvas import HATCHES, Canvas
from sfp.report.figures.curves import SPLIT_NAMES, axis_label
from sfp.report.figures.numbers import Source
from sfp.report.figures.samples import short
from sfp.report.stats import Estimate, estimates
from sfp.specs.study import Figure

KEYS = ["quantity", "experiment", "split", "group"]
MOST_GROUPS = 24
Place = tuple[str, ...]  # a value for each of KEYS


def bars_figure(canvas: Canvas, figure: Figure, source: Source) -> None:
    """Without a breakdown, experiments stand side by side; with one, each gets a panel."""
    results = source.results
    table = numbers.at_selected_step(numbers.scores(figure, results))
    rows = estimates(table, [*KEYS, "method"]).to_dict("records")
    is_as_in_tables = figure.by == "all" and not figure.seeds
    for row in rows:
        if is_as_in_tables and (row["quantity"], row["split"]) == ("accuracy", "test"):
            row |= results[row["experiment"]].estimate(row["method"], figure.metric)._asdict()
    canvas.plotted = pd.DataFrame(rows, columns=[*KEYS, "method", *Estimate._fields])
    scores = {tuple(row.pop(key) for key in [*KEYS, "method"]): Estimate(**row) for row in rows}
    canvas.explain_intervals(results)
    seeds = {key: rows["value"].to_numpy() for key, rows in table.groupby([*KEYS, "method"])}
    methods = numbers.methods_of(figure, results)
    sets = [list(results)] if figure.by == "all" else [[name] for name in results]
    layouts = []
    for quantity, names in itertools.product(figure.quantities, sets):
        groups = numbers.groups_of(figure, {name: results[name] for name in names})
        own = table[table["experiment"].isin(names) & (table["quantity"] == quantity)]
        groups = _worst(canvas, groups, own, quantity)
        places: list[Place] = list(itertools.product([quantity], names, figure.splits, groups))
        if figure.by == "env":  # an environment belongs to some splits only
            present = {key[:-1] for key in seeds}
            places = [place for place in places if place in present] or places
        layouts.append(places)

    longest = max(len(word) for word in " ".join([*figure.experiments.values(), "-"]).split())
    wide = max(map(len, layouts)) * max(len(methods) + 1, longest * (figure.by == "all") / 2) > 20
    columns = 1 if wide else min(len(layouts), 2)
    panels = canvas.panels(len(layouts), 2.0, columns=columns, wide=wide)
    fills = {method: _fill(canvas, method, number) for number, method in enumerate(methods)}
    width = 0.84 / len(methods)
    for axes, places in zip(panels, layouts, strict=True):
        for slot, place in enumerate(places):
            trained = [method for method in methods if method in results[place[1]].about["methods"]]
            for number, method in enumerate(trained):
                x = slot + (number - (len(trained) - 1) / 2) * width
                key = (*place, method)
                _bar(axes, x, width, seeds.get(key), scores.get(key), fills[method], key[0])
        _label_places(canvas, axes, figure, places)
        if figure.by != "all" and len(results) > 1:
            canvas.title(axes, figure.experiments[places[0][1]])
    canvas.legend({method: Patch(**fill) for method, fill in fills.items()})


def _worst(canvas: Canvas, groups: list[str], table: pd.DataFrame, quantity: str) -> list[str]:
    if len(groups) <= MOST_GROUPS or table.empty:
        return groups[:MOST_GROUPS]
    note = f"The {MOST_GROUPS} worst of {len(groups)}, over all methods; the CSV has every one"
    canvas.notes += [note] * (note not in canvas.notes)
    means = table.groupby("group")["value"].mean().sort_values(ascending=quantity == "accuracy")
    return list(means.index[:MOST_GROUPS])


def _fill(canvas: Canvas, method: str, number: int) -> dict[str, Any]:
    """Hatching keeps methods apart in greyscale."""
    hatch = HATCHES[number % len(HATCHES)]
    return {"facecolor": canvas.color(method), "hatch": hatch, "edgecolor": "white", "linewidth": 0}


def _bar(
    axes: Axes, x: float, width: float, seeds: Any, score: Estimate | None, fill: Any, quantity: str
) -> None:
    if not score or not score.seeds:
        place = axes.get_xaxis_transform()
        axes.text(x, 0.03, "missing", rotation=90, ha="center", size="x-small", transform=place)
        return
    axes.bar(x, score.mean, width * 0.94, **fill)
    ends = np.clip(score.interval, 0, 100 if quantity == "accuracy" else None)
    axes.vlines(x, ends[0], ends[1], color="black", linewidth=0.8, zorder=4)
    across = x + width * 0.6 * ((np.arange(len(seeds)) + 0.5) / len(seeds) - 0.5)
    axes.scatter(
        across, seeds, 4, "white", edgecolors="black", linewidths=0.4, zorder=3, clip_on=False
    )


def _label_places(canvas: Canvas, axes: Axes, figure: Figure, places: list[Place]) -> None:
    several = len(figure.splits) > 1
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
    axes.set_xlim(-0.55, len(places) - 0.45)
    axes.set_ylim(0, 100 if places[0][0] == "accuracy" else None)
    axes.set_ylabel(axis_label(figure, None if several else figure.splits[0], places[0][0]))
    axes.tick_params(axis="x", length=0)
    axes.grid(axis="y", linewidth=0.4, color="#DDDDDD")
    axes.set_axisbelow(True)
