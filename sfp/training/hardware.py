"""The device and precision that a run uses."""

import os
import platform
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from sfp.core.errors import UserError
from sfp.training.gpus import gpu_was_allotted


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, precision: str = "auto") -> Self:
        if not torch.cuda.is_available():
            return cls(torch.device("cpu"), precision == "auto" and _cpu_has_bf16())
        # Same seed, same weights: cuDNN must not pick its algorithms by timing them.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = precision == "auto"
        torch.backends.cuda.matmul.allow_tf32 = precision == "auto"
        bf16 = precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(torch.device("cuda", 0), bf16)

    @classmethod
    def for_job(cls, precision: str, threads: int | None, allow_cpu: bool) -> Self:
        if threads:
            torch.set_num_threads(threads)
        hardware = cls.detect(precision)
        if hardware.device.type == "cpu" and gpu_was_allotted() and not allow_cpu:
            raise UserError(
                "Slurm allotted this job a GPU, but torch finds none. Install a CUDA build of "
                "torch that suits the node's driver, or set cluster.allow_cpu to true."
            )
        return hardware

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(0) if self.device.type == "cuda" else cpu_name()


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.+)", _cpu_info())
    return found[1] if found else platform.processor() or platform.machine()


def _cpu_has_bf16() -> bool:
    """Emulated bf16 is several times slower than fp32, so only native support counts."""
    return re.search(r"\b(avx512_bf16|amx_bf16)\b", _cpu_info()) is not None


def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
