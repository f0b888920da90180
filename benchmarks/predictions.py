"""What `sfp evaluate` costs for a table of predictions with 1,000 classes, as the table grows.

Run it as `python -m benchmarks.predictions [ROWS...]`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CLASSES = [f"class {number}" for number in range(1000)]
ROWS = (1000, 10_000)


def write_inputs(folder: Path, rows: int) -> None:
    """Write a manifest, and a table as `sfp predict` writes it. Its images are never decoded."""
    shares = np.random.RandomState(0).dirichlet(np.ones(len(CLASSES)))
    scores = ",".join(f"{share:.6g}" for share in shares)
    with (folder / "list.csv").open("w") as manifest, (folder / "p.csv").open("w") as table:
        print("path,label", file=manifest)
        print("path,predicted", *(f"p({name})" for name in CLASSES), sep=",", file=table)
        for row in range(rows):
            path = f"{row}.png"
            label = CLASSES[row % len(CLASSES)]
            (folder / path).write_text(path)
            print(path, label, sep=",", file=manifest)
            print(path, label, scores, sep=",", file=table)


def measure(rows: int) -> str:
    """Return the table's size, and the command's CPU time and peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, rows)
        command = [sys.executable, "-m", "sfp", "evaluate", "p.csv", "list.csv"]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("sfp evaluate failed")
        megabytes = (folder / "p.csv").stat().st_size / 2**20
    seconds = usage.ru_utime + usage.ru_stime
    return f"{rows:,} rows, {megabytes:.0f} MB: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for count in [int(argument) for argument in sys.argv[1:]] or ROWS:
        print(measure(count))
