"""The workflow's training jobs: their runs, inputs and resources.

A job's only declared output is a marker, because Snakemake deletes declared outputs before each
attempt, and checkpoints and finished files must survive that. The runs themselves say whether a
job is done, and its marker is made to agree.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sfp.core.files import digest, read_json, write_json
from sfp.planning import batches, costs
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.features import are_current, features_folder
from sfp.store.identity import is_finished, run_folder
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
        self._work: dict[str, dict[Path, float]] = {}
        self.costs = costs.Costs(plan, results)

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
            for batch in (
                batches.by_count(new, most) if most else batches.by_cost(new, self.costs.seconds)
            ):
                self._add(batch)
        return list(dict.fromkeys(self._marker_of[run.name] for run in runs))

    def work_in(self, outputs: Iterable[Path]) -> dict[Path, float]:
        """The last file and the cost of each unfinished run in the jobs with these markers."""
        return {
            path: cost
            for marker in outputs
            for path, cost in self._work.get(str(marker), {}).items()
        }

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
        megabytes = max(map(self.costs.megabytes, runs))
        seconds = sum(map(self.costs.seconds, runs))
        job = TrainingJob([run.dump() for run in runs], inputs, workers, seconds, megabytes)
        name = (
            f"{first.name}-{len(runs)}-{digest([[run.name for run in runs], inputs, workers], 6)}"
        )
        left = [run for run in runs if not is_finished(run, self.results)]
        marker = self._store("heads" if features else "train", name, job, not left)
        self._work[marker] = {
            run_folder(run, self.results) / "provenance.json": self.costs.seconds(run)
            for run in left
        }
        self._marker_of |= dict.fromkeys(own, marker)

    def _features_marker(self, run: RunSpec) -> str:
        name = features_folder(run, self.results).name
        seconds, megabytes = self.costs.feature_seconds(run), costs.FEATURE_MEGABYTES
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
