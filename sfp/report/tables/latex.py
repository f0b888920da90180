r"""Write a table as LaTeX that fits its column or its page, and needs only booktabs.

Sizes are reckoned here in characters and lines, to choose a layout: a column's float or a page's,
intervals beside their means or below, and where to split. LaTeX then measures the result in the
user's own document, and takes smaller type if it must.
"""

import math
import re
import textwrap
from dataclasses import dataclass, replace

import pandas as pd

from sfp.report.tables.formats import latex_name
from sfp.report.tables.rendered import Rendered

# What a two-column paper holds in \footnotesize.
COLUMN_CHARACTERS = 60
PAGE_CHARACTERS = 122
PAGE_LINES = 54
CAPTION_SIZE = 1.6  # the area of a caption's character, against a cell's

GAP = 2  # characters between two columns
LONGEST_TEXT = 30  # characters, past which a column of text wraps
NARROWEST_HEADING = 12  # characters, within which a heading is not broken
LEAST_WRAPPED = 18  # characters in a line of a column that wraps
SMALL = 0.85  # the width of an interval's character, which is in smaller type

# \sfpfit sets a tabular in the largest of three sizes that fits, or scales it if graphicx is there.
MACROS = r"""\def\sfpset#1#2#3{\setbox0\hbox{#1\let\sfpsmall#2\tabcolsep=4pt#3}}%
\def\sfpfit#1{\par\noindent\sfpset\footnotesize\scriptsize{#1}%
\ifdim\wd0>\linewidth\sfpset\scriptsize\scriptsize{#1}\fi
\ifdim\wd0>\linewidth\sfpset\tiny\tiny{#1}\fi
\ifdim\wd0>\linewidth\ifdefined\resizebox\setbox0\hbox{\resizebox{\linewidth}{!}{\copy0}}\fi\fi
\hbox to\linewidth{\hfil\box0\hfil}\par\smallskip}%"""


@dataclass(frozen=True)
class _Column:
    """A column, and how it is set."""

    heading: str
    cells: list[str]
    is_numeric: bool
    is_stacked: bool = False  # each interval goes below its mean
    wrap_at: int | None = None  # characters

    @property
    def heading_lines(self) -> list[str]:
        """The heading, broken so that it is hardly wider than the cells."""
        width = max(self._cells_width(), NARROWEST_HEADING)
        if len(self.heading) <= width:
            return [self.heading]
        clauses = re.split(r"(?<=,) ", self.heading)
        wrapped = [textwrap.wrap(clause, width, break_long_words=False) for clause in clauses]
        return [line for lines in wrapped for line in lines] or [""]

    @property
    def width(self) -> int:
        """The characters that it takes, with the gap beside it."""
        return GAP + max(self._cells_width(), *map(len, self.heading_lines))

    def _cells_width(self) -> int:
        if self.wrap_at:
            return self.wrap_at
        if not self.is_numeric:
            return max(map(len, self.cells), default=0)
        widths = [0.0]
        for cell in self.cells:
            mean, _, spread = cell.partition(" ")
            parts = (len(mean), SMALL * len(spread))
            widths.append(max(parts) if self.is_stacked else sum(parts))
        return math.ceil(max(widths))

    def lines(self, row: int) -> int:
        """Return the number of lines that a cell takes."""
        if self.wrap_at:
            return max(1, len(textwrap.wrap(self.cells[row], self.wrap_at)))
        return 2 if self.is_stacked and " " in self.cells[row] else 1


@dataclass(frozen=True)
class _Tabular:
    """Some of a table's columns and rows."""

    columns: list[_Column]
    rows: list[int]
    lines: float


def to_latex(table: Rendered, caption: str = "", label: str = "") -> str:
    """Write a float with its caption and label; or inside a float of the user's, no float.

    A table that is too long for a page continues in further floats.
    """
    return _Writer(table).document(caption, label)


class _Writer:
    """Lays one table out. Its experiments become headings between the rows, to save a column."""

    def __init__(self, table: Rendered) -> None:
        self.table = table
        shown = table.shown
        self.sections = list(shown["Experiment"]) if "Experiment" in shown else [""] * len(shown)
        columns = [
            _Column(heading, list(shown[heading]), is_numeric=heading in table.numeric)
            for heading in shown.columns.drop("Experiment", errors="ignore")
        ]
        self.blocks = _fitted(columns) if columns else []
        widest = max(map(_width, self.blocks), default=0)
        is_wrapped = any(column.wrap_at for block in self.blocks for column in block)
        self.is_wide = is_wrapped or widest > COLUMN_CHARACTERS

    def document(self, caption: str, label: str) -> str:
        """Return the whole file."""
        is_sentence = caption.endswith((".", "?", "!"))
        title = self._text(caption if is_sentence else f"{caption}.")
        facts = self._text(" ".join(self.table.facts))
        first = rf"\caption[{{{title}}}]{{{title} {facts}}}\label{{tab:{label}}}"
        continued = rf"{{\centering\footnotesize Table~\ref{{tab:{label}}}, continued.\par}}"
        notes = [*self.table.explanations, *self.table.caveats]

        caption_lines = self._lines_of([caption, *self.table.facts], CAPTION_SIZE)
        floats = self._floats(caption_lines, self._lines_of(notes))
        lines = [MACROS]
        for number, tabulars in enumerate(floats):
            lines += self._opening(first if number == 0 else continued)
            lines += [rf"\sfpfit{{{self._tabular(tabular)}}}" for tabular in tabulars]
            if number == len(floats) - 1:
                # A float of the user's has their caption, which lacks the facts.
                text = rf"\ifx\sfpend\empty {facts} \fi {self._text(' '.join(notes))}"
                lines.append(rf"{{\footnotesize\raggedright {text}\par}}")
            lines.append(r"\sfpend")
        return "\n".join(lines) + "\n"

    def _opening(self, caption: str) -> list[str]:
        name, places = ("table*", "tp") if self.is_wide else ("table", "htbp")
        return [
            rf"\par\ifinner\def\sfpend{{}}\else\def\sfpend{{\end{{{name}}}}}%",
            rf"\begin{{{name}}}[{places}]{caption}\smallskip\fi",
        ]

    def _text(self, text: str) -> str:
        return latex_name(text, self.table.formulas)

    def _lines_of(self, sentences: list[str], size: float = 1) -> int:
        """Return the lines that some text takes, whose characters are of this area."""
        characters = PAGE_CHARACTERS if self.is_wide else COLUMN_CHARACTERS
        return math.ceil(size * len(" ".join(sentences)) / characters)

    def _floats(self, caption_lines: int, note_lines: int) -> list[list[_Tabular]]:
        """Deal the rows of each block of columns out to floats that fit on a page."""
        floats: list[list[_Tabular]] = [[]]
        room: float = PAGE_LINES - caption_lines
        for number, columns in enumerate(self.blocks):
            is_last_block = number == len(self.blocks) - 1
            rows = list(range(len(self.sections)))
            while rows:
                reserved = note_lines if is_last_block else 0
                tabular = self._first_rows(columns, rows, room - reserved)
                is_cut = len(tabular.rows) < len(rows)
                if floats[-1] and (is_cut or tabular.lines > room - reserved):
                    floats.append([])
                    room = PAGE_LINES
                    continue
                if is_cut:  # the notes are for a later float, which leaves room for more rows
                    tabular = self._first_rows(columns, rows[:-1], room)
                floats[-1].append(tabular)
                rows = rows[len(tabular.rows) :]
                room = 0 if rows else room - tabular.lines
        return floats

    def _first_rows(self, columns: list[_Column], rows: list[int], room: float) -> _Tabular:
        """Take as many rows as fit, and at least one. An experiment stays whole if it can."""
        lines: float = 2 + max(len(column.heading_lines) for column in columns)
        taken = []
        last_whole = None
        for row in rows:
            starts_section = self._starts_section(row, rows[0])
            if starts_section and taken:
                last_whole = _Tabular(columns, taken.copy(), lines)
            height = max(column.lines(row) for column in columns) + _row_gap(columns)
            if starts_section:
                height += 1.5
            if taken and lines + height > room:
                return last_whole or _Tabular(columns, taken, lines)
            taken.append(row)
            lines += height
        return _Tabular(columns, taken, lines)

    def _starts_section(self, row: int, first: int) -> bool:
        title = self.sections[row]
        return bool(title) and (row == first or title != self.sections[row - 1])

    def _tabular(self, tabular: _Tabular) -> str:
        columns = tabular.columns
        rows = []
        for row in tabular.rows:
            if self._starts_section(row, tabular.rows[0]):
                rows.append(self._section_row(row, columns, is_first=not rows))
            cells = [self._cell(column, row) for column in columns]
            if rows and _row_gap(columns):
                cells[0] = rf"\addlinespace[2pt] {cells[0]}"
            rows.append(cells)

        headings = [self._heading(column) for column in columns]
        alignments = "".join("r" if column.is_numeric else "l" for column in columns)
        with pd.option_context("styler.render.max_elements", 2**31):  # or it would drop rows
            styler = pd.DataFrame(rows).style.hide(axis="index")
            styler.format_index(headings.__getitem__, axis="columns")
            latex = styler.to_latex(hrules=True, column_format=f"@{{}}{alignments}@{{}}")
        return str(latex).strip()

    def _section_row(self, row: int, columns: list[_Column], is_first: bool) -> list[str]:
        """Return a row with an experiment's title, which may run over the empty cells."""
        space = "" if is_first else r"\addlinespace "
        width = f"{0.5 * _width(columns):g}em"
        title = (
            rf"\parbox[t]{{{width}}}{{\raggedright\itshape {self._text(self.sections[row])}\strut}}"
        )
        return [rf"{space}\rlap{{{title}}}"] + [""] * (len(columns) - 1)

    def _heading(self, column: _Column) -> str:
        has_formula = any(formula in column.heading for formula in self.table.formulas)
        lines = [column.heading] if has_formula else column.heading_lines
        return _stack([self._text(line) for line in lines], "b", column.is_numeric)

    def _cell(self, column: _Column, row: int) -> str:
        cell = column.cells[row]
        if column.wrap_at:
            share = column.wrap_at / PAGE_CHARACTERS
            return rf"\parbox[t]{{{share:.3f}\linewidth}}{{\raggedright {self._text(cell)}\strut}}"
        if not column.is_numeric:
            return self._text(cell)

        signed = re.sub("[+-]", r"$\g<0>$", cell).replace("±", r"$\pm$")
        mean, _, spread = signed.partition(" ")
        if (row, column.heading) in self.table.best:
            mean = rf"\textbf{{{mean}}}"
        if not spread:
            return mean
        spread = rf"{{\sfpsmall {spread}}}"
        return (
            _stack([mean, spread], "t", is_right=True) if column.is_stacked else f"{mean} {spread}"
        )


def _stack(lines: list[str], anchor: str, is_right: bool) -> str:
    """Set lines one above the other, level with the row at the top (`t`) or the bottom (`b`)."""
    if len(lines) == 1:
        return lines[0]
    alignment = "r" if is_right else "l"
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _row_gap(columns: list[_Column]) -> float:
    """Return the lines between two rows. Only rows of several lines need any."""
    has_tall_rows = any(column.is_stacked or column.wrap_at for column in columns)
    return 0.25 if has_tall_rows else 0


def _width(columns: list[_Column]) -> int:
    return sum(column.width for column in columns)


def _fitted(columns: list[_Column]) -> list[list[_Column]]:
    """Return the columns in blocks that each fit a page's width, with the least change."""
    if _width(columns) <= PAGE_CHARACTERS and not any(map(_is_long, columns)):
        return [columns]
    wrapped = _wrapped(columns)
    if _width(wrapped) <= PAGE_CHARACTERS and not _is_cramped(wrapped):
        return [wrapped]
    stacked = [replace(column, is_stacked=column.is_numeric) for column in columns]
    return _blocks(_wrapped(stacked))


def _is_long(column: _Column) -> bool:
    return not column.is_numeric and any(len(cell) > LONGEST_TEXT for cell in column.cells)


def _is_cramped(columns: list[_Column]) -> bool:
    return any(column.wrap_at and column.wrap_at < LONGEST_TEXT for column in columns)


def _wrapped(columns: list[_Column]) -> list[_Column]:
    """Share the width that the other columns leave among those of long text."""
    long = list(filter(_is_long, columns))
    spare = PAGE_CHARACTERS - _width([column for column in columns if not _is_long(column)])
    each = max(spare // max(len(long), 1) - GAP, LEAST_WRAPPED)
    return [
        replace(column, wrap_at=min(each, column.width)) if _is_long(column) else column
        for column in columns
    ]


def _blocks(columns: list[_Column]) -> list[list[_Column]]:
    """Split too many columns evenly into blocks, each of which repeats those that name the rows."""
    if _width(columns) <= PAGE_CHARACTERS:
        return [columns]
    first_numeric = next((n for n, column in enumerate(columns) if column.is_numeric), 1)
    names = columns[:first_numeric]
    others = columns[first_numeric:]
    for count in range(2, len(others)):
        size = math.ceil(len(others) / count)
        blocks = [names + others[first : first + size] for first in range(0, len(others), size)]
        if max(map(_width, blocks)) <= PAGE_CHARACTERS:
            return blocks
    return [[*names, column] for column in others] or [names]
