"""Batches: which rows make each, and how they reach the device."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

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
            already_drawn = (slots.start + offset) // len(pools)
            turns[:] = _stream(pool, [seed, number], already_drawn, len(turns))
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


class Loader:
    def __init__(self, images: np.ndarray, device: torch.device, room: float) -> None:
        self.images, self.device = images, device
        self.resident: Tensor | None = None
        if images.ndim == 2:
            self.resident = torch.from_numpy(images).to(device)
        elif images.nbytes <= room:
            count, channels, height, width = images.shape
            shape = (count, height, width, channels)  # channels last
            self.resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for start in range(0, count, 4096):
                part = torch.from_numpy(np.array(images[start : start + 4096]))
                self.resident[start : start + 4096] = part.to(device).permute(0, 2, 3, 1)

    def batches(self, chunks: Iterable[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and their images, for each line of each chunk."""
        if self.resident is None:
            yield from self._streamed(rows for chunk in chunks for rows in chunk)
            return
        for chunk in chunks:
            for rows in torch.from_numpy(chunk).to(self.device):
                yield rows, self.resident.index_select(0, rows).movedim(-1, 1)

    def in_order(self, rows: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self.batches(rows[None, start : start + size] for start in range(0, len(rows), size))

    def _streamed(self, batches: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        def read() -> list[Tensor]:
            if (rows := next(batches, None)) is None:
                return []
            parts = [torch.from_numpy(rows), torch.from_numpy(np.asarray(self.images[rows]))]
            return [part.pin_memory() for part in parts] if self.device.type == "cuda" else parts

        with ThreadPoolExecutor(1) as reader:  # reads a batch ahead
            coming = reader.submit(read)
            while parts := coming.result():
                coming = reader.submit(read)
                rows, images = (part.to(self.device, non_blocking=True) for part in parts)
                yield rows, images.contiguous(memory_format=torch.channels_last)
