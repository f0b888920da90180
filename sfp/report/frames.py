"""`sfp.load_study`: a finished study as data frames."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.report.results import Results
from sfp.report.tables.results import all_runs, summary
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.runs import Run, load_run


class StudyFrames:
    """`summary` and `runs` are the study's two CSV files. `predictions` is read when first used."""

    def __init__(self, name: str, results: Path) -> None:
        folders = sorted((results / name / "experiments").glob("[!.]*"))
        if not folders:
            collected = sorted({path.parent.name for path in results.glob("*/experiments")})
            raise UserError(f"{results}: {unknown('study', name, collected)} Run it first.")
        self._results, self._experiments = results, {each.name: Results(each) for each in folders}
        self.runs = all_runs(self._experiments)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summary(self._experiments)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each chosen run and each validation or test image."""
        chosen = self.runs[self.runs["chosen"] & (self.runs["status"] == "done")]
        keys = chosen[["experiment", "method", "seed", "holdout", "run"]]
        parts = [keys.iloc[[n]].merge(self._of(run), "cross") for n, run in enumerate(keys["run"])]
        return pd.concat(parts or [keys], ignore_index=True)

    def _of(self, name: str) -> pd.DataFrame:
        run = load_run(self._results / "runs" / name)
        data = load_dataset(run.results / "data" / run.spec.data)
        if data.meta.digest != run.provenance["inputs"]["data"]:
            raise UserError(f"{data.folder} has changed since {name} ran. Run its study again.")
        table, columns = named_predictions(run, data), [f"p({each})" for each in data.meta.classes]
        return table.join(pd.DataFrame(run.probabilities(), table.index, columns, dtype=float))

    def run_of(self, experiment: str, method: str, seed: int | None = None) -> str:
        """The chosen run. Without a seed it is the first's: never the one that tests best."""
        runs = self.runs[self.runs["chosen"]]
        for column, value in (("experiment", experiment), ("method", method), ("seed", seed)):
            if value is not None and value not in set(runs[column]):
                raise UserError(unknown(column, value, map(str, runs[column].unique())))
            runs = runs[runs[column] == (runs[column].iloc[0] if value is None else value)]
        if len(runs) > 1:
            raise UserError(f"name the run of one held-out domain: {', '.join(runs['run'])}")
        return str(runs["run"].iloc[0])


def named_predictions(run: Run, data: Dataset) -> pd.DataFrame:
    table = run.table("predictions")
    for column, names in (("env", data.meta.envs), ("attribute", data.meta.attributes)):
        if column in data.index:
            table[column] = np.array([*names, None])[data.column(column)[table["row"]]]
    named = {key: np.array(data.meta.classes)[table[key]] for key in ("label", "predicted")}
    return table.assign(correct=table["label"] == table["predicted"], **named)


def load_study(name: str, results: str | Path = "results") -> StudyFrames:
    """A study's `summary`, `runs` and `predictions`."""
    return StudyFrames(name, Path(results).absolute())
