"""Check all that a run reads, clear its folder, and assemble its task."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import stamp, write_json
from sfp.devices.hardware import Hardware
from sfp.methods.base.needs import check_fit
from sfp.methods.base.task import Task, task_for
from sfp.specs.model import ModelSpec
from sfp.specs.run import Plugin, RunSpec
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.freshness import run_folder
from sfp.store.layout import DATASET_FILES, RESULT_FILES
from sfp.store.migrations import SPEC_FORMAT
from sfp.store.plugins import check_option_files
from sfp.store.runs import load_run
from sfp.store.weights import is_whole, weights_file
from sfp.training.features import compute_features


def prepare_task(
    spec: RunSpec,
    results: Path,
    data: Path | None,
    hardware: Hardware,
    log: Callable[[str], None],
) -> Task:
    """Return the run's task. Its folder is touched only once every check has passed."""
    _check_files(spec, results)
    data_folder = data or results / "data" / spec.data
    dataset = _checked_dataset(spec, data_folder)
    parents = {}
    for role, parent in spec.parents.items():
        parents[role] = load_run(run_folder(parent, results))

    _start_afresh(run_folder(spec, results), spec)
    log(f"started on {hardware.name}")
    if spec.model.frozen:  # the workflow has a job for this, but train_spec has none
        compute_features(spec, results, data, hardware)
    dataset = dataset.copy().holding_out(spec.holdout)
    return task_for(
        spec,
        data=dataset,
        hardware=hardware,
        results=results,
        parents=parents,
    )


def _check_files(spec: RunSpec, results: Path) -> None:
    """Check the files that the run's options name, and its initial weights."""
    for part in (spec.model, spec.objective, spec.structure):
        if isinstance(part, Plugin | ModelSpec):
            check_option_files(part)
    if spec.model.weights:
        path = weights_file(spec.model.weights, results)
        if not is_whole(path):
            advice = "Run the study again, which gets it anew."
            raise UserError(f"{path} is missing or damaged. {advice}")


def _checked_dataset(spec: RunSpec, folder: Path) -> Dataset:
    """Load the dataset, and refuse it if the run cannot work on it."""
    stamps = tuple(stamp(folder / name) for name in DATASET_FILES)
    dataset = _shared_dataset(folder.resolve(), stamps)
    try:
        check_fit(spec, dataset)
    except UserError as error:
        raise UserError(f"{spec.name} {error}") from None
    return dataset


@lru_cache(1)
def _shared_dataset(folder: Path, stamps: tuple[str | None, ...]) -> Dataset:
    """Load a dataset once for the runs of a job, and again if its files' stamps change."""
    return load_dataset(folder)


def _start_afresh(folder: Path, spec: RunSpec) -> None:
    """Delete what is partial or stale. Checkpoints stay, since each says what it came from."""
    # The provenance goes first, so that a half-cleared run never looks finished.
    names = ("provenance.json", "failure.txt", *RESULT_FILES)
    stale = [folder / name for name in names]
    stale += folder.glob(".*.partial")
    for path in stale:
        path.unlink(missing_ok=True)
    stored = {"format": SPEC_FORMAT, "spec": spec.dump()}
    write_json(folder / "spec.json", stored)
