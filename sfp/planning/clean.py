"""`sfp clean`: the runs, features and datasets that no study uses."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.errors import UserError
from sfp.core.files import read_json
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import SAMPLE
from sfp.planning.status import is_locked
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_whole_source


def unused(plans: Sequence[Plan], results: Path) -> dict[Path, str]:
    """Each folder, with any reason to keep it all the same."""
    studies = [(plan, name) for plan in plans for name in plan.config.studies.keys() - plan.broken]
    runs = [run for plan, study in studies for run in plan.runs(study).values()]
    for folder in filter(is_locked, results.glob("runs/*")):  # such as one of train_spec's
        if (folder / "spec.json").exists():
            runs += RunSpec(**read_json(folder / "spec.json")["spec"]).lineage()
    used = {results / "runs" / run.name for run in runs}
    used |= {results / "data" / run.data for run in runs}
    used |= {features_folder(run, results) for run in runs}
    kinds = ("runs/[!.]*", "features/[!.]*-*", "data/[!.]*")  # a study may be called features
    found = [path for kind in kinds for path in sorted(results.glob(kind))]
    recipes = {folder: each for plan in plans for folder, each in plan.recipes().items()}
    linked = {each for target in _link_targets(results) for each in (target, *target.parents)}
    folders = [path for path in found if path.is_dir() and path not in used]
    return {path: _reason_to_keep(path, recipes, linked, results) for path in folders}


def _link_targets(results: Path) -> Iterator[Path]:
    """Of the project's links, outside its hidden folders."""
    for folder, folders, files in os.walk(results.parent):
        paths = (Path(folder, name) for name in [*folders, *files])
        yield from [path.resolve() for path in paths if path.is_symlink()]
        folders[:] = [name for name in folders if not name.startswith(".")]


def _reason_to_keep(
    folder: Path, recipes: dict[str, Recipe], linked: set[Path], results: Path
) -> str:
    if folder.is_symlink():
        return "it is a link"
    if not folder.resolve().is_relative_to(results.parent.resolve()):
        return "it lies outside the project, where another may use it"
    if folder.resolve() in linked:
        return "a link points to it"
    if folder.parent.name != "data" or folder.name.startswith(SAMPLE):
        return "it is in use" if is_locked(folder) else ""
    if recipe := recipes.get(folder.name):
        records = [results / "raw" / f"{source}.json" for source in recipe.sources]
        rebuildable = all(
            record.exists() and all(Path(path).exists() for path in read_json(record)["containers"])
            for record in records
        )
    else:
        rebuildable = has_whole_source(folder)
    return "" if rebuildable else "its source is gone, changed or unknown"


def clean(plans: Sequence[Plan], results: Path, delete: bool) -> str:
    """Whatever any of the plans needs is kept."""
    if delete and any(Path(".snakemake/locks").glob("*")):
        raise UserError(
            "Snakemake is running here, so nothing is deleted. "
            "If it was killed, run: snakemake --unlock"
        )
    lines, freed = [], []
    for folder, reason in unused(plans, results).items():
        megabytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        lines.append(f"{megabytes:10.1f} MB  {folder}" + (reason and f"  kept: {reason}"))
        if not reason and (not delete or _remove(folder)):
            freed.append(megabytes)
    total = f"{len(freed)} folders, {sum(freed):.1f} MB"
    advice = (
        f"No study uses {total}. To delete them: sfp clean --delete\nStudies in other config files "
        "count only if you name those with --configfile."
    )
    ending = f"Deleted {total}." if delete else advice if freed else "Nothing to delete."
    return "\n".join([*lines, ending])


def _remove(folder: Path) -> bool:
    try:
        with FileLock(folder / "lock", blocking=False):
            (folder / "provenance.json").unlink(missing_ok=True)  # so that no half looks finished
            shutil.rmtree(folder, ignore_errors=True)
    except Timeout:
        return False
    return True
