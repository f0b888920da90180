"""Time a study's networks on a device. Requests for time and memory then use the measurements."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch

from sfp.core.errors import UserError
from sfp.core.files import write_json
from sfp.devices import cuda
from sfp.devices.hardware import Hardware
from sfp.doctor.findings import Finding
from sfp.doctor.invented import invent_dataset
from sfp.methods.base.task import Task
from sfp.planning.costs import FORMAT, MEASURED, Costs, Measurement
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec, built_in
from sfp.store.datasets import load_dataset
from sfp.store.weights import weights_file
from sfp.training.loop import Trainer
from sfp.training.provenance import peak_megabytes

TIMING_SECONDS = 22  # for all of a study's networks
MOST_SECONDS = 2  # for one
PIXELS_ON_CPU = 2**17  # in a batch, so that a step of a large network stays short


def measure_networks(
    plan: Plan, study: str, results: Path, scratch: Path, hardware: Hardware
) -> Iterator[Finding]:
    """Time each network of a study, and add the measurements to those in the results folder."""
    costs = Costs(plan, results)
    runs = _run_for_each_network(plan, study, costs)
    measured = dict(costs.measured)
    for key, run in runs.items():
        side = costs.side(run)
        name = f"{run.model.backbone or run.model.cls or run.model.name} at {side} px"
        if run.model.backbone and not weights_file(str(run.model.weights), results).exists():
            yield Finding("note", f"{name}: not timed until `snakemake {study}.data` fetches it")
            continue
        batch = _images_at_once(run, costs, hardware)
        data = load_dataset(invent_dataset(scratch / key, side))
        try:
            task = Task(_plain_training(run, batch), data, hardware, results)
            found = _measure(task, batch, min(TIMING_SECONDS / len(runs), MOST_SECONDS))
        except (torch.OutOfMemoryError, UserError) as error:
            yield Finding("FAIL", f"{name}, batch {batch}: {str(error)[:200]}")
            continue
        measured[key] = asdict(found)
        yield Finding("ok", f"{name}, batch {batch}: {_in_words(found, batch)}")

    write_json(results / MEASURED, {"format": FORMAT, "device": hardware.name, "models": measured})
    informed = Costs(plan, results)
    runs_of_study = plan.runs(study).values()
    hours = sum(map(informed.seconds, runs_of_study)) / 3600
    yield Finding("ok", f"all of {study} is about {hours:,.1f} hours here; requests now use this")


def _run_for_each_network(plan: Plan, study: str, costs: Costs) -> dict[str, RunSpec]:
    """Return them by their key in `Costs`: the smallest first, since peak memory never falls."""
    gated = [
        run for run in plan.runs(study).values() if run.model.family != "head" and run.model.gates
    ]
    by_key = {costs.model_key(run): run for run in gated}
    in_order = sorted(by_key, key=lambda key: costs.gpu_gigabytes(by_key[key]))
    return {key: by_key[key] for key in in_order}


def _images_at_once(run: RunSpec, costs: Costs, hardware: Hardware) -> int:
    """Return the images in one pass of the run, which decide its memory. A CPU gets fewer."""
    whole_batch = run.train.batch(costs.extent(run.data).images)
    images = math.ceil(whole_batch / run.train.passes)
    if hardware.device.type == "cuda":
        return images
    most_on_cpu = max(4, PIXELS_ON_CPU // costs.side(run) ** 2)
    return min(images, most_on_cpu)


def _plain_training(run: RunSpec, batch: int) -> RunSpec:
    """Return endless ERM on the run's network, which needs no parents and no pretrained file."""
    plain = run.stage(built_in()["dense"], steps=10**6, batch_size=batch, passes=1)
    return plain.replace(model=run.model.replace(pretrained=None), holdout=None)


def _measure(task: Task, batch: int, seconds: float) -> Measurement:
    """Take steps for about so many seconds, after one that warms up."""
    cuda.take_peak_bytes()
    steps = Trainer(task).steps()
    next(steps).item()
    began = time.perf_counter()
    images = 0
    for loss in steps:
        loss.item()  # waits for a GPU
        images += batch
        if time.perf_counter() - began >= seconds:
            break
    return Measurement(
        seconds_per_image=(time.perf_counter() - began) / images,
        peak_memory_mb=peak_megabytes(),
        gpu_bytes_per_image=cuda.take_peak_bytes() / batch,
    )


def _in_words(found: Measurement, batch: int) -> str:
    text = f"{1 / found.seconds_per_image:,.1f} images a second, {found.peak_memory_mb:,.0f} MB"
    if found.gpu_bytes_per_image:
        text += f", {found.gpu_bytes_per_image * batch / 2**30:.1f} GiB on the GPU"
    return text
