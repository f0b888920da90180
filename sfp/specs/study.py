"""A study: its experiments, and the figures and tables drawn from them."""

import itertools
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sfp.specs.base import Seed, Spec
from sfp.specs.figure import Figure
from sfp.specs.scoring import Selection
from sfp.specs.search import Range, Search, Swept
from sfp.specs.table import Claim, Table
from sfp.specs.train import SplitSpec
from sfp.specs.view import View

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # becomes a path and a target
FIRST_SEARCH_SEED = 1000
TARGETS = ("data", "partial", "reference")  # that every study has, as STUDY.data and so on


class Method(Spec):
    """Parts of a run's spec. They are checked once the plan has merged them."""

    model: dict[str, Any] = {}
    objective: dict[str, Any] = {}
    structure: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Experiment(Spec):
    """Methods that are compared on one dataset, with one network and over the same seeds."""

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
    data_per_seed: bool = False  # the dataset is drawn anew with each training seed
    shortcut_report: bool = False
    left_out: str = ""  # a reason not to run it; figures and tables then mark it as missing

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse settings that contradict each other."""
        for key in ("methods", "seeds", "holdout"):
            values = getattr(self, key)
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a value twice, which would count it twice")
        for swept in self.sweep.values():
            for path, values in swept.items():
                if isinstance(values, Range) and not self.search:
                    raise ValueError(f"{path} is a range, which needs search: {{budget: N}}")
        if self.shortcut_report and not {"ERM", "SFP-C"} <= set(self.methods):
            raise ValueError("shortcut_report compares ERM with SFP-C; add both to methods")
        return self

    @property
    def search_seed(self) -> int | None:
        """The training seed of a search that runs once. It is none of `seeds`."""
        if not self.search or not self.search.once:
            return None
        candidates = itertools.count(FIRST_SEARCH_SEED)
        return next(seed for seed in candidates if seed not in self.seeds)

    @property
    def searches_default_ranges(self) -> bool:
        """Whether each method's own ranges are searched, beneath any that the sweep gives."""
        if not self.search:
            return False
        if self.search.default_ranges is None:
            return not self.sweep
        return self.search.default_ranges


class Study(Spec):
    """Experiments, figures and tables, each by its name."""

    scale: str = ""
    experiments: dict[Name, Experiment] = {}
    figures: dict[Name, Figure] = {}
    tables: dict[Name, Table] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.experiments:
            if name in TARGETS:
                raise ValueError(f"an experiment cannot be called '{name}', which is a target")
        return self

    def tests(self, claim: Claim) -> bool:
        """Say whether it has a claim's experiments. Studies can share one list of claims."""
        return all(name in self.experiments for name in claim.sources)

    def selections(self, experiment: str) -> list[str]:
        """List the other rules that a figure or a table scores this experiment under."""
        views = [*self.figures.values(), *self.tables.values()]
        rules = {view.selection for view in views if experiment in self.sources(view)}
        own_rule = self.experiments[experiment].selection
        return sorted(rules - {"own", own_rule})

    def sources(self, view: View) -> list[str]:
        """List the experiments that a figure or a table is made from."""
        if isinstance(view, Figure):
            return list(view.experiments)
        if isinstance(view, Table) and view.kind == "claims":
            tested = filter(self.tests, view.claims)
            names = [name for claim in tested for name in claim.sources]
            return list(dict.fromkeys(names))
        return list(view.experiments or self.experiments)
