"""Keep a dataset through its own rebuild.

Snakemake deletes a rule's output before it runs the rule, and a packed dataset may be the only
copy. So it is set aside first, and put back if no new one appears. Beside each dataset of the
user's lies a digest of the rule that made it, which goes wherever the dataset goes.
"""

import shutil
from collections.abc import Collection
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.files import write_atomic


def is_whole(dataset: Path) -> bool:
    """Say whether a dataset was written to its end. Its meta.json comes last."""
    return (dataset / "meta.json").exists()


def made_by_another_rule(dataset: Path, rule_digest: str) -> bool:
    """Say whether a dataset is known to come from a rule with another digest."""
    record = _rule_file(dataset)
    return record.exists() and record.read_bytes() != rule_digest.encode()


def set_aside(dataset: Path, rule_digest: str | None) -> None:
    """Move a dataset out of Snakemake's way, and record the user's rule that will rebuild it."""
    _lock(dataset.parent).acquire()
    if is_whole(dataset):
        _replace(_kept_folder(dataset), by=dataset)
    if rule_digest:
        write_atomic(_rule_file(dataset), rule_digest)


def any_set_aside(data: Path) -> bool:
    """Say whether any dataset in `data` is set aside."""
    return any(data.glob(".*.kept"))


def settle(data: Path, in_progress: Collection[Path] = ()) -> list[Path]:
    """Put back each dataset whose rebuild did not finish, and return those.

    Args:
        data: The folder of datasets.
        in_progress: What jobs in a cluster's queue will make. Such a job deletes its output when
            it starts, so its dataset stays aside.
    """
    try:
        _lock(data).acquire(blocking=False)
    except Timeout:  # that rebuild is still going on
        return []
    restored = []
    for kept in list(data.glob(".*.kept")):
        dataset = data / kept.name.removeprefix(".").removesuffix(".kept")
        if dataset in in_progress:
            continue
        if is_whole(dataset):
            _discard(kept)
        else:
            _replace(dataset, by=kept)
            restored.append(dataset)
    _lock(data).release(force=True)
    return restored


@cache
def _lock(data: Path) -> FileLock:
    """Return the lock that a launch holds while datasets are aside, so that no other moves them."""
    return FileLock(data / ".rebuild.lock", thread_local=False)


def _kept_folder(dataset: Path) -> Path:
    return dataset.with_name(f".{dataset.name}.kept")


def _rule_file(dataset: Path) -> Path:
    return dataset.with_name(f".{dataset.name.removeprefix('.')}.rule")


def _replace(dataset: Path, by: Path) -> None:
    """Move a dataset and the digest of its rule into the place of another."""
    _discard(dataset)
    by.rename(dataset)
    if _rule_file(by).exists():
        _rule_file(by).rename(_rule_file(dataset))


def _discard(dataset: Path) -> None:
    shutil.rmtree(dataset, ignore_errors=True)
    _rule_file(dataset).unlink(missing_ok=True)
