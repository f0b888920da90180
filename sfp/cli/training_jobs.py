"""The jobs that get data and train. Each imports what it needs, since most are mostly imports."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError
from sfp.core.files import read_json
from sfp.data.sources import fetch as sources
from sfp.devices import gpus
from sfp.planning import rehearsal
from sfp.planning.plan import Plan
from sfp.planning.training_jobs import TrainingJob
from sfp.specs.run import RunSpec
from sfp.store.freshness import has_features, is_finished
from sfp.training.runner import get_weights, import_training, train_run
from sfp.training.together import train_together


def fetch(plan: Plan, source: str, data_dir: str = "") -> None:
    if data_dir and not Path(data_dir).exists():
        raise UserError(f"data_dir {data_dir} does not exist. Correct it, or leave it out.")
    place, config = Path(data_dir) if data_dir else None, plan.config
    sources.fetch(source, place, plan.results, config.download, config.sources.get(source))


def weights(plan: Plan, key: str, target: str) -> None:
    get_weights(plan.files.origin(key), Path(target), plan.config.data_path, plan.config.download)


def build(plan: Plan, folder: str, threads: str) -> None:
    from sfp.data.builders import build as builders

    builders.build(plan.recipes()[Path(folder).name], plan.results, int(threads))


def sample(plan: Plan, folder: str) -> None:
    from sfp.data.builders.build import write_sample

    out = plan.results / "data" / folder
    source = out.with_name(rehearsal.source_of_sample(folder))
    write_sample(source, out, rehearsal.SIDE, rehearsal.CAVEAT)


def train(plan: Plan, threads: str, job: str) -> None:
    """`job` is a training job's file or, from the rules of version 0.1, its runs."""
    results, compute = plan.results, plan.config.compute
    if job.startswith("["):
        runs = [RunSpec(**spec) for spec in json.loads(job)]
    else:
        runs = TrainingJob(**read_json(Path(job))).specs(results)
    if all(is_finished(run, results) for run in runs):
        return
    import_training()
    # Heads on stored features are quicker on a CPU, which also leaves the GPUs to others.
    uses_gpu = not all(run.model.family == "head" and has_features(run, results) for run in runs)

    def train_one(run: RunSpec) -> None:
        with _on_hardware(plan, min(compute.threads, int(threads)), uses_gpu) as find_hardware:
            train_run(run, results, None, compute.checkpoint_seconds, find_hardware)

    exclusive = uses_gpu and gpus.is_exclusive()
    workers = 1 if exclusive and gpus.gpu_was_allotted() else int(threads) // compute.threads
    train_together(runs, train_one, max(workers, 1), reuse=not exclusive)


def features(plan: Plan, threads: str, job: str) -> None:
    from sfp.training.features import compute_features

    run = RunSpec(**read_json(Path(job))["runs"][0])
    with _on_hardware(plan, int(threads), uses_gpu=True) as find_hardware:
        hardware = find_hardware(run.train.precision)
        compute_features(run, plan.results, None, hardware, plan.config.compute.checkpoint_seconds)


@contextmanager
def _on_hardware(plan: Plan, threads: int, uses_gpu: bool) -> Iterator[Any]:
    """Holds a place on a GPU, if there is one, and yields a function from precision to hardware."""
    import torch

    from sfp.devices import cuda
    from sfp.devices.hardware import Hardware

    compute = plan.config.compute
    if not uses_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with gpus.least_busy_gpu(plan.results, compute.runs_per_gpu):
        torch.use_deterministic_algorithms(compute.deterministic)
        yield partial(Hardware.detect, threads=threads, allow_cpu=plan.config.cluster.allow_cpu)
        cuda.free_cache()
