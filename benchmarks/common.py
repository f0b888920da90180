"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
CORES = psutil.cpu_count() or 1
ADAM = {"optimizer": "adam", "weight_decay": 0, "schedule": "constant", "clip": 0, "evaluations": 1}
DOMAINBED = {
    "widths": [64, 128, 128, 128],
    "strides": [1, 2, 1, 1],
    "norm": "group",
    "head": "pool",
}


def timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratios(first: Sequence[float], second: Sequence[float]) -> str:
    return spread([one / other for one, other in zip(first, second, strict=True)])


def python(*arguments: object, cwd: Path) -> str:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stderr + done.stdout


def snakemake(*arguments: object, cwd: Path) -> str:
    return python("-m", "snakemake", *arguments, "--cores", CORES, cwd=cwd)


def watched(*arguments: object, cwd: Path) -> tuple[float, float, float]:
    """Seconds, busy cores, and the peak heap in MB, of a Python command and its children."""
    began, peak, used = time.perf_counter(), 0, dict[int, float]()
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], cwd=cwd, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum((m := each.memory_info()).rss - m.shared for each in family))
            used |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        except psutil.Error:  # one has just ended
            pass
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {arguments}")
    seconds = time.perf_counter() - began
    return seconds, sum(used.values()) / seconds, peak / 1e6
