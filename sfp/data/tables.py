"""Tables as people, spreadsheets and tools save them. Every cell stays text."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sfp.core.errors import UserError, listing
from sfp.core.files import decode
from sfp.data.images import is_image
from sfp.data.listing import File

Row = tuple[int, list[str]]  # the number of its first line, and its cells
Stream = tuple[list[str], Iterator[Row]]  # the headings as written, and the rows below
Fits = Callable[[list[str]], bool]  # says whether these headings are the header

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # lines. A title or notes may come first
INVISIBLE = "\ufeff\u200b"
END_OF_FILE_MARK = "\x1a"  # which some Windows tools write
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .xls
PATH_THEN_LABEL = re.compile(r'"?(.+?\.\w{3,4})"?[\s,;]+"?([^,;\t"]+)"?')


@dataclass(frozen=True)
class Table:
    """A table of text, whose rows all have a cell under each heading."""

    file: File
    written: list[str]  # the headings as the file has them
    lines: list[Row]

    @property
    def headings(self) -> list[str]:
        """The headings, in the form in which they are compared."""
        return _as_headings(self.written)

    def column(self, name: str) -> list[str]:
        """Return the cells under a heading, whatever its case and spacing."""
        headings = self.headings
        wanted = heading(name)
        if headings.count(wanted) > 1:
            raise UserError(f"{self.file} has two columns called '{name}'. Rename one.")
        position = headings.index(wanted)
        return [cells[position] for _, cells in self.lines]


def heading(text: str) -> str:
    """Return a heading in the form in which it is compared: " File Name" is file_name."""
    trimmed = text.strip(f"{INVISIBLE}# \t").strip()
    return re.sub(r"[\s_]+", "_", trimmed.casefold())


def as_text(value: object) -> str:
    """Return a value of JSON or Parquet as a cell. The items of a list are joined by |."""
    if isinstance(value, list):
        return "|".join(map(as_text, value))
    return "" if value is None else _clean(str(value))


def read_table(file: File, fits: Fits, bare: Sequence[str] = ()) -> Table | None:
    """Read a table of CSV, TSV, columns between spaces, or JSON.

    Args:
        file: The table, in any usual encoding.
        fits: Says whether some headings are the header that is looked for.
        bare: Two headings for a list of images and labels that has no header.

    Returns:
        None if no header fits.
    """
    stream = stream_table(file, fits, bare)
    if stream is None:
        return None
    written, rows = stream
    return Table(file, written, list(rows))


def stream_table(file: File, fits: Fits, bare: Sequence[str] = ()) -> Stream | None:
    """Do as `read_table` does, but give the rows one at a time. Some faults are raised last."""
    text = _text_of(file)
    looks_like_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
    if looks_like_json:
        table = table_of_records(file, _json_records(file, text))
        if not fits(table.headings):
            return None
        return table.written, iter(table.lines)

    stream = _delimited(file, text, fits) or _spaced(text, fits) or _headless(text, bare)
    if stream is None:
        return None
    written, rows = stream
    return written, _under_header(file, _as_headings(written), rows)


def table_of_records(file: File, records: Sequence[tuple[int, dict[str, object]]]) -> Table:
    """Make a table of numbered records, with a column for each key that any has."""
    every_key = (key for _, record in records for key in record)
    keys = list(dict.fromkeys(every_key))
    rows = []
    for number, record in records:
        cells = [as_text(record.get(key)) for key in keys]
        rows.append((number, cells))
    return Table(file, keys, rows)


def _text_of(file: File) -> str:
    raw = file.read()
    if raw.startswith(WORKBOOK_STARTS):
        raise UserError(f"{file} is a workbook. Save its sheet as CSV.")
    is_parquet = raw.startswith(b"PAR1")
    text = None if is_parquet else decode(raw)
    if text is None:
        raise UserError(f"{file} is not text in a known encoding. Save it as UTF-8 CSV.")
    return text.rstrip(END_OF_FILE_MARK)


def _lines(text: str) -> Iterator[str]:
    """Yield each line with its ending. Unlike splitlines(), this makes no copy of the whole."""
    for match in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text):
        yield match[0]


def _under_header(file: File, header: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield rows as long as the header. Empty rows and repeats of the header are passed over."""
    width = len(header)
    overlong = []
    has_rows = False
    for line, cells in rows:
        if not any(cells):
            continue
        starts_like_header = heading(cells[0]) == header[0]  # quicker than comparing every cell
        if starts_like_header and _as_headings(cells) == header:
            continue
        if any(cells[width:]):
            overlong.append(f"line {line}")
            continue
        has_rows = True
        padding = [""] * (width - len(cells))
        yield line, cells[:width] + padding

    if overlong:
        raise UserError(
            f"{file} has rows with more cells than its header. Put cells that contain the "
            f"separator in double quotes:{listing(overlong)}"
        )
    if not has_rows:
        raise UserError(f"{file} has a header but no rows.")


def _delimited(file: File, text: str, fits: Fits) -> Stream | None:
    """Find the first row that fits, under any separator."""
    for separator in SEPARATORS:
        first_lines = islice(_lines(text), HEADER_WITHIN + 1)
        reader = csv.reader(first_lines, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if len(cells) > 1 and fits(_as_headings(cells)):
                    rows = _delimited_rows(
                        file=file,
                        text=text,
                        header_lines=reader.line_num,
                        separator=separator,
                    )
                    return _cleaned(cells), rows
        except csv.Error:
            continue
    return None


def _delimited_rows(file: File, text: str, header_lines: int, separator: str) -> Iterator[Row]:
    """Yield the rows that follow the header."""
    lines_of_row: list[str] = []

    def lines_below_header() -> Iterator[str]:
        for line in islice(_lines(text), header_lines, None):
            lines_of_row.append(line)
            yield line

    first_line = header_lines + 1
    try:
        reader = csv.reader(lines_below_header(), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if len(lines_of_row) > 1:
                _check_quotes(lines_of_row, cells, separator)
            yield first_line, _cleaned(cells)
            first_line += len(lines_of_row)
            lines_of_row.clear()
    except csv.Error:
        raise UserError(
            f"{file}, line {first_line}: a double quote opens here and is not closed, so the rows "
            "below would be lost. Close or remove it."
        ) from None


def _check_quotes(lines: list[str], cells: list[str], separator: str) -> None:
    """Raise csv.Error if a row of several lines has swallowed the rows below it."""
    strict = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    list(strict)  # raises if the quote is never closed

    # A second stray quote can close the first. The cell then holds rows that name images.
    later_lines = []
    for cell in cells:
        later_lines += cell.splitlines()[1:]
    for line in later_lines:
        parts = line.split(separator)
        names_an_image = any(is_image(part.strip()) for part in parts)
        if names_an_image and len(parts) > 1:
            raise csv.Error


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(_lines(text), start=1):
        if line.strip():
            yield number, line.strip()


def _spaced(text: str, fits: Fits) -> Stream | None:
    """Read columns between spaces. Only the first cell can hold a space itself."""
    lines = _filled_lines(text)
    _, first_line = next(lines, (0, ""))
    header = first_line.split()
    if len(header) < 2 or not fits(_as_headings(header)):
        return None
    gaps = len(header) - 1
    rows = ((number, _cleaned(line.rsplit(maxsplit=gaps))) for number, line in lines)
    return header, rows


def _headless(text: str, headings: Sequence[str]) -> Stream | None:
    """Read a list such as `cats/a b.jpg 3`, if each line can only be a path and a label."""
    if not headings:
        return None
    rows = []
    for number, line in _filled_lines(text):
        match = PATH_THEN_LABEL.fullmatch(line)
        if not match or not is_image(match[1]):
            return None
        has_several_numbers = re.fullmatch(r"[\d.-]+( +[\d.-]+)+", match[2])
        if has_several_numbers:  # any of them could be the label
            return None
        rows.append((number, _cleaned(match.groups())))
    if not rows:
        return None
    return list(headings), iter(rows)


def _json_records(file: File, text: str) -> list[tuple[int, dict[str, object]]]:
    """Read an object from each line, as in Hugging Face's metadata.jsonl, or an array of them."""
    if text.lstrip().startswith("["):
        array = _parse_json(file, text, first_line=1)
        records = list(enumerate(array, start=1))
    else:
        records = []
        for number, line in _filled_lines(text):
            record = _parse_json(file, line, first_line=number)
            records.append((number, record))

    no_objects = [f"line {number}" for number, record in records if not isinstance(record, dict)]
    if no_objects:
        raise UserError(f"{file} must hold one JSON object for each image:{listing(no_objects)}")
    return records


def _parse_json(file: File, text: str, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str)  # 1.50 stays as written
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(
            f"{file}, line {line}: {error.msg}. Write one JSON object for each image."
        ) from None


def _as_headings(cells: Iterable[str]) -> list[str]:
    return [heading(cell) for cell in cells]


def _cleaned(cells: Iterable[str]) -> list[str]:
    return [_clean(cell) for cell in cells]


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().strip(INVISIBLE)
