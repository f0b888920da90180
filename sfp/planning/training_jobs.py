"""The workflow's training jobs: their runs, inputs and resources.

A job's only declared output is a marker, because Snakemake deletes declared outputs before each
attempt, and checkpoints and finished files must survive that. The runs themselves say whether a
job is done, and its marker is made to agree.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sfp.core.errors import UserError
from sfp.core.files import digest, read_json, record_in, write_json
from sfp.planning import batches, costs, search
from sfp.planning.batches import Group, Item
from sfp.planning.dag import Dag
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_features, is_finished, run_folder
from sfp.store.weights import weights_file

FORMAT = 1  # of a job's file. It is part of the job's name, so no other format is ever read.
SIDE_BY_SIDE = 4  # small networks on one GPU

DumpedRun = dict[str, Any]
MarkerKind = Literal["train", "heads", "features"]  # a marker's suffix, which chooses its rule


@dataclass(frozen=True)
class TrainingJob:
    """One job. It is stored, since a cluster job parses the workflow again and must find it."""

    label: str  # STUDY.EXPERIMENT, for the queue
    runs: list[DumpedRun]  # for a job that awaits searches, these only stand in for the winners
    inputs: list[str]
    workers: int  # on a cluster
    seconds: float
    megabytes: int  # for each worker
    # For each seed at a winner: the runs of the `search`, and the `options` that they decide among.
    awaited: list[dict[str, list[DumpedRun]]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "TrainingJob":
        """Read a job from its file."""
        return cls(**read_json(path, FORMAT)["job"])

    def write(self, path: Path) -> None:
        """Write the job to its file."""
        write_json(path, {"format": FORMAT, "job": vars(self)})

    def specs(self, results: Path) -> list[RunSpec]:
        """Return the runs to train, parents first. Any search that they await has finished."""
        if not self.awaited:
            return [RunSpec(**values) for values in self.runs]
        stages: dict[str, RunSpec] = {}
        for awaited in self.awaited:
            tried = [RunSpec(**values) for values in awaited["search"]]
            best = search.winner(tried, results)
            if best is None:
                raise UserError("a run of the search has been altered. Run the study again.")
            winner = RunSpec(**awaited["options"][best])
            stages |= {stage.name: stage for stage in winner.lineage()}
        return list(stages.values())


@dataclass(frozen=True)
class PendingRun:
    """A run that has yet to be trained."""

    folders: tuple[Path, ...]  # its own, or one for each point that may win its search
    seconds: float


def queue_label(study: str, experiment: str) -> str:
    """Return the name by which the queue shows the jobs of an experiment."""
    return f"{study}.{experiment}".replace("/", ".")


class TrainingJobs:
    """Plans the jobs of whichever experiments are asked for, and keeps their markers true."""

    def __init__(self, plan: Plan, results: Path, dag: Dag) -> None:
        self.plan = plan
        self.results = results
        self.dag = dag
        self.costs = costs.Costs(plan, results)
        self._folder = results / "jobs" / "train"
        self._groups: dict[str, list[Group]] = {}  # by study
        self._jobs: dict[str, TrainingJob] = {}  # by name
        self._run_names: dict[str, list[str]] = {}  # by the job's marker
        self._pending: dict[str, list[PendingRun]] = {}  # by the job's marker
        self._waits: dict[str, list[str]] = {}  # by item: the files that say that it is trained

    def __getitem__(self, name: str) -> TrainingJob:
        """Return a job by its name, which is its marker's without the suffix."""
        if name not in self._jobs:
            self._jobs[name] = TrainingJob.read(self._folder / f"{name}.json")
        return self._jobs[name]

    def markers(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        """List the markers of the jobs that these experiments need, or that the study does."""
        wanted = set(self.plan.trained(study, experiments))
        if study not in self._groups:
            self._groups[study] = batches.groups_of(self.plan, study)
        markers = []
        for group in self._groups[study]:
            if wanted.isdisjoint(group.experiments):
                continue
            self._plan_group(group, study)
            for item in group.items:
                markers += self._waits[item.name]
        return list(dict.fromkeys(markers))

    def pending_runs(self, outputs: Iterable[str]) -> list[PendingRun]:
        """List the unfinished runs of the jobs whose markers are among these outputs."""
        pending = {}  # two jobs at a search's winners can share an earlier stage
        for output in outputs:
            for run in self._pending.get(output, []):
                pending[run.folders] = run
        return list(pending.values())

    def run_names(self, output: str) -> list[str]:
        """List the runs that the job with this marker may train. Any other output has none."""
        return self._run_names.get(output, [])

    def _plan_group(self, group: Group, study: str) -> None:
        """Plan jobs for those of a group's items that another study's jobs do not hold."""
        label = queue_label(study, group.experiments[0])
        unplanned = [item for item in group.items if item.name not in self._waits]
        runs_per_job = self.plan.config.compute.runs_per_job
        for batch in batches.batches(unplanned, self._seconds, runs_per_job):
            self._plan_job(batch, label)

    def _plan_job(self, items: list[Item], label: str) -> None:
        """Plan one job. It is the same job before and after its winners are known."""
        job = self._job_of(items, label)
        first = items[0].run
        item_names = [item.name for item in items]
        identity = digest([FORMAT, item_names, job.inputs, job.workers], 6)
        name = f"{first.name}-{len(items)}-{identity}"
        kind: MarkerKind = "heads" if costs.is_head(first) else "train"
        marker = self._marker(name, kind)

        pending = []
        for item in items:
            pending += self._pending_of(item)
        self._pending[str(marker)] = pending
        self._run_names[str(marker)] = [run.name for run in _possible_runs(items)]
        waits = self._register(marker, job, is_done=not pending)
        for item in items:
            self._waits[item.name] = waits

    def _job_of(self, items: list[Item], label: str) -> TrainingJob:
        """Describe the job that trains these items, with resources for the largest of them."""
        possible_runs = _possible_runs(items)
        most_workers = self._most_workers(possible_runs)
        return TrainingJob(
            label=label,
            runs=[item.run.dump() for item in items],
            inputs=self._inputs(items, label),
            workers=min(len(items), most_workers),
            seconds=sum(map(self._seconds, items)),
            megabytes=max(map(self.costs.megabytes, possible_runs)),
            awaited=[_as_awaited(item) for item in items if item.search],
        )

    def _plan_features(self, run: RunSpec, label: str) -> list[str]:
        """Plan the job that computes a head's features. Return the files to wait for."""
        job = TrainingJob(
            label=label,
            runs=[run.dump()],
            inputs=self._data_and_weights([run]),
            workers=1,
            seconds=self.costs.feature_seconds(run),
            megabytes=costs.FEATURE_MEGABYTES,
        )
        folder = features_folder(run, self.results)
        identity = digest([FORMAT, job.inputs], 6)
        marker = self._marker(f"{folder.name}-{identity}", "features")
        is_done = has_features(run, self.results)
        return self._register(marker, job, is_done)

    def _register(self, marker: Path, job: TrainingJob, is_done: bool) -> list[str]:
        """Store a job, and make its marker agree with its runs. Return the files to wait for."""
        self._jobs[marker.stem] = job
        job_file = marker.with_suffix(".json")
        if self.dag.is_launch() and not record_in(job_file):
            job.write(job_file)
        if not is_done:
            if marker.exists():
                self.dag.force([marker])
        elif not marker.exists():
            if not self.dag.is_launch():  # a dry run writes no marker, and must not list this job
                return job.inputs
            marker.touch()
            self.dag.notice(marker)
        return [str(marker)]

    def _marker(self, name: str, kind: MarkerKind) -> Path:
        return self._folder / f"{name}.{kind}"

    def _inputs(self, items: list[Item], label: str) -> list[str]:
        """List a job's dataset, its weights, and the markers of the jobs that come before it."""
        possible_runs = _possible_runs(items)
        inputs = self._data_and_weights(possible_runs)
        heads = filter(costs.is_head, possible_runs)
        by_features = {features_folder(run, self.results): run for run in heads}
        for run in by_features.values():
            inputs += self._plan_features(run, label)

        own_names = {item.name for item in items}
        earlier_jobs = set()
        for item in items:
            for run in item.waits_for:
                if run.name not in own_names:
                    earlier_jobs.update(self._waits[run.name])
        inputs += sorted(earlier_jobs)
        return list(dict.fromkeys(inputs))

    def _data_and_weights(self, runs: list[RunSpec]) -> list[str]:
        """List the one dataset of these runs, and their pretrained weights."""
        files = [self.results / "data" / runs[0].data]
        keys = {run.model.weights for run in runs}
        for key in sorted(filter(None, keys)):
            files.append(weights_file(key, self.results))
        return list(map(str, files))

    def _most_workers(self, runs: list[RunSpec]) -> int:
        """Return how many of these runs may train at once in a cluster job."""
        compute = self.plan.config.compute
        if compute.runs_per_job:
            return compute.runs_per_job
        if all(map(costs.is_small, runs)):
            return SIDE_BY_SIDE
        return 1

    def _seconds(self, item: Item) -> float:
        """Estimate an item's time, at its dearest option."""
        return max(sum(map(self.costs.seconds, stages)) for stages in item.options)

    def _pending_of(self, item: Item) -> list[PendingRun]:
        """List an item's unfinished stages."""
        best = search.winner(item.search, self.results) if item.search else 0
        if best is None:  # any option may win, so each stage may turn out to be any option's
            stages = zip(*item.options, strict=False)
            return [self._as_pending(*candidates) for candidates in stages]
        return [
            self._as_pending(run)
            for run in item.options[best]
            if not is_finished(run, self.results)
        ]

    def _as_pending(self, *candidates: RunSpec) -> PendingRun:
        folders = [run_folder(run, self.results) for run in candidates]
        seconds = self.costs.seconds(candidates[0])
        return PendingRun(tuple(folders), seconds)


def _possible_runs(items: list[Item]) -> list[RunSpec]:
    """List every run that these items may turn out to train."""
    runs = []
    for item in items:
        for stages in item.options:
            runs += stages
    return runs


def _as_awaited(item: Item) -> dict[str, list[DumpedRun]]:
    return {
        "search": [run.dump() for run in item.search],
        "options": [stages[-1].dump() for stages in item.options],
    }
