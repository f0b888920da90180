"""What each channel responds to, and whether pruning took those that follow the attribute."""

import math
from collections.abc import Sequence

import pandas as pd
import seaborn.objects as so
from matplotlib.artist import Artist
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from scipy.stats import fisher_exact

from sfp.report import notes, tidy
from sfp.report.figures.canvas import Canvas, Grid
from sfp.report.figures.curves import CUT_SHARE, line_handles
from sfp.report.figures.lines import draw_lines
from sfp.report.figures.panels import (
    MISSING,
    Panel,
    Quantity,
    draw_facets,
    joined_rows,
    label_x_axes,
    share_y_axes,
)
from sfp.report.figures.source import Drawn, Source, capitalised, matching
from sfp.report.selected import leans_to_attribute
from sfp.specs.figure import Layout

BEFORE = "before pruning"  # a moment at which runs measure their channels
COLORS = {"kept": "#7A7A7A", "removed": "#B2182B"}
MARKERS = {"kept": "o", "removed": "x"}
PANEL_HEIGHT = 1.35  # inches


def sensitivity_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw each run's channels, by how much of their response the class and the attribute explain.

    With `with_cuts`, a panel below shows each method's score as it cut more.
    """
    source = source.of_test_scores()
    figure = source.figure
    rows = tidy.channels(source.results, "sensitivity", figure.methods, figure.seeds)
    subject = "What each gated channel responds to"
    legend = [
        "Each point is a channel of one seed, placed by the share of its variance that the class "
        f"explains, and that the {figure.attribute} explains within a class",
        f"In the shaded half, it follows the {figure.attribute} more than the class",
    ]

    panels = []
    for (experiment, method), channels in _runs(source, rows).items():
        title = source.title(experiment, source.method_label(method))
        own_panels, finding = _panels_of_run(source, title, channels)
        panels += own_panels
        if finding:
            legend.append(f"{title}: {finding}")
    if not panels:
        panels = [Panel("", rows, instead=MISSING)]
        legend = ["No finished run has both gates and attributes"]
        draw_facets(canvas, None, panels, canvas.grid(1, PANEL_HEIGHT))
        return Drawn(rows, subject, legend)

    if not figure.with_cuts:
        grid = canvas.grid(len(panels), PANEL_HEIGHT)
        _draw_channels(canvas, panels, grid, figure)
        canvas.legend(_fate_handles(panels))
        return Drawn(rows, subject, legend)

    cuts = tidy.cuts(source.results, figure.methods, figure.metric, figure.seeds)
    _draw_with_cuts(canvas, source, panels, cuts)
    legend += source.explain_intervals(cuts, "Lines", "bands")
    legend += notes.curve_caveats(source.results, figure.experiments)
    subject += f", and {source.score_name()} as more are cut"
    return Drawn(pd.concat([rows, cuts]), subject, legend)


def _runs(source: Source, rows: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    """Divide the rows by run. Unless methods are listed, those that prune are shown beside ERM."""
    by_run = rows.groupby(["experiment", "method"], sort=False)
    runs = dict(iter(by_run))
    before = matching(rows, moment=BEFORE)
    pruning = set(zip(before["experiment"], before["method"], strict=True))
    if source.figure.methods or not pruning:
        return runs
    return {
        (experiment, method): channels
        for (experiment, method), channels in runs.items()
        if (experiment, method) in pruning or method == "ERM"
    }


def _panels_of_run(source: Source, title: str, channels: pd.DataFrame) -> tuple[list[Panel], str]:
    """Return a run's panels, and a sentence on what they show."""
    word = source.figure.attribute
    y = Quantity(
        f"{capitalised(word)} explains (%)",
        least=0,
        most=100,
        shows=(0, 100),
    )
    x_label = "Class explains (%)"
    before = matching(channels, moment=BEFORE)

    if source.figure.with_cuts:
        removed = matching(before, kept=False)
        is_in_cut_layer = before["layer"].isin(removed["layer"])
        cut_layers = before[is_in_cut_layer]
        if cut_layers.empty:
            return [], ""
        panel = Panel(title, cut_layers, x_label, y)
        return [panel], removal(cut_layers, word)

    trained = matching(channels, moment="selected", kept=True)
    follows_attribute = trained["attribute"] > trained["label"]
    following = follows_attribute.sum()
    finding = f"{following} of {len(trained)} trained channels follow the {word}"
    panels = [Panel(f"{title}, trained", trained, x_label, y)]
    if len(before):
        earlier = Panel(f"{title}, as pruning began", before, x_label, y)
        panels.insert(0, earlier)
        finding += f"; {removal(before, word)}"
    return panels, finding


def removal(channels: pd.DataFrame, word: str) -> str:
    """Say whether pruning went for the channels that follow the attribute, by Fisher's test."""
    leans = leans_to_attribute(channels)
    is_removed = ~channels["kept"]
    hits = int((leans & is_removed).sum())
    removed = int(is_removed.sum())
    kept_leaning = (leans & ~is_removed).sum()
    kept_others = (~leans & ~is_removed).sum()
    counts = [
        [hits, kept_leaning],
        [removed - hits, kept_others],
    ]
    if fisher_exact(counts).pvalue > 0.05:
        verdict = "no more than chance"
    elif hits > removed / 2:
        verdict = "more than chance"
    else:
        verdict = "fewer than chance"
    return (
        f"{hits} of {removed} removed were in the half of their layer that follows "
        f"the {word} most, which is {verdict}"
    )


def _draw_with_cuts(
    canvas: Canvas, source: Source, panels: Sequence[Panel], cuts: pd.DataFrame
) -> None:
    """Draw the channels above, and below them the scores across the whole width."""
    grid = canvas.grid(len(panels), PANEL_HEIGHT, extra_rows=1)
    rows_above = math.ceil(len(panels) / grid.columns)
    regions = canvas.figure.subfigures(
        nrows=2,
        ncols=1,
        squeeze=False,
        height_ratios=[rows_above, 1],
    )
    above, below = regions.flat
    _draw_channels(canvas, panels, grid, Layout(), above)
    canvas.legend(_fate_handles(panels), above)

    lines = []
    for experiment in source.results:
        own = matching(cuts, experiment=experiment)
        why = source.why_empty(experiment) if own.empty else ""
        panel = Panel(
            title=source.title(experiment),
            rows=own,
            x_label=CUT_SHARE,
            quantity=source.quantity(),
            instead=why,
        )
        lines.append(panel)
    line_width = grid.panel_width * grid.columns / len(lines)
    line_grid = Grid(
        columns=len(lines),
        panel_width=line_width,
        panel_height=grid.panel_height,
    )
    draw_lines(canvas, lines, line_grid, source.looks, below)
    canvas.legend(line_handles(source, lines), below)


def _draw_channels(
    canvas: Canvas,
    panels: Sequence[Panel],
    grid: Grid,
    layout: Layout,
    region: SubFigure | None = None,
) -> None:
    """Draw each channel as a dot, over a shade where the attribute explains more than the class."""
    rows = joined_rows(panels).astype({"label": float, "attribute": float})
    rows["fate"] = rows["kept"].map({True: "kept", False: "removed"})
    dots = so.Dots(
        pointsize=2.8,
        stroke=0.6,
        fillalpha=0.5,
        artist_kws={"clip_on": False},
    )
    plot = so.Plot(rows, x="label", y="attribute", color="fate", marker="fate")
    plot = plot.add(dots, legend=False)
    plot = plot.scale(color=COLORS, marker=MARKERS)

    facets = draw_facets(canvas, plot, panels, grid, region)
    for axes in facets:
        axes.fill_between(
            x=[0, 100],
            y1=[0, 100],
            y2=100,
            color="#F0F0F0",
            linewidth=0,
            zorder=0,
        )
        axes.set_xlim(0, 100)
    label_x_axes(canvas, facets, panels, grid, layout)
    extents = [panel.rows["attribute"] for panel in panels]
    share_y_axes(canvas, facets, panels, grid, layout, extents)


def _fate_handles(panels: Sequence[Panel]) -> dict[str, Artist]:
    """Make the legend's entries for kept and removed channels, if any was removed."""
    if joined_rows(panels)["kept"].all():
        return {}
    return {
        fate: Line2D(
            [],
            [],
            color=color,
            marker=MARKERS[fate],
            markeredgewidth=0.7,
            linestyle="",
        )
        for fate, color in COLORS.items()
    }
