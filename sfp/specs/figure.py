"""The settings of a figure."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from sfp.specs.base import Count, Positive, Seed, Spec, one_of
from sfp.specs.view import Grouping, Split, View

# sfp.report.figures.kinds has the function that draws each. That is slow to import.
KINDS = ("samples", "curves", "bars", "saliency", "channels", "sensitivity", "trend", "theory")

LegendPlace = Literal[
    "top", "bottom", "right", "none", "upper left", "upper right", "lower left", "lower right"
]


def _check_order(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = limits
    if low is not None and high is not None and low >= high:
        raise ValueError("give [low, high], with low below high; null leaves an end automatic")
    return limits


Limits = Annotated[tuple[float | None, float | None], AfterValidator(_check_order)]
Inches = Annotated[Positive, Field(le=50)]


class Layout(Spec):
    """How a figure is laid out. Whatever is left empty is chosen to suit the data."""

    width: Inches | None = None
    height: Inches | None = None
    columns: Count | None = None  # of panels
    x_label: str = ""
    y_label: str = ""
    x_limits: Limits = (None, None)
    y_limits: Limits = (None, None)
    legend: LegendPlace = "top"


class Figure(View, Layout):
    """What a figure shows, and how it is laid out. docs/drawing.md describes each key."""

    kind: Annotated[str, one_of("value", KINDS)]
    by: Grouping = "all"
    splits: tuple[Split, ...] = Field(default=("test",), min_length=1)
    quantities: tuple[Literal["accuracy", "loss"], ...] = Field(default=("accuracy",), min_length=1)
    seeds: tuple[Seed, ...] = ()
    baseline: str | None = None  # bars then show each method's gain over it
    each_seed: bool = False
    pool: bool = False
    with_samples: bool = False
    with_cuts: bool = False
    sides: tuple[Literal["ID", "OOD", "all"], ...] = Field(default=("ID",), min_length=1)
    x: Literal["sparsity"] | tuple[float, ...] = "sparsity"
    attribute: str = "attribute"  # what the sensitivity figure calls it

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.experiments and self.kind != "theory":
            raise ValueError("list the figure's experiments")
        if self.x != "sparsity" and len(self.x) != len(self.experiments):
            raise ValueError("give one x for each experiment")
        if self.metric != "accuracy" and (self.by != "all" or "loss" in self.quantities):
            raise ValueError(f"{self.metric} is over all groups, so it takes neither by nor loss")
        if self.baseline and not self._is_bars_of_whole_test_sets():
            raise ValueError("baseline is for bars of whole test sets, over all seeds")
        return self

    def _is_bars_of_whole_test_sets(self) -> bool:
        return (
            self.kind == "bars"
            and self.by == "all"
            and self.splits == ("test",)
            and self.quantities == ("accuracy",)
            and not self.seeds
        )

    @property
    def needs_runs(self) -> bool:
        """Whether it is drawn from collected runs."""
        return self.kind != "samples"

    @property
    def needs_data(self) -> bool:
        """Whether it shows images of a dataset."""
        return self.kind == "samples" or self.with_samples


def title_of(name: str) -> str:
    """Return what a reader calls a figure: fig08a is 'Figure 8a', and by_class is 'By class'."""
    numbered = re.fullmatch(r"fig(?:ure)?_?0*(\d+[a-z]?)", name)
    if numbered:
        return f"Figure {numbered[1]}"
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:]
