"""Matplotlib's settings for a printed page."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import seaborn
from matplotlib import font_manager
from matplotlib.colors import is_color_like

from sfp.core.errors import UserError, unknown
from sfp.specs.style import Style

# Both come with matplotlib, so a figure is the same on every machine. STIX matches Times.
FONTS = ("STIXGeneral", "DejaVu Sans")
INK = "#222222"
MOST_GLYPHS_NAMED = 12


def theme_of(style: Style) -> dict[str, Any]:
    """Return the settings, in the form that both matplotlib and seaborn take."""
    size = style.font_size
    fonts = [style.font, *FONTS] if style.font else list(FONTS)
    return {
        **seaborn.axes_style("ticks"),
        **seaborn.plotting_context("paper"),
        "font.family": fonts,
        "font.size": size,
        "mathtext.fontset": "stix",
        "pdf.fonttype": 42,  # embedded TrueType, since publishers refuse Type 3
        "text.color": INK,
        "axes.titlesize": size,
        "axes.titlepad": 4,
        "axes.labelsize": size,
        "axes.labelpad": 3,
        "axes.labelcolor": INK,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "grid.color": "#E4E4E4",
        "grid.linewidth": 0.5,
        "xtick.labelsize": size - 1,
        "xtick.major.size": 2.5,
        "xtick.major.width": 0.6,
        "xtick.major.pad": 2,
        "ytick.labelsize": size - 1,
        "ytick.major.size": 2.5,
        "ytick.major.width": 0.6,
        "ytick.major.pad": 2,
        "legend.fontsize": size,
        "legend.title_fontsize": size,
        "legend.frameon": False,
        "legend.borderaxespad": 0.2,
        "legend.borderpad": 0.2,
        "legend.labelspacing": 0.25,
        "legend.columnspacing": 1.4,
        "legend.handlelength": 2,
        "legend.handletextpad": 0.5,
        "lines.linewidth": 1.1,
        "lines.markersize": 3,
        "lines.markeredgewidth": 0.4,
        "hatch.linewidth": 0.5,
        "figure.constrained_layout.hspace": 0,
        "figure.constrained_layout.wspace": 0,
    }


@contextmanager
def themed(style: Style) -> Iterator[None]:
    """Draw under the style, whatever the user's matplotlibrc says, and name any missing glyph."""
    _check(style)
    with (
        matplotlib.style.context(["default", theme_of(style)]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield
    messages = " ".join(str(warning.message) for warning in caught)
    codes = dict.fromkeys(re.findall(r"Glyph (\d+)", messages))
    glyphs = [chr(int(code)) for code in codes]
    if glyphs:
        missing = "".join(glyphs[:MOST_GLYPHS_NAMED])
        print(f"warning: the font lacks {missing}. Set style.font, or rename in style.names.")


def _check(style: Style) -> None:
    """Refuse a font that is not installed, and a colour that is none."""
    if style.font:
        wanted = font_manager.FontProperties(family=[style.font])
        try:
            font_manager.findfont(wanted, fallback_to_default=False)
        except ValueError:
            installed = sorted(set(font_manager.get_font_names()))
            raise UserError(f"style.font: {unknown('font', style.font, installed)}") from None
    for method, color in style.colors.items():
        if not is_color_like(color):
            raise UserError(f"style.colors.{method}: '{color}' is no colour. Write as '#0072B2'.")
