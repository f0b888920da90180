"""Figures of the selected models: bars of accuracy, and a heat map of channel saliency."""

import itertools

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from sfp.report.figures import numbers
from sfp.report.figures.canvas import Canvas, color, mark_missing, variants
from sfp.report.figures.curves import axis_label
from sfp.report.figures.samples import short
from sfp.report.results import Results
from sfp.report.stats import estimates
from sfp.specs.views import Figure

HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----")
PRUNED = "#DDDDDD"


def draw_bars(canvas: Canvas, figure: Figure, results: dict[str, Results]) -> None:
    """Without a breakdown, experiments stand side by side; with one, each gets a panel."""
    keys = ["quantity", "experiment", "split", "group"]
    table = numbers.at_selected_step(numbers.scores(figure, results))
    rows = canvas.plotted = estimates(table, [*keys, "method"])
    methods = numbers.methods_of(figure, results)
    sets = [list(results)] if figure.by == "all" else [[name] for name in results]
    layouts = []
    for quantity, names in itertools.product(figure.quantities, sets):
        groups = numbers.groups_of(figure, {name: results[name] for name in names})
        places = list(itertools.product([quantity], names, figure.splits, groups))
        if figure.by == "env":  # an environment belongs to some splits only
            present = set(rows[keys].itertuples(index=False, name=None))
            places = [place for place in places if place in present] or places
        layouts.append(places)

    longest = max(len(word) for word in " ".join([*figure.experiments.values(), "-"]).split())
    wide = max(map(len, layouts)) * max(len(methods) + 1, longest * (figure.by == "all") / 2) > 20
    panels = canvas.panels(
        len(layouts), 2.0, columns=1 if wide else min(len(layouts), 2), wide=wide
    )
    values = rows.set_index([*keys, "method"])
    for axes, places in zip(panels, layouts, strict=True):
        for slot, place in enumerate(places):
            trained = [method for method in methods if method in results[place[1]].about["methods"]]
            for number, method in enumerate(trained):
                width = 0.84 / len(methods)
                x = slot + (number - (len(trained) - 1) / 2) * width
                known = (*place, method) in values.index
                _bar(
                    axes, x, width, values.loc[(*place, method)] if known else None, method, methods
                )
        _label_places(canvas, axes, figure, places)
        if figure.by != "all" and len(results) > 1:
            canvas.title(axes, figure.experiments[places[0][1]])
    canvas.legend({method: Patch(**_fill(method, methods)) for method in methods})


def _fill(method: str, methods: list[str]) -> dict:
    hatch = HATCHES[variants(methods)[method] % len(HATCHES)]
    return {"facecolor": color(method), "hatch": hatch, "edgecolor": "white", "linewidth": 0}


def _bar(
    axes: Axes, x: float, width: float, row: pd.Series | None, method: str, methods: list[str]
) -> None:
    if row is None or pd.isna(row["mean"]):
        place = axes.get_xaxis_transform()
        axes.text(x, 0.03, "missing", rotation=90, ha="center", size="x-small", transform=place)
        return
    axes.bar(x, row["mean"], width * 0.94, **_fill(method, methods))
    axes.vlines(x, row["ci_low"], row["ci_high"], color="black", linewidth=0.8)


def _label_places(canvas: Canvas, axes: Axes, figure: Figure, places: list[tuple]) -> None:
    several = len(figure.splits) > 1
    labels = [
        (figure.experiments[name] if figure.by == "all" else group)
        + (f", {split}" if several else "")
        for _, name, split, group in places
    ]
    share = 0.85 / canvas.columns / len(places)
    fits = canvas.figure.get_figwidth() * share * 72 / (0.55 * canvas.style.font_size)
    if max(len(word) for label in labels for word in label.split() or [""]) <= fits:
        axes.set_xticks(range(len(places)), [canvas.wrapped(label, share) for label in labels])
    else:
        size = "x-small" if len(places) > 40 else None
        axes.set_xticks(range(len(places)), list(map(short, labels)), rotation=90, size=size)
        canvas.grow(0.55 * max(len(short(label)) for label in labels))
    axes.set_xlim(-0.55, len(places) - 0.45)
    axes.set_ylim(0, 100 if places[0][0] == "accuracy" else None)
    axes.set_ylabel(axis_label(figure, None if several else figure.splits[0], places[0][0]))
    axes.tick_params(axis="x", length=0)
    axes.grid(axis="y", linewidth=0.4, color="#DDDDDD")
    axes.set_axisbelow(True)


def draw_channels(canvas: Canvas, figure: Figure, results: dict[str, Results]) -> None:
    """One seed of each method: channels do not correspond between seeds."""
    rows = canvas.plotted = numbers.stacked(figure, results, "channels")
    sides = [side for side in figure.sides if rows[side].notna().any()] or ["all"]
    methods = numbers.methods_of(figure, results)
    cells = [
        (name, method, side)
        for name, each in results.items()
        for method in methods
        if method in each.about["methods"]
        for side in sides
    ]
    layers = int(rows["layer"].max()) if len(rows) else 1
    panels = canvas.panels(len(cells), 0.45 + 0.12 * layers, columns=len(sides))
    colors = colormaps["viridis"].with_extremes(bad=PRUNED)
    shown = rows[rows["kept"]][sides].astype(float)
    limits = Normalize(shown.min().min(), shown.max().max())
    image = None
    for axes, (name, method, side) in zip(panels, cells, strict=True):
        own = rows[(rows["experiment"] == name) & (rows["method"] == method)]
        prefix = f"{figure.experiments[name]}: " if len(results) > 1 else ""
        canvas.title(axes, f"{prefix}{method}, {side} samples")
        if own.empty:
            mark_missing(axes)
            continue
        for layer, channels in own.groupby("layer"):
            strip = np.where(channels["kept"], channels[side].astype(float), np.nan)[None]
            extent = (0, 1, layer + 0.5, layer - 0.5)
            image = axes.imshow(
                strip, colors, limits, extent=extent, aspect="auto", interpolation="nearest"
            )
        count = int(own["layer"].max())
        axes.set(ylim=(count + 0.5, 0.5), xticks=[], yticks=range(1, count + 1), ylabel="Layer")
    for axes in panels[-len(sides) :]:
        axes.set_xlabel("Channel")
    if image:
        canvas.figure.colorbar(image, ax=panels, label="Mean saliency", aspect=40)
        canvas.legend({"pruned": Patch(color=PRUNED)})
