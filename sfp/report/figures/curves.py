"""Figures of lines: curves over training, saliency by layer, trends, and the theory."""

import itertools
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sfp.report import theory
from sfp.report.figures.canvas import COLORS, LINE_STYLES, MARKERS, Canvas, band, mark_missing
from sfp.report.figures.numbers import Source, over_time
from sfp.report.figures.samples import draw_grid, sample_grid
from sfp.report.stats import estimates


def curves_figure(canvas: Canvas, source: Source) -> None:
    figure, keys = source.figure, ["quantity", "split", "group"]
    sampled = source.dataset(next(iter(source.results))) if figure.with_samples else None
    table = over_time(source.scores(), keys, figure.pool)
    table["line"] = "seed " + table["seed"].astype(str) if figure.each_seed else ""
    rows = canvas.plotted = estimates(table, ["experiment", "method", *keys, "line", "x"])

    experiments = [""] if figure.pool else list(source.results)
    cells = list(itertools.product(experiments, figure.quantities, figure.splits, source.groups()))
    if figure.by == "env":  # an environment belongs to some splits only
        present = set(zip(rows["split"], rows["group"], strict=True))
        cells = [cell for cell in cells if cell[2:] in present] or cells
    panels = canvas.panels(len(cells) + bool(sampled), 1.9 if len(cells) < 3 else 1.5)
    if sampled:
        draw_grid(panels.pop(0), sampled, sample_grid(sampled, "group"))
    several = len(figure.quantities) * len(figure.splits) > 1
    for number, (axes, cell) in enumerate(zip(panels, cells, strict=True)):
        experiment, quantity, split, group = cell
        own = rows[(rows[["experiment", *keys]] == list(cell)).all(axis=1)]
        draw_lines(canvas, axes, own, source.methods(), quantity == "accuracy")
        canvas.title(axes, source.title(experiment, canvas.name(group) * (figure.by != "all")))
        if several or number % canvas.columns == 0:
            axes.set_ylabel(source.axis_label(split, quantity))
        axes.set(xlim=(0, None), xlabel="Epoch" * (number >= len(cells) - canvas.columns))
    canvas.explain_intervals(source.results)
    draw_legend(canvas, source.methods(), rows)


def saliency_figure(canvas: Canvas, source: Source) -> None:
    table, sides = source.table("trace").query("quantity == 'saliency'"), source.figure.sides
    sides = sides if table["side"].isin(sides).any() else ("all",)  # no attributes
    table = table[table["side"].isin(sides)].rename(columns={"side": "line"})
    table = over_time(table.astype({"value": float}), ["layer", "line"])
    rows = canvas.plotted = estimates(table, ["experiment", "method", "layer", "line", "x"])

    cells = rows.groupby(["experiment", "layer"], sort=False)
    panels = canvas.panels(max(len(cells), 1), 1.5)
    if not len(cells):
        mark_missing(panels[0], "missing: no finished run has gates")
    for number, (axes, ((name, layer), own)) in enumerate(zip(panels, cells, strict=False)):
        draw_lines(canvas, axes, own, source.methods(), are_percentages=False)
        canvas.title(axes, source.title(name, f"Layer {layer:.0f}"))
        if number % canvas.columns == 0:
            axes.set_ylabel("Mean saliency" + (f" ({sides[0]})" if len(sides) == 1 else ""))
        axes.set_xlabel("Epoch" * (number >= len(cells) - canvas.columns))
    draw_legend(canvas, source.methods(), rows)


def trend_figure(canvas: Canvas, source: Source) -> None:
    figure, records = source.figure, []
    for number, (name, each) in enumerate(source.results.items()):
        for method in source.methods(name):
            removed = each.by_seed(method, "channels_removed").mean()
            x = removed if figure.x == "sparsity" else figure.x[number]
            score = each.estimate(method, figure.metric)._asdict()
            records.append({"experiment": name, "method": method, "line": "", "x": x} | score)
    rows = canvas.plotted = pd.DataFrame(records)
    (axes,) = canvas.panels(1, 2.0)
    draw_lines(canvas, axes, rows.dropna(subset=["x"]), source.methods())
    x_label = figure.x_label or "Gated channels removed (%)" * (figure.x == "sparsity")
    axes.set(xlabel=x_label, ylabel=source.axis_label())
    canvas.explain_intervals(source.results)
    draw_legend(canvas, source.methods(), rows)


def theory_figure(canvas: Canvas, source: Source) -> None:
    parts = {
        "Eq. 26": (theory.gap(), "$p_i^2 - p_o^2$", "OOD loss minus ID loss"),
        "Lemma A.6": (theory.truncation(), "Singular values dropped", "Loss"),
        "Lemma A.7": (theory.eta(), "η / 2e", "Weight"),
    }
    plotted, panels = [], canvas.panels(len(parts), 2.1)
    for axes, (title, (table, x_label, y_label)) in zip(panels, parts.items(), strict=True):
        rows = estimates(table, ["line", "x"])
        plotted.append(rows.assign(panel=title))
        colors = [COLORS[name] for name in ("DFR", "XRM", "AFR", "LfF")]
        for number, (line, points) in enumerate(rows.groupby("line", sort=False)):
            band(axes, points, color=colors[number], marker=MARKERS[number], label=line)
        low, high = axes.get_ylim()
        axes.set(title=title, xlabel=x_label, ylabel=y_label, ylim=(low, high + 0.3 * (high - low)))
        axes.xaxis.label.set_parse_math(True)
        size = canvas.style.font_size - 1.5
        axes.legend(loc="upper left", ncols=2, fontsize=size, handlelength=1, columnspacing=0.6)
    canvas.plotted = pd.concat(plotted)


def _look(canvas: Canvas, method: str, methods: list[str]) -> dict[str, Any]:
    """Markers keep methods apart in greyscale."""
    return {"color": canvas.color(method), "marker": MARKERS[methods.index(method) % len(MARKERS)]}


def draw_lines(
    canvas: Canvas, axes: Axes, rows: pd.DataFrame, methods: list[str], are_percentages: bool = True
) -> None:
    if rows["mean"].isna().all():
        mark_missing(axes)
        return
    styles = _line_styles(rows)
    for (method, line), points in rows.groupby(["method", "line"], sort=False):
        look = _look(canvas, method, methods) | {"markevery": max(1, len(points) // 8)}
        band(axes, points, linestyle=styles[line], **look)
    if are_percentages:  # a t-interval can reach past what they can be
        axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100))


def _line_styles(rows: pd.DataFrame) -> dict[str, Any]:
    return dict(zip(sorted(set(rows["line"])), itertools.cycle(LINE_STYLES)))


def draw_legend(canvas: Canvas, methods: list[str], rows: pd.DataFrame, **more: Line2D) -> None:
    handles = {method: Line2D([], [], **_look(canvas, method, methods)) for method in methods}
    if len(styles := _line_styles(rows)) > 1:
        handles |= {line: Line2D([], [], color="black", ls=style) for line, style in styles.items()}
    canvas.legend(handles | more)
