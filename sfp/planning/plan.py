"""The plan: every study of a project, with the datasets and the runs that it needs."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from sfp.core.errors import UserError
from sfp.core.files import digest, read_json, record_in, write_json
from sfp.methods.base.user_files import UserFiles
from sfp.planning import rehearsal, search, user_datasets
from sfp.planning.composing import keys_in_use
from sfp.planning.trials import Expansion, Trial
from sfp.planning.views import check_views
from sfp.specs.config import Config
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec
from sfp.specs.study import Experiment, Study
from sfp.store.migrations import earlier_folders

# A run is known from the start, or it is a search's winner, or it stands in until the search ends.
Standing = Literal["known", "winner", "stand-in"]


class Plan:
    """Answers what each study needs. Experiments are expanded when they are first asked for.

    Args:
        config: The whole project's config.
        broken: The message of each study that is invalid, which blocks that study alone.
        results: The folder of stored runs, which say who has won a search.
    """

    def __init__(self, config: Config, broken: dict[str, str], results: Path = Path("results")):
        self.config = config
        self.broken = broken
        self.results = results
        self.files = UserFiles()
        self.unavailable: set[str] = set()  # the sources and weights that a launch could not get
        self._recipes = {
            folder: recipe
            for recipe in self._every_recipe()
            for folder in (recipe.folder, *earlier_folders(recipe))
        }
        self._studies = dict(config.studies)
        self._trials: dict[tuple[str, str], list[Trial]] = {}

    # Studies

    def study(self, name: str) -> Study:
        """Return a study by its name, or its rehearsal as STUDY/rehearsal."""
        real = name.removesuffix(rehearsal.SUFFIX)
        if real in self.broken:
            raise UserError(self.broken[real])
        if name not in self._studies:
            self._studies[name] = rehearsal.shrunk_study(self._studies[real])
        return self._studies[name]

    def experiment(self, study: str, name: str) -> Experiment:
        """Return one experiment of a study."""
        return self.study(study).experiments[name]

    def check(self, study: str) -> None:
        """Raise UserError for the first mistake in a study."""
        for experiment in self.study(study).experiments:
            self.trials(study, experiment)
        check_views(study, self.study(study))

    def notes(self, study: str, name: str) -> list[str]:
        """List the settings of an experiment that reach none of its methods."""
        experiment = self.experiment(study, name)
        used = keys_in_use(experiment.methods)
        notes = []
        for section in ("settings", "sweep"):
            unused = ", ".join(key for key in getattr(experiment, section) if key not in used)
            if unused:
                notes.append(f"Not used: {section} for {unused}, which methods does not list")
        return notes

    # The copy that jobs read

    def freeze(self, results: Path) -> Path:
        """Save what jobs read in place of the live config, and return its path."""
        frozen = {
            "config": self.config.dump(),
            "files": self.files.keys,
            "broken": self.broken,
            "unavailable": sorted(self.unavailable),
        }
        # Hashed as text: the order of experiments and methods is the order they are shown in.
        path = results / "jobs" / f"plan-{digest(json.dumps(frozen))}.json"
        if not record_in(path):
            write_json(path, frozen)
        self.files.copy_plugins(results)
        return path

    @classmethod
    def thaw(cls, path: Path) -> "Plan":
        """Read a plan that `freeze` saved."""
        frozen = read_json(path)
        results = path.parent.parent
        plan = cls(Config(**frozen["config"]), frozen["broken"], results)
        plan.files = UserFiles(frozen["files"], results)
        plan.unavailable = set(frozen["unavailable"])
        return plan

    # Data

    def recipes(self) -> dict[str, Recipe]:
        """Return every built-in dataset that a study might build, by its folder."""
        return self._recipes

    def _every_recipe(self) -> Iterator[Recipe]:
        for recipe in self.config.datasets.values():
            yield recipe
            yield recipe.rehearsed()
        for study in self.config.studies.values():
            for experiment in study.experiments.values():
                yield from self._drawn_by_seed(experiment).values()

    def _drawn_by_seed(self, experiment: Experiment) -> dict[int, Recipe]:
        """Return the built-in dataset of each seed, if each has its own."""
        recipe = self.config.datasets.get(experiment.dataset)
        if not experiment.data_per_seed or not recipe or not hasattr(recipe, "seed"):
            return {}
        return {seed: recipe.replace(seed=seed) for seed in experiment.seeds}

    def data_folder(self, dataset: str) -> str:
        """Return a dataset's folder. One that the config lacks is made by a rule of the user's."""
        recipe = self.config.datasets.get(dataset)
        return self._folder_of(recipe) if recipe else user_datasets.folder_of(dataset)

    def _folder_of(self, recipe: Recipe) -> str:
        """Return a built-in dataset's folder: the one on disk, if a release named it otherwise."""
        for folder in (recipe.folder, *earlier_folders(recipe)):
            if (self.results / "data" / folder).exists():
                return folder
        return recipe.folder

    def data_of(self, study: str, name: str, seed: int | None = None) -> str:
        """Return the folder of the dataset that an experiment, or one seed of it, trains on."""
        experiment = self.experiment(study, name)
        recipe = self.config.datasets.get(experiment.dataset)
        folder = self.data_folder(experiment.dataset)
        if rehearsal.is_rehearsal(study):
            return rehearsal.SAMPLE + (recipe.rehearsed().folder if recipe else folder)
        if not experiment.data_per_seed or seed is None:
            return folder
        if recipe:
            return self._folder_of(recipe.replace(seed=seed))
        return user_datasets.folder_of(experiment.dataset, seed)

    def datasets(self, study: str) -> dict[str, str]:
        """Return the folder of each dataset that a study trains on, by name."""
        return {
            self.experiment(study, name).dataset: self.data_of(study, name)
            for name in self.trained(study)
        }

    def weights(self, study: str) -> list[str]:
        """List the keys of the pretrained weights that a study trains from."""
        keys = {key for name in self.trained(study) for key in self.weights_of(study, name)}
        return sorted(keys)

    def weights_of(self, study: str, name: str) -> list[str]:
        """List the keys of the pretrained weights that one experiment needs."""
        keys = {trial.runs[0].model.weights for trial in self.trials(study, name)}
        return sorted(key for key in keys if key)

    def sources_of(self, study: str, name: str) -> tuple[str, ...]:
        """List the sources of raw data that one experiment needs."""
        recipe = self.config.datasets.get(self.experiment(study, name).dataset)
        return recipe.sources if recipe else ()

    # What is left out

    def trained(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        """List those of these experiments, or of the whole study, that are not left out."""
        names = self.study(study).experiments if experiments is None else experiments
        return [name for name in names if not self.why_left_out(study, name)]

    def why_left_out(self, study: str, name: str) -> str:
        """Give the reason that an experiment is not run, or nothing if it is."""
        if reason := self.experiment(study, name).left_out:
            return reason
        if self.unavailable:
            needed = [*self.sources_of(study, name), *self.weights_of(study, name)]
            if lacking := [each for each in needed if each in self.unavailable]:
                return f"{' and '.join(lacking)} could not be had"
        return ""

    # Runs

    def space(self, study: str, name: str, method: str) -> search.Space:
        """Return the values of each setting that a method's sweep or search covers."""
        return self._expansion(study, name).space(method)

    def trials(self, study: str, name: str) -> list[Trial]:
        """List an experiment's trials."""
        if (study, name) not in self._trials:
            experiment = self.experiment(study, name)
            self._check_dataset(experiment, _place(study, name))
            folders = {seed: self.data_of(study, name, seed) for seed in (None, *experiment.seeds)}
            expansion = self._expansion(study, name)
            trials = expansion.trials(folders, self.files, rehearsal.is_rehearsal(study))
            self._trials[study, name] = trials
        return self._trials[study, name]

    def _check_dataset(self, experiment: Experiment, place: str) -> None:
        """Refuse `data_per_seed` for a dataset that cannot be drawn anew."""
        if experiment.dataset not in self.config.datasets:
            user_datasets.check_name(experiment, place)
        elif experiment.data_per_seed and not self._drawn_by_seed(experiment):
            raise UserError(f"{place}.data_per_seed: {experiment.dataset} has no seed to vary")

    def _expansion(self, study: str, name: str) -> Expansion:
        return Expansion(self.experiment(study, name), self.config.methods, _place(study, name))

    def searches(self, study: str, name: str) -> list[list[Trial]]:
        """List the rival trials of each method and held-out domain, if the search runs once."""
        rivals: dict[tuple[str, str | None], list[Trial]] = {}
        for trial in self.trials(study, name):
            if trial.search_run:
                rivals.setdefault((trial.method, trial.search_run.holdout), []).append(trial)
        return list(rivals.values())

    def listed(self, study: str, name: str) -> Iterator[tuple[Trial, RunSpec, Standing]]:
        """Yield each run of an experiment, without its earlier stages."""
        for trial in self.trials(study, name):
            known = [trial.search_run] if trial.search_run else trial.runs
            for run in known:
                yield trial, run, "known"
        for rivals in self.searches(study, name):
            tried = [trial.search_run for trial in rivals if trial.search_run]
            best = search.winner(tried, self.results)
            standing: Standing = "stand-in" if best is None else "winner"
            trial = rivals[best or 0]
            for run in trial.runs:
                yield trial, run, standing

    def runs(
        self, study: str, experiments: Iterable[str] | None = None, only: Standing | None = None
    ) -> dict[str, RunSpec]:
        """Return the runs of some experiments or of all, by name, each after its earlier stages."""
        runs: dict[str, RunSpec] = {}
        for name in self.trained(study, experiments):
            for _, run, standing in self.listed(study, name):
                if only is None or standing == only:
                    runs |= {stage.name: stage for stage in run.lineage()}
        return runs


def _place(study: str, experiment: str) -> str:
    return f"config at studies.{study}.experiments.{experiment}"
