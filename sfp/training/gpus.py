"""Share a machine's GPUs between its runs."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def visible_gpus() -> list[str]:
    """Asked of the driver, because torch fixes its devices once it has looked."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    return ask_driver("uuid")


def ask_driver(fact: str) -> list[str]:
    """For each GPU of this machine."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


@contextmanager
def least_busy_gpu(results: Path, seats: int) -> Iterator[None]:
    """Holds one of the `seats` at a GPU, and waits for one. A seat is a lock, which a dead
    process gives up. A process stays with its first GPU. Under Slurm, a job's GPU is its own.
    """
    gpus = [] if gpu_was_allotted() else visible_gpus()
    if not gpus:
        yield
        return
    folder = results / "jobs" / "gpus"
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        for seat, gpu in itertools.product(range(seats), gpus):
            lock = FileLock(folder / f"{socket.gethostname()}-{gpu.replace('/', '_')}-{seat}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
            try:
                yield
            finally:
                if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                    torch.cuda.empty_cache()  # for whoever takes the seat next
                lock.release()
            return
        time.sleep(1)


@contextmanager
def no_gpu() -> Iterator[None]:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    yield


def gpu_was_allotted() -> bool:
    return any(
        os.environ.get(f"SLURM_{name}") for name in ("JOB_GPUS", "STEP_GPUS", "GPUS_ON_NODE")
    )
