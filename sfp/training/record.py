"""What a run has measured so far, and its best model under the selection rule."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd
import safetensors.torch
from torch import Tensor

from sfp.core.files import write_atomic
from sfp.training.evaluation import Evaluation

TRACE_COLUMNS = ["step", "quantity", "layer", "side", "value"]
# The names of its tensors in a checkpoint.
PROBABILITIES = "fit/probabilities"
SELECTED = "selected/"


@dataclass
class Record:
    """A run's results. Tables are held as CSV text, which a checkpoint restores exactly."""

    tables: dict[str, str] = field(default_factory=dict)
    selected_step: int | None = None
    score: float | None = None
    sensitivities: dict[str, str] = field(default_factory=dict)  # by moment, without a header
    evaluation_seconds: float = 0
    first_selectable_step: int | None = None
    probabilities: Tensor | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)

    def add(self, evaluation: Evaluation, loss: float | None) -> None:
        """Add an evaluation to the history and the trace."""
        entries = list(evaluation.trace)
        if loss is not None:
            step = entries[0]["step"]
            entries.append({"step": step, "quantity": "training_loss", "value": loss})
        trace = pd.DataFrame(entries, columns=TRACE_COLUMNS)
        trace = trace.astype({"layer": float})
        self._append("history", evaluation.counts)
        self._append("trace", trace)

    def _append(self, name: str, rows: pd.DataFrame) -> None:
        if name in self.tables:
            self.tables[name] += _csv(rows, header=False)
        else:
            self.tables[name] = _csv(rows)

    def has_better_than(self, evaluation: Evaluation) -> bool:
        """Return whether the selected model scores higher. The later of two that tie is taken."""
        return self.score is not None and evaluation.score < self.score

    def select(self, evaluation: Evaluation, step: int, weights: dict[str, Tensor]) -> None:
        """Make this model the run's result, until a better one is selected."""
        self.selected_step = step
        self.weights = weights
        self.probabilities = evaluation.probabilities
        self.score = None if pd.isna(evaluation.score) else evaluation.score
        self.tables["predictions"] = _csv(evaluation.predictions)
        self.tables["channels"] = _csv(evaluation.channels)

    def set_sensitivity(self, moment: str, table: pd.DataFrame) -> None:
        """Record the channels' sensitivity at a moment, in place of any earlier record of it."""
        table = table.assign(moment=moment)
        self.sensitivities[moment] = _csv(table, header=False)
        header = ",".join(table.columns) + "\n"
        body = "".join(self.sensitivities.values())
        self.tables["sensitivity"] = header + body

    def facts(self) -> dict[str, Any]:
        """Return all but its tensors, for a checkpoint."""
        facts = dict(vars(self))
        del facts["weights"]
        del facts["probabilities"]
        return facts

    def tensors(self) -> dict[str, Tensor]:
        """Return its tensors, for a checkpoint."""
        tensors = {}
        for key, weight in self.weights.items():
            tensors[SELECTED + key] = weight
        if self.probabilities is not None:
            tensors[PROBABILITIES] = self.probabilities
        return tensors

    @classmethod
    def restored(cls, facts: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        """Undo `facts` and `tensors`. The checkpoint's other tensors are ignored."""
        weights = {}
        for key in sorted(tensors):
            if key.startswith(SELECTED):
                weights[key.removeprefix(SELECTED)] = tensors[key]
        return cls(**facts, probabilities=tensors.get(PROBABILITIES), weights=weights)

    def write(self, folder: Path) -> None:
        """Write the run's result files."""
        for name, text in self.tables.items():
            write_atomic(folder / f"{name}.csv", text)
        if self.probabilities is not None:
            tensors = {"probabilities": self.probabilities.contiguous()}
            stored = safetensors.torch.save(tensors)
            write_atomic(folder / "probabilities.safetensors", stored)
        if self.weights:
            stored = safetensors.torch.save(self.weights)
            write_atomic(folder / "model.safetensors", stored)


def _csv(table: pd.DataFrame, header: bool = True) -> str:
    text = table.to_csv(
        index=False,
        header=header,
        float_format="%.7g",
        lineterminator="\n",
    )
    return str(text)
