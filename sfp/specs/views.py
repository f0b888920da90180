"""A study's figures and tables."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Positive, Seed, Spec

Metric = Literal["accuracy", "group_mean", "train_weighted", "worst_group"]
Split = Literal["train", "val", "test"]
Grouping = Literal["all", "env", "group", "class", "side", "class_ood"]


class View(Spec):
    """What figures and tables share. `experiments` maps each name to the title it is shown by."""

    experiments: dict[str, str] = {}
    methods: tuple[str, ...] = ()
    metric: Metric = "accuracy"
    caption: str = ""

    @model_validator(mode="before")
    @classmethod
    def _title_by_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(values.get("experiments"), list | tuple):
            return {**values, "experiments": {name: name for name in values["experiments"]}}
        return values


class Figure(View):
    kind: Literal[
        "samples", "curves", "bars", "saliency", "channels", "sensitivity", "trend", "theory"
    ]
    by: Grouping = "all"
    splits: tuple[Split, ...] = Field(default=("test",), min_length=1)
    quantities: tuple[Literal["accuracy", "loss"], ...] = ("accuracy",)
    seeds: tuple[Seed, ...] = ()
    each_seed: bool = False
    pool: bool = False
    with_samples: bool = False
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
        return self


class Claim(Spec):
    """A published figure: a gain of `method` over `baseline`, or else the method's own score."""

    text: str
    experiments: tuple[str, ...] = ()
    method: str = "SFP"
    baseline: str | None = None
    metric: Metric | Literal["saliency"] = "accuracy"
    by: Grouping = "group"
    group: str | None = None
    theory: Literal["gap", "truncation", "eta"] | None = None
    paper: float | None = None


class Table(View):
    kind: Literal["results", "holdout", "claims", "sweep"] = "results"
    metrics: tuple[Metric, ...] = ()  # several, in place of `metric`
    baseline: str = "ERM"
    digits: int = Field(default=2, ge=0, le=6)
    claims: tuple[Claim, ...] = ()
