"""What a run tells while it trains: to its log, to `sfp status`, and to TensorBoard."""

import importlib.util
import math
import time
from collections.abc import Callable
from pathlib import Path

from sfp.core.files import write_json
from sfp.training.evaluation import Evaluation

FILE = "progress.json"
REPORT_SECONDS = 15


class Progress:
    """Reports on a run of `steps` steps, which this process takes up after `first`."""

    def __init__(self, folder: Path, first: int, steps: int, log: Callable[[str], None]) -> None:
        self.folder = folder
        self.first = first
        self.steps = steps
        self.log = log
        self.began = time.monotonic()
        self.reported = -math.inf

    def stepped(self, done: int) -> None:
        """Say how far the run is, unless that was said a moment ago."""
        now = time.monotonic()
        if now - self.reported < REPORT_SECONDS:
            return
        self.reported = now
        taken = done - self.first
        left = None
        if taken > 1:  # the first step includes warming up
            seconds_per_step = (now - self.began) / taken
            left = seconds_per_step * (self.steps - done)
            self._log_step(done, f", about {left:.0f} s left")
        facts = {"step": done, "steps": self.steps, "seconds_left": left}
        write_json(self.folder / FILE, facts)

    def evaluated(self, done: int, evaluation: Evaluation, loss: float | None) -> None:
        """Log an evaluation. `loss` is the mean since the one before, if there was one."""
        shown = "" if loss is None else f"loss {loss:.4g}, "
        accuracy = _validation_accuracy(evaluation)
        self._log_step(done, f": {shown}validation accuracy {accuracy:.1f}")

    def _log_step(self, done: int, news: str) -> None:
        self.log(f"step {done}/{self.steps}{news}")

    def write_events(self, done: int, evaluation: Evaluation, loss: float | None) -> None:
        """Write an evaluation for TensorBoard, if that extra is installed."""
        if not importlib.util.find_spec("tensorboard"):
            return
        from tensorboard.summary import Writer

        scalars = {}
        for entry in evaluation.trace:
            if "layer" not in entry:
                scalars[entry["quantity"]] = entry["value"]
        if loss is not None:
            scalars["training_loss"] = loss
        scalars["validation_accuracy"] = _validation_accuracy(evaluation)
        writer = Writer(str(self.folder / "events"))
        for name, value in scalars.items():
            writer.add_scalar(name, value, done)
        writer.close()


def _validation_accuracy(evaluation: Evaluation) -> float:
    """Return the percentage of validation images that are right, or NaN if there are none."""
    counts = evaluation.counts
    is_validation = counts["split"].to_numpy() == "val"
    correct = counts["correct"].to_numpy()[is_validation].sum()
    count = counts["count"].to_numpy()[is_validation].sum()
    return 100 * correct / count if count else math.nan
