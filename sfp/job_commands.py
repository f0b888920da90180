"""`sfp job NAME ...`: what each rule runs. Jobs read frozen settings, never the live config."""

import ctypes
import gc
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from sfp.errors import UserError
from sfp.jobs import RESULTS
from sfp.plan import Plan
from sfp.spec import RunSpec


def run(name: str, settings: str, *arguments: str) -> None:
    if name == "site":
        print_sbatch_options(Path(settings))
    else:
        COMMANDS[name](Plan.thaw(Path(settings)), *arguments)


def print_sbatch_options(config: Path) -> None:
    """For slurm/submit.sh, which submits Snakemake itself."""
    from sfp.config import parse_config
    from sfp.config_files import read_config

    cluster = parse_config(read_config([config])).cluster
    options = cluster.model_dump(include={"partition", "account", "qos"}, exclude_none=True)
    for name, value in (options | {"time": cluster.max_minutes}).items():
        print(f"--{name}={value}")


def fetch(plan: Plan, source: str, data_dir: str = "") -> None:
    from sfp.data import fetch

    if data_dir and not Path(data_dir).exists():
        raise UserError(f"data_dir {data_dir} does not exist. Correct it, or leave it out.")
    fetch.fetch(source, Path(data_dir) if data_dir else None, RESULTS, plan.config.download)


def weights(plan: Plan, key: str, target: str) -> None:
    from sfp.data.fetch import fetch_weights

    data_dir = Path(plan.config.data_dir).expanduser() if plan.config.data_dir else None
    fetch_weights(plan.files.origin(key), Path(target), data_dir, plan.config.download)


def build(plan: Plan, folder: str, threads: str) -> None:
    from sfp.data import build

    build.build(plan.recipes()[Path(folder).name], RESULTS, int(threads))


def card(plan: Plan, data: str, out: str) -> None:
    from sfp.report.card import write_card

    write_card(Path(data), Path(out))


def check(plan: Plan, study: str, experiment: str) -> None:
    from sfp.report.needs import check_experiment

    check_experiment(plan, study, experiment, RESULTS)


def train(plan: Plan, threads: str, specs: str) -> None:
    """Several runs go side by side if the job has the threads, and otherwise in turn."""
    from sfp.runs.gpus import least_busy_gpu
    from sfp.runs.job import train_run

    keep_freed_memory()
    runs, compute = [RunSpec(**spec) for spec in json.loads(specs)], plan.config.compute
    one = partial(
        train_run,
        results=RESULTS,
        checkpoint_seconds=compute.checkpoint_seconds,
        threads=min(compute.threads, int(threads)),
        allow_cpu=plan.config.cluster.allow_cpu,
    )
    workers = min(len(runs), int(threads) // compute.threads)
    gc.set_threshold(50_000)  # importing torch makes many objects and little garbage
    with least_busy_gpu(RESULTS):
        if workers < 2:
            for spec in runs:
                one(spec)
        else:
            with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
                for finished in [pool.submit(one, spec) for spec in runs]:
                    finished.result()
    gc.collect()
    gc.freeze()  # what is left is modules, which take most of a second to tear down


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system after each step, then faults them in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**30)


def collect(plan: Plan, study: str, experiment: str, out: str) -> None:
    from sfp.report.collect import collect_experiment

    collect_experiment(plan, study, experiment, RESULTS, Path(out))


def shortcut(plan: Plan, study: str, experiment: str, out: str) -> None:
    from sfp.shortcut.sheets import write_shortcut_report

    write_shortcut_report(plan, study, experiment, RESULTS, Path(out))


def publish(plan: Plan, what: str, study: str, *name: str) -> None:
    from sfp.report.snapshots import live_output

    getattr(live_output(plan, study, RESULTS), what)(*name)


def draw_partial(plan: Plan, study: str) -> None:
    from sfp.report import snapshots

    snapshots.draw_partial(plan, study, RESULTS)


def reference(plan: Plan, study: str) -> None:
    from sfp.report import snapshots

    snapshots.save_reference(plan, study, RESULTS)


def redraw(plan: Plan) -> None:
    from sfp.report import snapshots

    snapshots.redraw(plan.config.style, RESULTS)


COMMANDS: dict[str, Any] = {
    "fetch": fetch,
    "weights": weights,
    "build": build,
    "card": card,
    "check": check,
    "train": train,
    "collect": collect,
    "shortcut": shortcut,
    "figure": lambda plan, *names: publish(plan, "figure", *names),
    "table": lambda plan, *names: publish(plan, "table", *names),
    "summary": lambda plan, study: publish(plan, "summary", study),
    "report": lambda plan, study: publish(plan, "report", study),
    "partial": draw_partial,
    "reference": reference,
    "redraw": redraw,
}
