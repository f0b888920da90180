"""What the rules of version 0.1 ask for: a marker in each run's folder."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError
from sfp.core.files import digest
from sfp.planning import jobs
from sfp.planning.jobs import RESULTS
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.freshness import is_finished

__all__ = ["RESULTS", "Jobs", "fingerprint"]
Bundle = tuple[RunSpec, ...]  # the runs of one training job: they differ only in seed


class Jobs(jobs.Jobs):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._bundles: dict[str, Bundle] = {}
        self._unchecked: list[str] = []

    def view_inputs(self, study: str, view: Any) -> list[str]:  # type: ignore[override]
        return self.inputs_of_view(study, view)

    @cached_property
    def stale_datasets(self) -> list[str]:
        return list(filter(self.stale_dataset, map(self.data, self.user_datasets)))

    def needs_fingerprint(self, study: str, name: str) -> str:
        """Changes when an experiment's runs or figures might need something else of its data."""
        figures = self.config.studies[study].figures.values()
        runs = [trial.runs[0].name for trial in self.plan.trials(study, name)]
        needs = [(each.kind, each.by, each.splits) for each in figures if name in each.experiments]
        return fingerprint(runs, needs)

    def gpu_request(self) -> dict[str, Any]:
        return self.config.cluster.gpu_resources()

    def share_jobs(self, study: str) -> None:
        pass

    def markers(self, study: str, experiment: str) -> list[str]:
        """Of earlier stages too, or Snakemake would not miss one that has been deleted."""
        size = self.config.compute.runs_per_job or 1
        markers = [
            self._marker(stage)
            for trial in self.plan.trials(study, experiment)
            for start in range(0, len(trial.runs), size)
            for stage in zip(
                *(run.lineage() for run in trial.runs[start : start + size]), strict=True
            )
        ]
        return list(dict.fromkeys(markers))

    def bundle(self, run: str, marker: str) -> Bundle:
        path = f"{RESULTS}/runs/{run}/{marker}"
        if path in self._bundles:
            return self._bundles[path]
        # A cluster job names its run alone, so experiments are planned until one has it.
        for name, study in self.config.studies.items():
            for experiment in study.experiments:
                self.markers(name, experiment)
                if path in self._bundles:
                    return self._bundles[path]
        raise UserError(f"no study in the config has the run {run}")

    def training_inputs(self, bundle: Bundle) -> list[str]:
        first = bundle[0]
        weights = [first.model.weights] if first.model.weights else []
        return [
            f"{RESULTS}/data/{first.data}",
            *(f"{RESULTS}/weights/{key}.safetensors" for key in weights),
            *self._parent_markers(bundle),
        ]

    def orphaned_markers(self) -> list[str]:
        """Those that outlived a run, as when the user deletes one. Each is looked at once."""
        paths, self._unchecked = self._unchecked, []
        return [
            path
            for path in paths
            if Path(path).exists()
            and not all(is_finished(run, RESULTS) for run in self._bundles[path])
        ]

    def _marker(self, bundle: Bundle) -> str:
        names = [run.name for run in bundle]
        path = f"{RESULTS}/runs/{names[0]}/done" + (f"-{digest(names)}" if names[1:] else "")
        if path not in self._bundles:
            self._bundles[path] = bundle
            self._unchecked.append(path)
        return path

    def _parent_markers(self, bundle: Bundle) -> list[str]:
        roles = bundle[0].parents
        return [self._marker(tuple(run.parents[role] for run in bundle)) for role in roles]

    def training_minutes(self, bundle: Bundle, attempt: int) -> int:
        seconds = self.training.costs.seconds(bundle[0])
        return self.minutes(15 + 2 * len(bundle) * seconds / 60, attempt)

    def training_memory(self, bundle: Bundle, attempt: int) -> int:
        return self.training.costs.megabytes(bundle[0]) * len(bundle) * attempt


def fingerprint(*settings: Any) -> str:
    """A rule's parameter for settings that its job reads from the frozen plan."""
    return digest(json.dumps(settings, default=lambda spec: spec.dump()))
