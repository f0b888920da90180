"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
CORES = psutil.cpu_count() or 1
# Plain Adam, as a hand-written loop has it.
ADAM = {"optimizer": "adam", "weight_decay": 0, "schedule": "constant", "clip": 0, "evaluations": 1}
# The network that DomainBed trains on digits.
DOMAINBED = {
    "widths": [64, 128, 128, 128],
    "strides": [1, 2, 1, 1],
    "norm": "group",
    "head": "pool",
}


def timed(work: Callable[[], object]) -> float:
    """Return the seconds that a call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def spread(values: Sequence[float]) -> str:
    """Word the median and the range."""
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratios(first: Sequence[float], second: Sequence[float]) -> str:
    """Word the median and the range of the ratios, round by round."""
    return spread([one / other for one, other in zip(first, second, strict=True)])


def python(*arguments: object, cwd: Path) -> str:
    """Run Python and return what it prints. A failure ends the benchmark."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stderr + done.stdout


def snakemake(*arguments: object, cwd: Path) -> str:
    """Run Snakemake on all cores, and return what it prints."""
    return python("-m", "snakemake", *arguments, "--cores", CORES, cwd=cwd)


class Usage(NamedTuple):
    """What a process and its children took."""

    seconds: float
    busy_cores: float
    peak_heap_megabytes: float


def watched(*arguments: object, cwd: Path) -> Usage:
    """Run Python, and look at it and its children ten times a second."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    cpu_seconds = {}
    while process.poll() is None:
        with suppress(psutil.Error):  # one has just ended
            family = [process, *process.children(recursive=True)]
            memories = [member.memory_info() for member in family]
            peak_bytes = max(peak_bytes, sum(memory.rss - memory.shared for memory in memories))
            for member in family:
                times = member.cpu_times()
                cpu_seconds[member.pid] = times.user + times.system
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {arguments}")
    seconds = time.perf_counter() - began
    return Usage(seconds, sum(cpu_seconds.values()) / seconds, peak_bytes / 1e6)
