"""The settings of a table, and of the claims that one can judge."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Spec, one_of
from sfp.specs.scoring import METRICS, MetricName
from sfp.specs.view import Grouping, View

COLUMNS = ("scores", "gains", "seeds", "removed", "search", "selection", "group_labels")


class Claim(Spec):
    """A published figure: a gain of `method` over `baseline`, or else the method's own score."""

    text: str
    experiments: tuple[str, ...] = ()  # of several, each counts as one seed
    tuned: tuple[str, ...] = ()  # the same after an equal search, for a second verdict
    method: str = "SFP"
    baseline: str | None = None
    metric: Annotated[str, one_of("metric", [*METRICS, "saliency"])] = "accuracy"
    by: Grouping = "group"
    group: str | None = None  # of `by`; the claim is then about the accuracy on that group
    theory: Literal["gap", "truncation", "eta"] | None = None
    paper: float | None = None  # it needs this or a baseline, or it is given no verdict

    @property
    def sources(self) -> tuple[str, ...]:
        """Every experiment that it names."""
        return (*self.experiments, *self.tuned)

    @property
    def methods(self) -> list[str]:
        """The method, and its baseline if it has one."""
        return [self.method] if self.baseline is None else [self.method, self.baseline]


class Table(View):
    """A table of a study."""

    kind: Literal["results", "holdout", "compact", "claims", "sweep"] = "results"
    # By default the accuracy, with the worst group beside it where the data have groups.
    metric: MetricName | None = None  # type: ignore[assignment]
    metrics: tuple[MetricName, ...] = ()  # several, in place of `metric`
    by: Grouping = "all"
    baseline: str = "ERM"
    columns: tuple[Annotated[str, one_of("column", COLUMNS)], ...] = ()
    spread: Literal["interval", "sd"] = "interval"
    digits: int = Field(default=2, ge=0, le=6)
    claims: tuple[Claim, ...] = ()

    @property
    def shown_metrics(self) -> tuple[str, ...]:
        """The metrics that were asked for, or else the accuracy."""
        return tuple(dict.fromkeys(self.metrics)) or (self.metric or "accuracy",)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.by != "all" and self.kind != "results":
            raise ValueError(f"by is for a table of the kind results, and this is {self.kind}")
        if self.by != "all" and self.shown_metrics != ("accuracy",):
            raise ValueError("by breaks down the accuracy; the other metrics are over all groups")
        if self.kind in ("claims", "sweep") and (self.columns or self.spread != "interval"):
            raise ValueError(f"a table of the kind {self.kind} takes neither columns nor spread")
        if self.columns and not {"scores", "gains"} & set(self.columns):
            raise ValueError("columns must include scores or gains")
        if self.kind == "compact":
            self._check_compact()
        return self

    def _check_compact(self) -> None:
        if len(self.shown_metrics) > 1:
            raise ValueError("a compact table has one metric; make a table for each")
        if set(self.columns) not in (set(), {"scores"}, {"scores", "gains"}):
            raise ValueError("the columns of a compact table are [scores] or [scores, gains]")
