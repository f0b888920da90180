"""A table as CSV or Markdown, with users' text kept as text."""

import re
from collections.abc import Sequence

import pandas as pd


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for column in table.columns:
        if not pd.api.types.is_numeric_dtype(table[column]):
            safe[column] = table[column].map(inert)
    safe.columns = [inert(column) for column in table.columns]
    return str(safe.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-][\d.]+", str(cell)) else cell


def to_markdown(table: pd.DataFrame, notes: Sequence[str]) -> str:
    def escape(text: object) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", str(text)).replace("\n", " ")

    def row(cells: Sequence[object]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    lines = [row(list(table.columns)), "|" + "---|" * len(table.columns)]
    lines += [row(cells) for cells in table.to_numpy().tolist()]
    return "\n".join(lines) + "\n" + "".join(f"\n{escape(note)}\n" for note in notes)
