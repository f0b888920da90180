"""Which runs share a training job.

Starting torch takes longer than a small run does, so runs are joined. Only runs that the same
experiments need are joined, so any part of a study uses the same jobs as the whole, and trains
nothing that it does not need.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sfp.core.files import digest
from sfp.planning.costs import is_head
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec

JOB_SECONDS = 1200  # of estimated work: long enough to be worth a place in a queue
ROUNDING_SECONDS = 1e-6


@dataclass(frozen=True)
class Item:
    """One run to train; or one seed's run at a search's winner, which is unknown until it ends."""

    name: str
    options: list[list[RunSpec]]  # the stages to train, for each point that may win
    search: list[RunSpec] = field(default_factory=list)  # the runs that decide between those

    @property
    def run(self) -> RunSpec:
        """The run itself or, for a search, the one that stands in for the winner."""
        return self.options[0][-1]

    @property
    def waits_for(self) -> list[RunSpec]:
        """The runs that must finish before it starts."""
        return self.search or list(self.run.parents.values())


@dataclass(frozen=True)
class Group:
    """The items that the same experiments need, each after those that it waits for."""

    experiments: tuple[str, ...]
    items: list[Item]


def groups_of(plan: Plan, study: str) -> list[Group]:
    """Divide a study's runs into groups. None waits for a group that comes after it."""
    known = {}
    at_winners = {}
    for name in plan.trained(study):
        known[name] = _known_items(plan, study, name)
        at_winners[name] = _items_at_winners(plan, study, name)
    return _grouped(known) + _grouped(at_winners)


def batches(
    items: list[Item], seconds: Callable[[Item], float], runs_per_job: int | None
) -> Iterator[list[Item]]:
    """Divide the items of one group into jobs.

    Args:
        items: Each comes after those that it waits for.
        seconds: Estimates an item's time.
        runs_per_job: The most items in a job, or None to fill each job by time.
    """
    by_data = defaultdict(list)
    for item in items:
        run = item.run
        by_data[run.data, is_head(run)].append(item)
    for alike in by_data.values():
        total_seconds = sum(map(seconds, alike))
        if runs_per_job is None and total_seconds <= JOB_SECONDS:
            yield alike
            continue
        # Cut by stage, so that few jobs wait for each other.
        for stage in _by_stage(alike):
            if runs_per_job is None:
                yield from _filled_by_time(stage, seconds)
            else:
                yield from _filled_by_count(stage, runs_per_job)


def _known_items(plan: Plan, study: str, experiment: str) -> list[Item]:
    """Return an item for each run that waits for no search."""
    runs = plan.runs(study, [experiment], only="known")
    return [Item(name, options=[[run]]) for name, run in runs.items()]


def _items_at_winners(plan: Plan, study: str, experiment: str) -> list[Item]:
    """Return an item for each seed of each search that runs once."""
    items = []
    for rivals in plan.searches(study, experiment):
        tried = [trial.search_run for trial in rivals if trial.search_run]
        runs_by_point = [trial.runs for trial in rivals]
        for runs_of_one_seed in zip(*runs_by_point, strict=True):
            every_run = [*tried, *runs_of_one_seed]
            name = digest([run.name for run in every_run])
            options = [run.lineage() for run in runs_of_one_seed]
            items.append(Item(name, options, search=tried))
    return items


def _grouped(items_by_experiment: dict[str, list[Item]]) -> list[Group]:
    """Group items by the experiments that need them."""
    items = {}
    needed_by: dict[str, list[str]] = defaultdict(list)
    for experiment, own_items in items_by_experiment.items():
        for item in own_items:
            items[item.name] = item
            if experiment not in needed_by[item.name]:
                needed_by[item.name].append(experiment)

    groups = {}
    for name, item in items.items():
        experiments = tuple(needed_by[name])
        if experiments not in groups:
            groups[experiments] = Group(experiments, items=[])
        groups[experiments].items.append(item)
    # Whoever needs a run needs its earlier stages too, so those are the more widely shared.
    most_shared_first = sorted(groups, key=len, reverse=True)
    return [groups[experiments] for experiments in most_shared_first]


def _by_stage(items: list[Item]) -> list[list[Item]]:
    """Divide items by how many stages lead to them. One at a winner holds all of its stages."""
    by_depth = defaultdict(list)
    for item in items:
        depth = 0 if item.search else len(item.run.lineage())
        by_depth[depth].append(item)
    return [by_depth[depth] for depth in sorted(by_depth)]


def _filled_by_count(items: list[Item], most: int) -> Iterator[list[Item]]:
    for start in range(0, len(items), most):
        yield items[start : start + most]


def _filled_by_time(items: list[Item], seconds: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Join items, in their order, into jobs of at most `JOB_SECONDS` or of one item."""
    job: list[Item] = []
    job_seconds = 0.0
    for item in items:
        item_seconds = seconds(item)
        if job and job_seconds + item_seconds > JOB_SECONDS + ROUNDING_SECONDS:
            yield job
            job = []
            job_seconds = 0.0
        job.append(item)
        job_seconds += item_seconds
    yield job
