"""The points of a sweep, from a whole grid or a random search, and which of them wins."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sfp.specs.run import RunSpec, kind_of
from sfp.specs.search import Range, Search
from sfp.store.freshness import all_stages_finished, provenance_of, run_folder

Space = Mapping[str, list[Any] | Range]  # the values of each setting, by a path such as train.lr
Point = dict[str, Any]

BLOCK = 4  # points in a row that cover each setting's range evenly
EDGE = 0.1  # of a range, at each end
RATE_REACH = 10  # the factor by which a default search goes above and below a learning rate


def default_space(run: RunSpec) -> dict[str, Range]:
    """Return what a search covers by default: the learning rates, and the method's own ranges."""
    space = {"train.lr": _around(run.train.lr)}
    if run.train.backbone_lr:
        space["train.backbone_lr"] = _around(run.train.backbone_lr)
    for role, part in (("objective", run.objective), ("structure", run.structure)):
        for setting, values in kind_of(part).ranges.items():
            space[f"{role}.{setting}"] = values
    return space


def _around(rate: float) -> Range:
    return Range(low=_rounded(rate / RATE_REACH), high=_rounded(rate * RATE_REACH), log=True)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def count_points(space: Space, search: Search | None) -> int:
    """Count the points without listing them, since a grid may be vast."""
    if search:
        return search.budget
    return math.prod(len(values) for values in space.values() if isinstance(values, list))


def points(space: Space, search: Search | None) -> list[Point]:
    """List the whole grid or, under a search, the distinct points that it draws."""
    if not search:
        grid = itertools.product(*space.values())
        return [dict(zip(space, choice, strict=True)) for choice in grid]
    drawn: list[Point] = []
    for number in range(search.budget):
        point = {}
        for path, values in space.items():
            point[path] = _value_at(_position(search.seed, path, number), values)
        drawn.append(point)
    distinct = {repr(point): point for point in drawn}
    return list(distinct.values())


def _position(seed: int, path: str, number: int) -> float:
    """Draw where in its range a setting lies at one point, from 0 up to 1.

    It depends on nothing else, so a larger budget keeps the earlier points, and methods that
    search the same setting try the same values. Python never changes this stream, whereas a
    change in SciPy's would rename runs.
    """
    block, place = divmod(number, BLOCK)
    rng = random.Random(f"{seed} {path} {block}")
    strata = sorted(range(BLOCK), key=lambda _: rng.random())
    offsets = [rng.random() for _ in strata]
    return (strata[place] + offsets[place]) / BLOCK


def _value_at(position: float, values: list[Any] | Range) -> Any:
    """Return the value at a position of a list or a range, to three digits."""
    if isinstance(values, list):
        return values[int(position * len(values))]
    if values.log:
        value = values.low * (values.high / values.low) ** position
    else:
        value = values.low + (values.high - values.low) * position
    if values.integer:
        return round(value)
    return min(max(_rounded(value), values.low), values.high)


def winner(runs: Sequence[RunSpec], results: Path) -> int | None:
    """Return the place of the run with the best score, or None until all have finished.

    Of equal scores the first wins, and `collect` reports the tie.
    """
    if not all(all_stages_finished(run, results) for run in runs):
        return None
    merits = []
    for run in runs:
        provenance = provenance_of(run_folder(run, results))
        stayed_finite = provenance["status"] == "done"
        merits.append((stayed_finite, provenance["score"] or 0))
    return merits.index(max(merits))


def edge_of(value: Any, values: list[Any] | Range) -> str | None:
    """Name the end of its range that a winning value lies at, where a better one may lie beyond."""
    position = _position_of(value, values)
    if position is None:
        return None
    if position > 1 - EDGE:
        return "top"
    if position < EDGE and float(value) != 0:  # nothing lies below 0
        return "bottom"
    return None


def _position_of(value: Any, values: list[Any] | Range) -> float | None:
    """Return where a value lies, from 0 to 1, or None if the values have no inside or no order."""
    if isinstance(values, Range):
        scale = math.log if values.log else float
        span = scale(values.high) - scale(values.low)
        return (scale(value) - scale(values.low)) / span
    try:
        ordered = sorted(map(float, values))
    except (TypeError, ValueError):
        return None
    if len(ordered) < 3:
        return None
    return ordered.index(float(value)) / (len(ordered) - 1)
