"""The files that each rule reads, and that each target stands for.

Asking for an experiment's datasets or runs prepares them first, which may leave it out.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from sfp.core.errors import UserError, unknown
from sfp.planning import paths, seals
from sfp.planning.paths import RESULTS
from sfp.planning.preparation import Preparation
from sfp.planning.rehearsal import source_of_sample
from sfp.planning.targets import Target
from sfp.planning.training_jobs import TrainingJobs
from sfp.store.weights import weights_file


class Jobs:
    """Answers Snakemake's questions about inputs. Arguments are named as the wildcards are."""

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.plan = preparation.plan
        self.dag = preparation.dag
        self.training = TrainingJobs(self.plan, RESULTS, self.dag)

    # The inputs of each rule

    def recipe_inputs(self, folder: str) -> list[str]:
        """List the sources that a built-in dataset is made from."""
        recipe = self.plan.recipes()[folder]
        return [paths.source(name) for name in recipe.sources]

    def sample_inputs(self, folder: str) -> list[str]:
        """List the dataset that a rehearsal's sample is taken from."""
        whole = source_of_sample(folder)
        return [paths.dataset(whole)]

    def card_inputs(self, folder: str) -> list[str]:
        """List the dataset that a card describes."""
        return [paths.dataset(folder)]

    def check_inputs(self, study: str, name: str) -> list[str]:
        """List the dataset that an experiment is checked against."""
        return self._datasets(study, [name])

    def collect_inputs(self, study: str, name: str) -> list[str]:
        """List an experiment's check and its training jobs."""
        markers = self._markers(study, [name])
        self.preparation.protect_results(study, name)
        return [paths.check(study, name), *markers]

    def shortcut_inputs(self, study: str, name: str) -> list[str]:
        """List the collected experiment that a shortcut report is about."""
        return self._collected(study, [name])

    def figure_inputs(self, study: str, name: str) -> list[str]:
        """List the collected experiments and the datasets that a figure shows."""
        body = self.plan.study(study)
        _check_name(study, "figure", name, body.figures)
        figure = body.figures[name]
        inputs = []
        if figure.needs_runs:
            inputs += self._collected(study, figure.experiments)
        if figure.needs_data:
            inputs += self._datasets(study, figure.experiments)
        return inputs

    def table_inputs(self, study: str, name: str) -> list[str]:
        """List the collected experiments that a table shows."""
        body = self.plan.study(study)
        _check_name(study, "table", name, body.tables)
        experiments = body.sources(body.tables[name])
        return self._collected(study, experiments)

    def summary_inputs(self, study: str) -> list[str]:
        """List every collected experiment of a study."""
        body = self.plan.study(study)
        return self._collected(study, body.experiments)

    def report_inputs(self, study: str) -> list[str]:
        """List everything that a study's report shows."""
        body = self.plan.study(study)
        inputs = [
            paths.summary(study),
            *self._collected(study, body.experiments),  # first: it finds out what is left out
            *self._cards(study),
            *_views(study, body.figures, body.tables),
        ]
        for name in self.plan.trained(study):
            if body.experiments[name].shortcut_report:
                inputs.append(paths.shortcut(study, name))
        return inputs

    # The files of each target

    def files_of(self, target: Target) -> list[str]:
        """List the files that a target stands for."""
        study = target.study
        if target.kind == "data":
            return self._data_files(study)
        # Data and runs are listed too: Snakemake lets an old figure stand if they cannot be made.
        files = [
            *self._collected(study, target.experiments),
            *self._datasets(study, target.experiments),
            *self._markers(study, target.experiments),
            *_views(study, target.figures, target.tables),
        ]
        if target.kind == "study":
            files += self.report_inputs(study)
            files.append(paths.report(study))
        return list(dict.fromkeys(files))

    def redo_if_doubtful(self, outputs: list[Path]) -> None:
        """Have a job run again where Snakemake's own triggers cannot see that it should.

        That is when an output has been altered, or when .snakemake/ has lost its record.
        """
        if not any(path.exists() for path in outputs):
            return
        for path in outputs:
            is_whole = seals.is_as_sealed(path, RESULTS)
            if not is_whole or not self.dag.remembers(path):
                self.dag.force([path])

    def _data_files(self, study: str) -> list[str]:
        """List a study's datasets with their cards and checks, and its weights."""
        experiments = self.plan.study(study).experiments
        self._prepare_training(study, experiments)
        runs = self.plan.runs(study).values()
        folders = sorted({run.data for run in runs})
        files = [
            *map(paths.dataset, folders),
            *self._cards(study),
        ]
        for name in experiments:
            files.append(paths.check(study, name))
        for key in self.plan.weights(study):
            files.append(str(weights_file(key, RESULTS)))
        return files

    def _datasets(self, study: str, experiments: Collection[str]) -> list[str]:
        """List the dataset of each of these experiments that is not left out."""
        for name in experiments:
            self._check_experiment(study, name)
            self.preparation.prepare_data(study, name)
        datasets = []
        for name in self.plan.trained(study, experiments):
            folder = self.plan.data_of(study, name)
            datasets.append(paths.dataset(folder))
        return datasets

    def _markers(self, study: str, experiments: Collection[str]) -> list[str]:
        """List the markers of the training jobs that these experiments need."""
        self._prepare_training(study, experiments)
        return self.training.markers(study, experiments)

    def _collected(self, study: str, experiments: Collection[str]) -> list[str]:
        """List where these experiments are collected. One that is left out is collected as such."""
        self._prepare_training(study, experiments)
        return [paths.collected(study, name) for name in experiments]

    def _cards(self, study: str) -> list[str]:
        folders = self.plan.datasets(study).values()
        return list(map(paths.card, folders))

    def _prepare_training(self, study: str, experiments: Collection[str]) -> None:
        for name in experiments:
            self._check_experiment(study, name)
            self.preparation.prepare_training(study, name)

    def _check_experiment(self, study: str, name: str) -> None:
        body = self.plan.study(study)
        _check_name(study, "experiment", name, body.experiments)


def _views(study: str, figures: Iterable[str], tables: Iterable[str]) -> list[str]:
    files = [paths.figure(study, name) for name in figures]
    files += [paths.table(study, name) for name in tables]
    return files


def _check_name(study: str, kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that the study lacks, as in a misspelt path on the command line."""
    if name not in known:
        problem = unknown(kind, name, known)
        raise UserError(f"the study {study}: {problem}")
