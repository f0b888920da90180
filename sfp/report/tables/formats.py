"""A table as CSV, Markdown or LaTeX, with users' text kept as text."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import pandas as pd

INTERVAL = re.compile(r"([+-]?[\d.]+)(?: (\[[+-]?[\d.]+, [+-]?[\d.]+\]))?")  # a mean, and its ends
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
Cells = Collection[tuple[int, str]]  # by row and column


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = {name: table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    safe = table.assign(**texts).rename(columns=inert)
    return str(safe.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-][\d.]+", str(cell)) else cell


def to_markdown(table: pd.DataFrame, notes: Sequence[str], best: Cells = ()) -> str:
    def escape(text: object) -> str:
        if INTERVAL.fullmatch(str(text)):
            return str(text)
        return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", str(text)).replace("\n", " ")

    def row(cells: Sequence[object], line: int = -1) -> str:
        marks = ["**" * ((line, name) in best) for name in table.columns]
        marked = (mark + escape(cell) + mark for mark, cell in zip(marks, cells, strict=True))
        return f"| {' | '.join(marked)} |"

    lines = [row(list(table.columns)), "|" + "---|" * len(table.columns)]
    lines += [row(cells, line) for line, cells in enumerate(table.to_numpy().tolist())]
    return "\n".join(lines) + "\n" + "".join(f"\n{escape(note)}\n" for note in notes)


def to_latex(
    table: pd.DataFrame, notes: Sequence[str], caption: str = "", label: str = "", best: Cells = ()
) -> str:
    """A float with its caption and label; inside a float of the user's, the tabular alone.

    It needs booktabs.
    """
    columns = [_column(list(map(str, table[name])), name, best) for name in table]
    heading = rf"\caption{{{latex_text(caption)}}}\label{{tab:{label}}}"
    lines = [
        r"\par\ifinner\def\sfpendtable{}\else\def\sfpendtable{\end{table}}",
        rf"\begin{{table}}[htbp]\centering\small{heading}\fi",
        rf"\begin{{tabular}}{{{''.join(align for align, _ in columns)}}}",
        r"\toprule",
        _row([latex_text(name) for name in table]),
        r"\midrule",
        *map(_row, zip(*(cells for _, cells in columns), strict=True)),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par{{\footnotesize {latex_text(note)}\par}}" for note in notes),
        r"\sfpendtable",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _column(cells: list[str], name: str, best: Cells) -> tuple[str, list[str]]:
    """Numbers go to the right, with their intervals in smaller type."""
    numbers = [INTERVAL.fullmatch(cell) for cell in cells]
    if not any(numbers) or name == "Method":
        wraps = max(map(len, cells), default=0) > WIDE
        return "p{4cm}" if wraps else "l", list(map(latex_text, cells))
    written = []
    for line, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
        if not number:
            written.append(latex_text(cell))
            continue
        mean, ends = (re.sub("[+-]", r"$\g<0>$", part) for part in number.groups(""))
        mean = rf"\textbf{{{mean}}}" if (line, name) in best else mean
        written.append(rf"{mean} {{\scriptsize {ends}}}" if ends else mean)
    return "r", written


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
