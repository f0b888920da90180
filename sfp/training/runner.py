"""Train a run unless it is finished. Safe to repeat, to kill, and to start twice at once."""

import importlib.util
import sys
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from sfp.core.errors import PermanentError, UserError, describe
from sfp.core.files import read_json, stamp, write_atomic, write_json
from sfp.data.sources.fetch import fetch_weights
from sfp.specs.base import validated
from sfp.specs.model import ModelSpec, is_hub_name
from sfp.specs.run import Plugin, RunSpec
from sfp.store.freshness import RESULT_FILES, inputs_of, is_finished, run_folder
from sfp.store.plugins import check_option_files
from sfp.store.weights import backbone_name, is_whole, weights_file

if TYPE_CHECKING:
    from sfp.store.datasets import Dataset
    from sfp.store.runs import Run
    from sfp.training.hardware import Hardware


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
            _train(spec, results, data, checkpoint_seconds, find_hardware)
    except Exception as error:
        explained = _explained(error, spec)
        _note_failure(folder, describe(explained or error))
        if explained:
            raise explained from None
        raise
    finally:
        lock.release()


def _train(
    spec: RunSpec,
    results: Path,
    data: Path | None,
    checkpoint_seconds: float,
    find_hardware: "Callable[[str], Hardware] | None",
) -> None:
    from sfp.methods.base.needs import check_fit
    from sfp.methods.base.task import task_for
    from sfp.store.datasets import FILES
    from sfp.store.runs import FORMAT, load_run
    from sfp.training.features import compute_features
    from sfp.training.fit import Fit
    from sfp.training.hardware import Hardware

    folder = run_folder(spec, results)
    hardware = (find_hardware or Hardware.for_job)(spec.train.precision)
    for part in (spec.model, spec.objective, spec.structure):
        if isinstance(part, Plugin | ModelSpec):
            check_option_files(part)
    if (key := spec.model.weights) and not is_whole(path := weights_file(key, results)):
        raise UserError(f"{path} is missing or damaged. Run the study again, which gets it anew.")
    source = data or results / "data" / spec.data
    dataset = _dataset(source.resolve(), tuple(stamp(source / name) for name in FILES))
    try:
        check_fit(spec, dataset)
    except UserError as error:
        raise UserError(f"{spec.name} {error}") from None
    parents = {role: load_run(run_folder(run, results)) for role, run in spec.parents.items()}

    # Whatever is here is partial, or came from other data. The provenance goes first.
    stale = [folder / name for name in ("provenance.json", "failure.txt", *RESULT_FILES)]
    for path in [*stale, *folder.glob(".*.partial")]:
        path.unlink(missing_ok=True)
    write_json(folder / "spec.json", {"format": FORMAT, "spec": spec.dump()})
    log = partial(_log, folder)
    log(f"started on {hardware.name}")
    if spec.model.frozen:  # the workflow has a job for this, but train_spec has none
        compute_features(spec, results, data, hardware, checkpoint_seconds)
    task = task_for(spec, dataset.copy().holding_out(spec.holdout), hardware, results, parents)
    Fit(task, folder, inputs_of(spec, results, data), log).run(checkpoint_seconds)
    (folder / "progress.json").unlink(missing_ok=True)


@lru_cache(1)
def _dataset(folder: Path, stamps: tuple[str | None, ...]) -> "Dataset":
    """The runs of a job share it."""
    from sfp.store.datasets import load_dataset

    return load_dataset(folder)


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


def _log(folder: Path, message: str) -> None:
    """Snakemake deletes a job's own log at each restart, so the run keeps another."""
    print(f"{folder.name}: {message}", flush=True)
    with (folder / "train.log").open("a", encoding="utf-8") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")


def _note_failure(folder: Path, reason: str) -> None:
    try:
        write_atomic(folder / "failure.txt", reason)
        _log(folder, f"failed: {reason}")
    except OSError:  # the disk is full, which the error itself will say
        pass


def get_weights(origin: str, target: Path, data_dir: Path | None, may_download: bool) -> None:
    """`origin` is a backbone's key, a timm tag or a file."""
    if not origin.startswith("backbone-"):
        fetch_weights(origin, target, data_dir, may_download)
        if not is_hub_name(origin):
            print(
                f"note: any head in {origin} is dropped, and a new one is trained. To "
                "examine that model as it is, use sfp audit."
            )
        return
    from sfp.models.backbones import fetch_backbone

    fetch_backbone(backbone_name(origin), target, data_dir, may_download)
