"""The workflow's training jobs: their runs, inputs and resources.

A job's only declared output is a marker, because Snakemake deletes declared outputs before each
attempt, and checkpoints and finished files must survive that. The runs themselves say whether a
job is done, and its marker is made to agree.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sfp.core.errors import UserError
from sfp.core.files import digest, read_json, write_json
from sfp.planning import batches, costs, search
from sfp.planning.plan import Plan, Trial
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_features, is_finished, record_in, run_folder
from sfp.store.weights import weights_file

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


class Awaited(NamedTuple):
    """One seed's run at a search's winner, which is not known until the search has finished."""

    search: list[RunSpec]
    options: list[RunSpec]  # one for each point
    winner: RunSpec | None

    @property
    def name(self) -> str:
        return digest([run.name for run in (*self.search, *self.options)])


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
        names = self.plan.trained(study, experiments)
        known = self.markers(self.plan.known_runs(study, names).values())
        searches = [rivals for name in names for rivals in self.plan.searches(study, name)]
        return known + self._markers_after(searches)

    def markers(self, runs: Iterable[RunSpec]) -> list[str]:
        """Of the jobs that train these runs, which come after their parents."""
        runs = list(runs)
        by_data = defaultdict(list)
        for run in runs:
            if run.name not in self._marker_of:
                by_data[run.data, run.model.family == "head"].append(run)
        most = self.plan.config.compute.runs_per_job
        for new in by_data.values():
            counted = batches.by_count(new, most) if most else None
            for batch in counted or batches.by_cost(new, self.costs.seconds):
                self._add(batch)
        return list(dict.fromkeys(self._marker_of[run.name] for run in runs))

    def _markers_after(self, searches: list[list[Trial]]) -> list[str]:
        """Of the jobs that train the winners. A job is the same before and after they are known."""
        awaited, by_data = {}, defaultdict(list)
        for rivals in searches:
            tried, won = [t.search_run for t in rivals if t.search_run], self.plan.winner(rivals)
            for n, options in enumerate(zip(*(trial.runs for trial in rivals), strict=True)):
                each = Awaited(tried, list(options), won.runs[n] if won else None)
                awaited[each.name] = each
        for name, each in awaited.items():
            if name not in self._marker_of:
                by_data[each.options[0].data, each.options[0].model.family == "head"].append(each)
        most = self.plan.config.compute.runs_per_job
        for new in by_data.values():
            by_count = [new[n : n + most] for n in range(0, len(new), most)] if most else None
            for batch in by_count or batches.filled(new, self._longest):
                self._add_awaited(batch)
        return list(dict.fromkeys(self._marker_of[name] for name in awaited))

    def _longest(self, awaited: Awaited) -> float:
        return max(sum(map(self.costs.seconds, run.lineage())) for run in awaited.options)

    def work_in(self, outputs: Iterable[Path]) -> Work:
        """The unfinished runs of the jobs with these markers."""
        return {k: v for marker in outputs for k, v in self._work.get(str(marker), {}).items()}

    def _add(self, runs: list[RunSpec]) -> None:
        own = {run.name for run in runs}
        parents = {parent.name for run in runs for parent in run.parents.values()} - own
        job = self._job(runs, runs, parents, sum(map(self.costs.seconds, runs)))
        left = [(run,) for run in runs if not is_finished(run, self.results)]
        self._enter([run.name for run in runs], runs[0], job, left)

    def _add_awaited(self, batch: list[Awaited]) -> None:
        stand_ins = [each.options[0] for each in batch]
        possible = [stage for each in batch for run in each.options for stage in run.lineage()]
        searched = {run.name for each in batch for run in each.search}
        job = self._job(stand_ins, possible, searched, sum(map(self._longest, batch)))
        dumps = [
            {"search": [r.dump() for r in each.search], "options": [r.dump() for r in each.options]}
            for each in batch
        ]
        left: list[tuple[RunSpec, ...]] = []
        for each in batch:
            if each.winner:
                left += [(r,) for r in each.winner.lineage() if not is_finished(r, self.results)]
            else:
                left += zip(*(run.lineage() for run in each.options), strict=False)
        self._enter([each.name for each in batch], stand_ins[0], job._replace(awaited=dumps), left)

    def _job(
        self, runs: list[RunSpec], possible: list[RunSpec], after: set[str], seconds: float
    ) -> TrainingJob:
        """`possible` has every run that it may train, and `after` those that it waits for."""
        heads = {features_folder(r, self.results): r for r in possible if r.model.family == "head"}
        inputs = [
            *self.sources(possible),
            *map(self._features_marker, heads.values()),
            *sorted({self._marker_of[name] for name in after}),
        ]
        at_once = SIDE_BY_SIDE if all(map(costs.is_small, possible)) else 1
        workers = min(len(runs), self.plan.config.compute.runs_per_job or at_once)
        megabytes = max(map(self.costs.megabytes, possible))
        return TrainingJob([run.dump() for run in runs], inputs, workers, seconds, megabytes)

    def _enter(
        self, names: list[str], first: RunSpec, job: TrainingJob, left: Sequence[Sequence[RunSpec]]
    ) -> None:
        name = f"{first.name}-{len(names)}-{digest([names, job.inputs, job.workers], 6)}"
        rule = "heads" if first.model.family == "head" else "train"
        marker = self._store(rule, name, job, not left)
        lasts = [[run_folder(r, self.results) / "provenance.json" for r in runs] for runs in left]
        seconds = [self.costs.seconds(runs[0]) for runs in left]
        self._work[marker] = dict(zip(map(tuple, lasts), seconds, strict=True))
        self._marker_of |= dict.fromkeys(names, marker)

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
