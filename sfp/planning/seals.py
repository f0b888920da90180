"""The digest of each figure, table and collected result, as its job wrote it.

Snakemake knows what an output was made from, but not whether the file is still whole. Seals also
tell our files from any that the user keeps beside them.
"""

import shutil
from collections.abc import Collection
from pathlib import Path

from sfp.core.files import digest, file_digest, record_in, write_json
from sfp.specs.study import Study

FORMAT = 1


def seal(output: Path, results: Path) -> None:
    """Record the digest of a file or a folder in `results` that a job has just written."""
    record = {"format": FORMAT, "digest": _digest_of(output)}
    write_json(_seal_file(output, results), record)


def sealed_digest(output: Path, results: Path) -> str | None:
    """Return the digest that was recorded for an output, if one was."""
    record = record_in(_seal_file(output, results), FORMAT)
    return record.get("digest")


def is_as_sealed(output: Path, results: Path) -> bool:
    """Say whether an output exists, and is what its job wrote."""
    return output.exists() and sealed_digest(output, results) == _digest_of(output)


def remove_leftovers(study: str, body: Study, results: Path) -> None:
    """Delete the outputs of experiments, figures and tables that a study no longer has.

    No run is deleted, so an experiment that is put back is only collected again.
    """
    folder = results / study
    experiments = body.experiments
    with_shortcuts = [name for name in experiments if experiments[name].shortcut_report]
    leftovers = [
        *_not_named(folder / "experiments", experiments),
        *_not_named(folder / "checks", experiments),
        *_not_named(folder / "shortcuts", with_shortcuts),
    ]
    unknown_views = [
        *_not_named(folder / "figures", body.figures),
        *_not_named(folder / "tables", body.tables),
    ]
    for path in unknown_views:
        if sealed_digest(path, results):  # any other file is the user's
            leftovers.append(path)

    for path in leftovers:
        _remove(path)
        _seal_file(path, results).unlink(missing_ok=True)
    if leftovers:  # what STUDY.partial drew shows them too
        _remove(folder / "partial")


def _not_named(folder: Path, names: Collection[str]) -> list[Path]:
    """List what a folder holds under any other name, whatever its suffixes."""
    others = []
    for path in folder.glob("[!.]*"):
        name, _, _ = path.name.partition(".")
        if name not in names:
            others.append(path)
    return others


def _seal_file(output: Path, results: Path) -> Path:
    place = output.relative_to(results)
    return results / "jobs" / "seals" / f"{place}.json"


def _digest_of(output: Path) -> str:
    """Return the digest of a file, or of a folder's files without the hidden ones."""
    if output.is_file():
        return file_digest(output)
    digests = {}
    for path in output.rglob("[!.]*"):
        if path.is_file():
            name = path.relative_to(output).as_posix()
            digests[name] = file_digest(path)
    return digest(digests, length=64)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
