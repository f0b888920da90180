"""The workflow's training jobs: their runs, inputs and resources.

A job's only declared output is a marker, because Snakemake deletes declared outputs before each
attempt, and checkpoints and finished files must survive that. The runs themselves say whether a
job is done, and its marker is made to agree.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sfp.core.errors import UserError
from sfp.core.files import digest, read_json, record_in, write_json
from sfp.planning import costs, search
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_features, is_finished, run_folder
from sfp.store.weights import weights_file

JOB_SECONDS = 1200  # of estimated work: long enough to be worth a place in a queue
SIDE_BY_SIDE = 4  # small networks on one GPU
Work = dict[tuple[Path, ...], float]  # a run's last file, or those it may turn out to be; its cost


class TrainingJob(NamedTuple):
    """Stored, because a cluster job parses the workflow again and must find the same."""

    runs: list[dict[str, Any]]
    inputs: list[str]
    workers: int  # on a cluster
    seconds: float
    megabytes: int  # for each worker
    awaited: list[dict[str, Any]] = []  # in place of `runs`, which then only stand in for these

    def specs(self, results: Path) -> list[RunSpec]:
        """The runs to train, parents first. Any search that they await has finished."""
        if not self.awaited:
            return [RunSpec(**values) for values in self.runs]
        stages: dict[str, RunSpec] = {}
        for each in self.awaited:
            best = search.winner([RunSpec(**values) for values in each["search"]], results)
            if best is None:
                raise UserError("a run of the search has been altered. Run the study again.")
            stages |= {run.name: run for run in RunSpec(**each["options"][best]).lineage()}
        return list(stages.values())


class Item(NamedTuple):
    """A run; or one seed's run at a search's winner, which is unknown until the search ends."""

    name: str
    options: list[list[RunSpec]]  # the stages to train, for each point that may win
    search: list[RunSpec] = []

    @property
    def run(self) -> RunSpec:
        return self.options[0][-1]


class TrainingJobs:
    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results, self.folder = plan, results, results / "jobs" / "train"
        self.unfinished: list[str] = []  # markers that must not be trusted
        self._marker_of: dict[str, str] = {}
        self._jobs: dict[str, TrainingJob] = {}
        self._work: dict[str, Work] = {}
        self.costs = costs.Costs(plan, results)

    def __getitem__(self, name: str) -> TrainingJob:
        if name not in self._jobs:
            self._jobs[name] = TrainingJob(**read_json(self.folder / f"{name}.json"))
        return self._jobs[name]

    def of(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        """The markers of all the jobs that these experiments need."""
        names, final = self.plan.trained(study, experiments), {}
        known = [Item(name, [[run]]) for name, run in self.plan.runs(study, names, "known").items()]
        for rivals in (each for name in names for each in self.plan.searches(study, name)):
            tried = [trial.search_run for trial in rivals if trial.search_run]
            for runs in zip(*(trial.runs for trial in rivals), strict=True):
                name = digest([run.name for run in (*tried, *runs)])
                final[name] = Item(name, [run.lineage() for run in runs], tried)
        for items in (known, list(final.values())):
            for batch in self._batches([t for t in items if t.name not in self._marker_of]):
                self._add(batch)
        return list(dict.fromkeys(self._marker_of[item.name] for item in (*known, *final.values())))

    def _seconds(self, item: Item) -> float:
        return max(sum(map(self.costs.seconds, stages)) for stages in item.options)

    def _batches(self, items: list[Item]) -> Iterator[list[Item]]:
        """Starting torch takes longer than a small run does, so those on one dataset share a job.
        Where that takes several jobs they are cut by stage, so that few wait for each other.
        """
        most, by_data = self.plan.config.compute.runs_per_job, defaultdict(list)
        for item in items:
            by_data[item.run.data, item.run.model.family == "head"].append(item)
        for alike in by_data.values():
            is_cut = most or sum(map(self._seconds, alike)) > JOB_SECONDS
            batches = defaultdict(list)
            for item in alike:
                batches[is_cut and not item.search and len(item.run.lineage())].append(item)
            for _, stage in sorted(batches.items()):
                costs = [JOB_SECONDS / most if most else self._seconds(item) for item in stage]
                yield from filled(stage, costs)

    def work_in(self, outputs: Iterable[Path]) -> Work:
        """The unfinished runs of the jobs with these markers."""
        return {k: v for marker in outputs for k, v in self._work.get(str(marker), {}).items()}

    def _add(self, items: list[Item]) -> None:
        """A job is the same before and after its winners are known."""
        names, first = [item.name for item in items], items[0].run
        possible = [run for item in items for stages in item.options for run in stages]
        after = {run.name for item in items for run in item.search or item.run.parents.values()}
        heads = {features_folder(r, self.results): r for r in possible if r.model.family == "head"}
        inputs = [*self.sources(possible), *map(self._features_marker, heads.values())]
        inputs += sorted({self._marker_of[name] for name in after - set(names)})
        at_once = SIDE_BY_SIDE if all(map(costs.is_small, possible)) else 1
        workers = min(len(items), self.plan.config.compute.runs_per_job or at_once)
        awaited = [
            {"search": [r.dump() for r in t.search], "options": [o[-1].dump() for o in t.options]}
            for t in items
            if t.search
        ]
        needs = workers, sum(map(self._seconds, items)), max(map(self.costs.megabytes, possible))
        job = TrainingJob([item.run.dump() for item in items], inputs, *needs, awaited)
        name = f"{first.name}-{len(names)}-{digest([names, inputs, workers], 6)}"
        work = {key: cost for item in items for key, cost in self._left_of(item)}
        marker = self._store("heads" if heads else "train", name, job, not work)
        self._work[marker] = work
        self._marker_of |= dict.fromkeys(names, marker)

    def _left_of(self, item: Item) -> Iterator[tuple[tuple[Path, ...], float]]:
        best = search.winner(item.search, self.results) if item.search else 0
        for runs in zip(*(item.options if best is None else [item.options[best]]), strict=False):
            if best is None or not is_finished(runs[0], self.results):
                lasts = (run_folder(run, self.results) / "provenance.json" for run in runs)
                yield tuple(lasts), self.costs.seconds(runs[0])

    def _features_marker(self, run: RunSpec) -> str:
        name = features_folder(run, self.results).name
        seconds, megabytes = self.costs.feature_seconds(run), costs.FEATURE_MEGABYTES
        job = TrainingJob([run.dump()], self.sources([run]), 1, seconds, megabytes)
        return self._store("features", name, job, has_features(run, self.results))

    def sources(self, runs: list[RunSpec]) -> list[str]:
        keys = sorted({run.model.weights for run in runs if run.model.weights})
        weights = [str(weights_file(key, self.results)) for key in keys]
        return [f"{self.results}/data/{runs[0].data}", *weights]

    def _store(self, rule: str, name: str, job: TrainingJob, finished: bool) -> str:
        marker = self.folder / f"{name}.{rule}"
        self._jobs[name] = job
        if not record_in(self.folder / f"{name}.json"):
            write_json(self.folder / f"{name}.json", job._asdict())
        if not finished and marker.exists():
            self.unfinished.append(str(marker))
        elif finished and not marker.exists():
            marker.touch()
        return str(marker)


def filled(items: list[Item], seconds: list[float]) -> Iterator[list[Item]]:
    """Join items, in their order, into jobs of about `JOB_SECONDS`."""
    start, total = 0, 0.0
    for number, cost in enumerate(seconds):
        if number and total + cost > JOB_SECONDS + 1e-6:
            yield items[start:number]
            start, total = number, 0
        total += cost
    yield items[start:]
