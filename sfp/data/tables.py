"""Tables as people, spreadsheets and tools save them. Every cell stays text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sfp.core.errors import UserError, listing
from sfp.core.files import decode
from sfp.data.images import is_image
from sfp.data.listing import File

Lines = list[tuple[int, list[str]]]
Fits = Callable[[list[str]], bool]  # whether these headings are the header


class Table(NamedTuple):
    file: File
    written: list[str]  # the headings as the file has them
    lines: Lines

    @property
    def headings(self) -> list[str]:
        return list(map(heading, self.written))

    def column(self, name: str) -> list[str]:
        if self.headings.count(heading(name)) > 1:
            raise UserError(f"{self.file} has two columns called '{name}'. Rename one.")
        place = self.headings.index(heading(name))
        return [cells[place] for _, cells in self.lines]


def heading(text: str) -> str:
    return re.sub(r"[\s_]+", "_", text.strip("\ufeff\u200b# \t").strip().casefold())


def read_table(file: File, fits: Fits, bare: Sequence[str] = ()) -> Table | None:
    """None if no header fits. A list of images with no header is given the headings `bare`."""
    raw = file.read()
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{file} is a workbook. Save its sheet as CSV.")
    if raw.startswith(b"PAR1") or (text := decode(raw)) is None:
        raise UserError(f"{file} is not text in a known encoding. Save it as UTF-8 CSV.")
    text = text.rstrip("\x1a")
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        table = _from_json(file, text)
        return table if fits(table.headings) else None
    found = _delimited(file, text, fits) or _spaced(text, fits, bare)
    if not found:
        return None
    written, lines = found
    header = list(map(heading, written))
    lines = [
        (line, cells)
        for line, cells in lines
        if any(cells) and not (heading(cells[0]) == header[0] and [*map(heading, cells)] == header)
    ]
    if overlong := [f"line {line}" for line, cells in lines if any(cells[len(header) :])]:
        raise UserError(
            f"{file} has rows with more cells than its header. Put cells that contain the "
            f"separator in double quotes:{listing(overlong)}"
        )
    if not lines:
        raise UserError(f"{file} has a header but no rows.")
    padding = [""] * len(header)
    return Table(file, written, [(line, (cells + padding)[: len(header)]) for line, cells in lines])


def _delimited(file: File, text: str, fits: Fits) -> tuple[list[str], Lines] | None:
    """The first row, under any separator, that fits; and the rows below."""
    lines = io.StringIO(text, newline="").readlines()
    for separator in ",;\t|":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if len(cells) > 1 and fits(list(map(heading, cells))):
                    rows = _rows(file, lines, reader.line_num, separator)
                    return list(map(_clean, cells)), list(rows)
                if reader.line_num > 100:
                    break
        except csv.Error:
            continue
    return None


def _rows(
    file: File, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """A cell may span lines, but a quote that is never closed must not swallow the rows below."""
    options = {"delimiter": separator, "skipinitialspace": True}
    reader, first = csv.reader(lines[start:], **options), start  # type: ignore[arg-type]
    try:
        for cells in reader:
            last = start + reader.line_num
            if last > first + 1:
                list(csv.reader(lines[first:last], strict=True, **options))  # type: ignore[arg-type]
                later = [line for cell in cells for line in cell.splitlines()[1:]]
                parts = [p for line in later if separator in line for p in line.split(separator)]
                if any(is_image(part.strip()) for part in parts):
                    raise csv.Error
            yield first + 1, list(map(_clean, cells))
            first = last
    except csv.Error:
        raise UserError(
            f"{file}, line {first + 1}: a double quote opens here and is not closed, so the rows "
            "below would be lost. Close or remove it."
        ) from None


def _spaced(text: str, fits: Fits, bare: Sequence[str]) -> tuple[list[str], Lines] | None:
    """Lists such as `cats/a b.jpg 3`, where only the first cell can hold a space."""
    lines = [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    if not lines:
        return None
    header = lines[0][1].split()
    if len(header) > 1 and fits(list(map(heading, header))):
        gaps = len(header) - 1
        return header, [(n, [*map(_clean, line.rsplit(None, gaps))]) for n, line in lines[1:]]
    pairs = [re.fullmatch(r'"?(.+?\.\w{3,4})"?[\s,;]+"?([^,;\t"]+)"?', line) for _, line in lines]
    if not bare or not all(pair and is_image(pair[1]) for pair in pairs):
        return None
    if any(re.fullmatch(r"[\d.-]+( +[\d.-]+)+", pair[2]) for pair in pairs if pair):
        return None  # several numbers, of which any could be the label
    cells = [[*map(_clean, pair.groups())] for pair in pairs if pair]
    return list(bare), list(zip(dict(lines), cells, strict=True))


def _from_json(file: File, text: str) -> Table:
    """An object on each line, as in Hugging Face's metadata.jsonl, or an array of them."""
    whole = text.lstrip().startswith("[")
    records: list[tuple[int, Any]] = []
    for number, line in enumerate([text] if whole else text.split("\n"), 1):
        try:
            found = json.loads(line, parse_float=str, parse_int=str) if line.strip() else []
        except json.JSONDecodeError as error:
            place = f"{file}, line {number + error.lineno - 1}"
            raise UserError(
                f"{place}: {error.msg}. Write one JSON object for each image."
            ) from None
        records += enumerate(found, 1) if isinstance(found, list) else [(number, found)]
    if odd := [f"line {number}" for number, record in records if not isinstance(record, dict)]:
        raise UserError(f"{file} must hold one JSON object for each image:{listing(odd)}")
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(n, [_as_text(record.get(key)) for key in keys]) for n, record in records]
    return Table(file, keys, rows)


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_text, value))
    return "" if value is None else _clean(str(value))


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")
