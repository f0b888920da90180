"""Train a run unless it is finished. Safe to repeat, to kill, and to start twice at once.

torch is imported only once there is something to train.
"""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from sfp.core.errors import UserError, describe
from sfp.core.files import read_json, write_atomic
from sfp.core.filesystem import check_results_folder
from sfp.data.sources.fetch import from_hub
from sfp.specs.base import validated
from sfp.specs.model import is_hub_name
from sfp.specs.run import RunSpec
from sfp.store.freshness import inputs_of, is_finished, run_folder
from sfp.store.weights import backbone_name, is_whole, origin_of, weights_file, write_sealed

if TYPE_CHECKING:
    from sfp.devices.hardware import Hardware
    from sfp.store.runs import Run


def train_spec(
    spec: RunSpec | Mapping[str, Any],
    dataset: str | Path,
    results: str | Path = "results",
) -> "Run":
    """Train a spec and its earlier stages on a dataset folder, reusing whatever is finished.

    Args:
        spec: The run's settings, as a `RunSpec` or as the mapping that would make one.
        dataset: A folder that `sfp pack` or `write_dataset` wrote.
        results: The folder under which runs, weights and features are kept.

    Returns:
        The finished run.
    """
    from sfp.methods.base.user_files import UserFiles
    from sfp.store.datasets import load_dataset
    from sfp.store.runs import load_run

    results = Path(results)
    check_results_folder(results)
    data = load_dataset(dataset).folder.resolve()

    files = UserFiles()
    run = validated(RunSpec, spec, "the spec")
    run = files.with_keys(run)
    run = run.replace(data=_name_of_data(data, results))
    run = files.with_stages(run)
    files.copy_plugins(results)
    if run.model.weights:
        target = weights_file(run.model.weights, results)
        if not is_whole(target):
            origin = files.origin(run.model.weights)
            get_weights(origin, target, data_dir=None, may_download=True)

    for stage in run.lineage():
        train_run(stage, results, data)
    return load_run(run_folder(run, results))


def _name_of_data(data: Path, results: Path) -> str:
    """Name a dataset for its runs. Two folders outside the results may share a name."""
    if data.parent == (results / "data").resolve():
        return data.name
    digest = read_json(data / "meta.json")["digest"]
    return f"{data.name}-{digest[:10]}"


def import_training() -> None:
    """Import all that training needs, so that the workers forked later need not each do it."""
    importlib.import_module("sfp.training.fit")
    importlib.import_module("sfp.training.prepare")
    importlib.import_module("torch._dynamo")  # which every optimiser imports
    if importlib.util.find_spec("tensorboard"):
        importlib.import_module("tensorboard.summary")


def train_run(
    spec: RunSpec,
    results: Path,
    data: Path | None = None,
    checkpoint_seconds: float | None = None,
    find_hardware: "Callable[[str], Hardware] | None" = None,
) -> None:
    """Train one run whose parents have finished, from its last checkpoint.

    Args:
        spec: The run.
        results: The folder that holds its parents and weights, and gets the run.
        data: Its dataset's folder, if that is not in `results`.
        checkpoint_seconds: The time between checkpoints. None goes by their size and cost.
        find_hardware: Given the run's precision, returns what to train on.
    """
    folder = run_folder(spec, results)
    with _sole_use_of(folder), _failure_recorded(spec, folder):
        if is_finished(spec, results, data):
            return
        from sfp.devices.hardware import Hardware
        from sfp.training.fit import Fit
        from sfp.training.prepare import prepare_task

        find_hardware = find_hardware or Hardware.detect
        hardware = find_hardware(spec.train.precision)
        log = partial(log_to, folder)
        task = prepare_task(spec, results, data, hardware, log)
        inputs = inputs_of(spec, results, data)
        Fit(task, inputs, log).run(checkpoint_seconds)


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[None]:
    """Hold the run's lock, which the system frees when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notice = f"{folder.name}: another process is training this run; waiting for it"
        print(notice, file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _failure_recorded(spec: RunSpec, folder: Path) -> Iterator[None]:
    """Leave the cause of any failure in the run's folder, for `sfp status`."""
    try:
        yield
    except Exception as error:
        advice = _advice_on(error, spec)
        cause = advice or describe(error)
        with suppress(OSError):  # the disk is full, which the error itself will say
            write_atomic(folder / "failure.txt", cause)
            log_to(folder, f"failed: {cause}")
        if advice:
            raise UserError(advice) from None
        raise


def _advice_on(error: Exception, spec: RunSpec) -> str | None:
    """Reword those errors of torch that a setting cures."""
    if "does not have a deterministic implementation" in str(error):
        operation = str(error).split()[0]
        return (
            f"torch has no deterministic {operation}. Set compute.deterministic to "
            "false. If it is an interpolation, leave train.image_size at the backbone's own."
        )
    if type(error).__name__ == "OutOfMemoryError":
        return (
            f"out of GPU memory. Lower train.batch_size (now {spec.train.batch_size}) or "
            "train.image_size; if other runs share the GPU, set compute.runs_per_gpu and "
            "compute.runs_per_job to 1; or ask for a larger one with cluster.gpu_model."
        )
    return None


def log_to(folder: Path, message: str) -> None:
    """Print a message, and add it to the run's log. Snakemake deletes a job's at each restart."""
    print(f"{folder.name}: {message}", flush=True)
    with (folder / "train.log").open("a", encoding="utf-8") as file:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        file.write(f"{now} {message}\n")


def get_weights(origin: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """Store the weights that a run starts from. `origin` is a backbone's key, timm tag or file."""
    if origin.startswith("backbone-"):
        from sfp.models.backbones import fetch_backbone

        fetch_backbone(backbone_name(origin), target, data_dir, may_download)
        return
    if is_hub_name(origin):
        path = _timm_file(origin, data_dir, may_download)
    else:
        print(f"note: any head in {origin} is dropped. To examine that model, use sfp audit.")
        path = Path(origin)
    write_sealed(target, path.read_bytes(), origin_of(origin, data_dir))


def _timm_file(tag: str, data_dir: Path | None, may_download: bool) -> Path:
    """Return the user's copy of these weights, or else the hub's."""
    folder = data_dir or Path("DATA_DIR")  # a placeholder, for the advice
    own = folder / f"{tag}.safetensors"
    if own.is_file():
        return own
    advice = f"Save its model.safetensors as {own}, and pass --config data_dir={own.parent}"
    return from_hub(f"timm/{tag}", may_download, advice) / "model.safetensors"
