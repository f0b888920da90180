"""Whether a stored dataset is still whole, found out without opening it where possible."""

from functools import partial
from pathlib import Path

from sfp.core.errors import UserError
from sfp.core.files import is_intact, record_in
from sfp.store.layout import DATASET_FILES


def is_damaged(dataset: Path) -> bool:
    """Say whether a dataset's folder, which exists, must be made again."""
    meta = record_in(dataset / "meta.json")
    if "format" not in meta:
        return True
    if meta["format"] != 1:  # a newer one is refused when it is opened, and never replaced
        return False
    return not is_intact(dataset, DATASET_FILES, meta["digest"], partial(_digest_of, dataset))


def _digest_of(dataset: Path) -> str:
    """Open a dataset, which checks its files, and return its digest or else nothing."""
    from sfp.store.datasets import load_dataset  # it needs pandas, which planning seldom does

    try:
        return load_dataset(dataset).meta.digest
    except UserError:
        return ""
