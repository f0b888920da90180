"""Share a machine's GPUs between its runs."""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.programs import ask

_HELD: list[object] = []


def visible_gpus() -> list[str]:
    """Asked of the driver, because torch fixes its devices once it has looked."""
    if was_denied_a_gpu():
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    return ask_driver("uuid")


def ask_driver(fact: str) -> list[str]:
    """For each GPU of this machine."""
    return (ask("nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader") or "").split()


def is_exclusive() -> bool:
    """Whether a GPU here admits one process at a time, as some sites set theirs."""
    return any(mode.startswith("Exclusive") for mode in ask_driver("compute_mode"))


@contextmanager
def least_busy_gpu(results: Path, slots: int) -> Iterator[None]:
    """Waits for one of the `slots` of a GPU, and holds it. A slot is a lock, which a dead process
    gives up. A process stays with its first GPU. Under Slurm, a job's GPU is its own.
    """
    gpus = [] if gpu_was_allotted() else visible_gpus()
    if not gpus:
        yield
        return
    folder, exclusive = results / "jobs" / "gpus", is_exclusive()
    folder.mkdir(parents=True, exist_ok=True)
    for slot, gpu in itertools.cycle(itertools.product(range(1 if exclusive else slots), gpus)):
        lock = FileLock(folder / f"{socket.gethostname()}-{gpu.replace('/', '_')}-{slot}.lock")
        try:
            lock.acquire(timeout=0.1)
        except Timeout:
            continue
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        try:
            yield
        finally:
            if exclusive:  # the GPU is not free until this process ends
                _HELD.append(lock)
            else:
                lock.release()
        return


def gpu_was_allotted() -> bool:
    names = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
    return any(map(os.environ.get, names))


def was_denied_a_gpu() -> bool:
    """Where Slurm does not fence devices, such a job can see the GPUs of other jobs."""
    return "SLURM_JOB_ID" in os.environ and not gpu_was_allotted()
