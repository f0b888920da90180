"""Figures of single channels, for one seed: channels do not correspond between seeds."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from sfp.report.figures import numbers
from sfp.report.figures.canvas import Canvas, mark_missing
from sfp.report.figures.curves import axis_label, draw_legend, draw_lines
from sfp.report.figures.numbers import Source
from sfp.report.results import Results
from sfp.report.selected import leans_to_attribute
from sfp.report.stats import estimates
from sfp.specs.study import Figure

PRUNED: Any = {"facecolor": "white", "edgecolor": "#B2182B", "hatch": "xxxxx", "linewidth": 0}
KEPT: Any = {"marker": "o", "color": "#0072B2", "markeredgewidth": 0, "alpha": 0.7, "linestyle": ""}
REMOVED: Any = {"marker": "x", "color": "#B2182B", "markeredgewidth": 0.8, "linestyle": ""}


def channels_figure(canvas: Canvas, figure: Figure, source: Source) -> None:
    results = source.results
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
    colors = colormaps["viridis"]
    shown = rows[rows["kept"]][sides].astype(float)
    limits = Normalize(shown.min().min(), shown.max().max())
    image = None
    for axes, (name, method, side) in zip(panels, cells, strict=True):
        own = rows[(rows["experiment"] == name) & (rows["method"] == method)]
        prefix = f"{figure.experiments[name]}: " if len(results) > 1 else ""
        canvas.title(axes, f"{prefix}{canvas.name(method)}, {side} samples")
        if own.empty:
            mark_missing(axes)
            continue
        axes.add_patch(Rectangle((0, 0), 1, 1, transform=axes.transAxes, zorder=-1, **PRUNED))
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
        canvas.legend({"pruned": Patch(**PRUNED)})


def sensitivity_figure(canvas: Canvas, figure: Figure, source: Source) -> None:
    """The trained models' channels, and below them the channels as pruning found them."""
    results = source.results
    rows = canvas.plotted = numbers.stacked(figure, results, "sensitivity")
    runs = dict(list(rows.groupby(["experiment", "method"], sort=False)))
    if not runs:
        mark_missing(canvas.panels(1)[0], "missing: no finished run has gates and attributes")
        return
    pruning = [key for key, own in runs.items() if (own["moment"] == "before pruning").any()]
    if pruning and not figure.methods:
        runs = {key: own for key, own in runs.items() if key in pruning or key[1] == "ERM"}
    if figure.with_cuts:
        _draw_cuts(canvas, figure, results, {key: runs[key] for key in pruning})
        return
    panels = canvas.panels(len(runs) * (1 + bool(pruning)), 2.2, columns=len(runs))
    word = figure.attribute
    for number, ((name, method), own) in enumerate(runs.items()):
        prefix = f"{figure.experiments[name]}: " if len(results) > 1 else ""
        title = prefix + canvas.name(method)
        final = own[(own["moment"] == "selected") & own["kept"]]
        count = (
            f"{len(final.query('attribute > label'))} of {len(final)} channels follow the {word}"
        )
        _scatter(canvas, panels[number], final, f"{title}, trained", count, word)
        if (name, method) in pruning:
            before = own[own["moment"] == "before pruning"]
            below, finding = panels[len(runs) + number], removal(before, word)
            _scatter(canvas, below, before, f"{title}, as pruning began", finding, word)
        elif pruning:
            panels[len(runs) + number].set_axis_off()
    canvas.legend(_marks("later removed"))


def _draw_cuts(
    canvas: Canvas, figure: Figure, results: dict[str, Results], runs: dict[Any, pd.DataFrame]
) -> None:
    """Which channels each method cut, and below them its accuracy as it cut more."""
    panels = canvas.panels(len(runs) + 1, 2.1, columns=len(runs))
    below = panels.pop()
    below.set_subplotspec(below.get_gridspec()[1, :])  # type: ignore[index]
    for axes, ((_, method), own) in zip(panels, runs.items(), strict=True):
        before = own[own["moment"] == "before pruning"]
        before = before[~before.groupby("layer")["kept"].transform("all")]  # the layers it cuts
        finding = removal(before, figure.attribute)
        _scatter(canvas, axes, before, canvas.name(method), finding, figure.attribute)
    keys = ["experiment", "method", "seed", "holdout", "step"]
    shares = numbers.stacked(figure, results, "trace").query("quantity == 'channels_removed'")
    shares = shares.assign(x=shares["value"].round(3))[[*keys, "x"]]
    table = numbers.scores(figure, results).merge(shares, on=keys).assign(line="")
    table = table.drop_duplicates([*keys[:-1], "x"], keep="last")
    rows = estimates(table, ["experiment", "method", "line", "x"])
    methods = numbers.methods_of(figure, results)
    draw_lines(canvas, below, rows, methods)
    below.set(xlabel="Gated channels removed (%)", ylabel=axis_label(figure, "test", "accuracy"))
    canvas.plotted = pd.concat([canvas.plotted, rows])
    canvas.explain_intervals(results)
    draw_legend(canvas, methods, rows, _marks("removed"))


def _marks(removed: str) -> dict[str, Line2D]:
    return {"kept": Line2D([], [], **KEPT), removed: Line2D([], [], **REMOVED)}


def removal(channels: pd.DataFrame, word: str) -> str:
    """Whether pruning went for the channels that follow the attribute most, by Fisher's test."""
    from scipy.stats import fisher_exact  # slow to import

    leaning = leans_to_attribute(channels)
    removed = ~channels["kept"]
    counts = [
        [int((side & (removed == gone)).sum()) for gone in (True, False)]
        for side in (leaning, ~leaning)
    ]
    share = counts[0][0] / max(removed.sum(), 1)
    verdict = "more than chance" if share > 0.5 else "fewer than chance"
    if fisher_exact(counts).pvalue > 0.05:
        verdict = "no more than chance"
    return (
        f"{counts[0][0]} of {removed.sum()} removed were in their layer's half that follows "
        f"the {word} most: {verdict}"
    )


def _scatter(
    canvas: Canvas, axes: Axes, channels: pd.DataFrame, title: str, finding: str, word: str
) -> None:
    axes.fill_between([0, 100], [0, 100], 100, color="#F2F2F2", linewidth=0)
    for kept, look in ((True, KEPT), (False, REMOVED)):
        chosen = channels[channels["kept"] == kept]
        axes.plot(chosen["label"], chosen["attribute"], clip_on=False, in_layout=False, **look)
    axes.text(88, 97, f"follows the {word}", ha="right", va="top", size="x-small")
    axes.text(98, 45, "follows the class", ha="right", va="bottom", size="x-small")
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Class explains (%)")
    axes.set_ylabel(f"{word.capitalize()} explains,\nwithin a class (%)")
    axes.set_title(f"{title}\n{canvas.wrapped(finding, 1.0 / canvas.columns)}", size="small")
