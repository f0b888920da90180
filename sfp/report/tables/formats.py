"""Write tables as CSV and Markdown, and any text as LaTeX, with users' text kept as text."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import pandas as pd

# Pandoc's rule, by which "$5 to $10" is no formula.
MATHS = re.compile(r"\$(?=\S)[^$\n]+(?<=[^\s\\])\$(?!\d)")
ESTIMATE = re.compile(r"[+-]?[\d.]+ \[[+-]?[\d.]+, [+-]?[\d.]+\]")
MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&$~]|\b_|_\b")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # in a spreadsheet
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
    "\N{DAGGER}": r"$\dagger$",  # \dag would bring a Type 3 font with it
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{MINUS SIGN}": "$-$",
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


def to_csv(table: pd.DataFrame) -> str:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for column in table.select_dtypes(exclude="number"):
        safe[column] = table[column].map(inert)
    safe = safe.rename(columns=inert)
    return str(safe.to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def inert(cell: object) -> object:
    """Return a cell that a spreadsheet will not run."""
    if not isinstance(cell, str) or not cell.startswith(FORMULA_STARTS):
        return cell
    is_number = re.fullmatch(r"[+-][\d.]+", cell)
    return cell if is_number else f"'{cell}"


def to_markdown(
    table: pd.DataFrame,
    notes: Sequence[str],
    best: Collection[tuple[int, str]] = (),
) -> str:
    """Write a table, with its notes below it. The cells in `best`, by row and column, are bold."""
    headings = [_markdown_text(heading) for heading in table.columns]
    rule = "|" + "---|" * len(table.columns)
    lines = [_markdown_row(headings), rule]
    for number, row in enumerate(table.to_numpy().tolist()):
        cells = []
        for heading, cell in zip(table.columns, row, strict=True):
            text = _markdown_text(cell)
            if (number, heading) in best:
                text = f"**{text}**"
            cells.append(text)
        lines.append(_markdown_row(cells))
    for note in notes:
        lines += ["", _markdown_text(note)]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_text(value: object) -> str:
    text = str(value)
    if ESTIMATE.fullmatch(text):  # its brackets make no link
        return text
    return MARKDOWN_SIGNS.sub(r"\\\g<0>", text).replace("\n", " ")


def latex_text(text: object) -> str:
    """Spell text in ASCII that any engine compiles. What has no spelling shows as a code point."""
    composed = unicodedata.normalize("NFC", str(text))
    return "".join(map(_latex_character, composed))


def latex_name(text: str, formulas: Collection[str] | None = None) -> str:
    """Spell text as `latex_text` does, but keep each well-formed `$...$` as mathematics.

    If `formulas` is given, only those are kept.
    """
    parts = []
    position = 0
    for found in MATHS.finditer(text):
        formula = found[0]
        is_wanted = formulas is None or formula in formulas
        if is_wanted and _is_plain_maths(formula):
            before = text[position : found.start()]
            parts += [latex_text(before), formula]
            position = found.end()
    parts.append(latex_text(text[position:]))
    return "".join(parts)


def _is_plain_maths(formula: str) -> bool:
    """Say whether a figure could draw this formula, which rules out commands such as `\\input`."""
    from matplotlib.mathtext import MathTextParser  # slow to import

    has_special_sign = re.search(r"(?<!\\)[%#&]|\\\\|\^\^", formula)
    if has_special_sign or not formula.isascii():
        return False
    try:
        MathTextParser("path").parse(formula)
    except ValueError:
        return False
    return True


def _latex_character(character: str) -> str:
    if character in LATEX:
        return LATEX[character]
    if " " <= character <= "~":
        return character
    spelling = _accented(character) or _greek(character)
    return spelling or f"(U+{ord(character):04X})"


def _accented(character: str) -> str | None:
    """Spell an ASCII letter with one accent, if the character is that."""
    decomposed = unicodedata.normalize("NFD", character)
    letter = decomposed[0]
    accent = ACCENTS.get(decomposed[1:])
    if accent and letter.isascii():
        return f"\\{accent}{{{letter}}}"
    return None


def _greek(character: str) -> str | None:
    """Spell a Greek letter as mathematics, if LaTeX has a command for it."""
    description = unicodedata.name(character, "")
    found = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", description)
    if not found:
        return None
    size, name = found.groups()
    name = name.replace("LAMDA", "LAMBDA")  # as Unicode spells it
    command = name.lower() if size == "SMALL" else name.title()
    return f"$\\{command}$" if command in GREEK else None
