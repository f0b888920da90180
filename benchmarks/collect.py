"""How `collect` and the summary grow with the number of groups: python -m benchmarks.collect

Each group of class x attribute has one training, one validation and two test images. Two seeds
train for two steps. Each job is then measured in a process of its own, with its imports.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sfp
from sfp.planning.plan import Plan
from sfp.planning.project import read_plan

CLASSES = 100
GROUP_COUNTS = (10_000, 100_000)
EXPERIMENT = {
    "dataset": "many",
    "methods": ["ERM"],
    "seeds": [0, 1],
    "model": {"name": "mlp", "widths": [4], "gates": False},
    "train": {"steps": 2, "batch_size": 32, "evaluations": 1},
}


def plan_in(folder: Path) -> Plan:
    """Return the plan of a project whose study `s` has the one experiment `e`."""
    (folder / "config.yaml").write_text("{}")
    return read_plan(folder, [{"studies": {"s": {"experiments": {"e": EXPERIMENT}}}}])


def train(folder: Path, group_count: int) -> None:
    """Write a dataset with so many groups, and train the experiment."""
    from sfp.training.runner import train_run

    rows = np.arange(4 * group_count)
    attribute_count = group_count // CLASSES
    index = pd.DataFrame({"label": rows % CLASSES, "attribute": rows // CLASSES % attribute_count})
    index["split"] = np.repeat(["train", "val", "test", "test"], group_count)
    images = np.random.default_rng(0).integers(256, size=(len(rows), 3, 4, 4), dtype=np.uint8)
    meta = sfp.Meta(
        classes=[f"c{number}" for number in range(CLASSES)],
        attributes=[f"a{number}" for number in range(attribute_count)],
    )
    plan = plan_in(folder)
    sfp.write_dataset(plan.results / "data" / plan.data_of("s", "e"), images, index, meta)
    for run in plan.runs("s").values():
        train_run(run, plan.results)


def do(job: str, folder: Path, group_count: int) -> None:
    """Do one job in this process."""
    if job == "train":
        train(folder, group_count)
    elif job == "collect":
        from sfp.report.collect import collect_experiment

        collect_experiment(plan_in(folder), "s", "e")
    else:
        assert len(sfp.load_study("s", folder / "results").summary)


def measured(job: str, folder: Path, group_count: int) -> str:
    """Do one job in a new process, and say what it took."""
    command = [sys.executable, "-m", "benchmarks.collect", job, str(folder), str(group_count)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{job} failed")
    return f"{used.ru_maxrss / 1024:.0f} MB, {used.ru_utime + used.ru_stime:.1f} CPU-seconds"


def main() -> None:
    """Print the memory and the time of each job, at each size."""
    for group_count in GROUP_COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            measured("train", Path(folder), group_count)
            for job in ("collect", "summary"):
                print(f"{group_count:,} groups, {job}: {measured(job, Path(folder), group_count)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        do(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
