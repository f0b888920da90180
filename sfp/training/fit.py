"""Take a run from its last checkpoint to its finished files."""

import math
import time
from collections.abc import Callable
from typing import Any, Literal

import safetensors.numpy
import torch
from torch import Tensor
from tqdm import tqdm

from sfp.core.files import write_atomic, write_json
from sfp.methods.base.task import Task
from sfp.models.masks import plain_weights
from sfp.store.freshness import result_digest, run_folder
from sfp.store.runs import FORMAT
from sfp.training import checkpoint, progress, provenance
from sfp.training.channels import sensitivity
from sfp.training.evaluation import Evaluation, evaluate
from sfp.training.loop import Trainer
from sfp.training.pace import Pace
from sfp.training.record import Record

CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for the GPU
LOSS_SUM = "fit/loss_sum"  # its name in a checkpoint


class Diverged(Exception):
    """The loss or a logit is not finite."""


class Fit:
    """Trains a task, evaluating and saving on the way. `inputs` has digests of what it reads."""

    def __init__(
        self,
        task: Task,
        inputs: dict[str, Any],
        log: Callable[[str], None],
    ) -> None:
        self.task = task
        self.inputs = inputs
        self.log = log
        self.folder = run_folder(task.spec, task.results)
        self.record = Record()
        self.started = time.monotonic()
        self.loss_sum = torch.zeros((), device=task.hardware.device)  # since the last evaluation

    def run(self, checkpoint_seconds: float | None) -> None:
        """Train to the end, or until the run diverges, and write its files."""
        parents = self.task.parents.values()
        if any(parent.diverged for parent in parents):
            self.log("diverged: an earlier stage did")
            self._finish("diverged", initial_weights=None)
            return
        trainer = Trainer(self.task)
        self._resume(trainer)
        try:
            self._train(trainer, Pace(checkpoint_seconds))
        except Diverged:
            self.log(f"diverged by step {trainer.steps_done}: the loss or a logit is not finite")
            history = self.record.tables.get("history", "")
            self.record = Record(tables={"history": history})
            self._finish("diverged", trainer.initial_digest)
        else:
            trainer.check_helpers()
            self._keep_what_later_stages_need(trainer)
            self._finish("done", trainer.initial_digest)

    def _train(self, trainer: Trainer, pace: Pace) -> None:
        """Take the remaining steps. Raises `Diverged`."""
        steps = self.task.steps
        first = trainer.steps_done
        evaluations = self.task.spec.fitting.evaluations
        spans = _steps_before_each_evaluation(steps, evaluations)
        report = progress.Progress(self.folder, first, steps, self.log)
        if first == 0 and evaluations > 1:  # where curves start
            self._evaluate(trainer, report, loss=None)

        losses = tqdm(
            trainer.steps(),
            total=steps,
            initial=first,
            leave=False,
            disable=None,  # unless on a terminal, so that no job's log has a bar
        )
        for loss in losses:
            done = trainer.steps_done
            self.loss_sum += loss
            looks_at_loss = done in spans or done % CHECK_EVERY == 0
            if looks_at_loss and not self.loss_sum.isfinite():
                raise Diverged
            if done in spans:
                mean_loss = float(self.loss_sum) / spans[done]
                self._evaluate(trainer, report, loss=mean_loss)
            if done == trainer.structure.first_pruning_step():
                self._measure_channels(trainer, "before pruning")
            report.stepped(done)
            if done < steps:
                pace.save_if_due(
                    save=lambda: self.save(trainer),
                    size=lambda: self.checkpoint_bytes(trainer),
                )

    # Evaluating and selecting

    def _evaluate(self, trainer: Trainer, report: progress.Progress, loss: float | None) -> None:
        """Record an evaluation, and select the model if it is the best. Raises `Diverged`."""
        self.loss_sum.zero_()
        if not trainer.structure.evaluated:
            return
        began = time.monotonic()
        done = trainer.steps_done
        evaluation = evaluate(trainer.structure, done)
        if not evaluation.finite:
            raise Diverged
        self.record.add(evaluation, loss)
        if self._may_be_selected(trainer):
            self._select_if_best(trainer, evaluation)
        self.record.evaluation_seconds += time.monotonic() - began

        report.evaluated(done, evaluation, loss)
        if not self.task.on_features:  # a head is done before anyone could look
            report.write_events(done, evaluation, loss)
        trainer.structure.start_training()

    def _may_be_selected(self, trainer: Trainer) -> bool:
        """Return whether the method is in full force by now, and all images were scored."""
        done = trainer.steps_done
        if done == self.task.steps:
            return True
        if done == 0 or self.task.spec.train.curve_images:  # a sample must not select a model
            return False
        return trainer.structure.is_ready(done) and trainer.objective.is_ready(done)

    def _select_if_best(self, trainer: Trainer, evaluation: Evaluation) -> None:
        done = trainer.steps_done
        if self.record.first_selectable_step is None:
            self.record.first_selectable_step = done
        if self.task.spec.rule.chooses_a_step:
            is_best = not self.record.has_better_than(evaluation)
        else:
            is_best = done == self.task.steps
        if is_best:
            weights = plain_weights(trainer.structure.network)
            self.record.select(evaluation, done, weights)
            self._measure_channels(trainer, "selected")

    def _measure_channels(self, trainer: Trainer, moment: str) -> None:
        """Record how far each channel follows the class and the attribute at this moment."""
        if self.task.on_features:  # a search has thousands of these, and none is drawn
            return
        table = sensitivity(trainer.structure.network, self.task)
        if table is not None:
            self.record.set_sensitivity(moment, table)
        trainer.structure.start_training()

    # Checkpoints

    def _tensors(self, trainer: Trainer) -> dict[str, Tensor]:
        """Return all that a checkpoint holds as tensors."""
        tensors = trainer.state() | self.record.tensors()
        tensors[LOSS_SUM] = self.loss_sum
        return tensors

    def checkpoint_bytes(self, trainer: Trainer) -> int:
        """Return about how many bytes a checkpoint would take."""
        tables = self.record.tables.values()
        tensors = self._tensors(trainer).values()
        table_bytes = sum(len(text) for text in tables)
        tensor_bytes = sum(tensor.nbytes for tensor in tensors)
        return table_bytes + tensor_bytes

    def save(self, trainer: Trainer) -> None:
        """Write a checkpoint."""
        facts = {
            "inputs": self.inputs,
            "step": trainer.steps_done,
            "seconds": time.monotonic() - self.started,
            "record": self.record.facts(),
        }
        checkpoint.save(self.folder, self._tensors(trainer), facts)

    def _resume(self, trainer: Trainer) -> None:
        """Go on from the last checkpoint, if there is one that can be used."""
        saved = checkpoint.load(self.folder, self.inputs, self.log)
        if saved is None:
            return
        trainer.restore(saved.tensors, saved.facts["step"])
        self.loss_sum.copy_(saved.tensors[LOSS_SUM])
        self.record = Record.restored(saved.facts["record"], saved.tensors)
        self.started -= saved.facts["seconds"]
        self.log(f"resumed at step {trainer.steps_done}")

    # Finishing

    def _keep_what_later_stages_need(self, trainer: Trainer) -> None:
        """Keep a stage's outputs, or else the last weights of one that selects no model."""
        outputs = trainer.structure.outputs()
        if outputs:
            stored = safetensors.numpy.save(outputs)
            write_atomic(self.folder / "outputs.safetensors", stored)
        elif not trainer.structure.evaluated:
            self.record.weights = plain_weights(trainer.model.eval())

    def _finish(self, status: Literal["done", "diverged"], initial_weights: str | None) -> None:
        """Write the results, and last of all the provenance, which marks the run as finished."""
        self.record.write(self.folder)
        seconds = time.monotonic() - self.started
        facts = {
            "format": FORMAT,
            "status": status,
            "inputs": self.inputs,
            "result": result_digest(self.folder),
            "initial_weights": initial_weights,
            "steps": self.task.steps,
            "selected_step": self.record.selected_step,
            "first_selectable_step": self.record.first_selectable_step,
            "score": self.record.score,
            **provenance.model_facts(self.task),
            "seconds": round(seconds, 2),
            "evaluation_seconds": round(self.record.evaluation_seconds, 2),
            **provenance.environment(self.task.hardware),
        }
        write_json(self.folder / "provenance.json", facts)
        for name in (*checkpoint.NAMES, progress.FILE):
            (self.folder / name).unlink(missing_ok=True)
        self.log(f"{status} in {seconds:.0f} s")


def _steps_before_each_evaluation(steps: int, evaluations: int) -> dict[int, int]:
    """Spread evaluations evenly. Return each one's step, with the steps since the one before."""
    spans = {}
    previous = 0
    for number in range(1, evaluations + 1):
        stop = math.ceil(steps * number / evaluations)
        if stop > previous:  # with more evaluations than steps, some coincide
            spans[stop] = stop - previous
            previous = stop
    return spans
