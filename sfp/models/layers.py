"""torch's layers, with detours round its slow CPU kernels for channels-last maps."""

import torch
from torch import Tensor, nn

VECTOR_BYTES = 32  # these kernels use AVX2, even where the CPU has AVX-512
LARGE_MAP = 1024  # pixels; from here on torch's GroupNorm takes all groups at once


def is_channels_last_on_cpu(x: Tensor) -> bool:
    """Never under `compile` or `export`, which do better with the plain operations."""
    if torch.compiler.is_compiling() or x.dim() != 4 or not x.is_cpu:
        return False
    return x.is_contiguous(memory_format=torch.channels_last)


class GroupNorm(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.bfloat16 and is_channels_last_on_cpu(x) and self._is_slow_on(x):
            return super().forward(x.contiguous()).contiguous(memory_format=torch.channels_last)
        return super().forward(x)

    def _is_slow_on(self, x: Tensor) -> bool:
        """Groups that fill no vector cost more than two transposes do."""
        group_bytes = self.num_channels // self.num_groups * x.element_size()
        return group_bytes < VECTOR_BYTES and x.shape[2:].numel() < LARGE_MAP


class GlobalPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if is_channels_last_on_cpu(x):  # so that the gradient comes back channels-last too
            return x.permute(0, 2, 3, 1).mean((1, 2))[..., None, None]
        return x.mean((2, 3), keepdim=True)
