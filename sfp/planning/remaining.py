"""The work that some experiments still need: their unfinished runs, and what those will take."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from sfp.data.sources.catalog import SOURCES
from sfp.planning import costs
from sfp.planning.costs import FAMILIES, Costs, Extent
from sfp.planning.plan import Plan
from sfp.planning.supplies import Supply
from sfp.planning.targets import Target
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_features, is_finished

RUNS_AT_ONCE = 100  # as in the Slurm profile
SECONDS_IN_AN_HOUR = 3600


class Remaining:
    """Estimates what is left of a target. Runs are counted with their earlier stages.

    Args:
        plan: The project's plan.
        target: What is asked for.
        results: The folder of results.
        stale: The names of runs that look finished, but whose data or weights are out of date.
    """

    def __init__(self, plan: Plan, target: Target, results: Path, stale: Collection[str]) -> None:
        self.plan = plan
        self.results = results
        self.costs = Costs(plan, results)
        self.runs: dict[str, RunSpec] = {}
        self._run_names: dict[str, set[str]] = {}  # by experiment
        for experiment in target.experiments:
            own_runs = plan.runs(target.study, [experiment])
            self.runs |= own_runs
            self._run_names[experiment] = set(own_runs)
        self.unfinished: list[RunSpec] = []
        for name, run in self.runs.items():
            if name in stale or not is_finished(run, results):
                self.unfinished.append(run)

    def gpu_hours(self, experiments: Iterable[str]) -> float:
        """Estimate the time of what these experiments still need. A shared run counts once."""
        names = set()
        for experiment in experiments:
            names |= self._run_names[experiment]
        runs = [run for run in self.unfinished if run.name in names]
        seconds = sum(map(self.costs.seconds, runs))
        seconds += self._feature_seconds(runs)
        return seconds / SECONDS_IN_AN_HOUR

    def assumed_device(self) -> str:
        """Name the device that those hours assume."""
        seconds_per_image = costs.USUAL_SIDE**2 / 1e6 * FAMILIES["resnet50"].seconds
        speed = round(1 / seconds_per_image)
        guess = f"a GPU like a V100, which trains ResNet-50 on {speed} images a second"
        networks = [run for run in self.unfinished if not costs.is_head(run)]
        measurements = list(map(self.costs.measurement, networks))
        if not any(measurements):
            return guess
        measured = f"the device that sfp doctor timed ({self.costs.measured_on})"
        if all(measurements):
            return measured
        return f"{measured}, and for other networks {guess}"

    def downloads(self) -> dict[str, int]:
        """Return the megabytes of each source and of each set of weights that is not here."""
        megabytes = {}
        for recipe in self._unbuilt_recipes():
            for source in recipe.sources:
                if not self._is_here(Supply("source", source)):
                    files = SOURCES[source].downloads
                    megabytes[source] = sum(file.megabytes for file in files)
        keys = {run.model.weights for run in self.unfinished}
        for key in sorted(filter(None, keys)):
            family = re.split(r"[.-]", key)[0]  # as in resnet18.tv_in1k, or backbone-NAME
            if family in FAMILIES and not self._is_here(Supply("weights", key)):
                megabytes[key] = FAMILIES[family].megabytes
        return megabytes

    def disk_megabytes(self) -> int:
        """Estimate the disk that downloads, datasets and finished runs will take."""
        total = sum(self.downloads().values())
        for recipe in self._unbuilt_recipes():
            total += Extent(*recipe.extent).megabytes
        for run in self.unfinished:
            total += costs.stored_megabytes(run)
        return total

    def checkpoint_megabytes(self) -> int:
        """Estimate the disk that checkpoints take if the largest runs all train at once."""
        sizes = map(costs.checkpoint_megabytes, self.unfinished)
        largest_first = sorted(sizes, reverse=True)
        return sum(largest_first[:RUNS_AT_ONCE])

    def _feature_seconds(self, runs: list[RunSpec]) -> float:
        """Estimate the time to compute the frozen features that these runs lack."""
        heads = filter(costs.is_head, runs)
        by_features = {features_folder(run, self.results): run for run in heads}
        seconds = 0.0
        for run in by_features.values():
            if not has_features(run, self.results):
                seconds += self.costs.feature_seconds(run)
        return seconds

    def _unbuilt_recipes(self) -> list[Recipe]:
        used = {run.data for run in self.runs.values()}
        unbuilt = []
        for folder, recipe in self.plan.recipes().items():
            dataset = self.results / "data" / folder
            if folder in used and not dataset.exists():
                unbuilt.append(recipe)
        return unbuilt

    def _is_here(self, supply: Supply) -> bool:
        return supply.file(self.results).exists()
