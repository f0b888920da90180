"""All that is CUDA's own. The rest of the package runs on a simulated device in the tests."""

import os
import re

import torch
from torch import Tensor

from sfp.devices.gpus import ask_driver, gpu_was_allotted, visible_gpus, was_denied_a_gpu

OLDEST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA
OLDER_BUILD = (
    "Install torch 2.14.1 and torchvision 0.29.1 in their CUDA 12.6 build (cu126), from PyTorch's "
    "Previous Versions page: later releases have no build for CUDA 12"
)


def is_usable() -> bool:
    """Return whether torch finds a GPU that this process may use."""
    return not was_denied_a_gpu() and torch.cuda.is_available()


def prepare(precision: str) -> bool:
    """Set CUDA up for this precision, and return whether to compute in bf16."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # lets cuBLAS repeat itself
    torch.backends.cudnn.deterministic = True
    may_round = precision == "auto"
    torch.backends.cudnn.allow_tf32 = may_round
    torch.backends.cuda.matmul.allow_tf32 = may_round
    return may_round and torch.cuda.is_bf16_supported(including_emulation=False)


def name() -> str:
    return torch.cuda.get_device_name(0)


def random_state() -> dict[str, Tensor]:
    """Return the state of the GPU's random numbers for a checkpoint, if a GPU is in use."""
    return {"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}


def restore_random_state(state: dict[str, Tensor]) -> None:
    """Undo `random_state`. A run may be saved on one kind of device and resume on another."""
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


def free_bytes() -> int:
    free, _total = torch.cuda.mem_get_info()
    return free


def take_peak_bytes() -> int:
    """Return the most that this process has held on the GPU since it last asked; 0 without one."""
    if not torch.cuda.is_initialized():
        return 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak


def free_cache() -> None:
    """Give back unused memory, for whichever process uses the GPU next."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def gpu_problem() -> str | None:
    """Say why a GPU that is there cannot be used, and what to do. None if there is no problem."""
    if is_usable():
        return _missing_kernels()
    if gpu_was_allotted():
        return f"Slurm allotted this job a GPU, but torch finds none. {_advice()}."
    # A build for CPUs on a machine with a GPU is the user's choice.
    if torch.version.cuda and visible_gpus() and ask_driver("uuid"):
        return f"This machine has a GPU, but torch finds none. {_advice()}."
    return None


def _missing_kernels() -> str | None:
    major, minor = torch.cuda.get_device_capability()
    if torch.version.hip or has_kernels(torch.cuda.get_arch_list(), major, minor):
        return None
    fix = OLDER_BUILD if major < 8 else "Install a build for CUDA 12.8 or later"
    return f"torch {torch.__version__} has no kernels for the {name()} (sm_{major}{minor}). {fix}."


def _advice() -> str:
    """Say what to do about a GPU that torch does not find."""
    build = f"torch {torch.__version__}"
    if not torch.version.cuda:
        return f"{build} is for CPUs only. Install a CUDA build, from PyTorch's Get Started page"
    drivers = ask_driver("driver_version")
    oldest = OLDEST_DRIVERS.get(_major(torch.version.cuda), 0)
    if drivers and _major(drivers[0]) < oldest:
        return (
            f"{build} is for CUDA {torch.version.cuda}, which is too new for driver {drivers[0]}. "
            f"{OLDER_BUILD}. That needs driver {OLDEST_DRIVERS[12]} or later"
        )
    return "Check nvidia-smi there, and install a build of torch that suits its driver"


def _major(version: str) -> int:
    return int(version.split(".")[0])


def has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Return whether a build for these architectures runs on a GPU of this capability.

    A binary (sm) runs on later GPUs of its own generation, and PTX (compute) on any later one.
    """
    for architecture in architectures:
        built = re.fullmatch(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)\w?", architecture)
        if not built:
            continue
        built_for = (int(built["major"]), int(built["minor"]))
        is_portable = built["kind"] == "compute" or built_for[0] == major
        if is_portable and built_for <= (major, minor):
            return True
    return False
