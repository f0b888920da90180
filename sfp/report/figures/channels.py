"""A heat map of each channel's saliency, for one seed: channels do not correspond between seeds."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from sfp.report import tidy
from sfp.report.figures.canvas import Canvas
from sfp.report.figures.panels import Panel, draw_facets
from sfp.report.figures.source import Drawn, Source, matching
from sfp.report.figures.text import wrapped

COLOR_MAP = "viridis"
PRUNED_COLOR = "#B2182B"
PRUNED_HATCH = "xxxxx"
GATE_HEIGHT = 0.11  # inches


def channels_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw a panel for each method and side, with a strip of channels for each gate."""
    figure = source.figure
    rows = tidy.channels(source.results, "channels", figure.methods, figure.seeds)
    measured = rows.dropna(axis="columns", how="all")  # data without attributes have no sides
    sides: list[str] = [side for side in figure.sides if side in measured]
    if not sides:
        sides = ["all"]
    panels = _panels(source, rows, sides)

    gates = max(rows["layer"], default=1)
    height = 0.15 + GATE_HEIGHT * gates
    grid = canvas.grid(len(panels), height, columns=len(sides), share=0.85)
    facets = draw_facets(canvas, None, panels, grid)

    kept_rows = rows[rows["kept"]]
    kept = kept_rows[sides].astype(float)
    limits = Normalize(vmin=kept.min(axis=None), vmax=kept.max(axis=None))
    size = canvas.style.font_size
    for axes, panel in zip(facets, panels, strict=True):
        if not panel.instead:
            _draw_strips(axes, panel.rows, limits)
            y_label = wrapped(figure.y_label or "Gate", grid.panel_height, size)
            axes.set_ylabel(y_label, visible=True)
    bottom_row = facets[-grid.columns :]
    for axes in bottom_row:
        x_label = wrapped(figure.x_label or "Channel", grid.panel_width, size)
        axes.set_xlabel(x_label, visible=True)

    if len(kept):
        scale = ScalarMappable(limits, COLOR_MAP)
        canvas.figure.colorbar(scale, ax=facets, label="Mean saliency", aspect=30)
    if not rows["kept"].all():
        pruned = Patch(
            facecolor="white",
            edgecolor=PRUNED_COLOR,
            hatch=PRUNED_HATCH,
            linewidth=0,
        )
        canvas.legend({"pruned": pruned})
    legend = ["It shows one seed, since channels do not correspond between seeds"]
    return Drawn(rows, "The mean saliency of each channel of the selected models", legend)


def _panels(source: Source, rows: pd.DataFrame, sides: list[str]) -> list[Panel]:
    """Make a panel for each run and side, whose rows have that side's `saliency`."""
    panels = []
    for experiment, results in source.results.items():
        methods = tidy.methods_of({experiment: results}, source.figure.methods)
        for method in methods:
            own = matching(rows, experiment=experiment, method=method)
            why = source.why_empty(experiment) if own.empty else ""
            for side in sides:
                method_label = source.method_label(method)
                title = source.title(experiment, method_label, f"{side} samples")
                of_side = own.assign(saliency=own[side])
                panels.append(Panel(title, of_side, instead=why))
    return panels


def _draw_strips(axes: Axes, rows: pd.DataFrame, limits: Normalize) -> None:
    """Draw each gate's channels across the panel. Hatching shows through where one is pruned."""
    hatching = Rectangle(
        xy=(0, 0),
        width=1,
        height=1,
        transform=axes.transAxes,
        zorder=-1,
        linewidth=0,
    )
    hatching.set(facecolor="white", edgecolor=PRUNED_COLOR, hatch=PRUNED_HATCH)
    axes.add_patch(hatching)
    for gate, channels in rows.groupby("layer"):
        saliency = channels["saliency"].astype(float)
        strip = saliency.where(channels["kept"])
        axes.imshow(
            [strip.to_numpy()],
            cmap=COLOR_MAP,
            norm=limits,
            extent=(0, 1, gate + 0.5, gate - 0.5),
            aspect="auto",
            interpolation="nearest",
        )
    last_gate = rows["layer"].max()
    axes.set(
        xlim=(0, 1),
        ylim=(last_gate + 0.5, 0.5),
        xticks=[],
    )
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
