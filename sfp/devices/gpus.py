"""Share a machine's GPUs between its runs. No torch: it fixes its devices once it has looked."""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from sfp.core.programs import ask

ALLOTMENT_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_held_until_exit: list[BaseFileLock] = []


def gpu_was_allotted() -> bool:
    """Return whether this is a Slurm job that was given a GPU."""
    return any(os.environ.get(name) for name in ALLOTMENT_VARIABLES)


def was_denied_a_gpu() -> bool:
    """Return whether this is a Slurm job without a GPU. It may still see those of other jobs."""
    return "SLURM_JOB_ID" in os.environ and not gpu_was_allotted()


def ask_driver(fact: str) -> list[str]:
    """Return one of nvidia-smi's facts for each GPU of this machine."""
    answer = ask("nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader")
    return answer.split() if answer else []


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES would name them."""
    if was_denied_a_gpu():
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return ask_driver("uuid")
    return [gpu for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]


def is_exclusive() -> bool:
    """Return whether a GPU here admits one process at a time, as some sites set theirs."""
    return any(mode.startswith("Exclusive") for mode in ask_driver("compute_mode"))


@contextmanager
def least_busy_gpu(results: Path, slots: int) -> Iterator[None]:
    """Wait for one of the `slots` of a GPU, and hold it for the block.

    A process stays with its first GPU. Under Slurm there is no wait: a job's GPU is its own.
    """
    gpus = [] if gpu_was_allotted() else visible_gpus()
    if not gpus:
        yield
        return
    exclusive = is_exclusive()
    gpu, lock = _take_slot(results / "jobs" / "gpus", gpus, 1 if exclusive else slots)
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    try:
        yield
    finally:
        if exclusive:  # the GPU is not free until this process ends
            _held_until_exit.append(lock)
        else:
            lock.release()


def _take_slot(folder: Path, gpus: list[str], slots: int) -> tuple[str, BaseFileLock]:
    """Try every GPU's first slot, then their second. A slot is a lock, which the dead give up."""
    folder.mkdir(parents=True, exist_ok=True)
    host = socket.gethostname()
    while True:
        for slot, gpu in itertools.product(range(slots), gpus):
            gpu_name = gpu.replace("/", "_")
            lock = FileLock(folder / f"{host}-{gpu_name}-{slot}.lock")
            try:
                lock.acquire(timeout=0.1)
            except Timeout:
                continue
            return gpu, lock
