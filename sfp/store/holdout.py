"""Which images leave training when a domain is held out, because they would give its test away.

Planning asks this for every run, so the file imports neither NumPy nor pandas.
"""

import csv
import json
from functools import lru_cache
from pathlib import Path

from sfp.core.files import stamp

# The columns of files.csv whose equal cells tie images together.
TIES = ("subject", "picture")


def withheld_rows(dataset: Path, env: str | None) -> tuple[int, ...]:
    """Return the training and validation rows of other domains that are tied to the domain `env`.

    Such a row shows one of that domain's subjects, or is a copy of one of its images. Most
    datasets have none.
    """
    files_stamp = stamp(dataset / "files.csv")
    if env is None or files_stamp is None:
        return ()
    return _withheld_rows(dataset, env, files_stamp)


@lru_cache(maxsize=64)
def _withheld_rows(dataset: Path, env: str, _files_stamp: str) -> tuple[int, ...]:
    """Read the answer from the dataset's files. The stamp only keeps the cache current."""
    ties = _read_ties(dataset / "files.csv")
    envs = json.loads((dataset / "meta.json").read_bytes()).get("envs", [])
    if not ties or env not in envs:
        return ()
    with (dataset / "index.csv").open(newline="", encoding="utf-8") as file:
        rows = [(row["env"], row["split"]) for row in csv.DictReader(file)]

    held_out = str(envs.index(env))
    tested: set[tuple[str, str]] = set()
    for (row_env, _), row_ties in zip(rows, ties, strict=False):
        if row_env == held_out:
            tested.update(row_ties)

    withheld = []
    for number, ((row_env, split), row_ties) in enumerate(zip(rows, ties, strict=False)):
        is_seen_in_training = row_env != held_out and split != "test"
        if is_seen_in_training and not tested.isdisjoint(row_ties):
            withheld.append(number)
    return tuple(withheld)


def _read_ties(path: Path) -> list[list[tuple[str, str]]]:
    """Return each row's ties as (column, cell), or no rows if the file has no such column."""
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        reader = csv.DictReader(file)
        columns = [name for name in reader.fieldnames or () if name in TIES]
        if not columns:
            return []
        return [[(name, row[name]) for name in columns] for row in reader]
