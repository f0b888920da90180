"""What the workflow's rules ask of a plan: paths, parameters and resources. No torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.core.files import read_json
from sfp.planning import rebuilds
from sfp.planning.freshness import Freshness
from sfp.planning.plan import Plan
from sfp.planning.training_jobs import TrainingJobs
from sfp.specs.views import View
from sfp.store.staleness import keep_as_newest, source_state

RESULTS = Path("results")


class Jobs:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.config = plan, plan.config
        self.user_datasets: list[str] = []
        self.freshness = Freshness(plan, RESULTS)
        self.training = TrainingJobs(plan, RESULTS)

    # Data

    def user_dataset(self, name: str) -> str:
        if name in self.config.datasets:
            raise UserError(f"dataset('{name}') is also under datasets in the config; rename one")
        self.user_datasets.append(name)
        return self.data(name)

    def data(self, name: str) -> str:
        return f"{RESULTS}/data/{self.plan.data_folder(name)}"

    def data_of(self, study: str, experiment: str) -> str:
        return self.data(self.plan.experiment(study, experiment).dataset)

    def card(self, name: str) -> str:
        return f"{RESULTS}/cards/{self.plan.data_folder(name)}"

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
        record = RESULTS / "raw" / f"{source}.json"
        if self.config.data_dir is None:
            return str(read_json(record)["data_dir"]) if record.exists() else ""
        return str(Path(self.config.data_dir).expanduser().resolve())

    def markers(self, study: str, experiment: str) -> list[str]:
        """Of the training jobs that an experiment needs, earlier stages included."""
        return self.training.markers(self.plan.runs(study, [experiment]).values())

    def share_jobs(self, study: str) -> None:
        """Let runs of different experiments share jobs, when the whole study is asked for."""
        self.training.markers(self.plan.runs(study).values())

    # Resources

    def minutes(self, first_attempt: float, attempt: int) -> int:
        return min(round(first_attempt * 2 ** (attempt - 1)), self.config.cluster.max_minutes)

    def job_minutes(self, name: str, attempt: int) -> int:
        return self.minutes(15 + 2 * self.training[name].seconds / 60, attempt)

    def job_memory(self, name: str, attempt: int) -> int:
        return self.training[name].megabytes * self.training[name].workers * attempt

    def gpu_request(self) -> dict[str, Any]:
        return self.config.cluster.gpu_resources()

    # Results

    def collected(self, study: str, experiments: Iterable[str] | None = None) -> list[str]:
        experiments = self.config.studies[study].experiments if experiments is None else experiments
        return [f"{RESULTS}/{study}/experiments/{name}" for name in experiments]

    def view_inputs(self, section: str, study: str, name: str) -> list[str]:
        views = getattr(self.config.studies[study], section)
        if name not in views:
            raise UserError(f"the study {study}: {unknown(section[:-1], name, views)}")
        return self.inputs_of_view(study, views[name])

    def inputs_of_view(self, study: str, view: View) -> list[str]:
        body = self.config.studies[study]
        names = body.sources(view)
        if getattr(view, "kind", None) == "samples":  # needs no training
            return [self.data_of(study, name) for name in names]
        return self.collected(study, names)

    def experiment_targets(self, study: str, name: str) -> list[str]:
        """Runs are listed too: Snakemake lets an old figure stand if its inputs cannot be made."""
        data = self.data_of(study, name)
        return [data, *self.markers(study, name), *self.collected(study, [name])]

    def data_targets(self, study: str) -> list[str]:
        experiments = self.config.studies[study].experiments
        weights = {run.model.weights for run in self.plan.runs(study).values()} - {None}
        return [
            *(self.card(name) for name in self.plan.datasets(study)),
            *(f"{RESULTS}/{study}/checks/{name}" for name in experiments),
            *(f"{RESULTS}/weights/{key}.safetensors" for key in sorted(map(str, weights))),
        ]

    def report_inputs(self, study: str) -> list[str]:
        body, folder = self.config.studies[study], f"{RESULTS}/{study}"
        shortcuts = [name for name, each in body.experiments.items() if each.shortcut_report]
        return [
            f"{folder}/summary.csv",
            *self.collected(study, body.experiments),
            *(self.card(name) for name in self.plan.datasets(study)),
            *(f"{folder}/figures/{name}.png" for name in body.figures),
            *(f"{folder}/tables/{name}.csv" for name in body.tables),
            *(f"{folder}/shortcuts/{name}" for name in shortcuts),
        ]

    def study_targets(self, study: str) -> list[str]:
        names = self.config.studies[study].experiments
        self.plan.check(study)
        self.share_jobs(study)
        parts = [path for name in names for path in self.experiment_targets(study, name)]
        return [*parts, *self.report_inputs(study), f"{RESULTS}/{study}/report.html"]
