"""The device and precision that a run uses."""

import platform
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import torch

from sfp.core.errors import MAY_PASS, UserError
from sfp.devices import cuda, gpus

RESIDENT_ON_CPU = 2**30  # bytes; past this the page cache does better than a private copy
RESIDENT_SHARE_OF_GPU = 0.1  # of its free memory: a ResNet-50 needs the rest of 16 GiB


@dataclass(frozen=True)
class Hardware:
    """A device, and whether to compute in bf16 on it."""

    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, precision: str = "auto", threads: int = 0, allow_cpu: bool = True) -> Self:
        """Return the GPU if there is one, and otherwise the CPU.

        A GPU that is there but cannot be used is a warning, or without `allow_cpu` an error.
        """
        if threads:
            torch.set_num_threads(threads)
        problem = cuda.gpu_problem()
        if problem and not allow_cpu:
            message = f"{problem} Or set cluster.allow_cpu to true, to train on the CPU."
            if gpus.gpu_was_allotted() and torch.version.cuda:
                message += f" {MAY_PASS}, if only this node is at fault."
            raise UserError(message)
        if problem:
            print(f"warning: {problem} Using the CPU.", file=sys.stderr)
        if problem or not cuda.is_usable():
            return cls.cpu(precision)
        return cls(torch.device("cuda", 0), bf16=cuda.prepare(precision))

    @classmethod
    def cpu(cls, precision: str) -> Self:
        """Return the CPU. Emulated bf16 is slower than fp32, so only native support counts."""
        has_bf16 = re.search(r"\b(avx512_bf16|amx_bf16)\b", _cpu_info()) is not None
        return cls(torch.device("cpu"), bf16=precision == "auto" and has_bf16)

    @property
    def name(self) -> str:
        """The make and model of the device."""
        if self.device.type == "cuda":
            return cuda.name()
        if self.device.type == "cpu":
            return cpu_name()
        return str(self.device)

    def autocast(self) -> AbstractContextManager[object]:
        """Return the context in which a forward pass has this precision."""
        if self.bf16:
            return torch.autocast(self.device.type, torch.bfloat16)
        return nullcontext()

    def room_for_data(self) -> float:
        """Return the bytes of images to keep on the device. A larger dataset is streamed."""
        if self.device.type == "cuda":
            return RESIDENT_SHARE_OF_GPU * cuda.free_bytes()
        return RESIDENT_ON_CPU


def cpu_name() -> str:
    """Return the CPU's model, or its architecture where the system does not tell."""
    model = re.search(r"model name\s*: (.+)", _cpu_info())
    if model:
        return model[1]
    return platform.processor() or platform.machine()


@cache
def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
