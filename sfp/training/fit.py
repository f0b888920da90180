"""Take a run from its last checkpoint to its finished files."""

import importlib.util
import itertools
import math
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch
from tqdm import tqdm

from sfp.core.errors import UserError
from sfp.core.files import file_digest, stamp, write_atomic, write_json
from sfp.devices.hardware import Hardware
from sfp.methods.base.needs import check_fit
from sfp.methods.base.task import HeadTask, Task, task_for
from sfp.models.masks import plain_weights
from sfp.specs.model import ModelSpec
from sfp.specs.run import Plugin, RunSpec
from sfp.store.datasets import FILES, Dataset, load_dataset
from sfp.store.freshness import RESULT_FILES, inputs_of, result_digest, run_folder
from sfp.store.migrations import SPEC_FORMAT
from sfp.store.plugins import check_option_files
from sfp.store.runs import FORMAT, load_run
from sfp.store.weights import is_whole, weights_file
from sfp.training import checkpoint
from sfp.training.evaluation import evaluate, sensitivity
from sfp.training.features import compute_features
from sfp.training.loop import Trainer
from sfp.training.record import Record, environment

CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for the GPU
REPORT_SECONDS = 15


def prepared(
    spec: RunSpec, results: Path, data: Path | None, hardware: Hardware, log: Callable[[str], None]
) -> "Fit":
    """Check all that the run reads, and clear its folder of whatever is partial or stale."""
    for part in (spec.model, spec.objective, spec.structure):
        if isinstance(part, Plugin | ModelSpec):
            check_option_files(part)
    if (key := spec.model.weights) and not is_whole(path := weights_file(key, results)):
        raise UserError(f"{path} is missing or damaged. Run the study again, which gets it anew.")
    folder, source = run_folder(spec, results), data or results / "data" / spec.data
    dataset = _dataset(source.resolve(), tuple(stamp(source / name) for name in FILES))
    try:
        check_fit(spec, dataset)
    except UserError as error:
        raise UserError(f"{spec.name} {error}") from None
    parents = {role: load_run(run_folder(run, results)) for role, run in spec.parents.items()}

    stale = [folder / name for name in ("provenance.json", "failure.txt", *RESULT_FILES)]
    for path in [*stale, *folder.glob(".*.partial")]:  # the provenance goes first
        path.unlink(missing_ok=True)
    write_json(folder / "spec.json", {"format": SPEC_FORMAT, "spec": spec.dump()})
    log(f"started on {hardware.name}")
    if spec.model.frozen:  # the workflow has a job for this, but train_spec has none
        compute_features(spec, results, data, hardware)
    task = task_for(spec, dataset.copy().holding_out(spec.holdout), hardware, results, parents)
    return Fit(task, inputs_of(spec, results, data), log)


@lru_cache(1)
def _dataset(folder: Path, stamps: tuple[str | None, ...]) -> Dataset:
    """The runs of a job share it."""
    return load_dataset(folder)


class Fit:
    def __init__(self, task: Task, inputs: dict[str, Any], log: Callable[[str], None]) -> None:
        self.task, self.inputs, self.log = task, inputs, log
        self.folder, self.record = run_folder(task.spec, task.results), Record()
        self.started = time.monotonic()
        self.loss_sum = torch.zeros((), device=task.hardware.device)  # since the last evaluation

    def run(self, checkpoint_seconds: float) -> None:
        if any(parent.diverged for parent in self.task.parents.values()):
            self.log("diverged: an earlier stage did")
            self._finish("diverged", None)
            return
        trainer = Trainer(self.task)
        self._resume(trainer)
        if self._train(trainer, checkpoint_seconds):
            trainer.check_helpers()
            self._finish("done", trainer)
        else:
            self.log(f"diverged by step {trainer.steps_done}: the loss or a logit is not finite")
            self.record = Record({"history": self.record.tables.get("history", "")})
            self._finish("diverged", trainer)

    def _train(self, trainer: Trainer, checkpoint_seconds: float) -> bool:
        """Whether the run stayed finite."""
        steps, count = self.task.steps, self.task.spec.fitting.evaluations
        stops = sorted({math.ceil(steps * number / count) for number in range(count + 1)})
        spans = {stop: stop - previous for previous, stop in itertools.pairwise(stops)}
        first = trainer.steps_done
        began = saved = time.monotonic()
        reported = -math.inf
        if first == 0 and count > 1 and not self._evaluate(trainer, None):  # where curves start
            return False
        # The bar shows on a terminal alone, and so never in a job's log.
        for loss in tqdm(trainer.steps(), total=steps, initial=first, leave=False, disable=None):
            done = trainer.steps_done
            self.loss_sum += loss
            if (done in spans or done % CHECK_EVERY == 0) and not self.loss_sum.isfinite():
                return False
            if done in spans and not self._evaluate(trainer, float(self.loss_sum) / spans[done]):
                return False
            if done == trainer.structure.first_pruning_step():
                self._measure_channels(trainer, "before pruning")
            now = time.monotonic()
            if now - reported >= REPORT_SECONDS:
                left = (now - began) / (done - first) * (steps - done) if done > first + 1 else None
                self._report(done, left)
                reported = now
            if now - saved >= checkpoint_seconds and done < steps:
                self._save(trainer)
                saved = time.monotonic()
        return True

    def _evaluate(self, trainer: Trainer, loss: float | None) -> bool:
        structure, done, spec = trainer.structure, trainer.steps_done, self.task.spec
        self.loss_sum.zero_()
        if not structure.evaluated:
            return True
        began = time.monotonic()
        result = evaluate(structure, done)
        if not result.finite:
            return False
        self.record.add(result, loss)
        is_last = done == self.task.steps
        ready = is_last or (done and structure.is_ready(done) and trainer.objective.is_ready(done))
        ready = is_last if spec.train.curve_images else ready  # a sample must not select a model
        if ready and self.record.first_selectable_step is None:
            self.record.first_selectable_step = done
        is_best = self.record.score is None or not result.score < self.record.score  # or ties
        if ready and (is_best if spec.rule.chooses_a_step else is_last):
            self.record.select(result, done, plain_weights(structure.network))
            self._measure_channels(trainer, "selected")
        self.record.evaluation_seconds += time.monotonic() - began
        counts = result.counts[["correct", "count"]].to_numpy()
        correct, count = counts[result.counts["split"] == "val"].sum(0)
        val = 100 * correct / count if count else math.nan
        if not self.task.on_features:  # a head is done before anyone could look
            scalars = {row["quantity"]: row["value"] for row in result.trace if "layer" not in row}
            scalars |= {} if loss is None else {"training_loss": loss}
            write_events(self.folder, done, scalars | {"validation_accuracy": val})
        shown = "" if loss is None else f"loss {loss:.4g}, "
        self.log(f"step {done}/{self.task.steps}: {shown}validation accuracy {val:.1f}")
        structure.start_training()
        return True

    def _measure_channels(self, trainer: Trainer, moment: str) -> None:
        if not self.task.on_features:  # a search has thousands of these, and none is drawn
            self.record.set_sensitivity(moment, sensitivity(trainer.structure.network, self.task))
            trainer.structure.start_training()

    def _report(self, done: int, left: float | None) -> None:
        progress = {"step": done, "steps": self.task.steps, "seconds_left": left}
        write_json(self.folder / "progress.json", progress)
        if left is not None:
            self.log(f"step {done}/{self.task.steps}, about {left:.0f} s left")

    def _save(self, trainer: Trainer) -> None:
        facts = {
            "inputs": self.inputs,
            "step": trainer.steps_done,
            "seconds": time.monotonic() - self.started,
            "record": self.record.facts(),
        }
        tensors = trainer.state() | self.record.tensors() | {"fit/loss_sum": self.loss_sum}
        checkpoint.save(self.folder, tensors, facts)

    def _resume(self, trainer: Trainer) -> None:
        if found := checkpoint.load(self.folder, self.inputs, self.log):
            tensors, facts = found
            trainer.restore(tensors, facts["step"])
            self.loss_sum.copy_(tensors["fit/loss_sum"])
            self.record = Record.restored(facts["record"], tensors)
            self.started -= facts["seconds"]
            self.log(f"resumed at step {facts['step']}")

    def _finish(self, status: str, trainer: Trainer | None) -> None:
        if trainer and status == "done":
            if outputs := trainer.structure.outputs():
                write_atomic(self.folder / "outputs.safetensors", safetensors.numpy.save(outputs))
            elif not trainer.structure.evaluated:
                self.record.weights = plain_weights(trainer.model.eval())
        self.record.write(self.folder)
        data = self.task.data
        facts = {
            "format": FORMAT,
            "status": status,
            "inputs": self.inputs,
            "result": result_digest(self.folder),
            "initial_weights": trainer.initial_digest if trainer else None,
            "steps": self.task.steps,
            "selected_step": self.record.selected_step,
            "first_selectable_step": self.record.first_selectable_step,
            "score": self.record.score,
            "classes": data.meta.classes,
            "preprocessing": {
                "channels": data.images.shape[1],
                "stored_size": data.images.shape[-1],
                "fit": data.meta.fit,
                "white": data.meta.white,
                **self.task.view._asdict(),
            },
            "weights": self._loaded_weights(),
            "backbone": self.task.backbone,
            "axes": self.task.axes.stem if isinstance(self.task, HeadTask) else None,
            "seconds": round(time.monotonic() - self.started, 2),
            "evaluation_seconds": round(self.record.evaluation_seconds, 2),
        }
        write_json(self.folder / "provenance.json", facts | environment(self.task.hardware))
        for name in (*checkpoint.NAMES, "progress.json"):
            (self.folder / name).unlink(missing_ok=True)
        self.log(f"{status} in {facts['seconds']:.0f} s")

    def _loaded_weights(self) -> dict[str, str] | None:
        path, backbone = self.task.weights, self.task.backbone
        if backbone:
            return {key: backbone.get(key, "") for key in ("name", "digest", "revision")}
        return {"name": path.stem, "digest": file_digest(path)} if path else None


def write_events(folder: Path, step: int, scalars: dict[str, float]) -> None:
    """For TensorBoard, if that extra is installed."""
    if importlib.util.find_spec("tensorboard"):
        from tensorboard.summary import Writer

        writer = Writer(str(folder / "events"))
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)
        writer.close()
