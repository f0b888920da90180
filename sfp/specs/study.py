"""A study: its experiments, and the figures and tables drawn from them."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from sfp.specs.base import Count, Seed, Spec
from sfp.specs.figure import Figure
from sfp.specs.scoring import Selection
from sfp.specs.table import Claim, Table
from sfp.specs.train import SplitSpec
from sfp.specs.view import View

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # becomes a path and a target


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
