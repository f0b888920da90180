"""Keep a dataset through its own rebuild. Snakemake deletes a rule's output before it runs it,
and a packed dataset may be the only copy.

Beside each dataset of the user's is a digest of the rule that made it.
"""

import shutil
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.files import write_atomic


@cache
def _lock(data: Path) -> FileLock:
    """Held from the first dataset that is set aside, so that no other process puts it back."""
    return FileLock(data / ".rebuild.lock", thread_local=False)


def _kept(dataset: Path) -> Path:
    return dataset.with_name(f".{dataset.name}.kept")


def _rule(dataset: Path) -> Path:
    return dataset.with_name(f".{dataset.name.lstrip('.')}.rule")


def is_whole(dataset: Path) -> bool:
    return (dataset / "meta.json").exists()


def made_by_another_rule(dataset: Path, rule: str) -> bool:
    return _rule(dataset).exists() and _rule(dataset).read_bytes() != rule.encode()


def set_aside(dataset: Path, rule: str | None) -> None:
    """Before a rebuild, by the rule with this digest."""
    _lock(dataset.parent).acquire()
    if is_whole(dataset):
        _discard(_kept(dataset))
        dataset.rename(_kept(dataset))
        if _rule(dataset).exists():
            _rule(dataset).rename(_rule(_kept(dataset)))
    if rule:
        write_atomic(_rule(dataset), rule)


def settle(data: Path) -> list[Path]:
    """Put back each dataset whose rebuild did not finish, and return those."""
    if not any(data.glob(".*.kept")):
        return []
    try:
        _lock(data).acquire(blocking=False)
    except Timeout:  # that rebuild is still going on
        return []
    restored = []
    for kept in data.glob(".*.kept"):
        dataset = kept.with_name(kept.name[1:].removesuffix(".kept"))
        if is_whole(dataset):
            _discard(kept)
            continue
        _discard(dataset)
        kept.rename(dataset)
        if _rule(kept).exists():
            _rule(kept).rename(_rule(dataset))
        restored.append(dataset)
    _lock(data).release(force=True)
    return restored


def _discard(dataset: Path) -> None:
    shutil.rmtree(dataset, ignore_errors=True)
    _rule(dataset).unlink(missing_ok=True)
