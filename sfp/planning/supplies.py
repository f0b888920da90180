"""The raw data and the pretrained weights that experiments need, and getting them.

A launch gets them before Snakemake chooses its jobs. What cannot be had then goes into
`plan.unavailable`, which leaves its experiments out. That is never stored with the results, so
the next launch tries again.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from sfp.core.errors import UserError
from sfp.core.files import record_in
from sfp.data.sources import fetch as sources
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import source_of_sample
from sfp.store.damage import is_damaged
from sfp.store.freshness import is_finished
from sfp.store.weights import is_stale, weights_file


@dataclass(frozen=True)
class Supply:
    """A source of raw data by its name, or pretrained weights by their key."""

    kind: Literal["source", "weights"]
    name: str

    def file(self, results: Path) -> Path:
        """Return the file that exists once it has been got."""
        if self.kind == "source":
            return results / "raw" / f"{self.name}.json"
        return weights_file(self.name, results)


def data_folders(plan: Plan, study: str, experiment: str) -> list[str]:
    """List the datasets that an experiment trains on, and those that a rehearsal samples."""
    folders = {plan.data_of(study, experiment)}
    for seed in plan.experiment(study, experiment).seeds:
        folders.add(plan.data_of(study, experiment, seed))
    sampled = set(map(source_of_sample, folders))
    return sorted(folders | sampled)


def lacking_sources(plan: Plan, study: str, experiment: str) -> list[Supply]:
    """List the sources that must be fetched before an experiment's datasets can be built."""
    lacking = []
    for folder in data_folders(plan, study, experiment):
        recipe = plan.recipes().get(folder)
        dataset = plan.results / "data" / folder
        if recipe is None:  # a rule of the user's makes it
            continue
        if dataset.exists() and not is_damaged(dataset):
            continue
        for name in recipe.sources:
            source = Supply("source", name)
            if not _is_fetched(source, plan.results):
                lacking.append(source)
    return lacking


def lacking_weights(plan: Plan, study: str, experiment: str) -> list[Supply]:
    """List the weights of an experiment that are out of date, or are absent and still needed."""
    lacking = []
    for key in plan.weights_of(study, experiment):
        file = weights_file(key, plan.results)
        if file.exists():
            is_lacking = is_stale(file, plan.config.data_path)
        else:
            runs = plan.runs(study, [experiment]).values()
            is_lacking = not all(is_finished(run, plan.results) for run in runs)
        if is_lacking:
            lacking.append(Supply("weights", key))
    return lacking


def lacking_supplies(plan: Plan, study: str, experiments: Iterable[str]) -> list[Supply]:
    """List all that must be got before these experiments can train."""
    lacking = []
    for name in plan.trained(study, experiments):
        lacking += lacking_sources(plan, study, name)
        lacking += lacking_weights(plan, study, name)
    return list(dict.fromkeys(lacking))


def forbidden_note(plan: Plan, lacking: Iterable[Supply]) -> str:
    """Name those that a launch could not get because downloads are off, or return ""."""
    if plan.config.download:
        return ""
    names = [supply.name for supply in lacking if not _is_at_hand(plan, supply)]
    if not names:
        return ""
    return (
        f"download is false, and data_dir lacks {', '.join(names)}. A launch will leave out the "
        "experiments that need those."
    )


def try_to_get(plan: Plan, supply: Supply) -> bool:
    """Get a supply, or say why it cannot be had. Return whether it is here now."""
    data_dir = data_dir_for(plan, supply.name)
    if supply.kind == "source":
        _check_data_dir(data_dir)  # a mistake in the config is an error, not a gap in the data
    # Snakemake has not locked the project yet, and another launch may be fetching the same.
    lock = FileLock(plan.results / "jobs" / "supplies" / f"{supply.name}.lock")
    try:
        with lock:
            if supply.kind == "source":
                fetch_source(plan, supply.name, data_dir)
            else:
                fetch_weights(plan, supply.name, supply.file(plan.results))
    except UserError as error:
        warning = f"warning: {supply.name} cannot be had, so what needs it is left out: {error}"
        print(warning, file=sys.stderr)
        return False
    return True


def data_dir_for(plan: Plan, source: str) -> str:
    """Return the folder to look for a source in, or "".

    Without the setting, the folder of last time stands: leaving it off must not start a download.
    """
    if plan.config.data_path:
        return str(plan.config.data_path.resolve())
    record = record_in(Supply("source", source).file(plan.results))
    return str(record.get("data_dir", ""))


def fetch_source(plan: Plan, source: str, data_dir: str) -> None:
    """Find a source in `data_dir`, download what is not there, and record where it lies."""
    _check_data_dir(data_dir)
    sources.fetch(
        source,
        Path(data_dir) if data_dir else None,
        plan.results,
        may_download=plan.config.download,
        addresses=plan.config.sources.get(source),
    )


def fetch_weights(plan: Plan, key: str, file: Path) -> None:
    """Write pretrained weights to `file`, from the user's own copy or else from the hub."""
    from sfp.training.runner import get_weights

    get_weights(plan.files.origin(key), file, plan.config.data_path, plan.config.download)


def _check_data_dir(data_dir: str) -> None:
    if data_dir and not Path(data_dir).exists():
        raise UserError(f"data_dir {data_dir} does not exist. Correct it, or leave it out.")


def _is_fetched(source: Supply, results: Path) -> bool:
    """Say whether a source was fetched, and still lies where it was found."""
    record = record_in(source.file(results))
    if not record:
        return False
    return all(Path(path).exists() for path in record["containers"])


def _is_at_hand(plan: Plan, supply: Supply) -> bool:
    """Say whether a supply can be had without a download."""
    data_dir = plan.config.data_path
    if supply.kind == "source":
        return sources.is_complete(supply.name, data_dir, plan.results)
    is_users_file = plan.files.origin(supply.name) != supply.name
    return is_users_file or sources.has_weights(supply.name, data_dir, plan.results)
