"""The picture as a whole: its size, its legend, its stamp and its files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from sfp.report.figures.text import width_of, wrapped
from sfp.specs.figure import Layout
from sfp.specs.style import Style

STAMP_COLOR = "#B2182B"
STAND_IN = "Stand-in data"  # the stamp on images of a dataset that is not the one it is named after
MOST_COLUMNS = 5

# In inches.
Y_AXIS_WIDTH = 0.45  # of a label with its ticks
PANEL_GAP = 0.14
SIDE_LEGEND_WIDTH = 1.3
LEGEND_HANDLE_WIDTH = 0.45  # with the space around it, at 8 points
SPARE_HEIGHT = 3.0  # more than the labels of a row of panels can need

OUTSIDE = {
    "top": "outside upper center",
    "bottom": "outside lower center",
    "right": "outside right center",
}


@dataclass(frozen=True)
class Grid:
    """How some panels are arranged, and about how large each is within its axes, in inches."""

    columns: int
    panel_width: float
    panel_height: float


class Canvas:
    """One picture. Call `grid` first, then draw in `figure`, and `save` last."""

    def __init__(self, style: Style, layout: Layout) -> None:
        self.style = style
        self.layout = layout
        self.engine = ConstrainedLayoutEngine()
        self.figure = Figure(layout=self.engine)
        self.panels: list[Axes] = []
        self.gaps: list[str] = []  # what was marked in place of being drawn
        self._rows = 1
        self._panel_height = 0.0

    @property
    def width(self) -> float:
        """The picture's width in inches."""
        return self.figure.get_figwidth()

    def grid(
        self,
        count: int,
        panel_height: float,
        *,
        columns: int | None = None,
        wide: bool = False,
        y_axes: int = 1,
        share: float = 1,
        extra_rows: int = 0,
    ) -> Grid:
        """Size the picture for some panels. One across fills a column, and more fill the page.

        Args:
            count: The number of panels.
            panel_height: The height of each within its axes, in inches at 8 points.
            columns: The number of panels in a row, unless the user has set it.
            wide: Whether to fill the page even with one panel across.
            y_axes: The number of panels in a row that have a y axis of their own.
            share: The share of the picture's width that the panels have.
            extra_rows: The number of rows that will be drawn below these panels.
        """
        wanted_columns = self.layout.columns or columns or _even_columns(count)
        columns = min(wanted_columns, count)
        fills_page = wide or columns > 1
        usual_width = self.style.page_width if fills_page else self.style.column_width
        width = self.layout.width or usual_width

        self._rows = math.ceil(count / columns) + extra_rows
        self._panel_height = panel_height * self.style.font_size / 8
        ample_height = self._rows * (self._panel_height + SPARE_HEIGHT)
        self.figure.set_size_inches(width, self.layout.height or ample_height)

        room = share * width - Y_AXIS_WIDTH * min(y_axes, columns)
        if self.layout.legend == "right":
            room -= SIDE_LEGEND_WIDTH
        panel_height = self._panel_height
        if self.layout.height:
            panel_height = self.layout.height / self._rows - Y_AXIS_WIDTH
        panel_width = room / columns - PANEL_GAP
        return Grid(columns, panel_width, panel_height)

    def set_panel_height(self, inches: float) -> None:
        """Change the height that each panel will have, for panels whose shape is fixed."""
        self._panel_height = inches

    def legend(self, handles: Mapping[str, Artist], region: SubFigure | None = None) -> None:
        """Draw the legend of the picture or of a region, where the layout says, in few rows."""
        place = self.layout.legend
        if place == "none" or not handles:
            return
        size = self.style.font_size
        handle_width = LEGEND_HANDLE_WIDTH * size / 8
        owner = region or self.figure
        owner_width = owner.bbox.width / self.figure.dpi
        room = SIDE_LEGEND_WIDTH if place == "right" else owner_width
        labels = [wrapped(label, room - handle_width, size) for label in handles]
        artists = list(handles.values())
        location: Any = OUTSIDE.get(place, place)
        if place not in OUTSIDE:
            self.panels[-1].legend(artists, labels, loc=location)
            return
        widths = [width_of(label, size) + handle_width for label in handles]
        columns = 1 if place == "right" else _legend_columns(widths, room)
        owner.legend(artists, labels, loc=location, ncols=columns)

    def stamp(self, words: Sequence[str]) -> None:
        """Print in red what must keep this picture out of a paper, if anything."""
        if not words:
            return
        size = self.style.font_size + 1
        room = 0.85 * self.width  # bold is wider
        text = wrapped(" · ".join(words), room, size)
        legend_is_below = self.layout.legend == "bottom"
        write = self.figure.suptitle if legend_is_below else self.figure.supxlabel
        write(text, color=STAMP_COLOR, size=size, weight="bold")

    def save(self, *paths: Path) -> None:
        """Lay the picture out, and write it to each of these PNG or PDF files."""
        if not self.layout.height:
            self._trim_height()
        self.engine.execute(self.figure)
        self.figure.set_layout_engine("none")  # so that every format has the same layout
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            undated = {"CreationDate": None} if path.suffix == ".pdf" else None
            self.figure.savefig(path, dpi=self.style.dpi, metadata=undated)

    def _trim_height(self) -> None:
        """Make the picture just tall enough for its panels and for however much text they have."""
        aspects = [axes.get_aspect() for axes in self.panels]
        for axes in self.panels:
            axes.set_aspect("auto")  # so that each fills its place while it is measured
        self.engine.execute(self.figure)
        heights = [axes.bbox.height / self.figure.dpi for axes in self.panels]
        for axes, aspect in zip(self.panels, aspects, strict=True):
            axes.set_aspect(aspect)

        middling_height = (max(heights) + min(heights)) / 2
        excess = middling_height - self._panel_height
        height = self.figure.get_figheight() - self._rows * excess
        for legend in self.figure.legends:  # one at the side can be taller than the panels
            legend_height = legend.get_window_extent().height / self.figure.dpi
            height = max(height, legend_height + PANEL_GAP)
        self.figure.set_figheight(height)


def _even_columns(count: int) -> int:
    """Choose how many panels go in a row, so that the rows are few and about equally full."""
    rows = math.ceil(count / MOST_COLUMNS)
    return math.ceil(count / rows)


def _legend_columns(widths: list[float], room: float) -> int:
    """Choose how many entries go in a row of the legend, given the width of each."""
    if sum(widths) <= room:
        return len(widths)
    most = max(1, int(room / max(widths)))
    rows = math.ceil(len(widths) / most)
    return math.ceil(len(widths) / rows)
