"""Batches: which rows make each, and how they reach the device."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import torch
from torch import Tensor

CHUNK = 2**16  # rows drawn at a time
LEAST_SHUFFLED = 1024  # a smaller pool is shuffled several times at once
IMAGES_COPIED = 4096  # to the device at a time

Batch = tuple[Tensor, Tensor]  # the numbers of its rows, and their images or features


def batch_chunks(
    pools: Sequence[np.ndarray],
    size: int,
    seed: int,
    start: int,
    stop: int,
) -> Iterator[np.ndarray]:
    """Yield the rows of the batches from step `start` to step `stop`, as arrays of steps x size.

    The pools take turns to fill the places in the batches, and each goes through its rows in ever
    new orders. A step's rows do not depend on `start`, so a resumed run sees the same batches.
    """
    steps_per_chunk = max(1, CHUNK // size)
    for first_step in range(start, stop, steps_per_chunk):
        steps = min(steps_per_chunk, stop - first_step)
        first_place = first_step * size
        rows = np.empty(steps * size, np.int64)
        for number, pool in enumerate(pools):
            first_turn = (number - first_place) % len(pools)
            turns = rows[first_turn :: len(pools)]
            already_drawn = (first_place + first_turn) // len(pools)
            turns[:] = _shuffles(
                pool,
                key=[seed, number],
                start=already_drawn,
                count=len(turns),
            )
        yield rows.reshape(steps, size)


def _shuffles(pool: np.ndarray, key: list[int], start: int, count: int) -> np.ndarray:
    """Return `count` rows, from place `start` on, of an endless series of shuffles of the pool."""
    passes_per_block = max(1, LEAST_SHUFFLED // len(pool))
    block_length = passes_per_block * len(pool)
    first_block, offset = divmod(start, block_length)
    last_block = (start + count) // block_length

    orders = []
    for block in range(first_block, last_block + 1):
        rng = np.random.RandomState([*key, block])
        draws = rng.rand(passes_per_block, len(pool))
        orders.append(draws.argsort(axis=1).ravel())
    order = np.concatenate(orders)[offset : offset + count]
    return np.asarray(pool[order])


class Loader:
    """Brings batches to a device: from a copy that is kept there, or else from disk.

    Args:
        images: uint8 pixels as N x C x H x W, or features as N x D. Features are always kept.
        device: Where the batches are wanted.
        room: The bytes that a copy of the pixels may take there.
    """

    def __init__(self, images: np.ndarray, device: torch.device, room: float) -> None:
        self.images = images
        self.device = device
        self.resident: Tensor | None = None
        if images.ndim == 2:
            self.resident = torch.from_numpy(images).to(device)
        elif images.nbytes <= room:
            self.resident = self._copy_with_channels_last()

    def batches(self, chunks: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Yield a batch for each line of each chunk of rows."""
        if self.resident is None:
            yield from self._streamed(chain.from_iterable(chunks))
            return
        for chunk in chunks:
            for rows in torch.from_numpy(chunk).to(self.device):
                channels_last = self.resident.index_select(0, rows)
                yield rows, channels_last.movedim(-1, 1)

    def in_order(self, rows: np.ndarray, size: int) -> Iterator[Batch]:
        """Yield these rows once, in batches of `size` and a last one that may be smaller."""
        starts = range(0, len(rows), size)
        chunks = (rows[None, start : start + size] for start in starts)
        return self.batches(chunks)

    def _copy_with_channels_last(self) -> Tensor:
        count, channels, height, width = self.images.shape
        shape = (count, height, width, channels)
        copy = torch.empty(shape, dtype=torch.uint8, device=self.device)
        for start in range(0, count, IMAGES_COPIED):
            part = slice(start, start + IMAGES_COPIED)
            pixels = torch.from_numpy(np.array(self.images[part]))
            copy[part] = pixels.to(self.device).permute(0, 2, 3, 1)
        return copy

    def _streamed(self, batches: Iterator[np.ndarray]) -> Iterator[Batch]:
        """Read each batch from disk while the one before it is being used."""
        with ThreadPoolExecutor(max_workers=1) as reader:
            coming = reader.submit(self._read_next, batches)
            while (batch := coming.result()) is not None:
                coming = reader.submit(self._read_next, batches)
                rows, images = batch
                rows = rows.to(self.device, non_blocking=True)
                images = images.to(self.device, non_blocking=True)
                yield rows, images.contiguous(memory_format=torch.channels_last)

    def _read_next(self, batches: Iterator[np.ndarray]) -> Batch | None:
        numbers = next(batches, None)
        if numbers is None:
            return None
        rows = torch.from_numpy(numbers)
        images = torch.from_numpy(np.asarray(self.images[numbers]))
        if self.device.type == "cuda":
            return rows.pin_memory(), images.pin_memory()
        return rows, images
