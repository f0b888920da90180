"""The files that each rule reads, and that each target stands for.

Paths are text, relative to the project, and match the outputs in workflow/rules/. Asking for an
experiment's datasets or runs prepares them first, which may leave the experiment out.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from sfp.core.errors import UserError, unknown
from sfp.planning import seals
from sfp.planning.preparation import Preparation
from sfp.planning.rehearsal import source_of_sample
from sfp.planning.targets import Target
from sfp.planning.training_jobs import TrainingJobs
from sfp.store.weights import weights_file

RESULTS = Path("results")


class Jobs:
    """Answers Snakemake's questions about inputs. Arguments are named as the wildcards are."""

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.plan = preparation.plan
        self.dag = preparation.dag
        self.training = TrainingJobs(self.plan, RESULTS, self.dag)

    # The inputs of each rule

    def recipe_inputs(self, folder: str) -> list[str]:
        """List the records of the sources that a built-in dataset is made from."""
        return [f"{RESULTS}/raw/{source}.json" for source in self.plan.recipes()[folder].sources]

    def sample_inputs(self, folder: str) -> list[str]:
        """List the dataset that a rehearsal's sample is taken from."""
        return [f"{RESULTS}/data/{source_of_sample(folder)}"]

    def card_inputs(self, folder: str) -> list[str]:
        """List the dataset that a card describes."""
        return [f"{RESULTS}/data/{folder}"]

    def check_inputs(self, study: str, name: str) -> list[str]:
        """List the dataset that an experiment is checked against."""
        return self._datasets(study, [name])

    def collect_inputs(self, study: str, name: str) -> list[str]:
        """List an experiment's check and its training jobs."""
        return [f"{RESULTS}/{study}/checks/{name}", *self._markers(study, [name])]

    def shortcut_inputs(self, study: str, name: str) -> list[str]:
        """List the collected experiment that a shortcut report is about."""
        return self._collected(study, [name])

    def figure_inputs(self, study: str, name: str) -> list[str]:
        """List the collected experiments and the datasets that a figure shows."""
        figures = self.plan.study(study).figures
        _check_name(study, "figure", name, figures)
        figure = figures[name]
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
        return self._collected(study, body.sources(body.tables[name]))

    def summary_inputs(self, study: str) -> list[str]:
        """List every collected experiment of a study."""
        return self._collected(study, self.plan.study(study).experiments)

    def report_inputs(self, study: str) -> list[str]:
        """List everything that a study's report shows."""
        body = self.plan.study(study)
        collected = self.summary_inputs(study)  # first, since it finds out what is left out
        shortcuts = [
            f"{RESULTS}/{study}/shortcuts/{name}"
            for name in self.plan.trained(study)
            if body.experiments[name].shortcut_report
        ]
        return [
            f"{RESULTS}/{study}/summary.csv",
            *collected,
            *self._cards(study),
            *view_files(study, body.figures, body.tables),
            *shortcuts,
        ]

    # The files of each target

    def files_of(self, target: Target) -> list[str]:
        """List the files that a target stands for."""
        study = target.study
        self.preparation.check_study(study)
        if target.kind == "data":
            return self._data_files(study)
        # Data and runs are listed too: Snakemake lets an old figure stand if they cannot be made.
        files = [
            *self._collected(study, target.experiments),
            *self._datasets(study, target.experiments),
            *self._markers(study, target.experiments),
            *view_files(study, target.figures, target.tables),
        ]
        if target.kind == "study":
            files += [*self.report_inputs(study), f"{RESULTS}/{study}/report.html"]
        return list(dict.fromkeys(files))

    def redo_if_doubtful(self, outputs: list[Path]) -> None:
        """Have a job run again where Snakemake's own triggers cannot see that it should.

        That is when an output has been altered, or when .snakemake/ has lost its record.
        """
        if not any(path.exists() for path in outputs):
            return
        for path in outputs:
            if not (seals.is_as_sealed(path, RESULTS) and self.dag.remembers(path)):
                self.dag.force([path])

    def _data_files(self, study: str) -> list[str]:
        """List a study's datasets with their cards and checks, and its weights."""
        names = self.plan.study(study).experiments
        self._prepare_training(study, names)
        trials = [
            each for name in self.plan.trained(study) for each in self.plan.trials(study, name)
        ]
        folders = sorted({run.data for trial in trials for run in trial.runs})
        return [
            *(f"{RESULTS}/data/{folder}" for folder in folders),
            *self._cards(study),
            *(f"{RESULTS}/{study}/checks/{name}" for name in names),
            *(str(weights_file(key, RESULTS)) for key in self.plan.weights(study)),
        ]

    def _datasets(self, study: str, experiments: Collection[str]) -> list[str]:
        """List the dataset of each of these experiments that is not left out."""
        for name in experiments:
            _check_name(study, "experiment", name, self.plan.study(study).experiments)
            self.preparation.prepare_data(study, name)
        present = self.plan.trained(study, experiments)
        return [f"{RESULTS}/data/{self.plan.data_of(study, name)}" for name in present]

    def _markers(self, study: str, experiments: Collection[str]) -> list[str]:
        self._prepare_training(study, experiments)
        return self.training.markers(study, experiments)

    def _collected(self, study: str, experiments: Collection[str]) -> list[str]:
        """List where these experiments are collected. One that is left out is collected as such."""
        self._prepare_training(study, experiments)
        return [f"{RESULTS}/{study}/experiments/{name}" for name in experiments]

    def _cards(self, study: str) -> list[str]:
        return [f"{RESULTS}/cards/{folder}" for folder in self.plan.datasets(study).values()]

    def _prepare_training(self, study: str, experiments: Collection[str]) -> None:
        for name in experiments:
            _check_name(study, "experiment", name, self.plan.study(study).experiments)
            self.preparation.prepare_training(study, name)


def view_files(study: str, figures: Iterable[str], tables: Iterable[str]) -> list[str]:
    """List one file of each figure and table. The job that writes it writes the others too."""
    return [
        *(f"{RESULTS}/{study}/figures/{name}.png" for name in figures),
        *(f"{RESULTS}/{study}/tables/{name}.csv" for name in tables),
    ]


def _check_name(study: str, kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that the study lacks, as in a misspelt path on the command line."""
    if name not in known:
        raise UserError(f"the study {study}: {unknown(kind, name, known)}")
