"""The theory figure: the paper's linear model, simulated."""

import pandas as pd

from sfp.report import theory, tidy
from sfp.report.figures.canvas import Canvas
from sfp.report.figures.lines import draw_lines, line_handle
from sfp.report.figures.looks import Look, look_at
from sfp.report.figures.panels import Panel, Quantity
from sfp.report.figures.source import Drawn, Source

PANEL_HEIGHT = 1.35  # inches
LOOKS = tuple(look_at(place) for place in (7, 6, 8, 9))  # those that few methods have


def theory_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw a panel for each of three results, with a legend of its own."""
    panels = [
        _panel(
            title="Eq. 26",
            simulated=theory.gap(),
            x_label="$p_i^2 - p_o^2$",
            y_label="OOD loss minus ID loss",
        ),
        _panel(
            title="Lemma A.6",
            simulated=theory.truncation(),
            x_label="Singular values dropped",
            y_label="Loss",
        ),
        _panel(
            title="Lemma A.7",
            simulated=theory.eta(),
            x_label=r"$\eta\,/\,2e$",
            y_label="Weight",
        ),
    ]
    looks: dict[str, Look] = {}
    for panel in panels:
        line_names = panel.rows["method"].unique()
        looks.update(zip(line_names, LOOKS, strict=False))

    grid = canvas.grid(len(panels), PANEL_HEIGHT, y_axes=len(panels))
    facets = draw_lines(canvas, panels, grid, looks)
    if source.figure.legend != "none":
        for axes, panel in zip(facets, panels, strict=True):
            names = list(panel.rows["method"].unique())
            axes.set_title("")
            axes.legend(
                [line_handle(looks[name]) for name in names],
                names,
                title=panel.title,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=2,
                fontsize=canvas.style.font_size - 1,
            )

    parts = [panel.rows.assign(panel=panel.title) for panel in panels]
    numbers = pd.concat(parts).drop(columns="line")
    numbers = numbers.rename(columns={"method": "line"})
    legend = source.explain_intervals(numbers, "Lines", "bands")
    return Drawn(numbers, "The paper's linear model, simulated", legend)


def _panel(title: str, simulated: pd.DataFrame, x_label: str, y_label: str) -> Panel:
    """Summarise a simulation. Its lines take the place of methods, so that each has a colour."""
    rows = tidy.over_seeds(simulated, ["line", "x"])
    rows = rows.assign(method=rows["line"], line="")
    return Panel(title, rows, x_label, Quantity(y_label))
