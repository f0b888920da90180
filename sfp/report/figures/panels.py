"""Panels, which seaborn draws as facets: their titles, their labels and their shared scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
import seaborn.objects as so
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from sfp.report.figures.canvas import Canvas, Grid
from sfp.report.figures.text import (
    height_of,
    shortened,
    typeset,
    widest_word,
    width_of,
    wrapped,
)
from sfp.report.figures.theme import theme_of
from sfp.specs.figure import Layout

NOT_RUN = "not run"
MISSING = "missing"
MARK_COLOR = "#666666"
EMPTY_COLOR = "#F3F3F3"
MARGIN = 0.06  # of the range of the values, at each end of an axis
LONGEST_TICK_LABEL = 1.3  # inches
X_TICK_SPACING = 0.25  # inches
Y_TICK_SPACING = 0.18  # inches
TILT = 40  # degrees
ROUND_STEPS = (1, 2, 5, 10)


@dataclass(frozen=True)
class Quantity:
    """What a y axis measures. Panels of one quantity share their scale."""

    label: str
    least: float = -math.inf  # that it can be
    most: float = math.inf
    shows: tuple[float, ...] = ()  # values that the scale takes in, whatever the data


@dataclass(frozen=True)
class Panel:
    """One pair of axes, and the rows to draw in it."""

    title: str
    rows: pd.DataFrame = field(repr=False)
    x_label: str = ""
    quantity: Quantity = Quantity("")
    instead: str = ""  # why nothing is drawn in it, such as NOT_RUN


def joined_rows(panels: Sequence[Panel]) -> pd.DataFrame:
    """Return the one frame that seaborn draws from, with each row's `panel` as a number."""
    parts = [panel.rows.assign(panel=number) for number, panel in enumerate(panels)]
    return pd.concat(parts, ignore_index=True)


def draw_facets(
    canvas: Canvas,
    plot: so.Plot | None,
    panels: Sequence[Panel],
    grid: Grid,
    region: SubFigure | None = None,
) -> list[Axes]:
    """Draw a plot of `joined_rows(panels)`, or else empty axes, and give each panel its title.

    `region` is the part of the picture to draw in, if not all of it.
    """
    target = region or canvas.figure
    numbers = list(range(len(panels)))
    plot = plot or so.Plot(pd.DataFrame({"panel": numbers}))
    plot = plot.facet("panel", order=numbers, wrap=grid.columns)
    plot = plot.share(x=False, y=False)
    plot = plot.theme(theme_of(canvas.style))
    plot.on(target).plot()

    facets = list(target.axes)[-len(panels) :]
    for axes, panel in zip(facets, panels, strict=True):
        axes.set(xlabel="", ylabel="")
        title = wrapped(panel.title, grid.panel_width, canvas.style.font_size)
        axes.set_title(title)
        if panel.instead:
            mark_empty(canvas, axes, panel.title, panel.instead)
    canvas.panels += facets
    return facets


def mark_empty(canvas: Canvas, axes: Axes, title: str, why: str) -> None:
    """Say on a panel why it is empty."""
    axes.set(facecolor=EMPTY_COLOR, xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    mark = axes.text(
        x=0.5,
        y=0.5,
        s=why,
        ha="center",
        va="center",
        transform=axes.transAxes,
    )
    mark.set(color=MARK_COLOR, fontstyle="italic")
    gap = f"{title} ({why})" if title else why
    canvas.gaps.append(gap)


def label_x_axes(
    canvas: Canvas, facets: Sequence[Axes], panels: Sequence[Panel], grid: Grid, layout: Layout
) -> None:
    """Label each x axis, unless the panel below it has the same label, and set its limits."""
    for number, (axes, panel) in enumerate(zip(facets, panels, strict=True)):
        if panel.instead:
            continue
        below = _drawn_panel(panels, number + grid.columns)
        if below is None or below.x_label != panel.x_label:
            label = layout.x_label or panel.x_label
            label = wrapped(label, grid.panel_width, canvas.style.font_size)
            axes.set_xlabel(label, visible=True)
        limits = _overridden(axes.get_xlim(), layout.x_limits)
        axes.set_xlim(limits)
        ticks = _ticks_for(grid.panel_width / X_TICK_SPACING)
        axes.xaxis.set_major_locator(ticks)


def share_y_axes(
    canvas: Canvas,
    facets: Sequence[Axes],
    panels: Sequence[Panel],
    grid: Grid,
    layout: Layout,
    extents: Sequence[pd.Series],
) -> None:
    """Give the panels of each quantity one scale, which is labelled once in a row.

    `extents` has, for each panel, the values that its scale must take in. The layout's label and
    limits apply to the first quantity.
    """
    quantities = dict.fromkeys(panel.quantity for panel in panels)
    for order, quantity in enumerate(quantities):
        own_layout = layout if order == 0 else Layout()
        numbers = []
        for number, panel in enumerate(panels):
            if panel.quantity == quantity and not panel.instead:
                numbers.append(number)
        if not numbers:
            continue
        values = pd.concat([extents[number] for number in numbers])
        first = facets[numbers[0]]
        automatic = _limits(quantity, values)
        first.set_ylim(_overridden(automatic, own_layout.y_limits))
        ticks = _ticks_for(grid.panel_height / Y_TICK_SPACING)
        first.yaxis.set_major_locator(ticks)

        label = own_layout.y_label or quantity.label
        label = wrapped(label, grid.panel_height + 0.15, canvas.style.font_size)
        for number in numbers:
            axes = facets[number]
            if axes is not first:
                axes.sharey(first)
            axes.grid(axis="y")
            starts_row = number % grid.columns == 0
            continues_row = not starts_row and number - 1 in numbers
            if continues_row:
                axes.tick_params(labelleft=False)
            else:
                axes.set_ylabel(label, visible=True)


def label_slots(canvas: Canvas, axes: Axes, labels: Sequence[str], slot_width: float) -> None:
    """Name the places 0, 1, 2... on the x axis: level if that fits, or else tilted or upright."""
    size = canvas.style.font_size - 1
    places = range(len(labels))
    room = 0.92 * slot_width
    axes.tick_params(axis="x", length=0, pad=3)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    if all(_fits_level(label, room, size) for label in labels):
        texts = [wrapped(label, room, size) for label in labels]
        axes.set_xticks(places, texts)
        return

    short_labels = [shortened(label, LONGEST_TICK_LABEL, size) for label in labels]
    texts = [typeset(label) for label in short_labels]
    line_height = height_of(1, size)
    room_when_tilted = room * math.sin(math.radians(TILT))
    if room_when_tilted >= line_height:
        axes.set_xticks(places, texts, rotation=TILT, ha="right", rotation_mode="anchor")
    else:
        shrinking = min(1, room / line_height)
        axes.set_xticks(places, texts, rotation=90, size=size * shrinking)


def _fits_level(label: str, room: float, size: float) -> bool:
    """Whether a label can be wrapped into about three lines, with none of its words cut."""
    lines = width_of(label, size) / room
    return lines <= 2.5 and widest_word(label, size) <= room


def _drawn_panel(panels: Sequence[Panel], number: int) -> Panel | None:
    """Return the panel of this number, unless there is none or it is empty."""
    if number >= len(panels) or panels[number].instead:
        return None
    return panels[number]


def _ticks_for(room: float) -> MaxNLocator:
    """Place round ticks, given how many there is room for."""
    bins = max(2, min(int(room), 7))
    return MaxNLocator(nbins=bins, steps=ROUND_STEPS)


def _limits(quantity: Quantity, values: pd.Series) -> tuple[float, float]:
    """Take in the values with a margin, but nothing that the quantity cannot be."""
    candidates = [*values, *quantity.shows]
    finite = [value for value in candidates if math.isfinite(value)]
    low = min(finite, default=0)
    high = max(finite, default=1)
    span = (high - low) or abs(high) or 1  # a lone value still needs some room
    margin = MARGIN * span
    ceiling = quantity.most + margin / 3  # so that a marker at 100% is not cut in half
    bottom = max(low - margin, quantity.least)
    top = min(high + margin, ceiling)
    return bottom, top


def _overridden(
    automatic: tuple[float, float], wanted: tuple[float | None, float | None]
) -> tuple[float, float]:
    """Put the user's limits in place of ours, without ever turning an axis upside down."""
    low, high = automatic
    span = high - low
    wanted_low, wanted_high = wanted
    if wanted_low is not None:
        low = wanted_low
    if wanted_high is not None:
        high = wanted_high
    if low < high:
        return low, high
    if wanted_low is None:
        return high - span, high
    return low, low + span
