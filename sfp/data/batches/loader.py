"""uint8 images, or features, on the device: resident if they fit, else streamed from disk."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

RESIDENT_ON_CPU = 2**30  # bytes; past this the page cache does better than a private copy
RESIDENT_SHARE_OF_GPU = 0.1  # of its free memory: a ResNet-50 needs the rest of 16 GiB


class Loader:
    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self.images, self.device = images, device
        self.resident: Tensor | None = None
        if images.ndim == 2:
            self.resident = torch.from_numpy(images).to(device)
        elif images.nbytes <= _room(device):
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


def _room(device: torch.device) -> float:
    if device.type == "cuda":
        return RESIDENT_SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]
    return RESIDENT_ON_CPU
