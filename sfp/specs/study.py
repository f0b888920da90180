"""A study: its experiments, and the figures and tables drawn from them."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sfp.specs.base import Count, Positive, Seed, Spec, one_of
from sfp.specs.scoring import METRICS, RULES, MetricName, Selection
from sfp.specs.train import SplitSpec

# A kind of figure is a function KIND_figure in any file of this folder. Importing those is slow.
FIGURES = {
    kind: path.stem
    for path in sorted((Path(__file__).parent.parent / "report" / "figures").glob("*.py"))
    for kind in re.findall(r"^def ([a-z]\w*)_figure\(", path.read_text("utf-8"), re.MULTILINE)
}
Split = Literal["train", "val", "test"]
Grouping = Literal["all", "env", "group", "class", "side", "class_ood"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # becomes a path and a target


class View(Spec):
    """What figures and tables share. `experiments` maps each name to the title it is shown by."""

    experiments: dict[str, str] = {}
    methods: tuple[str, ...] = ()
    metric: MetricName = "accuracy"
    selection: Annotated[str, one_of("value", ["own", *RULES])] = "own"  # each experiment's
    caption: str = ""

    @model_validator(mode="before")
    @classmethod
    def _title_by_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(values.get("experiments"), list | tuple):
            return {**values, "experiments": {name: name for name in values["experiments"]}}
        return values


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


class Claim(Spec):
    """A published figure: a gain of `method` over `baseline`, or else the method's own score."""

    text: str
    experiments: tuple[str, ...] = ()
    tuned: tuple[str, ...] = ()  # the same after an equal search, for a second verdict
    method: str = "SFP"
    baseline: str | None = None
    metric: Annotated[str, one_of("metric", [*METRICS, "saliency"])] = "accuracy"
    by: Grouping = "group"
    group: str | None = None
    theory: Literal["gap", "truncation", "eta"] | None = None
    paper: float | None = None  # it needs this or a baseline, or it is given no verdict

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.experiments, *self.tuned)


class Table(View):
    kind: Literal["results", "holdout", "claims", "sweep"] = "results"
    metrics: tuple[MetricName, ...] = ()  # several, in place of `metric`
    baseline: str = "ERM"
    digits: int = Field(default=2, ge=0, le=6)
    claims: tuple[Claim, ...] = ()


class Method(Spec):
    """Parts of a run's spec. They are checked once merged, in the plan."""

    model: dict[str, Any] = {}
    objective: dict[str, Any] = {}
    structure: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Range(Spec):
    low: float
    high: float
    log: bool = False
    integer: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


class Search(Spec):
    budget: Count  # points, for every method
    seed: Seed = 0  # of the points
    once: bool = False  # on a training seed of its own, in place of once for each seed


def _values_or_range(value: Any) -> Any:
    if isinstance(value, Mapping | Range):
        return Range.model_validate(value)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("give a list of values, or a range such as {low: 0.01, high: 1}")
    return list(value)


Swept = Annotated[list[Any] | Range, BeforeValidator(_values_or_range)]


class Experiment(Spec):
    dataset: str
    methods: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[Seed, ...] = Field(default=(0, 1, 2), min_length=1)
    model: dict[str, Any] = {}
    train: dict[str, Any] = {}
    selection: Selection = "last"
    split: SplitSpec | None = None
    holdout: tuple[str, ...] = ()
    settings: dict[str, Method] = {}
    sweep: dict[str, dict[str, Swept]] = {}
    search: Search | None = None
    data_per_seed: bool = False  # a built-in dataset is drawn anew, with each training seed
    shortcut_report: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("methods", "seeds", "holdout"):
            values = getattr(self, key)
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a value twice, which would count it twice")
        ranges = [key for own in self.sweep.values() for key in own if isinstance(own[key], Range)]
        if ranges and not self.search:
            raise ValueError(f"{ranges[0]} is a range, which needs search: {{budget: N}}")
        if self.shortcut_report and not {"ERM", "SFP-C"} <= set(self.methods):
            raise ValueError("shortcut_report compares ERM with SFP-C; add both to methods")
        return self

    @property
    def search_seed(self) -> int | None:
        """The training seed of a search that runs once. It is none of `seeds`."""
        if not (self.search and self.search.once):
            return None
        return next(seed for seed in itertools.count(1000) if seed not in self.seeds)


class Study(Spec):
    scale: str = ""
    experiments: dict[Name, Experiment] = {}
    figures: dict[Name, Figure] = {}
    tables: dict[Name, Table] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in set(self.experiments) & {"data", "partial", "reference"}:
            raise ValueError(f"an experiment cannot be called '{name}', which is a target")
        return self

    def tests(self, claim: Claim) -> bool:
        """Studies share a list of claims, each testing those whose experiments it has."""
        return all(name in self.experiments for name in claim.sources)

    def selections(self, experiment: str) -> list[str]:
        """The other rules that a figure or a table scores this experiment under."""
        views = [*self.figures.values(), *self.tables.values()]
        rules = {view.selection for view in views if experiment in self.sources(view)}
        return sorted(rules - {"own", self.experiments[experiment].selection})

    def sources(self, view: View) -> list[str]:
        """The experiments that a figure or table is made from."""
        if isinstance(view, Table) and view.kind == "claims":
            claims = [claim for claim in view.claims if self.tests(claim)]
            return list(dict.fromkeys(name for claim in claims for name in claim.sources))
        if isinstance(view, Figure):
            return list(view.experiments)
        return list(view.experiments or self.experiments)
