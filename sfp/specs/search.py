"""The settings of a search: how many points, how long each trains, and over which ranges."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from sfp.specs.base import Count, Seed, Spec


class Range(Spec):
    """The values that a search may draw for one setting."""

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
    """A random search, which is the same size for every method."""

    budget: Count  # the number of points
    seed: Seed = 0  # of the points
    once: bool = False  # on a training seed of its own, in place of once for each seed
    length: Annotated[float, Field(gt=0, le=1)] = 1  # of its runs, as a share of the full length
    default_ranges: bool | None = None  # by default, only an experiment with no sweep has them

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.length < 1 and not self.once:
            raise ValueError("length needs once: true, which trains the winner at its full length")
        return self


def _values_or_range(value: Any) -> Any:
    """Read what a sweep gives for one setting."""
    if isinstance(value, Mapping | Range):
        return Range.model_validate(value)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("give a list of values, or a range such as {low: 0.01, high: 1}")
    return list(value)


Swept = Annotated[list[Any] | Range, BeforeValidator(_values_or_range)]
