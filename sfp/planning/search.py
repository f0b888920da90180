"""The points of a sweep: a whole grid, or a random search."""

import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

from sfp.specs.study import Range, Search

Space = Mapping[str, list[Any] | Range]
BLOCK = 4  # points in a row that cover each setting's range evenly


def count_points(space: Space, search: Search | None) -> int:
    if search:
        return search.budget
    return math.prod(len(values) for values in space.values() if isinstance(values, list))


def points(space: Space, search: Search | None) -> list[dict[str, Any]]:
    if not search:
        grid = itertools.product(*space.values())
        return [dict(zip(space, choice, strict=True)) for choice in grid]
    drawn = [
        {
            path: _value(values, _position(search.seed, path, number))
            for path, values in space.items()
        }
        for number in range(search.budget)
    ]
    return list({repr(point): point for point in drawn}.values())


def _position(seed: int, path: str, number: int) -> float:
    """In [0, 1). It depends on nothing else, so a larger budget keeps the earlier points, and
    methods that search the same setting try the same values. Python never changes this stream,
    whereas a change in SciPy's would rename runs.
    """
    rng = random.Random(f"{seed} {path} {number // BLOCK}")
    strata = sorted(range(BLOCK), key=lambda _: rng.random())
    offsets = [rng.random() for _ in strata]
    return (strata[number % BLOCK] + offsets[number % BLOCK]) / BLOCK


def _value(values: list[Any] | Range, position: float) -> Any:
    if isinstance(values, list):
        return values[int(position * len(values))]
    low, high = values.low, values.high
    value = low * (high / low) ** position if values.log else low + (high - low) * position
    return round(value) if values.integer else min(max(float(f"{value:.3g}"), low), high)
