"""From the config to the runs that each experiment needs. No torch."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.core.files import digest, read_json, write_json
from sfp.planning import search
from sfp.specs.base import merged, validated
from sfp.specs.config import Config
from sfp.specs.parts import built_in
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec
from sfp.specs.study import Experiment, Method
from sfp.specs.train import SplitSpec
from sfp.specs.views import View
from sfp.store.user_files import UserFiles

PARTS = ("model", "objective", "structure", "train")
MOST_RUNS = 100_000  # in one experiment


@dataclass(frozen=True)
class Trial:
    """One method at one point of its grid, on one held-out domain: a run for each seed."""

    method: str
    point: dict[str, Any]
    runs: tuple[RunSpec, ...]


class Plan:
    def __init__(self, config: Config, files: UserFiles | None = None) -> None:
        self.config = config
        self.files = files or UserFiles()
        self._recipes: dict[str, Recipe] = {each.folder: each for each in config.datasets.values()}
        self._trials: dict[tuple[str, str], list[Trial]] = {}

    def check(self, study: str) -> None:
        for experiment in self.config.studies[study].experiments:
            self.trials(study, experiment)
        self._check_views(study)

    def freeze(self, results: Path) -> Path:
        """Save what jobs read in place of the live config."""
        frozen = {"config": self.config.dump(), "files": self.files.keys}
        # Hashed as text: the order of experiments and methods is the order they are shown in.
        path = results / "jobs" / f"plan-{digest(json.dumps(frozen))}.json"
        if not path.exists():
            write_json(path, frozen)
        self.files.copy_plugins(results)
        return path

    @classmethod
    def thaw(cls, path: Path) -> "Plan":
        frozen = read_json(path)
        return cls(Config(**frozen["config"]), UserFiles(frozen["files"], path.parent.parent))

    def experiment(self, study: str, name: str) -> Experiment:
        return self.config.studies[study].experiments[name]

    def data_folder(self, dataset: str) -> str:
        """A dataset that the config does not define is one that a user's rule writes."""
        recipe = self.config.datasets.get(dataset)
        return recipe.folder if recipe else f"{dataset}-{digest(dataset)}"

    def recipes(self) -> dict[str, Recipe]:
        return self._recipes

    def check_datasets(self, from_rules: Iterable[str]) -> None:
        known = [*self.config.datasets, *from_rules]
        for study_name, study in self.config.studies.items():
            for name, experiment in study.experiments.items():
                if experiment.dataset not in known:
                    problem = unknown("dataset", experiment.dataset, known)
                    raise UserError(f"{_place(study_name, name)}.dataset: {problem}")

    def trials(self, study: str, name: str) -> list[Trial]:
        if (study, name) not in self._trials:
            self._trials[study, name] = self._expand(study, name)
        return self._trials[study, name]

    def runs(self, study: str, experiments: Iterable[str] | None = None) -> dict[str, RunSpec]:
        """Every run of a study by name, after its earlier stages."""
        return {
            stage.name: stage
            for name in experiments or self.config.studies[study].experiments
            for trial in self.trials(study, name)
            for run in trial.runs
            for stage in run.lineage()
        }

    def datasets(self, study: str) -> dict[str, str]:
        """The folder of each dataset that a study uses, by name."""
        experiments = self.config.studies[study].experiments.values()
        return {each.dataset: self.data_folder(each.dataset) for each in experiments}

    def _expand(self, study: str, name: str) -> list[Trial]:
        experiment, place = self.experiment(study, name), _place(study, name)
        listed = {
            frozenset(self._components(method, f"{place}.methods")): method
            for method in experiment.methods
        }
        for key in ("settings", "sweep"):
            for method in set(getattr(experiment, key)) - {"all", *experiment.methods}:
                if spelling := listed.get(frozenset(self._components(method, f"{place}.{key}"))):
                    raise UserError(f"{place}.{key}: spell '{method}' as in methods: '{spelling}'")
        spaces = {method: self._space(experiment, method, place) for method in experiment.methods}
        count = sum(search.count_points(space, experiment.search) for space in spaces.values())
        count *= len(experiment.seeds) * len(experiment.holdout or [None])
        if count > MOST_RUNS:
            raise UserError(
                f"{place} has {count:,} runs, and {MOST_RUNS:,} is the most. Sample its sweep with "
                "search: {budget: N}, or list fewer values."
            )
        trials = []
        for method, space in spaces.items():
            components = self._components(method, place)
            values = self._compose(experiment, components, _keys(method, components))
            points = search.points(space, experiment.search)
            for point, holdout in itertools.product(points, experiment.holdout or [None]):
                settings = merged(values, *map(_nested, point.items()), {"holdout": holdout})
                spec = validated(RunSpec, settings, f"{place}, method {method},")
                spec = self.files.with_keys(spec)
                runs = tuple(self.files.with_stages(spec.seeded(n)) for n in experiment.seeds)
                trials.append(Trial(method, point, runs))
        return trials

    def _space(self, experiment: Experiment, method: str, place: str) -> search.Space:
        components = self._components(method, f"{place}.methods")
        space = {
            path: values
            for key in _keys(method, components)
            for path, values in experiment.sweep.get(key, {}).items()
            if self._applies(path.split(".")[0], key, components)
        }
        if experiment.search and not space:
            raise UserError(
                f"{place}.sweep: {method} has nothing to search, so it would go untuned"
            )
        return space

    def unused_settings(self, study: str, name: str) -> list[str]:
        experiment = self.experiment(study, name)
        used = keys_in_use(experiment.methods)
        return [
            f"Not used: {part} for {', '.join(unused)}, which methods does not list"
            for part in ("settings", "sweep")
            if (unused := [key for key in getattr(experiment, part) if key not in used])
        ]

    def _components(self, method: str, place: str) -> list[str]:
        """The definitions behind a name: itself, or both sides of A+B."""
        defined = self.config.methods
        components = [method] if method in defined else [part.strip() for part in method.split("+")]
        for component in components:
            if component not in defined:
                raise UserError(f"{place}: {unknown('method', component, defined)}")
        structures = [name for name in components if defined[name].structure]
        plain = [name for name in components if defined[name].objective and name not in structures]
        if len(structures) > 1 or len(plain) > 1:
            raise UserError(f"{place}: '{method}' must pair one structure with one objective")
        # The objective goes last, so SparseIRM+VREx swaps IRM out in either order.
        return sorted(components, key=lambda name: name in plain)

    def _applies(self, part: str, key: str, components: list[str]) -> bool:
        """In SparseIRM+VREx, whatever is said of SparseIRM's own objective gives way."""
        replaced = key in components[:-1] and self.config.methods[components[-1]].objective
        return not (part == "objective" and replaced)

    def _compose(
        self, experiment: Experiment, components: list[str], keys: list[str]
    ) -> dict[str, Any]:
        def parts(key: str, method: Method) -> dict[str, Any]:
            given = {part: getattr(method, part) for part in PARTS if getattr(method, part)}
            return {part: given[part] for part in given if self._applies(part, key, components)}

        values: dict[str, Any] = {
            "data": self.data_folder(experiment.dataset),
            "model": experiment.model,
            "train": experiment.train,
            "selection": experiment.selection,
        }
        for key in keys:
            if key in components:
                values = merged(values, parts(key, self.config.methods[key]))
            values = merged(values, parts(key, experiment.settings.get(key, Method())))
        if experiment.selection in ("val_split", "val_cells"):
            values["selection_split"] = (experiment.split or SplitSpec()).dump()
        structure = built_in().get(str(values.get("structure", {}).get("name")))
        if experiment.split and structure and "split" in structure.Settings.model_fields:
            values = merged({"structure": {"split": experiment.split.dump()}}, values)
        return values

    def _check_views(self, name: str) -> None:
        study = self.config.studies[name]

        def check(place: str, experiments: Iterable[str], methods: Iterable[str]) -> None:
            place, trained = f"config at studies.{name}.{place}", set[str]()
            for experiment in experiments:
                if experiment not in study.experiments:
                    problem = unknown("experiment", experiment, study.experiments)
                    raise UserError(f"{place}: {problem}")
                trained.update(study.experiments[experiment].methods)
            for method in methods:
                if method not in trained:
                    raise UserError(f"{place}: {unknown('method', method, sorted(trained))}")

        views: dict[str, View] = {f"figures.{key}": view for key, view in study.figures.items()}
        views |= {f"tables.{key}": view for key, view in study.tables.items()}
        for place, view in views.items():
            check(place, view.experiments or study.experiments, view.methods)
        for key, table in study.tables.items():
            if table.baseline != "ERM":
                check(f"tables.{key}.baseline", study.sources(table), [table.baseline])
            for claim in filter(study.tests, table.claims):
                if claim.experiments:
                    methods = filter(None, (claim.method, claim.baseline))
                    check(f"tables.{key}.claims", claim.experiments, methods)


def keys_in_use(methods: Iterable[Any]) -> set[str]:
    """The keys of `settings` and `sweep` that reach one of these methods."""
    names = set(map(str, methods))
    return {"all", *names, *(part.strip() for name in names for part in name.split("+"))}


def _keys(method: str, components: list[str]) -> list[str]:
    return list(dict.fromkeys(["all", *components, method]))


def _place(study: str, experiment: str) -> str:
    return f"config at studies.{study}.experiments.{experiment}"


def _nested(setting: tuple[str, Any]) -> dict[str, Any]:
    """('train.lr', 1) becomes {'train': {'lr': 1}}."""
    path, value = setting
    if path.split(".")[0] not in PARTS:
        raise UserError(f"config: the sweep key '{path}' must start with one of {', '.join(PARTS)}")
    for key in reversed(path.split(".")):
        value = {key: value}
    return dict(value)
