"""Bars of the selected models' scores, or of their gains, with each seed as a dot."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import seaborn.objects as so
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import Patch

from sfp.report import tidy
from sfp.report.figures.canvas import PANEL_GAP, Y_AXIS_WIDTH, Canvas, Grid
from sfp.report.figures.looks import Look
from sfp.report.figures.panels import (
    EMPTY_COLOR,
    MARK_COLOR,
    MISSING,
    Panel,
    Quantity,
    draw_facets,
    joined_rows,
    label_slots,
    share_y_axes,
)
from sfp.report.figures.source import Drawn, Source, capitalised, matching
from sfp.report.figures.text import widest_word, wrapped
from sfp.report.figures.theme import INK

MOST_SLOTS = 24  # in a panel; of more groups, the worst are shown
SLOT_KEYS = ["experiment", "split", "group"]
TINT = 0.45  # the share of a method's colour in its bars
WHISKER = so.Range(color=INK, linewidth=0.8, artist_kws={"zorder": 3})
SEED_DOT = so.Dot(
    color="white",
    edgecolor=INK,
    edgewidth=0.4,
    pointsize=2.2,
    artist_kws={"zorder": 4, "clip_on": False},
)

# In inches.
PANEL_HEIGHT = 1.5
NARROWEST_BAR = 0.13


@dataclass(frozen=True)
class Slot:
    """A place on the x axis, where the methods' bars stand side by side."""

    label: str
    instead: str  # why it has no bar at all, if so


def bars_figure(canvas: Canvas, source: Source) -> Drawn:
    """Without a breakdown, experiments stand side by side. With one, each gets a panel."""
    figure = source.figure
    rows = tidy.scores(
        source.results,
        methods=figure.methods,
        metric=figure.metric,
        by=figure.by,
        splits=figure.splits,
        quantities=figure.quantities,
        baseline=figure.baseline,
        seeds=figure.seeds,
    )
    panels = _panels(source, rows)
    slots = [_slots(source, panel) for panel in panels]
    methods = source.methods_in(rows)

    grid = _grid(canvas, slots, len(methods))
    plot = _bar_plot(canvas, source, panels)
    facets = draw_facets(canvas, plot, panels, grid)
    extents = [_extent(panel.rows) for panel in panels]
    share_y_axes(canvas, facets, panels, grid, figure, extents)
    for axes, panel, own_slots in zip(facets, panels, slots, strict=True):
        if not panel.instead:
            _finish_panel(canvas, axes, own_slots, grid)
    handles = {}
    for method in methods:
        label = source.method_label(method)
        handles[label] = _handle(source.looks[method])
    canvas.legend(handles)

    legend = source.explain_intervals(rows, "Bars", "whiskers")
    if (rows["seeds"] > 1).any():
        legend.append("Each dot is a seed")
    if len(joined_rows(panels)) < len(rows):
        legend.append(f"A panel shows its {MOST_SLOTS} worst groups; the CSV has every one")
    return Drawn(rows, _subject(source), legend)


def _panels(source: Source, rows: pd.DataFrame) -> list[Panel]:
    """Divide the rows into panels, and number each row's `slot`."""
    figure = source.figure
    experiments = [""] if figure.by == "all" else list(source.results)
    panels = []
    for quantity, experiment in itertools.product(figure.quantities, experiments):
        own = matching(rows, quantity=quantity)
        why = ""
        if experiment:
            own = _worst_groups(matching(own, experiment=experiment), quantity)
            why = source.mark_if_empty(experiment, own)
        slot_numbers = own.groupby(SLOT_KEYS, sort=False).ngroup()
        panel = Panel(
            title=source.title(experiment),
            rows=own.assign(slot=slot_numbers),
            quantity=_quantity(source, quantity),
            instead=why,
        )
        panels.append(panel)
    return panels


def _worst_groups(rows: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Keep every group if they fit, and otherwise the worst, in order."""
    by_slot = rows.groupby(SLOT_KEYS, sort=False)
    if by_slot.ngroups <= MOST_SLOTS:
        return rows
    lowest_is_worst = quantity == "accuracy"
    means = by_slot["mean"].mean().sort_values(ascending=lowest_is_worst)
    worst = means.index[:MOST_SLOTS].to_frame(index=False)
    return worst.merge(rows, on=SLOT_KEYS)


def _quantity(source: Source, quantity: str) -> Quantity:
    """Describe the y axis. It takes in 0, since a bar's length must mean its value."""
    baseline = source.figure.baseline
    if not baseline:
        return replace(source.quantity(quantity), shows=(0,))
    baseline_label = source.method_label(baseline)
    label = f"Gain over {baseline_label} in {source.score_name()} (points)"
    return Quantity(label, least=-100, most=100, shows=(0,))


def _slots(source: Source, panel: Panel) -> list[Slot]:
    """List a panel's places on the x axis, from left to right."""
    slots = []
    for (experiment, split, group), rows in panel.rows.groupby(SLOT_KEYS, sort=False):
        if source.figure.by == "all":
            name = source.figure.experiments[experiment]
        else:
            name = source.group_label(group)
        parts = (name, source.split_label(split))
        label = ", ".join(part for part in parts if part)
        why = source.mark_if_empty(experiment, rows)
        slots.append(Slot(label, why))
    return slots


def _grid(canvas: Canvas, slots: Sequence[list[Slot]], methods: int) -> Grid:
    """Keep to the width of a column for as long as the bars and their labels fit it."""
    size = canvas.style.font_size - 1
    labels = [slot.label for own in slots for slot in own]
    words = [widest_word(label, size) for label in labels]
    for_labels = 1.1 * max(words, default=0)
    for_bars = (methods + 1) * NARROWEST_BAR
    slot_width = max(for_labels, for_bars)
    needed = slot_width * max(len(own) for own in slots)
    room_in_column = canvas.style.column_width - Y_AXIS_WIDTH - PANEL_GAP
    is_wide = needed > room_in_column
    columns = 1 if is_wide else 2
    return canvas.grid(
        len(slots),
        PANEL_HEIGHT,
        columns=columns,
        wide=is_wide,
        y_axes=columns,
    )


def _bar_plot(canvas: Canvas, source: Source, panels: Sequence[Panel]) -> so.Plot | None:
    """Describe the bars, whiskers and dots. Each layer has a row for every bar, to dodge alike."""
    rows = joined_rows(panels)
    if rows["mean"].isna().all():
        return None
    plot = so.Plot(rows).scale(
        x=so.Nominal(order=sorted(rows["slot"].unique())),
        color=so.Nominal(order=source.methods_in(rows)),
    )

    # Seaborn cannot map a hatching, so each method's bars are a layer.
    scored = rows.dropna(subset="mean")
    for method in source.methods_in(scored):
        own_heights = rows["mean"].where(rows["method"] == method)
        bar = _bar(source.looks[method])
        own_bars = rows.assign(height=own_heights)
        plot = _with_layer(plot, bar, own_bars, y="height")

    if rows["low"].notna().any():
        plot = _with_layer(plot, WHISKER, rows, ymin="low", ymax="high")
        seeds = rows.explode("values", ignore_index=True)
        seeds = seeds.astype({"values": float})
        jitter = so.Jitter(0.55, seed=0)
        plot = _with_layer(plot, SEED_DOT, seeds, jitter, y="values")

    return _with_missing_marks(canvas, plot, rows)


def _with_missing_marks(canvas: Canvas, plot: so.Plot, rows: pd.DataFrame) -> so.Plot:
    """Write a word in each missing bar's place. A slot with no bar at all is marked elsewhere."""
    bars_in_slot = rows.groupby(["panel", "slot"])["mean"].transform("count")
    is_missing = (bars_in_slot > 0) & rows["mean"].isna()
    if not is_missing.any():
        return plot
    for method in rows["method"][is_missing]:
        canvas.gaps.append(f"{method} ({MISSING})")
    words = is_missing.map({True: MISSING, False: ""})
    marks = rows.assign(zero=0.0, mark=words)
    text = so.Text(
        color=MARK_COLOR,
        valign="bottom",
        fontsize=canvas.style.font_size - 1,
        artist_kws={"rotation": 90, "style": "italic"},
    )
    return _with_layer(plot, text, marks, y="zero", text="mark")


def _with_layer(
    plot: so.Plot, mark: so.Mark, rows: pd.DataFrame, *moves: so.Move, **columns: str
) -> so.Plot:
    """Add a mark at each bar's place. `columns` names those of the rows that set its height."""
    dodge = so.Dodge(empty="drop", gap=0.1)
    return plot.add(
        mark,
        dodge,
        *moves,
        data=rows,
        x="slot",
        color="method",
        col="panel",
        orient="x",
        legend=False,
        **columns,
    )


def _bar(look: Look) -> so.Bar:
    return so.Bar(
        color=_pale(look),
        alpha=1,
        edgecolor=look.color,
        edgewidth=0.6,
        artist_kws={"hatch": look.hatch},
    )


def _pale(look: Look) -> str:
    """Mix a colour with white, so that hatching, whiskers and dots stand out against it."""
    color = np.array(to_rgb(look.color))
    red, green, blue = TINT * color + (1 - TINT)
    return to_hex((red, green, blue))


def _extent(rows: pd.DataFrame) -> pd.Series:
    """Return all that a panel draws: its means, its intervals and its seeds."""
    seeds = rows["values"].explode().astype(float)
    return pd.concat([rows["mean"], rows["low"], rows["high"], seeds])


def _finish_panel(canvas: Canvas, axes: Axes, slots: Sequence[Slot], grid: Grid) -> None:
    """Label the slots, mark those that have no bar, and draw the line that bars stand on."""
    size = canvas.style.font_size
    slot_width = grid.panel_width / max(len(slots), 1)
    labels = [slot.label for slot in slots]
    label_slots(canvas, axes, labels, slot_width)
    x_label = wrapped(canvas.layout.x_label, grid.panel_width, size)
    axes.set_xlabel(x_label, visible=True)
    if axes.get_ylim()[0] < 0:
        axes.axhline(0, color=INK, linewidth=0.6)

    for place, slot in enumerate(slots):
        if not slot.instead:
            continue
        is_narrow = widest_word(slot.instead, size) * 2 > slot_width
        axes.axvspan(place - 0.4, place + 0.4, color=EMPTY_COLOR, linewidth=0)
        axes.text(
            place,
            0.5,
            slot.instead,
            transform=axes.get_xaxis_transform(),
            rotation=90 if is_narrow else 0,
            ha="center",
            va="center",
            color=MARK_COLOR,
            style="italic",
        )
        canvas.gaps.append(f"{slot.label} ({slot.instead})")


def _handle(look: Look) -> Patch:
    """Make a legend's entry for one method."""
    return Patch(
        facecolor=_pale(look),
        edgecolor=look.color,
        hatch=look.hatch,
        linewidth=0.6,
    )


def _subject(source: Source) -> str:
    figure = source.figure
    measured = " and ".join(source.score_name(quantity) for quantity in figure.quantities)
    if figure.baseline:
        baseline_label = source.method_label(figure.baseline)
        return f"Each method's gain over {baseline_label} in {measured}"
    return f"{capitalised(measured)} of the selected models"
