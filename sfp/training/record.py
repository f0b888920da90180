"""What a run has measured so far, and its best model under the selection rule."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
from torch import Tensor

from sfp.core.files import write_atomic
from sfp.training.evaluation import Evaluation

TRACE_COLUMNS = ["step", "quantity", "layer", "side", "value"]


@dataclass
class Record:
    tables: dict[str, str] = field(default_factory=dict)  # as CSV text, which resumes exactly
    selected_step: int | None = None
    score: float | None = None
    sensitivities: dict[str, str] = field(default_factory=dict)  # by moment, without a header
    evaluation_seconds: float = 0
    weights: dict[str, Tensor] = field(default_factory=dict)

    def add(self, evaluation: Evaluation, loss: float | None) -> None:
        step = evaluation.trace[0]["step"]
        entries = list(evaluation.trace)
        if loss is not None:
            entries.append({"step": step, "quantity": "training_loss", "value": loss})
        trace = pd.DataFrame(entries, columns=TRACE_COLUMNS).astype({"layer": float})
        for name, table in (("history", evaluation.counts), ("trace", trace)):
            self.tables[name] = self.tables.get(name, "") + _csv(table, name not in self.tables)

    def is_beaten_by(self, score: float) -> bool:
        """A tie goes to the later step, which has trained longer."""
        return self.score is None or not score < self.score

    def select(self, evaluation: Evaluation, step: int, weights: dict[str, Tensor]) -> None:
        self.selected_step, self.weights = step, weights
        self.score = None if pd.isna(evaluation.score) else evaluation.score
        self.tables["predictions"] = _csv(evaluation.predictions)
        self.tables["channels"] = _csv(evaluation.channels)

    def set_sensitivity(self, moment: str, table: pd.DataFrame | None) -> None:
        if table is not None:
            self.sensitivities[moment] = _csv(table.assign(moment=moment), header=False)
            header = ",".join([*table.columns, "moment"]) + "\n"
            self.tables["sensitivity"] = header + "".join(self.sensitivities.values())

    def facts(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "weights"}

    def write(self, folder: Path) -> None:
        for name, text in self.tables.items():
            write_atomic(folder / f"{name}.csv", text)
        if self.weights:
            write_atomic(folder / "model.safetensors", safetensors.torch.save(self.weights))


def _csv(table: pd.DataFrame, header: bool = True) -> str:
    """pandas takes longer over this than a head does to train. No name holds a comma."""
    columns = []
    for name in table:
        values = table[name].tolist()
        if table[name].dtype.kind == "f":
            columns.append(["" if value != value else f"{value:.7g}" for value in values])
        else:
            columns.append(["" if value is None else str(value) for value in values])
    lines = [list(table)] * header + list(zip(*columns, strict=True))
    return "".join([",".join(line) + "\n" for line in lines])
