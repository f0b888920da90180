"""A table as CSV, Markdown and LaTeX, with users' text kept as text in each."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these would be read as its arguments
    "*": "{*}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "\n": " ",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
).split()
WIDE = 30  # characters past which a LaTeX column wraps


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


def to_latex(table: pd.DataFrame, notes: Sequence[str]) -> str:
    """A tabular and its notes, to be input inside a table of the user's. It needs booktabs."""

    def row(cells: Sequence[object]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    longest = [max((len(str(cell)) for cell in table[name]), default=0) for name in table]
    columns = "".join("p{4cm}" if length > WIDE else "l" for length in longest)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", row(list(table.columns)), r"\midrule"]
    lines += [row(cells) for cells in table.to_numpy().tolist()]
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += [rf"\par{{\footnotesize {latex_text(note)}\par}}" for note in notes]
    return "\n".join(lines) + "\n"


def latex_text(text: object) -> str:
    """ASCII that any engine compiles. A character with no spelling shows as its code point."""
    return "".join(map(_latex_character, unicodedata.normalize("NFC", str(text))))


def _latex_character(character: str) -> str:
    if character in LATEX or " " <= character <= "~":
        return LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if len(words) == 4 and words[0] == "GREEK":
        name = words[3].lower() if words[1] == "SMALL" else words[3].title()
        if name in GREEK:
            return f"$\\{name}$"
    return f"(U+{ord(character):04X})"
