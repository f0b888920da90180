"""The device and precision that a run uses."""

import platform
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch

from sfp.core.errors import UserError
from sfp.devices import cuda

RESIDENT_ON_CPU = 2**30  # bytes; past this the page cache does better than a private copy
RESIDENT_SHARE_OF_GPU = 0.1  # of its free memory: a ResNet-50 needs the rest of 16 GiB


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, precision: str = "auto", threads: int = 0, allow_cpu: bool = True) -> Self:
        """A GPU that is there but cannot be used is a warning, or without `allow_cpu` an error."""
        if threads:
            torch.set_num_threads(threads)
        if (problem := cuda.gpu_problem()) and not allow_cpu:
            raise UserError(f"{problem} Or set cluster.allow_cpu to true, to train on the CPU.")
        if problem:
            print(f"warning: {problem} Using the CPU.", file=sys.stderr)
        if problem or not cuda.is_usable():
            return cls.cpu(precision)
        return cls(torch.device("cuda", 0), cuda.prepare(precision))

    @classmethod
    def cpu(cls, precision: str) -> Self:
        """Emulated bf16 is several times slower than fp32, so only native support counts."""
        has_bf16 = re.search(r"\b(avx512_bf16|amx_bf16)\b", _cpu_info()) is not None
        return cls(torch.device("cpu"), precision == "auto" and has_bf16)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()

    @property
    def name(self) -> str:
        return {"cuda": cuda.name, "cpu": cpu_name}.get(self.device.type, self.device.__str__)()

    def room_for_data(self) -> float:
        """In bytes. A larger dataset is streamed from the disk."""
        is_gpu = self.device.type == "cuda"
        return RESIDENT_SHARE_OF_GPU * cuda.free_bytes() if is_gpu else RESIDENT_ON_CPU


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.+)", _cpu_info())
    return found[1] if found else platform.processor() or platform.machine()


@cache
def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
