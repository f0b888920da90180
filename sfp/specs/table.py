"""The settings of a table, and of the claims that one can judge."""

from typing import Annotated, Literal

from pydantic import Field

from sfp.specs.base import Spec, one_of
from sfp.specs.scoring import METRICS, MetricName
from sfp.specs.view import Grouping, View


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
