"""What the workflow's rules ask of a plan: paths, parameters and resources. No torch."""

from collections.abc import Iterable
from pathlib import Path

from sfp.core.errors import UserError, unknown
from sfp.core.files import record_in
from sfp.planning import rebuilds
from sfp.planning.outputs import Outputs
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import source_of_sample
from sfp.planning.training_jobs import TrainingJobs
from sfp.specs.figure import Figure
from sfp.specs.view import View
from sfp.store.freshness import is_damaged, keep_as_newest, source_state
from sfp.store.weights import is_stale, weights_file

RESULTS = Path("results")


class Jobs:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.config = plan, plan.config
        self.user_datasets: list[str] = []
        self.outputs = Outputs(plan, RESULTS)
        self.training = TrainingJobs(plan, RESULTS)

    # Data

    def user_dataset(self, name: str) -> str:
        if name in self.config.datasets:
            raise UserError(f"dataset('{name}') is also under datasets in the config; rename one")
        self.user_datasets.append(name)
        return self.data(name)

    def data(self, name: str) -> str:
        return f"{RESULTS}/data/{self.plan.data_folder(name)}"

    def data_of(self, study: str, experiment: str) -> list[str]:
        """Nothing, for an experiment that a rehearsal leaves out."""
        names = self.plan.trained(study, [experiment])
        return [f"{RESULTS}/data/{self.plan.data_of(study, name)}" for name in names]

    def source_of_sample(self, folder: str) -> str:
        return f"{RESULTS}/data/{source_of_sample(folder)}"

    def cards(self, study: str) -> list[str]:
        return [f"{RESULTS}/cards/{folder}" for folder in self.plan.datasets(study).values()]

    def damaged_or_replaced(self, study: str) -> list[str]:
        """The study's datasets and weights that exist, and must be made again."""
        used = self.plan.datasets(study).values()
        folders = [RESULTS / "data" / name for name in {*used, *map(source_of_sample, used)}]
        damaged = [str(path) for path in folders if path.exists() and is_damaged(path)]
        data_dir = self.config.data_path
        return damaged + [path for path in self._weights(study) if is_stale(Path(path), data_dir)]

    def _weights(self, study: str) -> list[str]:
        return [str(weights_file(key, RESULTS)) for key in self.plan.weights(study)]

    def stale_dataset(self, path: str, rule: str | None = None) -> bool:
        """Of one of the user's, given a digest of its rule."""
        dataset = Path(path)
        if not rebuilds.is_whole(dataset):
            return dataset.exists()
        if rule and rebuilds.made_by_another_rule(dataset, rule):
            return True
        state = source_state(dataset)
        if state == "gone":
            keep_as_newest(dataset)
        return state == "changed"

    def data_dir(self, source: str) -> str:
        """Without the setting, the last one stands: leaving it off must not start a download."""
        if self.config.data_path:
            return str(self.config.data_path.resolve())
        return str(record_in(RESULTS / "raw" / f"{source}.json").get("data_dir", ""))

    def markers(self, study: str, *experiments: str) -> list[str]:
        """Of the training jobs that these experiments need, or else the whole study."""
        return self.training.of(study, experiments or None)

    # Resources

    def minutes(self, first_attempt: float, attempt: int) -> int:
        return min(round(first_attempt * 2 ** (attempt - 1)), self.config.cluster.max_minutes)

    def job_minutes(self, name: str, attempt: int) -> int:
        return self.minutes(15 + 2 * self.training[name].seconds / 60, attempt)

    def job_memory(self, name: str, attempt: int) -> int:
        return self.training[name].megabytes * self.training[name].workers * attempt

    # Results

    def collected(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        experiments = self.plan.study(study).experiments if experiments is None else experiments
        return [f"{RESULTS}/{study}/experiments/{name}" for name in experiments]

    def view_inputs(self, section: str, study: str, name: str) -> list[str]:
        views = getattr(self.plan.study(study), section)
        if name not in views:
            raise UserError(f"the study {study}: {unknown(section[:-1], name, views)}")
        return self.inputs_of_view(study, views[name])

    def inputs_of_view(self, study: str, view: View) -> list[str]:
        names = self.plan.study(study).sources(view)
        if isinstance(view, Figure) and not view.needs_runs:
            return [path for name in names for path in self.data_of(study, name)]
        return self.collected(study, names)

    def experiment_targets(self, study: str, name: str) -> list[str]:
        """Runs are listed too: Snakemake lets an old figure stand if its inputs cannot be made."""
        data = self.data_of(study, name)
        return [*data, *self.markers(study, name), *self.collected(study, [name])]

    def data_targets(self, study: str) -> list[str]:
        checks = [f"{RESULTS}/{study}/checks/{name}" for name in self.plan.study(study).experiments]
        return [*self.cards(study), *checks, *self._weights(study)]

    def report_inputs(self, study: str) -> list[str]:
        body, folder = self.plan.study(study), f"{RESULTS}/{study}"
        shortcuts = [name for name, each in body.experiments.items() if each.shortcut_report]
        return [
            f"{folder}/summary.csv",
            *self.collected(study, body.experiments),
            *self.cards(study),
            *(f"{folder}/figures/{name}.png" for name in body.figures),
            *(f"{folder}/tables/{name}.csv" for name in body.tables),
            *(f"{folder}/shortcuts/{name}" for name in shortcuts),
        ]

    def study_targets(self, study: str) -> list[str]:
        names = self.plan.study(study).experiments
        self.plan.check(study)
        if names and not self.plan.trained(study):
            lacking = sorted({each for name in names for each in self.plan.absent(study, name)})
            raise UserError(f"nothing can be rehearsed without downloads: get {', '.join(lacking)}")
        self.markers(study)  # first, so that runs of different experiments can share a job
        parts = [path for name in names for path in self.experiment_targets(study, name)]
        return [*parts, *self.report_inputs(study), f"{RESULTS}/{study}/report.html"]
