"""How a project's figures and tables look. It changes no result."""

from typing import Annotated

from pydantic import Field

from sfp.specs.base import Count, Positive, Spec

Color = Annotated[str, Field(pattern=r"^(#[0-9A-Fa-f]{6}|[a-z:]+)$")]


class Style(Spec):
    """The `style` of the config. The default widths are those of a two-column paper."""

    font_size: Positive = 8  # points
    column_width: Positive = 3.33  # inches
    page_width: Positive = 7.0  # inches
    dpi: Count = 200  # of PNG files
    font: str | None = None
    colors: dict[str, Color] = {}  # by method
    names: dict[str, str] = {}  # what a method, a class or a group is shown as
