"""Which runs share a job. Starting Python and torch takes longer than a small run does."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from sfp.specs.run import RunSpec

JOB_SECONDS = 1200  # of estimated work: long enough to be worth a place in a queue

Batch = list[RunSpec]
T = TypeVar("T")


def by_cost(runs: Sequence[RunSpec], seconds: Callable[[RunSpec], float]) -> list[Batch]:
    """`runs` and the result both have parents first.

    Runs that are linked by their stages stay together, so that one job need not wait for
    another. A family too large for one job is cut by stage instead.
    """
    whole: list[Batch] = []
    cut: list[Batch] = []
    for family in families(runs):
        if sum(map(seconds, family)) <= JOB_SECONDS:
            whole.append(family)
        else:
            for stage in _by_depth(family):
                cut += filled([[run] for run in stage], seconds)
    return [*filled(whole, seconds), *cut]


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


def filled(parts: list[list[T]], seconds: Callable[[T], float]) -> Iterator[list[T]]:
    """Join parts, in their order, into jobs of about `JOB_SECONDS`."""
    batch: list[T] = []
    total = 0.0
    for part in parts:
        cost = sum(map(seconds, part))
        if batch and total + cost > JOB_SECONDS:
            yield batch
            batch, total = [], 0
        batch += part
        total += cost
    if batch:
        yield batch


def families(runs: Sequence[RunSpec]) -> list[Batch]:
    """Runs that are linked by their stages."""
    leaders = {run.name: run.name for run in runs}

    def leader(name: str) -> str:
        while leaders[name] != name:
            name = leaders[name]
        return name

    for run in runs:
        for parent in run.parents.values():
            if parent.name in leaders:
                leaders[leader(run.name)] = leader(parent.name)
    members = defaultdict(list)
    for run in runs:
        members[leader(run.name)].append(run)
    return list(members.values())


def _by_depth(runs: Sequence[RunSpec]) -> list[Batch]:
    depths: dict[str, int] = {}
    stages = defaultdict(list)
    for run in runs:
        above = [depths.get(parent.name, 0) for parent in run.parents.values()]
        depths[run.name] = 1 + max(above, default=0)
        stages[depths[run.name]].append(run)
    return [stages[depth] for depth in sorted(stages)]
