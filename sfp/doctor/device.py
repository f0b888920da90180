"""Checks of the device: every kind of method trains, agrees with the CPU and resumes; and how
fast and how large a study's networks are on it.
"""

import contextlib
import io
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from sfp.core.errors import UserError, describe
from sfp.core.files import write_json
from sfp.devices import cuda, gpus
from sfp.devices.hardware import Hardware
from sfp.doctor.site import Finding, check_locks, show
from sfp.methods.base.task import Task
from sfp.planning.costs import FORMAT, MEASURED, Costs, is_small
from sfp.planning.plan import Plan
from sfp.planning.project import shipped
from sfp.planning.rehearsal import with_few_steps
from sfp.planning.training_jobs import SIDE_BY_SIDE
from sfp.specs.base import merged
from sfp.specs.run import RunSpec, built_in
from sfp.store.datasets import Meta, load_dataset, write_dataset
from sfp.store.weights import weights_file
from sfp.training import checkpoint
from sfp.training.loop import Trainer
from sfp.training.runner import train_spec

HOLD_GPU = "import sys, torch; torch.ones(1, device='cuda'); print(1, flush=True); sys.stdin.read()"
STEPS = 6
TIMING_SECONDS = 45  # for all of a study's networks


def check_device(plan: Plan, study: str, results: Path) -> Iterator[Finding]:
    if gpus.visible_gpus():  # first, while this process has not yet taken the GPU
        yield check_sharing(plan, study)
    if problem := cuda.gpu_problem():
        yield Finding("note" if plan.config.cluster.allow_cpu else "FAIL", problem)
    torch.set_num_threads(plan.config.compute.threads)
    hardware = Hardware.cpu("fp32") if problem else Hardware.detect("fp32")
    on_cpu = hardware.device.type == "cpu"
    yield Finding("ok", f"device: {hardware.name}" + ", so no GPU is checked" * on_cpu)
    with tempfile.TemporaryDirectory() as scratch:
        data = _invented_data(Path(scratch) / "invented", 8)
        for name, parts in shipped()["methods"].items():
            if any(name in kind.presets for kind in built_in().values()):
                try:
                    with contextlib.redirect_stdout(io.StringIO()):
                        found = _try_method(parts, data, Path(scratch), hardware)
                except Exception as error:  # whatever it is, it is the finding
                    found = Finding("FAIL", describe(error))
                yield found._replace(text=f"{name}: {found.text}")
        hardware = Hardware.cpu("auto") if problem else Hardware.detect("auto")
        yield from _measure(plan, study, results, Path(scratch), hardware)


def check_sharing(plan: Plan, study: str) -> Finding:
    """Starts as many processes on one GPU as a job will, and keeps them there together."""
    compute, small = plan.config.compute, any(map(is_small, plan.runs(study).values()))
    in_job = compute.runs_per_job or (SIDE_BY_SIDE if small else 1)
    exclusive = gpus.is_exclusive()
    count = 1 if exclusive else in_job if gpus.gpu_was_allotted() else compute.runs_per_gpu
    pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    tried = [subprocess.Popen([sys.executable, "-c", HOLD_GPU], **pipes) for _ in range(count)]
    working = sum(bool(each.stdout and each.stdout.readline()) for each in tried)
    for each in tried:
        each.communicate()
    words = f"{working} of {count} processes use the GPU at once"
    if 0 < working < count:
        return Finding("FAIL", f"{words}. Set compute.runs_per_job and runs_per_gpu to {working}.")
    return Finding("ok" if working else "note", words + " (it is in exclusive mode)" * exclusive)


def _invented_data(folder: Path, side: int) -> Path:
    rng, names = np.random.RandomState(0), ["0", "1"]
    index = pd.DataFrame({name: rng.randint(2, size=96) for name in ("label", "env", "attribute")})
    index["split"] = np.repeat(["train", "val", "test"], 32)
    brightness = 60 * index["label"].to_numpy()[:, None, None, None]
    images = (rng.randint(128, size=(96, 3, side, side)) + brightness).astype(np.uint8)
    write_dataset(folder, images, index, Meta(classes=names, envs=names, attributes=names))
    return folder


def _try_method(parts: dict[str, Any], data: Path, scratch: Path, hardware: Hardware) -> Finding:
    train = {"steps": STEPS, "batch_size": 16, "lr": 0.01, "evaluations": 1, "precision": "fp32"}
    values = merged({"model": {"widths": [8, 8]}, "train": train}, parts)
    if "start_step" in type(RunSpec(**values).objective).model_fields:
        values = merged(values, {"objective": {"start_step": 3, "weight": 2}})
    values["structure"] = with_few_steps(RunSpec(**values).structure.dump(), STEPS)
    run = train_spec(values, data, scratch)
    if run.diverged:
        return Finding("FAIL", "diverged")
    parents = {role: train_spec(stage, data, scratch) for role, stage in run.spec.parents.items()}

    def trainer(on: Hardware) -> Trainer:
        return Trainer(Task(run.spec, load_dataset(data), on, scratch, parents))

    whole = trainer(hardware)
    if whole.structure.solved:
        return Finding("ok", "fits")
    steps = whole.steps()
    first = [float(loss) for loss in itertools.islice(steps, STEPS // 2)]
    checkpoint.save(scratch, whole.state(), {"inputs": {}})
    rest = [float(loss) for loss in steps]
    resumed, saved = trainer(hardware), checkpoint.load(scratch, {}, print)
    assert saved
    resumed.restore(saved[0], STEPS // 2)
    again = [float(loss) for loss in resumed.steps()]
    if not np.allclose(again, rest, rtol=1e-4):
        return Finding("FAIL", f"a resumed run has the losses {again}, not {rest}")
    words = "trains, and resumes " + ("exactly" if again == rest else "to within rounding")
    if hardware.device.type == "cpu":
        return Finding("ok", words)
    # Devices draw other random numbers, and some methods draw from the first step.
    on_cpu = [float(loss) for loss in itertools.islice(trainer(Hardware.cpu("fp32")).steps(), 2)]
    if not np.allclose(first[:2], on_cpu, rtol=0.1 if run.spec.structure.name == "lisa" else 0.02):
        return Finding("FAIL", f"its first losses are {first[:2]} here, and {on_cpu} on the CPU")
    return Finding("ok", f"{words}; agrees with the CPU")


def _measure(
    plan: Plan, study: str, results: Path, scratch: Path, hardware: Hardware
) -> Iterator[Finding]:
    """The cheapest first, since a process's peak memory never falls."""
    costs, models = Costs(plan, results), {}
    runs = {
        costs.model_key(run): run
        for run in plan.runs(study).values()
        if run.model.family != "head" and run.model.gates
    }
    for key, run in sorted(runs.items(), key=lambda item: costs.gpu_gigabytes(item[1])):
        name = f"{run.model.backbone or run.model.cls or run.model.name} at {costs.side(run)} px"
        if run.model.backbone and not weights_file(str(run.model.weights), results).exists():
            yield Finding("note", f"{name}: not timed until `snakemake {study}.data` fetches it")
            continue
        data = load_dataset(_invented_data(scratch / key, costs.side(run)))
        batch = run.train.batch(costs.extent(run.data).images)
        if hardware.device.type != "cuda":
            batch = min(batch, max(4, 2**17 // costs.side(run) ** 2))
        plain = run.stage(built_in()["dense"], steps=10**6, batch_size=batch)
        plain = plain.replace(model=run.model.replace(pretrained=None), holdout=None)
        try:
            found = _time(Task(plain, data, hardware, results), TIMING_SECONDS / len(runs))
        except (torch.OutOfMemoryError, UserError) as error:
            yield Finding("FAIL", f"{name}, batch {batch}: {str(error)[:200]}")
            continue
        models[key] = found
        gpu = found["gpu_bytes_per_image"] * batch / 2**30
        memory = f"{found['peak_memory_mb']:,.0f} MB" + f", {gpu:.1f} GiB on the GPU" * bool(gpu)
        speed = f"{1 / found['seconds_per_image']:,.0f} images a second"
        yield Finding("ok", f"{name}, batch {batch}: {speed}, {memory}")
    measured = {"format": FORMAT, "device": hardware.name, "models": costs.measured | models}
    write_json(results / MEASURED, measured)
    hours = sum(map(Costs(plan, results).seconds, plan.runs(study).values())) / 3600
    yield Finding("ok", f"all of {study} is about {hours:,.1f} hours here; requests now use this")


def _time(task: Task, seconds: float) -> dict[str, float]:
    batch = task.spec.train.batch(0)
    cuda.take_peak_bytes()
    steps = Trainer(task).steps()
    float(next(steps))
    began, count = time.perf_counter(), 0
    while not count or time.perf_counter() - began < min(seconds / 2, 2):
        count += 1
        float(next(steps))
    return {
        "seconds_per_image": (time.perf_counter() - began) / count / batch,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
        "gpu_bytes_per_image": cuda.take_peak_bytes() / batch,
    }


def check_on_a_node(plan: Plan, study: str) -> None:
    sys.exit(show([check_locks(plan.results)]) + show(check_device(plan, study, plan.results)) > 0)
