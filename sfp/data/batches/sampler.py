"""Which rows make each batch: a function of the seed and the step alone, so a run can resume."""

from collections.abc import Iterator, Sequence

import numpy as np

CHUNK = 2**16  # rows drawn at a time


def batch_chunks(
    pools: Sequence[np.ndarray], size: int, seed: int, start: int, stop: int
) -> Iterator[np.ndarray]:
    """Arrays of steps x size rows. Pools take turns, each going through its rows in new orders."""
    steps = max(1, CHUNK // size)
    for first in range(start, stop, steps):
        slots = range(first * size, min(first + steps, stop) * size)
        rows = np.empty(len(slots), np.int64)
        for number, pool in enumerate(pools):
            offset = (number - slots.start) % len(pools)
            turns = rows[offset :: len(pools)]
            turns[:] = _stream(
                pool, [seed, number], (slots.start + offset) // len(pools), len(turns)
            )
        yield rows.reshape(-1, size)


def _stream(pool: np.ndarray, key: list[int], start: int, count: int) -> np.ndarray:
    """Part of an endless series of shuffles. A small pool is shuffled many times at once."""
    passes = max(1, 1024 // len(pool))
    block = passes * len(pool)
    orders = [
        np.random.RandomState([*key, number]).rand(passes, len(pool)).argsort(1).ravel()
        for number in range(start // block, (start + count) // block + 1)
    ]
    return np.asarray(pool[np.concatenate(orders)[start % block :][:count]])
