"""The run folder. A run is finished once it has a provenance.json, which is written last."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import safetensors.numpy

from sfp.core.errors import UserError
from sfp.core.files import read_json
from sfp.specs.run import RunSpec
from sfp.store.datasets import load_dataset
from sfp.store.freshness import is_undamaged
from sfp.store.migrations import read_spec

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1


@dataclass(frozen=True)
class Run:
    folder: Path
    spec: RunSpec
    provenance: dict[str, Any]

    @property
    def diverged(self) -> bool:
        return bool(self.provenance["status"] == "diverged")

    @property
    def results(self) -> Path:
        """The folder that holds its data, weights and plugins."""
        return self.folder.resolve().parent.parent

    def parent(self, role: str) -> "Run":
        return load_run(self.folder.parent / self.spec.parents[role].name)

    def table(self, name: str) -> pd.DataFrame:
        """One of history, trace, predictions, channels and sensitivity.

        Predictions gain each image's `path` while the dataset is beside the run.
        """
        table, data = pd.read_csv(self._file(f"{name}.csv")), self.results / "data" / self.spec.data
        if name == "predictions" and (data / "files.csv").exists():
            dataset = load_dataset(data)
            if dataset.meta.digest == self.provenance["inputs"]["data"]:
                table["path"] = np.asarray(dataset.paths())[table["row"]]
        return table

    def weights(self) -> dict[str, "Tensor"]:
        from safetensors.torch import load_file

        return load_file(self._file("model.safetensors"))

    def probabilities(self) -> np.ndarray | None:
        """For each row of `predictions`, and each class. Version 0.2 did not store them."""
        path = self.folder / "probabilities.safetensors"
        return safetensors.numpy.load_file(path)["probabilities"] if path.exists() else None

    def outputs(self) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(self._file("outputs.safetensors"))

    def _file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            why = "it diverged" if self.diverged else "it is a stage of another run, or was altered"
            raise UserError(f"{self.folder} has no {name}: {why}.")
        return self.folder / name


def find_run(given: str | Path) -> Path:
    """A path stands as it is. A run's name is looked for in this project's results."""
    named = Path("results/runs") / given
    return named if not Path(given).exists() and named.exists() else Path(given)


def load_run(folder: str | Path) -> Run:
    """Open a finished run, by its folder or its name."""
    folder = find_run(folder)
    if not (folder / "provenance.json").is_file():
        raise UserError(f"{folder} is not a finished run. A study's runs.csv lists its runs.")
    provenance = read_json(folder / "provenance.json", FORMAT)
    if not is_undamaged(folder, provenance):
        raise UserError(
            f"{folder} is damaged: its files differ from their recorded digest. "
            "Run its study again, which retrains it."
        )
    return Run(folder, read_spec(folder), provenance)
