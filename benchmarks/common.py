"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
    return done.stdout
