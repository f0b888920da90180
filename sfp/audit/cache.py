"""The cache of image features, which drops what was used longest ago once it is full.

Its layout is `MAKER/BATCH/`, where MAKER is a digest of how the features were computed, and BATCH
holds the rows that one command added.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from sfp.core.files import digest
from sfp.training.features import save_rows, stored_rows

MOST_BYTES = 2 * 10**9  # three audits of the largest size
LEAST_CHARGE = 10**6  # bytes for a batch, which bounds their number and so the time of a look-up


def fetch(maker: Path, keys: set[str]) -> dict[str, np.ndarray]:
    """Return the stored features of these images, by key, and mark their batches as used."""
    for listing in maker.glob("*/rows.txt"):
        with suppress(OSError, ValueError):  # damaged, or just dropped by another command
            listed_keys = listing.read_text().split()
            if not keys.isdisjoint(listed_keys):
                os.utime(listing.parent)
    return stored_rows(maker, keys)


def store(maker: Path, features: dict[str, np.ndarray]) -> None:
    """Add a batch of features, and drop older batches until the cache is within its bound."""
    keys = list(features)
    newest = maker / digest(keys)
    save_rows(newest, keys, features)

    used = 0
    for batch, size in _batches_by_use(maker.parent):
        used += max(size, LEAST_CHARGE)
        if used > MOST_BYTES and batch != newest:
            shutil.rmtree(batch, ignore_errors=True)


def _batches_by_use(cache: Path) -> list[tuple[Path, int]]:
    """List each batch with its size in bytes, the most recently used first."""
    found = []
    for batch in cache.glob("*/*"):
        with suppress(OSError):  # another command has just dropped it
            size = sum(file.stat().st_size for file in batch.iterdir())
            last_used = batch.stat().st_mtime_ns
            found.append((last_used, batch, size))
    found.sort(reverse=True)
    return [(batch, size) for _, batch, size in found]
