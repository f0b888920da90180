"""`sfp clean`: the runs, features and datasets that no study uses."""

import csv
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.errors import UserError
from sfp.core.files import read_json
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import SAMPLE
from sfp.planning.status import is_locked
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, run_folder
from sfp.store.migrations import read_spec
from sfp.store.sources import has_whole_source

# The hyphen keeps out the folders of a study that is called features.
CANDIDATES = ("runs/[!.]*", "features/[!.]*-*", "data/[!.]*")


def clean(plans: Sequence[Plan], results: Path, delete: bool) -> str:
    """List what is unused, delete it if told to, and return the report."""
    if delete and any(Path(".snakemake/locks").glob("*")):
        raise UserError(
            "Snakemake is running here, so nothing is deleted. "
            "If it was killed, run: snakemake --unlock"
        )
    lines = []
    freed = []
    for folder, reason_to_keep in unused(plans, results).items():
        megabytes = _megabytes_in(folder)
        line = f"{megabytes:10.1f} MB  {folder}"
        if delete and not reason_to_keep and not _remove(folder):
            reason_to_keep = "it is in use"
        if reason_to_keep:
            lines.append(f"{line}  kept: {reason_to_keep}")
        else:
            lines.append(line)
            freed.append(megabytes)

    total = f"{len(freed)} folders, {sum(freed):.1f} MB"
    if delete:
        lines.append(f"Deleted {total}.")
    elif freed:
        lines.append(f"No study uses {total}. To delete them: sfp clean --delete")
    else:
        lines.append("Nothing to delete.")
    return "\n".join(lines)


def unused(plans: Sequence[Plan], results: Path) -> dict[Path, str | None]:
    """Return each folder that no study uses, with any reason to keep it all the same."""
    used = _used_folders(plans, results)
    recipes = {folder: recipe for plan in plans for folder, recipe in plan.recipes().items()}
    linked = _linked_folders(results.parent)
    reasons = {}
    for pattern in CANDIDATES:
        for folder in sorted(results.glob(pattern)):
            if folder.is_dir() and folder not in used:
                reasons[folder] = _reason_to_keep(folder, recipes, linked, results)
    return reasons


# What is used


def _used_folders(plans: Sequence[Plan], results: Path) -> set[Path]:
    """Return the folders of every run that is planned, reported or training, and what it reads."""
    runs = list(_runs_of_unfinished_launches(results))
    distinct = {plan.config.model_dump_json(): plan for plan in plans}  # planning takes seconds
    for plan in distinct.values():
        for study in plan.config.studies.keys() - plan.broken:
            runs += plan.runs(study).values()

    training = [folder for folder in results.glob("runs/*") if is_locked(folder)]
    used = {*training, *_reported_runs(results)}
    for folder in used:
        runs += _stages_of(folder)
    for run in runs:
        used.add(run_folder(run, results))
        used.add(results / "data" / run.data)
        used.add(features_folder(run, results))
    return used


def _reported_runs(results: Path) -> Iterator[Path]:
    """Yield the runs behind any study's results, whichever config file launched it."""
    for table in results.glob("*/experiments/*/runs.csv"):
        with table.open(encoding="utf-8", newline="") as file:
            rows = csv.DictReader(file)
            if "run" not in (rows.fieldnames or ()):
                raise UserError(
                    f"{table} is damaged, so the runs that it needs are unknown. Run its study "
                    "again, or delete its folder."
                )
            yield from (results / "runs" / row["run"] for row in rows if row["run"])


def _runs_of_unfinished_launches(results: Path) -> Iterator[RunSpec]:
    """Yield the runs of experiments that were checked for a launch, and not collected since.

    Only the configs that launches froze know those, so whatever any of them plans is kept.
    """
    unfinished = [check for check in results.glob("*/checks/*") if not _is_collected(check)]
    if not unfinished:
        return
    for frozen in results.glob("jobs/plan-*.json"):
        with suppress(UserError, ValueError):  # its settings are those of an earlier version
            plan = Plan.thaw(frozen)
            for check in unfinished:
                study = check.parent.parent.name
                if study in plan.config.studies and check.name in plan.study(study).experiments:
                    yield from plan.runs(study, [check.name]).values()


def _is_collected(check: Path) -> bool:
    table = check.parent.parent / "experiments" / check.name / "runs.csv"
    return table.exists() and table.stat().st_mtime >= check.stat().st_mtime


def _stages_of(folder: Path) -> list[RunSpec]:
    """Return the run in a folder and its earlier stages, if it has started."""
    return read_spec(folder).lineage() if (folder / "spec.json").exists() else []


# What is kept although it is unused


def _linked_folders(project: Path) -> set[Path]:
    """Return all that the project's links point to or into. Its hidden folders are not searched."""
    linked: set[Path] = set()
    for parent, folders, files in os.walk(project):
        for name in [*folders, *files]:
            path = Path(parent, name)
            if path.is_symlink():
                target = path.resolve()
                linked.update([target, *target.parents])
        folders[:] = [name for name in folders if not name.startswith(".")]
    return linked


def _reason_to_keep(
    folder: Path, recipes: dict[str, Recipe], linked: set[Path], results: Path
) -> str | None:
    if folder.is_symlink():
        return "it is a link"
    if not folder.resolve().is_relative_to(results.parent.resolve()):
        return "it lies outside the project, where another may use it"
    if folder.resolve() in linked:
        return "a link points to it"
    if is_locked(folder):
        return "it is in use"
    is_dataset = folder.parent.name == "data" and not folder.name.startswith(SAMPLE)
    if is_dataset and not _can_be_rebuilt(folder, recipes.get(folder.name), results):
        return "its source is gone, changed or unknown"
    return None


def _can_be_rebuilt(dataset: Path, recipe: Recipe | None, results: Path) -> bool:
    if recipe is None:
        return has_whole_source(dataset)
    for source in recipe.sources:
        record = results / "raw" / f"{source}.json"
        if not record.exists():
            return False
        if not all(Path(path).exists() for path in read_json(record)["containers"]):
            return False
    return True


def _megabytes_in(folder: Path) -> float:
    files = filter(Path.is_file, folder.rglob("*"))
    return sum(file.stat().st_size for file in files) / 1e6


def _remove(folder: Path) -> bool:
    """Delete a folder, and return False instead if a job has taken it meanwhile."""
    try:
        with FileLock(folder / "lock", blocking=False):
            (folder / "provenance.json").unlink(missing_ok=True)  # so that no half looks finished
            shutil.rmtree(folder, ignore_errors=True)
    except Timeout:
        return False
    return True
