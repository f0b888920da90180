"""Delimited text as people and spreadsheets save it. Every cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence

from sfp.core.errors import UserError, listing
from sfp.core.text import decode
from sfp.data.listing import File

Row = dict[str, str]


def read_rows(file: File, columns: Mapping[str, str], required: Sequence[str]) -> list[Row]:
    """Rows keyed by role, plus "line". `columns` maps each role to its heading."""
    raw = file.read()
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{file} is a workbook. Save its sheet as CSV.")
    if (text := decode(raw)) is None:
        raise UserError(f"{file} is not text in a known encoding. Save it as UTF-8 CSV.")
    text = text.rstrip("\x1a")
    wanted = {role: _heading(name) for role, name in columns.items()}
    header, lines = _find_header(file, text, [wanted[role] for role in required])
    places = {role: header.index(name) for role, name in wanted.items() if name in header}
    for role in places:
        if header.count(wanted[role]) > 1:
            raise UserError(f"{file} has two columns called '{wanted[role]}'. Rename one.")
    rows, overlong = [], []
    for line, cells in lines:
        if not any(cells) or list(map(_heading, cells)) == header:
            continue
        if any(cells[len(header) :]):
            overlong.append(f"line {line}")
        cells += [""] * len(header)
        rows.append({"line": str(line)} | {role: cells[place] for role, place in places.items()})
    if overlong:
        raise UserError(
            f"{file} has rows with more cells than its header. Put cells that contain the "
            f"separator in double quotes:{listing(overlong)}"
        )
    if not rows:
        raise UserError(f"{file} has a header but no rows.")
    return rows


def _heading(text: str) -> str:
    return re.sub(r"[\s_]+", "_", text.strip("\ufeff\u200b# \t").strip().casefold())


def _find_header(
    file: File, text: str, needed: list[str]
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The first row, under any separator, that names every needed column; and the rows below."""
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            for cells in reader:
                header = list(map(_heading, cells))
                if set(needed) <= set(header):
                    return header, [(reader.line_num, list(map(_clean, row))) for row in reader]
                if reader.line_num > 100:
                    break
        except csv.Error:
            continue
    start = next((line for line in text.splitlines() if line.strip()), "")[:80]
    raise UserError(
        f"{file} has no header with the columns {', '.join(needed)} (it begins {start!r}). "
        "Add one, or name yours with options such as --path-column and --label-column."
    )


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")
