"""Give each job on a machine the GPU that has the fewest, and notice a missing one."""

import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def visible_gpus() -> list[str]:
    """Asked of the driver, because torch fixes its devices once it has looked."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


@contextmanager
def least_busy_gpu(results: Path) -> Iterator[None]:
    """Holds a numbered seat at one GPU. A seat is a lock, which a dead process gives up."""
    gpus = visible_gpus()
    if len(gpus) < 2:
        yield
        return
    folder = results / "jobs" / "gpus"
    folder.mkdir(parents=True, exist_ok=True)
    for seat in itertools.count():
        for gpu in gpus:
            lock = FileLock(folder / f"{socket.gethostname()}-{gpu.replace('/', '_')}-{seat}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
            try:
                yield
            finally:
                lock.release()
            return


def gpu_was_allotted() -> bool:
    return any(
        os.environ.get(f"SLURM_{name}") for name in ("JOB_GPUS", "STEP_GPUS", "GPUS_ON_NODE")
    )
