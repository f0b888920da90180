"""The device and precision that a run uses."""

import os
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
from sfp.training.gpus import ask_driver, gpu_was_allotted, visible_gpus

DRIVERS = {"12": 525, "13": 580}  # the oldest for each major version of CUDA
GET_STARTED = "with the command from PyTorch's Get Started page"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def detect(cls, precision: str = "auto") -> Self:
        if not torch.cuda.is_available():
            return cls.cpu(precision)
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
        problem = gpu_problem()
        if not problem:
            return cls.detect(precision)
        if not allow_cpu:
            raise UserError(f"{problem} Or set cluster.allow_cpu to true, to train on the CPU.")
        print(f"warning: {problem} Training on the CPU.", file=sys.stderr)
        return cls.cpu(precision)

    @classmethod
    def cpu(cls, precision: str) -> Self:
        return cls(torch.device("cpu"), precision == "auto" and _cpu_has_bf16())

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(0) if self.device.type == "cuda" else cpu_name()


def gpu_problem() -> str | None:
    """Why a GPU that is there cannot be used, and which build of torch would do."""
    build = f"torch {torch.__version__}"
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        if torch.version.hip or has_kernels(torch.cuda.get_arch_list(), major, minor):
            return None
        wanted = "12.6 (cu126)" if major < 8 else "12.8 or later"
        return (
            f"{build} has no kernels for the {torch.cuda.get_device_name()} (sm_{major}{minor}). "
            f"Install torch and torchvision built for CUDA {wanted}, {GET_STARTED}."
        )
    # A CPU-only build on a machine with a GPU is the user's choice, unless Slurm was asked for one.
    if not gpu_was_allotted() and not (
        torch.version.cuda and visible_gpus() and ask_driver("uuid")
    ):
        return None
    place = "Slurm allotted this job" if gpu_was_allotted() else "This machine has"
    driver = next(iter(ask_driver("driver_version")), "")
    if not torch.version.cuda:
        fix = f"{build} is for CPUs only. Install a CUDA build, {GET_STARTED}"
    elif driver and int(driver.split(".")[0]) < DRIVERS.get(torch.version.cuda.split(".")[0], 0):
        fix = (
            f"{build} is for CUDA {torch.version.cuda}, which is too new for driver {driver}. "
            "Install torch and torchvision built for CUDA 12.6 (cu126; driver 525 or later), "
            + GET_STARTED
        )
    else:
        fix = "Check nvidia-smi there, and install a build of torch that suits its driver"
    return f"{place} a GPU, but torch finds none. {fix}."


def has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Binaries run on later GPUs of their own generation, and PTX on any later one."""
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)\w?", name) for name in architectures]
    return any(
        (int(found[2]), int(found[3])) <= (major, minor)
        and (found[1] == "compute" or int(found[2]) == major)
        for found in built
        if found
    )


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.+)", _cpu_info())
    return found[1] if found else platform.processor() or platform.machine()


def _cpu_has_bf16() -> bool:
    """Emulated bf16 is several times slower than fp32, so only native support counts."""
    return re.search(r"\b(avx512_bf16|amx_bf16)\b", _cpu_info()) is not None


@cache
def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
