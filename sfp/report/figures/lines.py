"""Panels of lines with bands, which several kinds of figure share."""

import itertools
from collections.abc import Mapping, Sequence

import pandas as pd
import seaborn.objects as so
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from sfp.report.figures.canvas import Canvas, Grid
from sfp.report.figures.looks import Look
from sfp.report.figures.panels import (
    Panel,
    draw_facets,
    joined_rows,
    label_x_axes,
    share_y_axes,
)
from sfp.report.figures.theme import INK

LINE_STYLES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")
MARKER_SPACING = 0.16  # inches, at the least
EPOCH = "Epoch"


def draw_lines(
    canvas: Canvas,
    panels: Sequence[Panel],
    grid: Grid,
    looks: Mapping[str, Look],
    region: SubFigure | None = None,
) -> list[Axes]:
    """Draw each `mean` against `x`, with a band from `low` to `high`.

    A row's `method` sets the colour and the marker, and its `line` the dashes.
    """
    rows = joined_rows(panels).dropna(subset=["x", "mean"])
    plot = _line_plot(rows, looks) if len(rows) else None
    facets = draw_facets(canvas, plot, panels, grid, region)

    most_markers = grid.panel_width / MARKER_SPACING
    for axes, panel in zip(facets, panels, strict=True):
        for line in axes.lines:
            points = len(line.get_path())
            step = max(1, round(points / most_markers))
            line.set_markevery(step)
        if panel.x_label == EPOCH and not panel.instead:
            last_epoch = panel.rows["x"].max() or 1
            axes.set_xlim(0, 1.03 * last_epoch)

    label_x_axes(canvas, facets, panels, grid, canvas.layout)
    extents = [_extent(panel) for panel in panels]
    share_y_axes(canvas, facets, panels, grid, canvas.layout, extents)
    return facets


def _line_plot(rows: pd.DataFrame, looks: Mapping[str, Look]) -> so.Plot:
    """Describe the lines, and their intervals beneath them."""
    methods = list(rows["method"].unique())
    plot = so.Plot(rows, x="x", y="mean", color="method").scale(
        color={method: looks[method].color for method in methods},
        marker={method: looks[method].marker for method in methods},
        linestyle=_line_styles(rows),
    )

    # A band needs two points, so a lone point gets a whisker.
    by_line = rows.groupby(["panel", "method", "line"])
    points = by_line["x"].transform("size")
    low_of_bands = rows["low"].where(points > 1)
    low_of_whiskers = rows["low"].where(points == 1)
    plot = _with_intervals(plot, so.Band(alpha=0.16), low_of_bands)
    plot = _with_intervals(plot, so.Range(), low_of_whiskers)
    return plot.add(so.Line(), marker="method", linestyle="line", legend=False)


def _with_intervals(plot: so.Plot, mark: so.Mark, low: pd.Series) -> so.Plot:
    """Add a mark for the intervals whose `low` end is given, if there are any."""
    if low.isna().all():
        return plot
    return plot.add(mark, ymin=low, ymax="high", group="line", legend=False)


def _extent(panel: Panel) -> pd.Series:
    """Return the values that set a panel's scale, which the untrained network's would flatten."""
    rows = panel.rows
    trained = rows[rows["x"] > 0]
    if panel.x_label == EPOCH and len(trained):
        rows = trained
    return pd.concat([rows["mean"], rows["low"], rows["high"]])


def _line_styles(rows: pd.DataFrame) -> dict[str, LineStyleType]:
    """Give each `line` its dashes, in the order in which they first appear."""
    names = rows["line"].unique()
    return dict(zip(names, itertools.cycle(LINE_STYLES)))


def line_handle(look: Look) -> Line2D:
    """Make a legend's entry for one method."""
    return Line2D([], [], color=look.color, marker=look.marker)


def dash_handles(panels: Sequence[Panel]) -> dict[str, Line2D]:
    """Make the legend's entries for the dashes, if there is more than one kind."""
    drawn = joined_rows(panels).dropna(subset=["x", "mean"])
    styles = _line_styles(drawn)
    if len(styles) < 2:
        return {}
    handles = {}
    for line, style in styles.items():
        handles[line] = Line2D([], [], color=INK, linestyle=style)
    return handles
