"""Figures of single channels, for one seed: channels do not correspond between seeds."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from sfp.report.figures.canvas import Canvas, mark_missing
from sfp.report.figures.curves import draw_legend, draw_lines
from sfp.report.figures.numbers import Source
from sfp.report.selected import leans_to_attribute
from sfp.report.stats import estimates

PRUNED: Any = {"facecolor": "white", "edgecolor": "#B2182B", "hatch": "xxxxx", "linewidth": 0}
KEPT: Any = {"marker": "o", "color": "#0072B2", "markeredgewidth": 0, "alpha": 0.7, "linestyle": ""}
REMOVED: Any = {"marker": "x", "color": "#B2182B", "markeredgewidth": 0.8, "linestyle": ""}


def channels_figure(canvas: Canvas, source: Source) -> None:
    rows = canvas.plotted = source.table("channels")
    sides = [side for side in source.figure.sides if rows[side].notna().any()] or ["all"]
    runs = [(name, method) for name in source.results for method in source.methods(name)]
    cells = [(*run, side) for run in runs for side in sides]
    layers = int(rows["layer"].max()) if len(rows) else 1
    panels = canvas.panels(len(cells), 0.45 + 0.12 * layers, columns=len(sides))
    colors = colormaps["viridis"]
    shown = rows[rows["kept"]][sides].astype(float)
    limits = Normalize(shown.min().min(), shown.max().max())
    image = None
    for axes, (name, method, side) in zip(panels, cells, strict=True):
        own = rows[(rows["experiment"] == name) & (rows["method"] == method)]
        canvas.title(axes, source.title(name, f"{canvas.name(method)}, {side} samples"))
        if own.empty:
            mark_missing(axes)
            continue
        axes.add_patch(Rectangle((0, 0), 1, 1, transform=axes.transAxes, zorder=-1, **PRUNED))
        for layer, channels in own.groupby("layer"):
            strip = np.where(channels["kept"], channels[side].astype(float), np.nan)[None]
            place: Any = {"extent": (0, 1, layer + 0.5, layer - 0.5), "aspect": "auto"}
            image = axes.imshow(strip, colors, limits, interpolation="nearest", **place)
        count = int(own["layer"].max())
        axes.set(ylim=(count + 0.5, 0.5), xticks=[], yticks=range(1, count + 1), ylabel="Layer")
    for axes in panels[-len(sides) :]:
        axes.set_xlabel("Channel")
    if image:
        canvas.figure.colorbar(image, ax=panels, label="Mean saliency", aspect=40)
        canvas.legend({"pruned": Patch(**PRUNED)})


def sensitivity_figure(canvas: Canvas, source: Source) -> None:
    """The trained models' channels, and below them the channels as pruning found them."""
    figure, word = source.figure, source.figure.attribute
    rows = canvas.plotted = source.table("sensitivity")
    runs = dict(list(rows.groupby(["experiment", "method"], sort=False)))
    if not runs:
        mark_missing(canvas.panels(1)[0], "missing: no finished run has gates and attributes")
        return
    pruning = [key for key, own in runs.items() if (own["moment"] == "before pruning").any()]
    if pruning and not figure.methods:
        runs = {key: own for key, own in runs.items() if key in pruning or key[1] == "ERM"}
    if figure.with_cuts:
        _draw_cuts(canvas, source, {key: runs[key] for key in pruning})
        return
    panels = canvas.panels(len(runs) * (1 + bool(pruning)), 2.2, columns=len(runs))
    for number, ((name, method), own) in enumerate(runs.items()):
        title = source.title(name, canvas.name(method))
        final = own[(own["moment"] == "selected") & own["kept"]]
        count = f"{len(final.query('attribute > label'))} of {len(final)} channels follow the "
        _scatter(canvas, panels[number], final, f"{title}, trained", count + word, word)
        if (name, method) in pruning:
            before = own[own["moment"] == "before pruning"]
            below, finding = panels[len(runs) + number], removal(before, word)
            _scatter(canvas, below, before, f"{title}, as pruning began", finding, word)
        elif pruning:
            panels[len(runs) + number].set_axis_off()
    canvas.legend({"kept": Line2D([], [], **KEPT), "later removed": Line2D([], [], **REMOVED)})


def _draw_cuts(canvas: Canvas, source: Source, runs: dict[Any, pd.DataFrame]) -> None:
    """Which channels each method cut, and below them its accuracy as it cut more."""
    word, (*panels, below) = source.figure.attribute, canvas.panels(len(runs) + 1, 2.1, len(runs))
    below.set_subplotspec(below.get_gridspec()[1, :])  # type: ignore[index]
    for axes, ((_, method), own) in zip(panels, runs.items(), strict=True):
        before = own[own["moment"] == "before pruning"]
        before = before[~before.groupby("layer")["kept"].transform("all")]  # the layers it cuts
        _scatter(canvas, axes, before, canvas.name(method), removal(before, word), word)
    keys = ["experiment", "method", "seed", "holdout", "step"]
    shares = source.table("trace").query("quantity == 'channels_removed'")
    shares = shares.assign(x=shares["value"].round(3))[[*keys, "x"]]
    table = source.scores().merge(shares, on=keys).assign(line="")
    table = table.drop_duplicates([*keys[:-1], "x"], keep="last")
    rows = estimates(table, ["experiment", "method", "line", "x"])
    draw_lines(canvas, below, rows, source.methods())
    below.set(xlabel="Gated channels removed (%)", ylabel=source.axis_label())
    canvas.plotted = pd.concat([canvas.plotted, rows])
    canvas.explain_intervals(source.results)
    marks = {"kept": Line2D([], [], **KEPT), "removed": Line2D([], [], **REMOVED)}
    draw_legend(canvas, source.methods(), rows, **marks)


def removal(channels: pd.DataFrame, word: str) -> str:
    """Whether pruning went for the channels that follow the attribute most, by Fisher's test."""
    from scipy.stats import fisher_exact  # slow to import

    leaning, removed = leans_to_attribute(channels), ~channels["kept"]
    counts = [[(side & removed).sum(), (side & ~removed).sum()] for side in (leaning, ~leaning)]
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
