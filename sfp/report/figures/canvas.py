"""What every figure shares: style, colours, panels, the legend, the stamp and saving."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sfp.core.errors import UserError, unknown
from sfp.core.files import write_atomic
from sfp.report.results import Results, interval_note
from sfp.report.tables.formats import to_csv
from sfp.specs.style import Style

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
    "XRM": "#6699CC",
    "AFR": "#997700",
    "LfF": "#994455",
    "SFP-authors": "#004488",
    "MOD": "#EE7733",
    "WLA": "#228833",
    "LISA": "#EE99AA",
}
OTHER_COLORS = ("#AA4499", "#DDCC77", "#117733", "#CC6677", "#88CCEE", "#661100", "#000000")
MARKERS = "osD^v<>PX*"
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "++++", "oo", "||||", "**", "//", "\\\\")
LINE_STYLES = ("-", "--", ":", "-.")


class Canvas:
    """`methods` are all of the study's, so that each has one colour in every figure."""

    def __init__(self, style: Style, width: float | None, methods: Sequence[str]) -> None:
        self.style, self.width, self.footnote = style, width, ""
        self.colors, self.methods = COLORS | style.colors, list(methods)
        self.notes: list[str] = []  # for the stamp
        self.figure = Figure(layout="constrained")
        self.plotted = pd.DataFrame()

    def color(self, method: str) -> str:
        """A+B takes A's colour. Methods that have none take the others in turn."""

        def key(name: str) -> str:
            return name if name in self.colors else name.split("+")[0].strip()

        self.methods += [method] * (method not in self.methods)
        others = list(dict.fromkeys(key(m) for m in self.methods if key(m) not in self.colors))
        spare = [*OTHER_COLORS, *map(to_hex, matplotlib.color_sequences["tab20b"])]
        return self.colors.get(key(method)) or spare[others.index(key(method)) % len(spare)]

    def explain_intervals(self, results: dict[str, Results]) -> None:
        self.footnote = f"Accuracies have {interval_note(results)}"

    def name(self, text: str) -> str:
        return self.style.names.get(text) or in_words(text)

    def panels(
        self, count: int, height: float = 1.7, columns: int | None = None, wide: bool = False
    ) -> list[Axes]:
        """One panel fills a column of the paper; more fill the page's width."""
        fitting = count if count <= 4 else 5 if count % 5 == 0 else 3 if count == 6 else 4
        columns = columns or fitting
        rows = math.ceil(count / columns)
        width = self.style.page_width if wide or columns > 1 else self.style.column_width
        height = rows * height * self.style.font_size / 8 + 0.3
        self.figure.set_size_inches(self.width or width, height)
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
        handles = {self.name(text): handle for text, handle in handles.items()}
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
        if notes := list(dict.fromkeys(filter(None, [*notes, *self.notes, self.footnote]))):
            text = self.wrapped(". ".join(notes), 1.05)
            color = "#555555" if notes == [self.footnote] else "#B2182B"
            self.figure.supxlabel(text, color=color, size=self.style.font_size - 1)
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


def in_words(group: str) -> str:
    """The synthetic datasets store their environments as 'env 1 (0.9)' and 'test (0)'."""
    found = re.fullmatch(r"(?:env \d+|test) \(([\d.]+)\)", group)
    return group if not found else f"bias {found[1]}" if float(found[1]) else "no bias"


def band(axes: Axes, rows: pd.DataFrame, **look: Any) -> Any:
    """A mean over `x` with its interval."""
    rows = rows.sort_values("x")
    x = rows["x"].to_numpy(dtype=float)
    low, high = (
        rows[f"total_{end}"].astype(float).fillna(rows[end].astype(float)).to_numpy()
        for end in ("ci_low", "ci_high")
    )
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
def styled(
    style: Style, width: float | None = None, methods: Sequence[str] = ()
) -> Iterator[Canvas]:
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
    if style.font:
        try:
            wanted = font_manager.FontProperties(family=[style.font])
            font_manager.findfont(wanted, fallback_to_default=False)
        except ValueError:
            known = sorted(set(font_manager.get_font_names()))
            raise UserError(f"style.font: {unknown('font', style.font, known)}") from None
        settings["font.family"] = [style.font, "DejaVu Sans"]
    for method, color in style.colors.items():
        if not is_color_like(color):
            raise UserError(f"style.colors.{method}: '{color}' is no colour. Write as '#0072B2'.")
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        yield Canvas(style, width, methods)
    glyphs = re.findall(r"Glyph (\d+)", " ".join(str(each.message) for each in caught))
    if missing := "".join(dict.fromkeys(chr(int(glyph)) for glyph in glyphs)):
        print(f"warning: the font lacks {missing[:12]}. Set style.font, or rename in style.names.")
