"""The settings of a figure."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Positive, Seed, one_of
from sfp.specs.view import Grouping, Split, View

# A kind of figure is a function KIND_figure in any file of this folder. Importing those is slow.
FIGURES = {
    kind: path.stem
    for path in sorted((Path(__file__).parent.parent / "report" / "figures").glob("*.py"))
    for kind in re.findall(r"^def ([a-z]\w*)_figure\(", path.read_text("utf-8"), re.MULTILINE)
}


class Figure(View):
    kind: Annotated[str, one_of("value", FIGURES)]
    by: Grouping = "all"
    splits: tuple[Split, ...] = Field(default=("test",), min_length=1)
    quantities: tuple[Literal["accuracy", "loss"], ...] = ("accuracy",)
    seeds: tuple[Seed, ...] = ()
    baseline: str | None = None  # bars then show each method's gain over it
    each_seed: bool = False
    pool: bool = False
    with_samples: bool = False
    with_cuts: bool = False
    sides: tuple[Literal["ID", "OOD", "all"], ...] = ("ID",)
    x: Literal["sparsity"] | tuple[float, ...] = "sparsity"
    x_label: str = ""
    attribute: str = "attribute"  # what the sensitivity figure calls it
    width: Positive | None = None  # inches

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.experiments and self.kind != "theory":
            raise ValueError("list the figure's experiments")
        if self.x != "sparsity" and len(self.x) != len(self.experiments):
            raise ValueError("give one x for each experiment")
        if self.metric != "accuracy" and (self.by != "all" or "loss" in self.quantities):
            raise ValueError(f"{self.metric} is over all groups, so it takes neither by nor loss")
        parts = (self.kind, self.by, *self.splits, *self.quantities, *self.seeds)
        if self.baseline and parts != ("bars", "all", "test", "accuracy"):
            raise ValueError("baseline is for bars of whole test sets, over all seeds")
        return self

    @property
    def needs_runs(self) -> bool:
        return self.kind != "samples"
