"""What happens to an experiment's data and weights before Snakemake chooses its jobs."""

import csv
from collections.abc import Callable
from pathlib import Path

from sfp.core.errors import UserError
from sfp.planning import paths, supplies
from sfp.planning.dag import Dag
from sfp.planning.dataset_rules import DatasetRules
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import is_rehearsal
from sfp.planning.supplies import Supply
from sfp.store.damage import is_damaged


class Preparation:
    """Checks an experiment's data, gets what it lacks, and has what is stale made again.

    Each step happens once, however often it is asked for.

    Args:
        plan: The plan, whose `unavailable` this fills.
        results: The folder of results, as Snakemake names it.
        dag: Snakemake's graph.
        freeze: Saves the plan for jobs. It is called whenever the plan has changed.
    """

    def __init__(self, plan: Plan, results: Path, dag: Dag, freeze: Callable[[], None]) -> None:
        self.plan = plan
        self.results = results
        self.dag = dag
        self.freeze = freeze
        self.dataset_rules = DatasetRules(plan, results, dag)
        self.studies: list[str] = []  # that any job belongs to
        self._with_data: set[tuple[str, str]] = set()  # studies and experiments
        self._with_weights: set[tuple[str, str]] = set()
        self._datasets: set[str] = set()
        self._supplies: set[Supply] = set()

    def check_study(self, study: str) -> None:
        """Refuse a study with an unknown dataset. Only now have the user's rules been read."""
        if study in self.studies:
            return
        for name, experiment in self.plan.study(study).experiments.items():
            if not experiment.left_out:
                self.dataset_rules.check(study, name)
        self.studies.append(study)

    def prepare_data(self, study: str, experiment: str) -> None:
        """Prepare an experiment's datasets."""
        self.check_study(study)
        is_done = (study, experiment) in self._with_data
        if is_done or self.plan.why_left_out(study, experiment):
            return
        self._with_data.add((study, experiment))
        for source in supplies.lacking_sources(self.plan, study, experiment):
            self._get(source)
        for folder in supplies.data_folders(self.plan, study, experiment):
            self._refresh_dataset(folder)

    def prepare_training(self, study: str, experiment: str) -> None:
        """Prepare an experiment's datasets, and its pretrained weights too."""
        self.prepare_data(study, experiment)
        is_done = (study, experiment) in self._with_weights
        if is_done or self.plan.why_left_out(study, experiment):
            return
        self._with_weights.add((study, experiment))
        for weights in supplies.lacking_weights(self.plan, study, experiment):
            self._get(weights)

    def protect_results(self, study: str, experiment: str) -> None:
        """Refuse to replace collected results by a gap. They may be all that is left of them."""
        is_left_out_on_purpose = bool(self.plan.experiment(study, experiment).left_out)
        reason = self.plan.why_left_out(study, experiment)
        if not reason or is_left_out_on_purpose or is_rehearsal(study):
            return
        collected = Path(paths.collected(study, experiment))
        if _holds_finished_runs(collected):
            raise UserError(
                f"{study}.{experiment} has results, but {reason}, so they would be replaced by a "
                f"gap. Get what is lacking. To go on without it, move {collected} elsewhere."
            )

    def _refresh_dataset(self, folder: str) -> None:
        """Have a dataset made again if it is damaged or stale."""
        if folder in self._datasets:
            return
        self._datasets.add(folder)
        dataset = self.results / "data" / folder
        if dataset.exists() and is_damaged(dataset):
            self.dag.force([dataset])
        else:
            self.dataset_rules.refresh(dataset)

    def _get(self, supply: Supply) -> None:
        """Get a supply now. A dry run only shows the job that would get it."""
        if supply in self._supplies:
            return
        self._supplies.add(supply)
        file = supply.file(self.results)
        if not self.dag.is_launch():
            self.dag.force([file])
        elif not supplies.try_to_get(self.plan, supply):
            self.plan.unavailable.add(supply.name)
            self.freeze()
        else:
            self.dag.notice(file)
            if supply.kind == "source":  # its rule finds it here, and Snakemake notes the data_dir
                self.dag.force([file])


def _holds_finished_runs(collected: Path) -> bool:
    """Say whether an experiment was collected when any of its runs had finished."""
    runs_file = collected / "runs.csv"
    if not runs_file.exists():
        return False
    with runs_file.open(encoding="utf-8", errors="replace") as file:
        return any(run.get("status") == "done" for run in csv.DictReader(file))
