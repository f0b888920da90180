"""What a run has measured so far, its best model under the selection rule, and what made it."""

import platform
import resource
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

import sfp
from sfp.core.files import write_atomic
from sfp.core.programs import ask
from sfp.devices import cuda
from sfp.devices.hardware import Hardware
from sfp.training.evaluation import Evaluation

TRACE_COLUMNS = ["step", "quantity", "layer", "side", "value"]
PROBABILITIES = "fit/probabilities"


@dataclass
class Record:
    tables: dict[str, str] = field(default_factory=dict)  # as CSV text, which resumes exactly
    selected_step: int | None = None
    score: float | None = None
    sensitivities: dict[str, str] = field(default_factory=dict)  # by moment, without a header
    evaluation_seconds: float = 0
    first_selectable_step: int | None = None
    probabilities: Tensor | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)

    def add(self, evaluation: Evaluation, loss: float | None) -> None:
        step = evaluation.trace[0]["step"]
        entries = list(evaluation.trace)
        if loss is not None:
            entries.append({"step": step, "quantity": "training_loss", "value": loss})
        trace = pd.DataFrame(entries, columns=TRACE_COLUMNS).astype({"layer": float})
        for name, table in (("history", evaluation.counts), ("trace", trace)):
            self.tables[name] = self.tables.get(name, "") + _csv(table, name not in self.tables)

    def select(self, evaluation: Evaluation, step: int, weights: dict[str, Tensor]) -> None:
        self.selected_step, self.weights = step, weights
        self.probabilities = evaluation.probabilities
        self.score = None if pd.isna(evaluation.score) else evaluation.score
        self.tables["predictions"] = _csv(evaluation.predictions)
        self.tables["channels"] = _csv(evaluation.channels)

    def set_sensitivity(self, moment: str, table: pd.DataFrame | None) -> None:
        if table is not None:
            self.sensitivities[moment] = _csv(table.assign(moment=moment), header=False)
            header = ",".join([*table.columns, "moment"]) + "\n"
            self.tables["sensitivity"] = header + "".join(self.sensitivities.values())

    def facts(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("weights", "probabilities")}

    def tensors(self) -> dict[str, Tensor]:
        """For a checkpoint, with `facts`."""
        tensors = {f"selected/{key}": value for key, value in self.weights.items()}
        return tensors | ({} if self.probabilities is None else {PROBABILITIES: self.probabilities})

    @classmethod
    def restored(cls, facts: dict[str, Any], tensors: dict[str, Tensor]) -> "Record":
        best = [key for key in sorted(tensors) if key.startswith("selected/")]
        weights = {key.removeprefix("selected/"): tensors[key] for key in best}
        return cls(**facts, probabilities=tensors.get(PROBABILITIES), weights=weights)

    def write(self, folder: Path) -> None:
        for name, text in self.tables.items():
            write_atomic(folder / f"{name}.csv", text)
        if self.probabilities is not None:
            stored = safetensors.torch.save({"probabilities": self.probabilities.contiguous()})
            write_atomic(folder / "probabilities.safetensors", stored)
        if self.weights:
            write_atomic(folder / "model.safetensors", safetensors.torch.save(self.weights))


def _csv(table: pd.DataFrame, header: bool = True) -> str:
    return str(table.to_csv(index=False, header=header, float_format="%.7g", lineterminator="\n"))


def environment(hardware: Hardware) -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, else kilobytes
    return {
        "versions": {
            "sfp": sfp.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": numpy.__version__,
        },
        "commit": _commit(),
        "device": hardware.name,
        "precision": "bf16" if hardware.bf16 else "fp32",
        "threads": torch.get_num_threads(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "peak_memory_mb": round(peak / (2**20 if sys.platform == "darwin" else 2**10)),
        "peak_gpu_memory_mb": round(cuda.take_peak_bytes() / 2**20) or None,
    }


@cache
def _commit() -> str | None:
    """Of the package's own checkout. A wheel has none, even inside someone's repository."""
    root = Path(sfp.__file__).parent.parent
    command = ["git", "--no-optional-locks", "-C", str(root), "describe", "--always", "--dirty"]
    return ask(*command) if (root / ".git").exists() else None
