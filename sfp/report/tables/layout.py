"""Choose how a table goes on the pages of a two-column paper, reckoning in characters and lines.

In turn, as far as is needed: long text wraps, intervals go below their means, the columns split
into blocks, and the rows continue in further floats.
"""

import math
import re
import textwrap
from dataclasses import dataclass, replace

from sfp.report.tables.rendered import Rendered

# What a two-column paper holds in the type of a footnote.
COLUMN_CHARACTERS = 60
PAGE_CHARACTERS = 122
PAGE_LINES = 54

# In characters.
GAP = 2  # between two columns
LONGEST_TEXT = 30  # past which a column of text wraps
LEAST_WRAPPED = 18  # in a line of a column that wraps
NARROWEST_HEADING = 12  # within which a heading is not broken

# In lines.
RULES = 2
SECTION = 1.5  # an experiment's title, with the space above it
LEAST_CONTINUED = 8  # that go on to a further float, so that no row is there alone
ROW_GAP = 0.25  # between rows of several lines

# Against a cell's character.
INTERVAL_WIDTH = 0.85
CAPTION_AREA = 1.6


@dataclass(frozen=True)
class Column:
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
        lines = []
        for clause in re.split(r"(?<=,) ", self.heading):
            lines += textwrap.wrap(clause, width, break_long_words=False)
        return lines or [""]

    @property
    def width(self) -> int:
        """The characters that it takes, with the gap beside it."""
        heading_width = max(map(len, self.heading_lines))
        return GAP + max(self._cells_width(), heading_width)

    @property
    def is_long_text(self) -> bool:
        """Whether it should wrap."""
        longest = max(map(len, self.cells), default=0)
        return not self.is_numeric and longest > LONGEST_TEXT

    def _cells_width(self) -> int:
        if self.wrap_at:
            return self.wrap_at
        widths = map(self._cell_width, self.cells)
        return math.ceil(max(widths, default=0))

    def _cell_width(self, cell: str) -> float:
        if not self.is_numeric:
            return len(cell)
        mean, _, spread = cell.partition(" ")
        mean_width = len(mean)
        spread_width = INTERVAL_WIDTH * len(spread)
        if self.is_stacked:
            return max(mean_width, spread_width)
        return mean_width + spread_width

    def lines(self, row: int) -> int:
        """Return the number of lines that a cell takes."""
        cell = self.cells[row]
        if self.wrap_at:
            wrapped = textwrap.wrap(cell, self.wrap_at)
            return len(wrapped) or 1
        has_spread = " " in cell
        return 2 if self.is_stacked and has_spread else 1


@dataclass(frozen=True)
class Tabular:
    """Some of a table's columns and rows, and the lines that they take."""

    columns: list[Column]
    rows: list[int]
    lines: float


class Layout:
    """Where a table's cells go. Its experiments become titles between the rows, to save a column.

    Attributes:
        is_wide: Whether it takes the page's width, and not a column's.
        floats: The tabulars of each float. The first has the caption, and the last the notes.
        may_grow: Whether it would still fit on a page if each row took two lines.
    """

    def __init__(self, table: Rendered, caption: str, notes: str) -> None:
        cells = table.shown.to_dict("list")
        untitled = [""] * len(table.shown)
        self.titles: list[str] = cells.pop("Experiment", untitled)
        columns = []
        for heading, own in cells.items():
            is_numeric = heading in table.numeric
            columns.append(Column(heading, own, is_numeric))
        blocks = _fitted(columns) if columns else []

        has_long_text = any(column.is_long_text for column in columns)
        self.is_wide = has_long_text or width_of(columns) > COLUMN_CHARACTERS
        characters = PAGE_CHARACTERS if self.is_wide else COLUMN_CHARACTERS
        caption_lines = math.ceil(CAPTION_AREA * len(caption) / characters)
        note_lines = math.ceil(len(notes) / characters)
        self.floats = self._floats(blocks, caption_lines, note_lines)
        tabulars = [tabular for own in self.floats for tabular in own]
        lines = sum(tabular.lines for tabular in tabulars)
        self.may_grow = caption_lines + 2 * lines + note_lines <= PAGE_LINES

    def starts_section(self, row: int, first: int) -> bool:
        """Say whether a row has a title above it, in a tabular that starts at the row `first`."""
        title = self.titles[row]
        if not title:
            return False
        return row == first or title != self.titles[row - 1]

    def _floats(
        self,
        blocks: list[list[Column]],
        caption_lines: int,
        note_lines: int,
    ) -> list[list[Tabular]]:
        """Deal the rows of each block of columns out to floats that each fit on a page."""
        floats: list[list[Tabular]] = [[]]
        room: float = PAGE_LINES - caption_lines
        for columns in blocks:
            reserved = 0  # for the notes, below the last block
            if columns is blocks[-1]:
                reserved = min(note_lines, PAGE_LINES // 2)
            rows = list(range(len(self.titles)))
            while rows:
                tabular = self._first_rows(columns, rows, math.inf)
                fits = tabular.lines + reserved <= room
                if floats[-1] and not fits:
                    floats.append([])
                    room = PAGE_LINES
                    continue
                if not fits:
                    lines = min(room, tabular.lines - LEAST_CONTINUED)
                    tabular = self._first_rows(columns, rows, lines)
                floats[-1].append(tabular)
                rows = rows[len(tabular.rows) :]
                if rows:  # the rest start a new float
                    room = 0
                else:
                    room -= tabular.lines
        return floats

    def _first_rows(
        self,
        columns: list[Column],
        rows: list[int],
        room: float,
    ) -> Tabular:
        """Take as many rows as fit, and at least one. An experiment stays whole if it can."""
        heading_height = max(len(column.heading_lines) for column in columns)
        lines: float = RULES + heading_height
        gap = ROW_GAP if has_tall_rows(columns) else 0
        taken: list[int] = []
        whole_sections = None
        for row in rows:
            tallest_cell = max(column.lines(row) for column in columns)
            height = gap + tallest_cell
            if self.starts_section(row, rows[0]):
                height += SECTION
                if taken:
                    whole_sections = Tabular(columns, taken.copy(), lines)
            if taken and lines + height > room:
                return whole_sections or Tabular(columns, taken, lines)
            taken.append(row)
            lines += height
        return Tabular(columns, taken, lines)


def width_of(columns: list[Column]) -> int:
    """Return the characters that some columns take together."""
    return sum(column.width for column in columns)


def has_tall_rows(columns: list[Column]) -> bool:
    """Say whether rows can take several lines, and so need space between them."""
    return any(column.is_stacked or column.wrap_at for column in columns)


def _fitted(columns: list[Column]) -> list[list[Column]]:
    """Return the columns in blocks that each fit a page's width, with the least change."""
    wrapped = _wrapped(columns)
    line_lengths = [column.wrap_at for column in wrapped if column.wrap_at]
    is_cramped = min(line_lengths, default=LONGEST_TEXT) < LONGEST_TEXT
    if width_of(wrapped) <= PAGE_CHARACTERS and not is_cramped:
        return [wrapped]
    stacked = [replace(column, is_stacked=column.is_numeric) for column in columns]
    return _blocks(_wrapped(stacked))


def _wrapped(columns: list[Column]) -> list[Column]:
    """Share the width that the other columns leave among those of long text."""
    others = [column for column in columns if not column.is_long_text]
    long_count = len(columns) - len(others)
    if not long_count:
        return columns
    spare = PAGE_CHARACTERS - width_of(others)
    share = max(spare // long_count - GAP, LEAST_WRAPPED)

    wrapped = []
    for column in columns:
        wrap_at = min(share, column.width) if column.is_long_text else None
        wrapped.append(replace(column, wrap_at=wrap_at))
    return wrapped


def _blocks(columns: list[Column]) -> list[list[Column]]:
    """Split the columns evenly into as few blocks as fit. Each repeats the rows' names."""
    names, *others = columns
    blocks = [columns]
    count = 1
    while max(map(width_of, blocks)) > PAGE_CHARACTERS and count < len(others):
        count += 1
        size = math.ceil(len(others) / count)
        starts = range(0, len(others), size)
        blocks = []
        for start in starts:
            own = others[start : start + size]
            blocks.append([names, *own])
    return blocks
