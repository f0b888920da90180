"""Figures of lines: scores and saliency over training, and a score across experiments."""

import itertools
from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist

from sfp.report import notes, tidy
from sfp.report.figures.canvas import MOST_COLUMNS, Canvas, Grid
from sfp.report.figures.lines import EPOCH, dash_handles, draw_lines, line_handle
from sfp.report.figures.panels import MISSING, Panel, Quantity, joined_rows
from sfp.report.figures.samples import draw_sheet, sample_sheet
from sfp.report.figures.source import Drawn, Source, capitalised, matching
from sfp.store.datasets import Dataset

CUT_SHARE = "Gated channels removed (%)"
SHEET_SHARE = 0.4  # of the width, for sample images beside curves
NEUTRAL_SALIENCY = 0.5  # of a gate that has learnt nothing

# The height of a panel, in inches.
LARGE_PANEL = 1.6
SMALL_PANEL = 1.15


def curves_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw scores over training, in a panel for each quantity, experiment, split and group."""
    figure = source.figure
    rows = tidy.curves(
        source.results,
        methods=figure.methods,
        metric=figure.metric,
        by=figure.by,
        splits=figure.splits,
        quantities=figure.quantities,
        seeds=figure.seeds,
        pool=figure.pool,
        each_seed=figure.each_seed,
    )
    panels = _curve_panels(source, rows)
    legend = source.explain_intervals(rows, "Lines", "bands")
    legend += notes.curve_caveats(source.results, figure.experiments)

    first_experiment = next(iter(figure.experiments))
    data = source.dataset(first_experiment) if figure.with_samples else None
    if data:
        _draw_beside_samples(canvas, source, panels, data)
    else:
        grid = _curve_grid(canvas, panels)
        draw_lines(canvas, panels, grid, source.looks)
        canvas.legend(line_handles(source, panels))
    if figure.with_samples and not data:
        legend.insert(0, "The sample images are not shown, since the data were not at hand")
        canvas.gaps.append("its sample images (they need the data)")

    measured = " and ".join(source.score_name(quantity) for quantity in figure.quantities)
    return Drawn(rows, f"{capitalised(measured)} over training", legend)


def _draw_beside_samples(
    canvas: Canvas, source: Source, panels: Sequence[Panel], data: Dataset
) -> None:
    """Draw an image of each group at the left of the page, and the curves at the right."""
    curve_share = 1 - SHEET_SHARE
    regions = canvas.figure.subfigures(
        nrows=1,
        ncols=2,
        squeeze=False,
        width_ratios=[SHEET_SHARE, curve_share],
    )
    left, right = regions.flat
    grid = canvas.grid(len(panels), LARGE_PANEL, columns=2, wide=True, share=curve_share)
    sheet = sample_sheet(data, "group")
    draw_sheet(canvas, left.subplots(), data, sheet, SHEET_SHARE)
    draw_lines(canvas, panels, grid, source.looks, right)
    canvas.legend(line_handles(source, panels), right)


def _curve_panels(source: Source, rows: pd.DataFrame) -> list[Panel]:
    """Divide the rows into panels. An experiment that has none gets one marked panel."""
    figure = source.figure
    experiments = [""] if figure.pool else list(source.results)
    panels = []
    for quantity, experiment in itertools.product(figure.quantities, experiments):
        own = matching(rows, quantity=quantity, experiment=experiment)
        y = source.quantity(quantity)
        if own.empty:
            why = source.why_empty(experiment)
            title = source.title(experiment)
            panels.append(Panel(title, own, EPOCH, y, instead=why))
            continue
        for split, group in _places(source, experiment, own):
            points = matching(own, split=split, group=group)
            title = source.title(
                experiment,
                source.split_label(split),
                source.group_label(group),
            )
            why = source.mark_if_empty(experiment, points)
            panels.append(Panel(title, points, EPOCH, y, instead=why))
    return panels


def _places(source: Source, experiment: str, rows: pd.DataFrame) -> list[tuple[str, str]]:
    """List each split and group that an experiment's curves should have."""
    figure = source.figure
    results = source.results
    if experiment:
        results = {experiment: results[experiment]}
    groups = tidy.groups_of(results, figure.by)
    places: list[tuple[str, str]] = []
    for split in figure.splits:
        places += [(split, group) for group in groups]
    if figure.by != "env":
        return places
    present = set(zip(rows["split"], rows["group"], strict=True))
    return [place for place in places if place in present]  # an environment is in some splits only


def _curve_grid(canvas: Canvas, panels: Sequence[Panel]) -> Grid:
    """Give each quantity a row of its own, unless all of the panels fit in one."""
    quantities = len({panel.quantity for panel in panels})
    per_quantity = len(panels) // quantities
    has_own_rows = quantities > 1 and 2 < per_quantity <= MOST_COLUMNS
    height = LARGE_PANEL if len(panels) <= 2 else SMALL_PANEL
    if has_own_rows:
        return canvas.grid(len(panels), height, columns=per_quantity)
    return canvas.grid(len(panels), height, y_axes=quantities)


def saliency_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw the mean saliency over training, in a panel for each gate."""
    figure = source.figure
    rows = tidy.saliency(source.results, figure.methods, figure.sides, figure.seeds)
    sides = list(rows["line"].unique())
    label = "Mean saliency"
    if len(sides) == 1:
        label += f" ({sides[0]})"
    # The scale starts a little below 0, where lines would otherwise hide behind the axis.
    y = Quantity(label, least=-0.02, most=1, shows=(0, NEUTRAL_SALIENCY))

    panels = []
    for experiment in source.results:
        own = matching(rows, experiment=experiment)
        if own.empty:
            why = source.why_empty(experiment)
            title = source.title(experiment)
            panels.append(Panel(title, own, EPOCH, y, instead=why))
        for layer, points in own.groupby("layer"):
            title = source.title(experiment, f"Gate {layer}")
            panels.append(Panel(title, points, EPOCH, y))

    grid = _curve_grid(canvas, panels)
    draw_lines(canvas, panels, grid, source.looks)
    canvas.legend(line_handles(source, panels))
    legend = source.explain_intervals(rows, "Lines", "bands")
    if rows.empty:
        legend.append("No finished run has gates")
    return Drawn(rows, f"{label} at each gate, over training", legend)


def trend_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw each method's score across experiments, against a number for each or its sparsity."""
    source = source.of_test_scores()
    figure = source.figure
    rows = tidy.scores(source.results, figure.methods, figure.metric, seeds=figure.seeds)
    if figure.x == "sparsity":
        x = rows["removed"]
        x_label = CUT_SHARE
    else:
        x_of_experiment = dict(zip(figure.experiments, figure.x, strict=True))
        x = rows["experiment"].map(x_of_experiment)
        x_label = ""
    rows = rows.assign(line="", x=x.astype(float))

    why = MISSING if rows["mean"].isna().all() else ""
    panel = Panel(
        title="",
        rows=rows,
        x_label=x_label,
        quantity=source.quantity(),
        instead=why,
    )
    panels = [panel]
    grid = canvas.grid(1, LARGE_PANEL)
    draw_lines(canvas, panels, grid, source.looks)
    canvas.legend(line_handles(source, panels))
    legend = source.explain_intervals(rows, "Points", "bands")
    measured = capitalised(source.score_name())
    return Drawn(rows, f"{measured} across experiments", legend)


def line_handles(source: Source, panels: Sequence[Panel]) -> dict[str, Artist]:
    """Make a legend's entry for each method that has a line, and for each kind of dashes."""
    drawn = joined_rows(panels).dropna(subset="mean")
    handles: dict[str, Artist] = {}
    for method in source.methods_in(drawn):
        label = source.method_label(method)
        handles[label] = line_handle(source.looks[method])
    return handles | dash_handles(panels)
