"""Train a run unless it is finished. Safe to repeat, to kill, and to start twice at once."""

import importlib.util
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from sfp.core.errors import PermanentError, describe
from sfp.core.files import read_json, write_atomic
from sfp.data.sources.fetch import from_hub
from sfp.specs.base import validated
from sfp.specs.model import is_hub_name
from sfp.specs.run import RunSpec
from sfp.store.freshness import is_finished, run_folder
from sfp.store.weights import backbone_name, is_whole, origin_of, weights_file, write_sealed

if TYPE_CHECKING:
    from sfp.devices.hardware import Hardware
    from sfp.store.runs import Run


def train_spec(
    spec: RunSpec | Mapping[str, Any], dataset: str | Path, results: str | Path = "results"
) -> "Run":
    """Train a spec and its earlier stages on a dataset folder, reusing whatever is finished."""
    from sfp.methods.base.user_files import UserFiles
    from sfp.store.datasets import load_dataset
    from sfp.store.runs import load_run

    results, data, files = Path(results), load_dataset(dataset).folder.resolve(), UserFiles()
    name = data.name
    if data.parent != (results / "data").resolve():  # two folders elsewhere may share a name
        name = f"{name}-{read_json(data / 'meta.json')['digest'][:10]}"
    spec = files.with_keys(validated(RunSpec, spec, "the spec")).replace(data=name)
    spec = files.with_stages(spec)
    files.copy_plugins(results)
    if (key := spec.model.weights) and not is_whole(weights_file(key, results)):
        get_weights(files.origin(key), weights_file(key, results), None, True)
    for stage in spec.lineage():
        train_run(stage, results, data)
    return load_run(run_folder(spec, results))


def import_training() -> None:
    """Before workers are forked, so that they need not each do it."""
    for module in ("sfp.training.fit", "torch._dynamo"):  # every optimiser imports the second
        importlib.import_module(module)
    if importlib.util.find_spec("tensorboard"):
        importlib.import_module("tensorboard.summary")


def train_run(
    spec: RunSpec,
    results: Path,
    data: Path | None = None,
    checkpoint_seconds: float = 60,
    find_hardware: "Callable[[str], Hardware] | None" = None,
) -> None:
    """`find_hardware` is given the run's precision."""
    folder = run_folder(spec, results)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")  # the system frees it when its holder dies
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"{spec.name}: another process is training this run; waiting for it", file=sys.stderr)
        lock.acquire()
    try:
        if not is_finished(spec, results, data):
            from sfp.devices.hardware import Hardware
            from sfp.training.fit import prepared

            hardware = (find_hardware or Hardware.detect)(spec.train.precision)
            prepared(spec, results, data, hardware, partial(log_to, folder)).run(checkpoint_seconds)
    except Exception as error:
        explained = _explained(error, spec)
        with suppress(OSError):  # the disk is full, which the error itself will say
            write_atomic(folder / "failure.txt", describe(explained or error))
            log_to(folder, f"failed: {describe(explained or error)}")
        if explained:
            raise explained from None
        raise
    finally:
        lock.release()


def _explained(error: Exception, spec: RunSpec) -> PermanentError | None:
    """For the errors of torch that a retry would repeat."""
    if "does not have a deterministic implementation" in str(error):
        return PermanentError(
            f"torch has no deterministic {str(error).split()[0]}. Set compute.deterministic to "
            "false. If it is an interpolation, leave train.image_size at the backbone's own."
        )
    if type(error).__name__ != "OutOfMemoryError":
        return None
    return PermanentError(
        f"out of GPU memory. Lower train.batch_size (now {spec.train.batch_size}) or "
        "train.image_size; if other runs share the GPU, set compute.runs_per_gpu and "
        "compute.runs_per_job to 1; or ask for a larger one with cluster.gpu_model."
    )


def log_to(folder: Path, message: str) -> None:
    """Snakemake deletes a job's own log at each restart, so the run keeps another."""
    print(f"{folder.name}: {message}", flush=True)
    with (folder / "train.log").open("a", encoding="utf-8") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")


def get_weights(origin: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """`origin` is a backbone's key, a timm tag or a file."""
    if origin.startswith("backbone-"):
        from sfp.models.backbones import fetch_backbone

        fetch_backbone(backbone_name(origin), target, data_dir, may_download)
        return
    path = (data_dir or Path("DATA_DIR")) / f"{origin}.safetensors"
    if not is_hub_name(origin):
        print(f"note: any head in {origin} is dropped. To examine that model, use sfp audit.")
        path = Path(origin)
    elif not path.is_file():
        advice = f"Save its model.safetensors as {path}, and pass --config data_dir={path.parent}"
        path = from_hub(f"timm/{origin}", may_download, advice) / "model.safetensors"
    write_sealed(target, path.read_bytes(), origin_of(origin, data_dir))
