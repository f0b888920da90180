"""Check that every kind of method trains on a device, resumes, and agrees with the CPU."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sfp.core.errors import describe
from sfp.devices.hardware import Hardware
from sfp.doctor.findings import Finding
from sfp.doctor.invented import invent_dataset
from sfp.methods.base.task import Task
from sfp.planning.project import shipped
from sfp.specs.merging import merged
from sfp.specs.run import RunSpec, built_in
from sfp.specs.shortening import with_few_steps
from sfp.store.datasets import load_dataset
from sfp.training import checkpoint
from sfp.training.loop import Trainer
from sfp.training.runner import train_spec

STEPS = 6
HALFWAY = STEPS // 2
TINY_RUN = {
    "model": {"widths": [8, 8]},
    "train": {"steps": STEPS, "batch_size": 16, "lr": 0.01, "evaluations": 1, "precision": "fp32"},
}
Settings = dict[str, Any]


def built_in_methods() -> dict[str, Settings]:
    """Return each method that the package's own classes name, with its settings."""
    presets = {name for kind in built_in().values() for name in kind.presets}
    return {name: parts for name, parts in shipped()["methods"].items() if name in presets}


def check_methods(scratch: Path, hardware: Hardware) -> Iterator[Finding]:
    """Yield a finding for each built-in method."""
    data = invent_dataset(scratch / "invented", side=8)
    for name, parts in built_in_methods().items():
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                finding = _try_method(_tiny_run(parts), data, scratch, hardware)
        except Exception as error:  # whatever it is, it is the finding
            finding = Finding("FAIL", describe(error))
        yield Finding(finding.level, f"{name}: {finding.text}")


def _tiny_run(parts: Settings) -> RunSpec:
    """Return a method's settings for a few steps, in which any penalty of its own comes on."""
    spec = with_few_steps(RunSpec(**merged(TINY_RUN, parts)), STEPS)
    if "start_step" in type(spec.objective).model_fields:
        return spec.replace(objective=spec.objective.replace(start_step=HALFWAY, weight=2))
    return spec


def _try_method(spec: RunSpec, data: Path, scratch: Path, hardware: Hardware) -> Finding:
    run = train_spec(spec, data, scratch)
    if run.diverged:
        return Finding("FAIL", "diverged")
    parents = {role: train_spec(stage, data, scratch) for role, stage in run.spec.parents.items()}

    def trainer_on(device: Hardware) -> Trainer:
        return Trainer(Task(run.spec, load_dataset(data), device, scratch, parents))

    uninterrupted = trainer_on(hardware)
    if uninterrupted.structure.solved:  # it takes no steps
        return Finding("ok", "fits")
    steps = uninterrupted.steps()
    first_half = _losses(steps, HALFWAY)
    checkpoint.save(scratch, uninterrupted.state(), {"inputs": {}})
    second_half = _losses(steps)

    resumed = _losses(_resumed(trainer_on(hardware), scratch).steps())
    if not np.allclose(resumed, second_half, rtol=1e-4):
        return Finding("FAIL", f"a resumed run has the losses {resumed}, not {second_half}")
    how = "exactly" if resumed == second_half else "to within rounding"
    if hardware.device.type == "cpu":
        return Finding("ok", f"trains, and resumes {how}")
    problem = _difference_from_the_cpu(first_half[:2], trainer_on)
    if problem:
        return Finding("FAIL", problem)
    return Finding("ok", f"trains, and resumes {how}; agrees with the CPU")


def _resumed(trainer: Trainer, folder: Path) -> Trainer:
    saved = checkpoint.load(folder, inputs={}, log=print)
    if saved is None:
        raise OSError("a checkpoint that was just written cannot be read")
    trainer.restore(saved.tensors, HALFWAY)
    return trainer


def _difference_from_the_cpu(
    losses: list[float], trainer_on: Callable[[Hardware], Trainer]
) -> str | None:
    trainer = trainer_on(Hardware.cpu("fp32"))
    on_cpu = _losses(trainer.steps(), len(losses))
    # Devices draw other random numbers, and LISA mixes images at random from its first step.
    tolerance = 0.1 if trainer.task.spec.structure.name == "lisa" else 0.02
    if np.allclose(losses, on_cpu, rtol=tolerance):
        return None
    return f"its first losses are {losses} here, and {on_cpu} on the CPU"


def _losses(steps: Iterable[Tensor], most: int | None = None) -> list[float]:
    return [float(loss) for loss in itertools.islice(steps, most)]
