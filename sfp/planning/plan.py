"""From the config to the runs that each experiment needs. No torch."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sfp.core.errors import UserError, unknown
from sfp.core.files import digest, read_json, record_in, write_json
from sfp.methods.base.user_files import UserFiles
from sfp.planning import rehearsal, search
from sfp.released.names import sweep_as_meant
from sfp.specs.base import merged, validated
from sfp.specs.config import Config
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec, built_in
from sfp.specs.scoring import RULES
from sfp.specs.study import Experiment, Method, Study
from sfp.specs.train import SplitSpec
from sfp.specs.view import View

PARTS = ("model", "objective", "structure", "train")
MOST_RUNS = 100_000  # in one experiment


class Trial(NamedTuple):
    """One method at one point of its grid, on one held-out domain: a run for each seed."""

    method: str
    point: dict[str, Any]
    runs: tuple[RunSpec, ...]
    search_run: RunSpec | None = None  # if the search runs once; then only a winner's runs train


class Plan:
    """`broken` has the message of each study that is invalid, which blocks that study alone."""

    def __init__(self, config: Config, broken: dict[str, str], results: Path = Path("results")):
        self.config, self.results, self.broken, self.files = config, results, broken, UserFiles()
        recipes = [r for each in config.datasets.values() for r in (each, each.rehearsed())]
        recipes += [
            recipe
            for study in config.studies.values()
            for experiment in study.experiments.values()
            for recipe in self._drawn_by_seed(experiment).values()
        ]
        self._recipes: dict[str, Recipe] = {each.folder: each for each in recipes}
        self._studies = dict(config.studies)
        self._trials: dict[tuple[str, str], list[Trial]] = {}
        self._absent: dict[tuple[str, str], list[str]] = {}

    def study(self, name: str) -> Study:
        """By its name; or its rehearsal, as STUDY/rehearsal."""
        real = name.removesuffix(rehearsal.SUFFIX)
        if real in self.broken:
            raise UserError(self.broken[real])
        if name not in self._studies:
            self._studies[name] = rehearsal.shrunk_study(self._studies[real])
        return self._studies[name]

    def check(self, study: str) -> None:
        for experiment in self.study(study).experiments:
            self.trials(study, experiment)
        _check_views(study, self.study(study))

    def freeze(self, results: Path) -> Path:
        """Save what jobs read in place of the live config."""
        frozen = {"config": self.config.dump(), "files": self.files.keys, "broken": self.broken}
        # Hashed as text: the order of experiments and methods is the order they are shown in.
        path = results / "jobs" / f"plan-{digest(json.dumps(frozen))}.json"
        if not record_in(path):
            write_json(path, frozen)
        self.files.copy_plugins(results)
        return path

    @classmethod
    def thaw(cls, path: Path) -> "Plan":
        frozen, results = read_json(path), path.parent.parent
        plan = cls(Config(**frozen["config"]), frozen.get("broken", {}), results)
        plan.files = UserFiles(frozen["files"], results)
        return plan

    def experiment(self, study: str, name: str) -> Experiment:
        return self.study(study).experiments[name]

    def data_folder(self, dataset: str) -> str:
        """A dataset that the config does not define is one that a user's rule writes."""
        recipe = self.config.datasets.get(dataset)
        return recipe.folder if recipe else f"{dataset}-{digest(dataset)}"

    def data_of(self, study: str, experiment: str) -> str:
        """The folder of the dataset that an experiment trains on."""
        dataset = self.experiment(study, experiment).dataset
        folder, recipe = self.data_folder(dataset), self.config.datasets.get(dataset)
        if not rehearsal.is_rehearsal(study):
            return folder
        return rehearsal.SAMPLE + (recipe.rehearsed().folder if recipe else folder)

    def datasets(self, study: str) -> dict[str, str]:
        """The folder of each dataset that a study uses, by name."""
        experiments = self.study(study).experiments.items()
        present = [(name, each) for name, each in experiments if not self.absent(study, name)]
        return {each.dataset: self.data_of(study, name) for name, each in present}

    def weights(self, study: str) -> list[str]:
        """The keys of the pretrained weights that a study uses."""
        trials = [trial for name in self.trained(study) for trial in self.trials(study, name)]
        return sorted({trial.runs[0].model.weights or "" for trial in trials} - {""})

    def recipes(self) -> dict[str, Recipe]:
        return self._recipes

    def _drawn_by_seed(self, experiment: Experiment) -> dict[int, Recipe]:
        recipe = self.config.datasets.get(experiment.dataset)
        if not (experiment.data_per_seed and recipe and hasattr(recipe, "seed")):
            return {}
        return {seed: recipe.replace(seed=seed) for seed in experiment.seeds}

    def check_datasets(self, study: str, from_rules: Iterable[str]) -> None:
        known = [*self.config.datasets, *from_rules]
        for name, experiment in self.study(study).experiments.items():
            if experiment.dataset not in known:
                problem = unknown("dataset", experiment.dataset, known)
                raise UserError(f"{_place(study, name)}.dataset: {problem}")

    def absent(self, study: str, name: str) -> list[str]:
        """The data and weights for want of which a rehearsal leaves this experiment out."""
        if rehearsal.is_rehearsal(study) and (study, name) not in self._absent:
            recipe = self.config.datasets.get(self.experiment(study, name).dataset)
            keys = {trial.runs[0].model.weights or "" for trial in self.trials(study, name)}
            wanted = recipe.sources if recipe else (), keys - {"", *self.files.keys.values()}
            self._absent[study, name] = rehearsal.absent(self.config, *wanted, self.results)
        return self._absent.get((study, name), [])

    def trials(self, study: str, name: str) -> list[Trial]:
        if (study, name) not in self._trials:
            self._trials[study, name] = self._expand(study, name)
        return self._trials[study, name]

    def searches(self, study: str, name: str) -> list[list[Trial]]:
        """Of a search that runs once: the rival trials of each method and held-out domain."""
        rivals: dict[Any, list[Trial]] = {}
        for trial in self.trials(study, name):
            if trial.search_run:
                rivals.setdefault((trial.method, trial.search_run.holdout), []).append(trial)
        return list(rivals.values())

    def listed(self, study: str, name: str) -> Iterator[tuple[Trial, RunSpec, str]]:
        """Each run: `known`, or a search's `winner`, or a `stand-in` until that search ends."""
        for trial in self.trials(study, name):
            for run in [trial.search_run] if trial.search_run else trial.runs:
                yield trial, run, "known"
        for rivals in self.searches(study, name):
            best = search.winner([t.search_run for t in rivals if t.search_run], self.results)
            for run in rivals[best or 0].runs:
                yield rivals[best or 0], run, "stand-in" if best is None else "winner"

    def runs(
        self, study: str, experiments: Iterable[str] | None = None, only: str = ""
    ) -> dict[str, RunSpec]:
        """By name, each after its earlier stages."""
        listed = (x for name in self.trained(study, experiments) for x in self.listed(study, name))
        runs = (run for _, run, kind in listed if only in ("", kind))
        return {stage.name: stage for run in runs for stage in run.lineage()}

    def trained(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        names = self.study(study).experiments if experiments is None else experiments
        return [name for name in names if not self.absent(study, name)]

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
        if experiment.data_per_seed and not self._drawn_by_seed(experiment):
            raise UserError(f"{place}.data_per_seed: it needs a built-in dataset that has a seed")
        spaces = {method: self.space(study, name, method) for method in experiment.methods}
        count = sum(search.count_points(space, experiment.search) for space in spaces.values())
        count *= len(experiment.seeds) * len(experiment.holdout or [None])
        if count > MOST_RUNS:
            raise UserError(
                f"{place} has {count:,} runs, and {MOST_RUNS:,} is the most. Sample its sweep with "
                "search: {budget: N}, or list fewer values."
            )
        trials = []
        for method, space in spaces.items():
            values = self._compose(experiment, method, self._components(method, place))
            values = sweep_as_meant(values | {"data": self.data_of(study, name)}, space)
            points = search.points(space, experiment.search)
            points = points[:1] if rehearsal.is_rehearsal(study) else points
            for point, holdout in itertools.product(points, experiment.holdout or [None]):
                settings = merged(values, *map(_nested, point.items()), {"holdout": holdout})
                spec = validated(RunSpec, settings, f"{place}, method {method},")
                spec = rehearsal.shrunk_run(spec) if rehearsal.is_rehearsal(study) else spec
                trials.append(self._trial(method, point, self.files.with_keys(spec), experiment))
        return trials

    def _trial(self, method: str, point: dict[str, Any], spec: RunSpec, of: Experiment) -> Trial:
        drawn = {} if spec.data.startswith(rehearsal.SAMPLE) else self._drawn_by_seed(of)
        folders = {n: drawn[n].folder if drawn else spec.data for n in of.seeds}
        runs = tuple(self.files.with_stages(spec.replace(seed=n, data=folders[n])) for n in folders)
        if of.search_seed is None:
            return Trial(method, point, runs)
        if not spec.rule.chooses_a_step:  # nobody reads a search's curves
            spec = spec.replace(train=spec.train.replace(evaluations=1))
        return Trial(method, point, runs, self.files.with_stages(spec.replace(seed=of.search_seed)))

    def space(self, study: str, name: str, method: str) -> search.Space:
        """The values of each setting that a method's sweep covers."""
        experiment, place = self.experiment(study, name), _place(study, name)
        components = self._components(method, f"{place}.methods")
        space = {
            path: values
            for key in _keys(method, components)
            for path, values in experiment.sweep.get(key, {}).items()
            if self._applies(path.split(".")[0], key, components)
        }
        if experiment.search and not space:
            raise UserError(f"{place}.sweep: {method} has nothing to search, and would go untuned")
        return space

    def notes(self, study: str, name: str) -> list[str]:
        """What the experiment asks for and does not get."""
        lacking = " and ".join(self.absent(study, name))
        notes = [f"Not rehearsed: {lacking} not found, and download is false"] if lacking else []
        experiment = self.experiment(study, name)
        used = keys_in_use(experiment.methods)
        return notes + [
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

    def _compose(self, experiment: Experiment, method: str, components: list[str]) -> Any:
        def parts(key: str, method: Method) -> dict[str, Any]:
            given = {part: getattr(method, part) for part in PARTS if getattr(method, part)}
            return {part: given[part] for part in given if self._applies(part, key, components)}

        values = experiment.model_dump(include={"model", "train", "selection"})
        for key in _keys(method, components):
            if key in components:
                values = merged(values, parts(key, self.config.methods[key]))
            values = merged(values, parts(key, experiment.settings.get(key, Method())))
        if RULES[experiment.selection].reads == "sides":
            values["selection_split"] = (experiment.split or SplitSpec()).dump()
        structure = built_in().get(str(values.get("structure", {}).get("name")))
        if experiment.split and structure and "split" in structure.Settings.model_fields:
            values = merged({"structure": {"split": experiment.split.dump()}}, values)
        return values


def _check_views(name: str, study: Study) -> None:
    def check(place: str, experiments: Iterable[str], methods: Iterable[str]) -> None:
        place, trained = f"config at studies.{name}.{place}", set[str]()
        for experiment in experiments:
            if experiment not in study.experiments:
                raise UserError(f"{place}: {unknown('experiment', experiment, study.experiments)}")
            trained.update(study.experiments[experiment].methods)
        for method in methods:
            if method not in trained:
                raise UserError(f"{place}: {unknown('method', method, sorted(trained))}")

    views: dict[str, View] = {f"figures.{key}": view for key, view in study.figures.items()}
    views |= {f"tables.{key}": view for key, view in study.tables.items()}
    for place, view in views.items():
        baseline = {getattr(view, "baseline", None)} - {None, "ERM"}
        check(place, view.experiments or study.experiments, [*view.methods, *map(str, baseline)])
        own = {study.experiments[each].selection for each in study.sources(view)}
        needs_split = view.selection in RULES and RULES[view.selection].reads == "sides"
        if needs_split and own - {view.selection}:
            raise UserError(
                f"config at studies.{name}.{place}.selection: {view.selection} needs a split that "
                "stored counts lack. Make it the selection of the experiment itself."
            )
    for key, table in study.tables.items():
        for claim in filter(study.tests, table.claims):
            methods = [method for method in (claim.method, claim.baseline) if method]
            for experiments in filter(None, (claim.experiments, claim.tuned)):
                check(f"tables.{key}.claims", experiments, methods)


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
