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
from sfp.store.freshness import is_undamaged, run_folder
from sfp.store.migrations import read_spec

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1  # of provenance.json


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        folder: Where it is stored.
        spec: What was trained.
        provenance: Its status, selected step, digests, versions, device and time.
    """

    folder: Path
    spec: RunSpec
    provenance: dict[str, Any]

    @property
    def diverged(self) -> bool:
        """Whether training ended early, because the loss or a logit was not finite."""
        return bool(self.provenance["status"] == "diverged")

    @property
    def results(self) -> Path:
        """The folder that holds its data, weights and plug-ins."""
        return self.folder.resolve().parent.parent

    def parent(self, role: str) -> "Run":
        """Open one of its earlier stages."""
        return load_run(run_folder(self.spec.parents[role], self.results))

    def table(self, name: str) -> pd.DataFrame:
        """Read one of its tables.

        Args:
            name: One of history, trace, predictions, channels and sensitivity. Predictions gain
                each image's `path` while the dataset is beside the run.
        """
        table = pd.read_csv(self._file(f"{name}.csv"))
        data = self.results / "data" / self.spec.data
        if name == "predictions" and (data / "files.csv").exists():
            dataset = load_dataset(data)
            if dataset.meta.digest == self.provenance["inputs"]["data"]:
                table["path"] = np.asarray(dataset.paths())[table["row"]]
        return table

    def weights(self) -> dict[str, "Tensor"]:
        """Read the state dict of the selected model."""
        from safetensors.torch import load_file

        return load_file(self._file("model.safetensors"))

    def probabilities(self) -> np.ndarray | None:
        """Read each class's probability for each row of `predictions`, if the run stored them."""
        path = self.folder / "probabilities.safetensors"
        if not path.exists():
            return None
        return safetensors.numpy.load_file(path)["probabilities"]

    def outputs(self) -> dict[str, np.ndarray]:
        """Read the arrays that a stage left for later ones, each with a value for every image."""
        return safetensors.numpy.load_file(self._file("outputs.safetensors"))

    def _file(self, name: str) -> Path:
        """Return the path of one of its files, or say why it has none."""
        if not (self.folder / name).is_file():
            why = "it diverged" if self.diverged else "it is a stage of another run, or was altered"
            raise UserError(f"{self.folder} has no {name}: {why}.")
        return self.folder / name


def find_run(given: str | Path) -> Path:
    """Return a path as it is, or else the run of that name in this project's results."""
    by_name = Path("results/runs") / given
    if by_name.exists() and not Path(given).exists():
        return by_name
    return Path(given)


def load_run(folder: str | Path) -> Run:
    """Open a finished run, after checking its files against their digest.

    Args:
        folder: The run's folder, or its name in this project's results.
    """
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
