"""Which runs share a job. Starting Python and torch takes longer than a small run does."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from sfp.specs.run import RunSpec

JOB_SECONDS = 1200  # of estimated work: long enough to be worth a place in a queue

Batch = list[RunSpec]
T = TypeVar("T")


def by_cost(runs: Sequence[RunSpec], seconds: Callable[[RunSpec], float]) -> list[Batch]:
    """`runs` and the result both have parents first. Those too many for one job are cut by stage,
    so that the jobs of a stage wait for none of each other.
    """
    stages = [list(runs)] if sum(map(seconds, runs)) <= JOB_SECONDS else _by_depth(runs)
    return [batch for stage in stages for batch in filled(stage, seconds)]


def by_count(runs: Sequence[RunSpec], most: int) -> list[Batch]:
    """Seeds of one method, `most` at a time."""
    batches = []
    for stage in _by_depth(runs):
        alike = defaultdict(list)
        for run in stage:
            alike[run.model_dump_json(exclude={"seed": True, "structure": {"stages"}})].append(run)
        for seeds in alike.values():
            batches += [seeds[start : start + most] for start in range(0, len(seeds), most)]
    return batches


def filled(runs: Sequence[T], seconds: Callable[[T], float]) -> Iterator[list[T]]:
    """Join runs, in their order, into jobs of about `JOB_SECONDS`."""
    start, total = 0, 0.0
    for number, cost in enumerate(map(seconds, runs)):
        if number and total + cost > JOB_SECONDS:
            yield list(runs[start:number])
            start, total = number, 0
        total += cost
    yield list(runs[start:])


def _by_depth(runs: Sequence[RunSpec]) -> list[Batch]:
    depths: dict[str, int] = {}
    stages = defaultdict(list)
    for run in runs:
        above = [depths.get(parent.name, 0) for parent in run.parents.values()]
        depths[run.name] = 1 + max(above, default=0)
        stages[depths[run.name]].append(run)
    return [stages[depth] for depth in sorted(stages)]
