"""How figures and tables look."""

from typing import Annotated

from pydantic import Field

from sfp.specs.base import Count, Positive, Spec

Color = Annotated[str, Field(pattern=r"^(#[0-9A-Fa-f]{6}|[a-z:]+)$")]


class Style(Spec):
    font_size: Positive = 8
    column_width: Positive = 3.33
    page_width: Positive = 7.0
    dpi: Count = 200
    font: str | None = None
    colors: dict[str, Color] = {}  # by method
    names: dict[str, str] = {}  # what a method, a class or a group is shown as
