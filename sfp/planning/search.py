"""The points of a sweep, from a whole grid or a random search, and which of them wins."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sfp.specs.run import RunSpec
from sfp.specs.study import Range, Search
from sfp.store.freshness import all_stages_finished, provenance_of, run_folder

Space = Mapping[str, list[Any] | Range]
BLOCK = 4  # points in a row that cover each setting's range evenly
EDGE = 0.1  # of a range, at each end


def count_points(space: Space, search: Search | None) -> int:
    if search:
        return search.budget
    return math.prod(len(values) for values in space.values() if isinstance(values, list))


def points(space: Space, search: Search | None) -> list[dict[str, Any]]:
    if not search:
        grid = itertools.product(*space.values())
        return [dict(zip(space, choice, strict=True)) for choice in grid]
    drawn = [
        {path: _value(values, _position(search.seed, path, n)) for path, values in space.items()}
        for n in range(search.budget)
    ]
    return list({repr(point): point for point in drawn}.values())


def winner(runs: Sequence[RunSpec], results: Path) -> int | None:
    """Which of a search's runs has the best score; the first of equals. None until all finish."""
    if not all(all_stages_finished(run, results) for run in runs):
        return None
    facts = [provenance_of(run_folder(run, results)) for run in runs]
    merits = [(each["status"] == "done", each["score"] or 0) for each in facts]
    return merits.index(max(merits))


def edge_of(value: Any, values: list[Any] | Range) -> str | None:
    """The end of its range that a winning value lies at, so that a better one may lie beyond."""
    if isinstance(values, Range):
        scale = math.log if values.log else float
        low, high = scale(values.low), scale(values.high)
        position = (scale(value) - low) / (high - low)
    else:
        try:
            ordered = sorted(map(float, values))
        except (TypeError, ValueError):  # they have no order
            return None
        position = ordered.index(float(value)) / (len(ordered) - 1) if ordered[2:] else 0.5
    return "top" if position > 1 - EDGE else "bottom" if position < EDGE and float(value) else None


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
