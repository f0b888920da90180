"""What the rules of version 0.1 ask for: a job for each run, with a marker in its folder."""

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


class Jobs(jobs.Jobs):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.gpu_request = self.config.cluster.gpu_resources
        self._runs: dict[str, RunSpec] = {}
        self._unchecked: list[RunSpec] = []

    def view_inputs(self, study: str, view: Any) -> list[str]:  # type: ignore[override]
        return self.inputs_of_view(study, view)

    @cached_property
    def stale_datasets(self) -> list[str]:
        return list(filter(self.stale_dataset, map(self.data, self.user_datasets)))

    def needs_fingerprint(self, study: str, name: str) -> str:
        """Changes when an experiment's runs or figures might need something else of its data."""
        return digest(repr(self.outputs.needs(study, name)))

    def markers(self, study: str, *experiments: str) -> list[str]:
        """Of earlier stages too, or Snakemake would not miss one that has been deleted."""
        runs = self.plan.runs(study, experiments or None)
        self._unchecked += [run for name, run in runs.items() if name not in self._runs]
        self._runs |= runs
        return list(map(_marker, runs.values()))

    def bundle(self, run: str, marker: str) -> list[RunSpec]:
        # A cluster job names its run alone, so studies are planned until one has it.
        for study in self.config.studies:
            if run in self._runs or (self.markers(study) and run in self._runs):
                return [self._runs[run]]
        raise UserError(f"no study in the config has the run {run}")

    def training_inputs(self, bundle: list[RunSpec]) -> list[str]:
        return [*self.training.sources(bundle), *map(_marker, bundle[0].parents.values())]

    def orphaned_markers(self) -> list[str]:
        """Those that outlived a run, as when the user deletes one. Each is looked at once."""
        runs, self._unchecked = [run for run in self._unchecked if Path(_marker(run)).exists()], []
        return [_marker(run) for run in runs if not is_finished(run, RESULTS)]

    def training_minutes(self, bundle: list[RunSpec], attempt: int) -> int:
        return self.minutes(15 + 2 * self.training.costs.seconds(bundle[0]) / 60, attempt)

    def training_memory(self, bundle: list[RunSpec], attempt: int) -> int:
        return self.training.costs.megabytes(bundle[0]) * attempt


def _marker(run: RunSpec) -> str:
    return f"{RESULTS}/runs/{run.name}/done"


def fingerprint(*settings: Any) -> str:
    """A rule's parameter for settings that its job reads from the frozen plan."""
    return digest(json.dumps(settings, default=lambda spec: spec.dump()))
