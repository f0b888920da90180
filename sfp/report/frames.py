"""`sfp.load_study`: a finished study as data frames."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.report.results import Results
from sfp.report.tables.summary import all_runs, summary
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.runs import Run, load_run

RUN_COLUMNS = ["experiment", "method", "seed", "holdout", "run"]


def load_study(name: str, results: str | Path = "results") -> "StudyFrames":
    """Open a study that has run, as its `summary`, `runs` and `predictions`.

    Args:
        name: The study's name.
        results: The project's results folder.
    """
    return StudyFrames(name, Path(results).absolute())


class StudyFrames:
    """A study's results. `runs` has a row for each run, as its runs.csv does."""

    def __init__(self, name: str, results: Path) -> None:
        folders = _experiment_folders(results / name)
        if not folders:
            collected = sorted(path.parent.name for path in results.glob("*/experiments"))
            problem = unknown("study", name, collected)
            raise UserError(f"{results}: {problem} Run it first.")
        self._results = results
        self._experiments = {folder.name: Results(folder) for folder in folders}
        self.runs = all_runs(self._experiments)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each experiment, method and metric, as in the study's summary.csv."""
        return summary(self._experiments)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each chosen run and each validation or test image."""
        is_used = self.runs["chosen"] & (self.runs["status"] == "done")
        keys = self.runs.loc[is_used, RUN_COLUMNS]
        parts = []
        for position, run in enumerate(keys["run"]):
            own_keys = keys.iloc[[position]]
            predictions = self._predictions_of(run)
            parts.append(own_keys.merge(predictions, how="cross"))
        return pd.concat(parts or [keys], ignore_index=True)

    def _predictions_of(self, name: str) -> pd.DataFrame:
        """Return a run's predictions with each class's probability, if its data are unchanged."""
        run = load_run(self._results / "runs" / name)
        data = load_dataset(run.results / "data" / run.spec.data)
        if data.meta.digest != run.provenance["inputs"]["data"]:
            raise UserError(f"{data.folder} has changed since {name} ran. Run its study again.")
        table = named_predictions(run, data)
        columns = [f"p({label})" for label in data.meta.classes]
        probabilities = pd.DataFrame(
            run.probabilities(),
            index=table.index,
            columns=columns,
            dtype=float,
        )
        return table.join(probabilities)

    def run_of(self, experiment: str, method: str, seed: int | None = None) -> str:
        """Return the name of a chosen run.

        Args:
            experiment: The experiment's name.
            method: The method's name.
            seed: The seed. By default it is the first, and never the one that tests best.
        """
        runs = self.runs[self.runs["chosen"]]
        runs = _having(runs, "experiment", experiment)
        runs = _having(runs, "method", method)
        if seed is None:
            seed = runs["seed"].iloc[0]
        runs = _having(runs, "seed", seed)
        if len(runs) > 1:
            names = ", ".join(runs["run"])
            raise UserError(f"name the run of one held-out domain: {names}")
        return str(runs["run"].iloc[0])


def _having(runs: pd.DataFrame, column: str, value: object) -> pd.DataFrame:
    """Return the runs with this value, or raise with the nearest that there is."""
    found = runs[runs[column] == value]
    if found.empty:
        known = map(str, runs[column].unique())
        raise UserError(unknown(column, value, known))
    return found


def _experiment_folders(study: Path) -> list[Path]:
    """Return the folders of a study's experiments, without any that it no longer has.

    The summary lists them all. One that was collected since has been added to the study.
    """
    folders = sorted((study / "experiments").glob("[!.]*"))
    summary_file = study / "summary.csv"
    if not summary_file.exists():
        return folders
    table = pd.read_csv(summary_file, dtype=str, keep_default_na=False)
    listed = set(table["experiment"])
    written = summary_file.stat().st_mtime
    current = []
    for folder in folders:
        about = folder / "about.json"
        if folder.name in listed or about.stat().st_mtime > written:
            current.append(folder)
    return current


def named_predictions(run: Run, data: Dataset) -> pd.DataFrame:
    """Return a run's predictions, with names for classes, environments and attributes."""
    table = run.table("predictions")
    names_by_column = {
        "env": data.meta.envs,
        "attribute": data.meta.attributes,
    }
    for column, names in names_by_column.items():
        if column in data.index:
            numbers = data.column(column)[table["row"]]
            names_or_none = np.array([*names, None])  # -1, for unknown, is the last
            table[column] = names_or_none[numbers]
    classes = np.array(data.meta.classes)
    return table.assign(
        correct=table["label"] == table["predicted"],
        label=classes[table["label"]],
        predicted=classes[table["predicted"]],
    )
