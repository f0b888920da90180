"""What every figure shares: style, colours, panels, the legend, the stamp and saving."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sfp.core.files import digest, write_atomic
from sfp.report.tables.formats import to_csv
from sfp.specs.site import Style

# From Okabe and Ito's and Paul Tol's colour-blind-safe sets.
COLORS = {
    "ERM": "#555555",
    "SFP": "#0072B2",
    "SFP-C": "#D55E00",
    "MRM": "#009E73",
    "DRO": "#E69F00",
    "IRM": "#CC79A7",
    "VREx": "#56B4E9",
    "SparseIRM": "#332288",
    "Balanced": "#999933",
    "JTT": "#882255",
    "DFR": "#44AA99",
}
OTHER_COLORS = ("#AA4499", "#DDCC77", "#117733", "#CC6677", "#88CCEE", "#661100", "#000000")
MARKERS = "osD^v<>PX*"
LINE_STYLES = ("-", "--", ":", "-.")


def color(method: str) -> str:
    """By name alone, so it is the same in every figure. A+B takes A's colour."""
    first = method.split("+")[0].strip()
    return COLORS.get(first) or OTHER_COLORS[int(digest(method), 16) % len(OTHER_COLORS)]


def variants(methods: Iterable[str]) -> dict[str, int]:
    """Numbers the methods that share a colour, which markers and hatching then tell apart."""
    numbers: dict[str, int] = {}
    for method in methods:
        numbers.setdefault(method, sum(color(other) == color(method) for other in numbers))
    return numbers


class Canvas:
    def __init__(self, style: Style) -> None:
        self.style = style
        self.figure = Figure(layout="constrained")
        self.plotted = pd.DataFrame()

    def panels(
        self, count: int, height: float = 1.7, columns: int | None = None, wide: bool = False
    ) -> list[Axes]:
        """One panel fills a column of the paper; more fill the page's width."""
        columns = columns or (
            count if count <= 4 else 5 if count % 5 == 0 else 3 if count == 6 else 4
        )
        rows = math.ceil(count / columns)
        width = self.style.page_width if wide or columns > 1 else self.style.column_width
        self.figure.set_size_inches(width, rows * height * self.style.font_size / 8 + 0.3)
        self.columns = columns
        return [self.figure.add_subplot(rows, columns, n + 1) for n in range(count)]

    def title(self, axes: Axes, text: str) -> None:
        axes.set_title(self.wrapped(text, 0.8 / self.columns))

    def wrapped(self, text: str, share: float) -> str:
        """Broken into lines that fit a share of the figure's width."""
        characters = self.figure.get_figwidth() * share * 72 / (0.58 * self.style.font_size)
        return textwrap.fill(text, max(int(characters), 8))

    def legend(self, handles: dict[str, Any]) -> None:
        if not handles:
            return
        entry = (max(map(len, handles)) * 0.6 + 4) * self.style.font_size / 72
        most = max(1, int(self.figure.get_figwidth() / entry))
        rows = math.ceil(len(handles) / most)
        self.figure.legend(
            list(handles.values()),
            [f"\u200b{name}" if name.startswith("_") else name for name in handles],  # else hidden
            loc="outside upper center",
            ncols=math.ceil(len(handles) / rows),
        )
        self.grow(rows * 1.5)

    def stamp(self, notes: Sequence[str]) -> None:
        if notes:
            text = self.wrapped(". ".join(notes), 1.05)
            self.figure.supxlabel(text, color="#B2182B", size=self.style.font_size - 1)
            self.grow(1.3 * len(text.splitlines()))

    def save(self, stem: Path) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self.figure.savefig(f"{stem}.png", dpi=self.style.dpi)
        self.figure.set_layout_engine("none")  # laid out once
        self.figure.savefig(f"{stem}.pdf", dpi=self.style.dpi, metadata={"CreationDate": None})
        write_atomic(Path(f"{stem}.csv"), to_csv(self.plotted))

    def grow(self, lines: float) -> None:
        """Make room for some lines of text."""
        self.figure.set_figheight(self.figure.get_figheight() + lines * self.style.font_size / 72)


def band(axes: Axes, rows: pd.DataFrame, **look: Any) -> Any:
    """A mean over `x` with its interval."""
    rows = rows.sort_values("x")
    x, low, high = (rows[name].to_numpy(dtype=float) for name in ("x", "ci_low", "ci_high"))
    if len(rows) == 1:
        look["marker"] = look.get("marker") or "o"
        axes.vlines(x, low, high, color=look["color"], alpha=0.4)
    axes.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes.plot(x, rows["mean"].to_numpy(dtype=float), **look)[0]


def mark_missing(axes: Axes, text: str = "missing") -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="#B2182B", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


@contextmanager
def styled(style: Style) -> Iterator[Canvas]:
    size = style.font_size
    settings: Any = {
        "font.size": size,
        "axes.titlesize": size,
        "xtick.labelsize": size - 1,
        "ytick.labelsize": size - 1,
        "legend.fontsize": size,
        "legend.frameon": False,
        "legend.columnspacing": 1.2,
        "legend.handlelength": 1.8,
        "legend.handletextpad": 0.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        "axes.formatter.useoffset": False,
        "lines.linewidth": 1.2,
        "lines.markersize": 3,
        "hatch.linewidth": 0.6,
        "pdf.fonttype": 42,  # embedded TrueType; publishers refuse Type 3
        "text.parse_math": False,  # a $ in a name is a $
    }
    with matplotlib.rc_context(settings):
        yield Canvas(style)
