"""Text on a picture: which of it is mathematics, how wide it is, and how it is made to fit."""

import re
from functools import cache

from matplotlib.cbook import is_math_text
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser
from matplotlib.textpath import text_to_path

from sfp.report.tables.formats import MATHS

POINTS_PER_INCH = 72
WORD = re.compile(rf"(?:{MATHS.pattern}|\S)+")  # a formula may hold spaces, and is never broken


def typeset(text: str) -> str:
    """Escape text for matplotlib. A well-formed `$...$` is mathematics, and any other $ is a $."""
    parts = []
    for part in re.split(f"({MATHS.pattern})", text):
        if _is_formula(part):
            parts.append(part)
        else:
            parts.append(part.replace("$", r"\$"))
    return "".join(parts)


@cache
def _is_formula(text: str) -> bool:
    """Whether a text is one `$...$` that matplotlib can typeset."""
    if not MATHS.fullmatch(text):
        return False
    try:
        MathTextParser("path").parse(text)
    except ValueError:
        return False
    return True


def width_of(text: str, size: float) -> float:
    """Return the width in inches of the longest line of a text, at a font size in points."""
    font = FontProperties(size=size)
    widths = [0.0]
    for line in typeset(text).splitlines():
        is_maths = is_math_text(line)
        width, _, _ = text_to_path.get_text_width_height_descent(line, font, is_maths)
        widths.append(width)
    return max(widths) / POINTS_PER_INCH


def height_of(lines: float, size: float) -> float:
    """Return the height in inches of some lines of text, at a font size in points."""
    return lines * 1.2 * size / POINTS_PER_INCH


def widest_word(text: str, size: float) -> float:
    """Return the least width in inches that a text can be wrapped to with no word shortened."""
    widths = [width_of(word, size) for word in WORD.findall(text)]
    return max(widths, default=0)


def wrapped(text: str, width: float, size: float) -> str:
    """Break a text into lines that fit a width in inches, and typeset it."""
    lines: list[str] = []
    for word in WORD.findall(text):
        if lines:
            extended = f"{lines[-1]} {word}"
            if width_of(extended, size) <= width:
                lines[-1] = extended
                continue
        lines.append(shortened(word, width, size))
    return "\n".join(typeset(line) for line in lines)


def shortened(text: str, width: float, size: float) -> str:
    """Leave out the middle of a text until it fits a width, since names often differ at one end."""
    full_width = width_of(text, size)
    if full_width <= width or MATHS.search(text):
        return text
    fitting = int(len(text) * width / full_width)  # characters, if all were equally wide
    kept = max(fitting // 2, 1)
    while kept > 1 and width_of(_ends(text, kept), size) > width:
        kept -= 1
    return _ends(text, kept)


def _ends(text: str, kept: int) -> str:
    """Keep this many characters at each end of a text."""
    return text[:kept] + "…" + text[-kept:]
