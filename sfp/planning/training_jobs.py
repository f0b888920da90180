"""The workflow's training jobs: their runs, inputs and resources.

A job's only declared output is a marker, because Snakemake deletes declared outputs before each
attempt, and checkpoints and finished files must survive that. The runs themselves say whether a
job is done, and its marker is made to agree.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from sfp.core.files import digest, read_json, write_json
from sfp.planning import batches, costs
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.features import are_current, features_folder
from sfp.store.identity import is_finished
from sfp.store.weights import weights_file

SIDE_BY_SIDE = 4  # small networks on one GPU


class TrainingJob(NamedTuple):
    """Stored, because a cluster job parses the workflow again and must find the same."""

    runs: list[dict[str, Any]]
    inputs: list[str]
    workers: int  # on a cluster
    seconds: float
    megabytes: int  # for each worker


class TrainingJobs:
    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results, self.folder = plan, results, results / "jobs" / "train"
        self.unfinished: list[str] = []  # markers that must not be trusted
        self._marker_of: dict[str, str] = {}
        self._jobs: dict[str, TrainingJob] = {}
        self._extent = cache(partial(costs.extent, plan, results=results))

    def __getitem__(self, name: str) -> TrainingJob:
        if name not in self._jobs:
            self._jobs[name] = TrainingJob(**read_json(self.folder / f"{name}.json"))
        return self._jobs[name]

    def markers(self, runs: Iterable[RunSpec]) -> list[str]:
        """Of the jobs that train these runs, which come after their parents."""
        runs = list(runs)
        by_data = defaultdict(list)
        for run in runs:
            if run.name not in self._marker_of:
                by_data[run.data, run.model.frozen].append(run)
        most = self.plan.config.compute.runs_per_job
        for new in by_data.values():
            for batch in batches.by_count(new, most) if most else batches.by_cost(new, self._cost):
                self._add(batch)
        return list(dict.fromkeys(self._marker_of[run.name] for run in runs))

    def _cost(self, run: RunSpec) -> float:
        return costs.gpu_seconds(run, self._extent(run.data))

    def _add(self, runs: list[RunSpec]) -> None:
        first, own = runs[0], {run.name for run in runs}
        parents = {parent.name for run in runs for parent in run.parents.values()} - own
        features = {features_folder(run, self.results): run for run in runs if run.model.frozen}
        inputs = [
            *self._sources(runs),
            *(self._features_marker(run) for run in features.values()),
            *sorted({self._marker_of[name] for name in parents}),
        ]
        most = self.plan.config.compute.runs_per_job
        workers = min(len(runs), most or (SIDE_BY_SIDE if all(map(costs.is_small, runs)) else 1))
        megabytes = max(costs.memory_mb(run, self._extent(run.data)) for run in runs)
        seconds = sum(map(self._cost, runs))
        job = TrainingJob([run.dump() for run in runs], inputs, workers, seconds, megabytes)
        name = (
            f"{first.name}-{len(runs)}-{digest([[run.name for run in runs], inputs, workers], 6)}"
        )
        finished = all(is_finished(run, self.results) for run in runs)
        marker = self._store("heads" if features else "train", name, job, finished)
        self._marker_of |= dict.fromkeys(own, marker)

    def _features_marker(self, run: RunSpec) -> str:
        name, extent = features_folder(run, self.results).name, self._extent(run.data)
        seconds, megabytes = costs.feature_seconds(run, extent), costs.FEATURE_MEGABYTES
        job = TrainingJob([run.dump()], self._sources([run]), 1, seconds, megabytes)
        return self._store("features", name, job, are_current(run, self.results))

    def _sources(self, runs: list[RunSpec]) -> list[str]:
        keys = sorted({run.model.weights for run in runs if run.model.weights})
        weights = [str(weights_file(key, self.results)) for key in keys]
        return [f"{self.results}/data/{runs[0].data}", *weights]

    def _store(self, rule: str, name: str, job: TrainingJob, finished: bool) -> str:
        marker = self.folder / f"{name}.{rule}"
        self._jobs[name] = job
        if not (self.folder / f"{name}.json").exists():
            write_json(self.folder / f"{name}.json", job._asdict())
        if not finished and marker.exists():
            self.unfinished.append(str(marker))
        elif finished and not marker.exists():
            marker.touch()
        return str(marker)
