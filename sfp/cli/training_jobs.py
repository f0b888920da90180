"""The jobs that need a device: they take a place on one, and hand their runs to sfp.training."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sfp.devices import gpus
from sfp.planning.costs import is_head
from sfp.planning.plan import Plan
from sfp.planning.training_jobs import TrainingJob
from sfp.specs.run import RunSpec
from sfp.store.freshness import has_features, is_finished
from sfp.training.runner import import_training, train_run
from sfp.training.together import train_together

if TYPE_CHECKING:
    from sfp.devices.hardware import Hardware


def train_job(plan: Plan, job_file: Path, threads: int) -> None:
    """Train those of a job's runs that are not finished, as many at once as the threads allow."""
    results = plan.results
    compute = plan.config.compute
    runs = TrainingJob.read(job_file).specs(results)
    if all(is_finished(run, results) for run in runs):
        return
    import_training()
    # Heads on stored features are quicker on a CPU, which also leaves the GPUs to others.
    uses_gpu = not all(is_head(run) and has_features(run, results) for run in runs)
    threads_of_a_run = min(compute.threads, threads)

    def train_one(run: RunSpec) -> None:
        with _place_on_a_device(plan, threads_of_a_run, uses_gpu) as find_hardware:
            train_run(
                run,
                results,
                checkpoint_seconds=compute.checkpoint_seconds,
                find_hardware=find_hardware,
            )

    # An exclusive GPU admits one process, and is not free until that process has ended.
    is_exclusive = uses_gpu and gpus.is_exclusive()
    workers = threads // threads_of_a_run
    if is_exclusive and gpus.gpu_was_allotted():
        workers = 1
    train_together(runs, train_one, workers, reuse=not is_exclusive)


def features_job(plan: Plan, job_file: Path, threads: int) -> None:
    """Compute the frozen features that a job's one run needs."""
    from sfp.training.features import compute_features

    (run,) = TrainingJob.read(job_file).specs(plan.results)
    checkpoint_seconds = plan.config.compute.checkpoint_seconds
    with _place_on_a_device(plan, threads, uses_gpu=True) as find_hardware:
        hardware = find_hardware(run.train.precision)
        compute_features(run, plan.results, None, hardware, checkpoint_seconds)


@contextmanager
def _place_on_a_device(
    plan: Plan, threads: int, uses_gpu: bool
) -> "Iterator[Callable[[str], Hardware]]":
    """Hold a place on a GPU, if there is one, and yield a function from precision to hardware."""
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
