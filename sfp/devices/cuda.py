"""All that is CUDA's own. The rest of the package runs on a simulated device in the tests."""

import os
import re

import torch
from torch import Tensor

from sfp.devices.gpus import ask_driver, gpu_was_allotted, visible_gpus, was_denied_a_gpu

DRIVERS = {"12": 525, "13": 580}  # the oldest for each major version of CUDA
OLDER_BUILD = (
    "Install torch 2.14.1 and torchvision 0.29.1 in their CUDA 12.6 build (cu126), from PyTorch's "
    "Previous Versions page: later releases have no build for CUDA 12"
)


def is_usable() -> bool:
    return not was_denied_a_gpu() and torch.cuda.is_available()


def prepare(precision: str) -> bool:
    """Set CUDA up for this precision, and return whether to compute in bf16."""
    # cuDNN must not pick its algorithms by timing them.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = precision == "auto"
    torch.backends.cuda.matmul.allow_tf32 = precision == "auto"
    return precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False)


def name() -> str:
    return torch.cuda.get_device_name(0)


def random_state() -> dict[str, Tensor]:
    return {"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}


def restore_random_state(state: dict[str, Tensor]) -> None:
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


def free_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def take_peak_bytes() -> int:
    """The most that this process has held on the GPU since it last asked; 0 without one."""
    if not torch.cuda.is_initialized():
        return 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak


def free_cache() -> None:
    """For whichever process uses the GPU next."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def gpu_problem() -> str | None:
    """Why a GPU that is there cannot be used, and which build of torch would do."""
    build = f"torch {torch.__version__}"
    if is_usable():
        major, minor = torch.cuda.get_device_capability()
        if torch.version.hip or has_kernels(torch.cuda.get_arch_list(), major, minor):
            return None
        fix = OLDER_BUILD if major < 8 else "Install a build for CUDA 12.8 or later"
        return f"{build} has no kernels for the {name()} (sm_{major}{minor}). {fix}."
    # A CPU-only build on a machine with a GPU is the user's choice, unless Slurm was asked for one.
    has_gpu = torch.version.cuda and visible_gpus() and ask_driver("uuid")
    if not gpu_was_allotted() and not has_gpu:
        return None
    place = "Slurm allotted this job" if gpu_was_allotted() else "This machine has"
    driver = next(iter(ask_driver("driver_version")), "")
    if not torch.version.cuda:
        fix = f"{build} is for CPUs only. Install a CUDA build, from PyTorch's Get Started page"
    elif driver and int(driver.split(".")[0]) < DRIVERS.get(torch.version.cuda.split(".")[0], 0):
        fix = (
            f"{build} is for CUDA {torch.version.cuda}, which is too new for driver {driver}. "
            f"{OLDER_BUILD}. That needs driver {DRIVERS['12']} or later"
        )
    else:
        fix = "Check nvidia-smi there, and install a build of torch that suits its driver"
    return f"{place} a GPU, but torch finds none. {fix}."


def has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Binaries run on later GPUs of their own generation, and PTX on any later one."""
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)\w?", each) for each in architectures]
    return any(
        (int(found[2]), int(found[3])) <= (major, minor)
        and (found[1] == "compute" or int(found[2]) == major)
        for found in built
        if found
    )
