"""The workflow's own costs, and how they grow."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml
from PIL import Image

import sfp
from benchmarks.common import python, ratios, spread, timed
from sfp.core.files import read_json, write_json
from sfp.planning.init import init_project
from sfp.planning.plan import Plan
from sfp.planning.project import read_plan
from sfp.store.identity import inputs_of, run_folder

CORES = psutil.cpu_count() or 1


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


def _project(folder: Path, study: str, times: int = 1) -> Plan:
    init_project(folder)
    experiments = read_plan(folder).config.studies[study].experiments
    seeds = {
        name: {"seeds": list(range(times * len(each.seeds)))} for name, each in experiments.items()
    }
    site = {"default_study": study, "studies": {study: {"experiments": seeds}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(site))
    return read_plan(folder)


def quick(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    plan = _project(work / "quick", "quick")
    seconds = timed(lambda: python("-m", "snakemake", "quick", "--cores", 2, cwd=work / "quick"))
    results = work / "quick" / "results"
    runs = sum(read_json(path)["seconds"] for path in results.glob("runs/*/provenance.json")) / 2
    yield f"quick on 2 cores: {seconds:.0f} s, of which {seconds - runs:.0f} s are not training"

    # Ten times the runs, as copies of the three trained seeds under the names of thirty.
    larger = _project(work / "larger", "quick", 10)
    shutil.copytree(results / "data", work / "larger" / "results" / "data")
    for run in larger.runs("quick").values():
        folder = run_folder(run, work / "larger" / "results")
        shutil.copytree(run_folder(run.replace(seed=run.seed % 3), results), folder)
        inputs = inputs_of(run, work / "larger" / "results")
        write_json(
            folder / "provenance.json", read_json(folder / "provenance.json") | {"inputs": inputs}
        )
    for name, each in (("quick", plan), ("larger", larger)):
        frozen = each.freeze(work / name / "results")
        seconds, _, heap = watched("-m", "sfp", "job", "partial", frozen, "quick", cwd=work / name)
        count = (
            pd.read_csv(work / name / "results/quick/partial/runs.csv")["status"] == "done"
        ).sum()
        yield f"aggregating and drawing {count} runs: {seconds:.1f} s, {heap:.0f} MB of heap"


def dry_run(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    seconds: dict[int, list[float]] = {1: [], 10: []}
    for times in seconds:
        _project(work / f"paper{times}", "paper", times)
    for times in [*seconds] * rounds:
        plan = partial(python, "-m", "snakemake", "--dry-run", cwd=work / f"paper{times}")
        seconds[times].append(timed(plan))
    yield (
        f"dry run of paper: {spread(seconds[1])} s; "
        f"with ten times the seeds, {ratios(seconds[10], seconds[1])} times that"
    )


def packing(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Hard links to a thousand JPEGs of CelebA's size, so that the source takes little disk."""
    rng, raw = np.random.RandomState(0), work / "raw"
    raw.mkdir()
    for number in range(200_000):
        if number < 1000:
            pixels = rng.randint(256, size=(12, 12, 3)).astype(np.uint8)
            Image.fromarray(pixels).resize((178, 218)).save(raw / f"{number}.jpg")
        else:
            (raw / f"{number}.jpg").hardlink_to(raw / f"{number % 1000}.jpg")
    for count in (20_000, 200_000):
        rows = "".join(f"{number}.jpg,{number % 10}\n" for number in range(count))
        (raw / "manifest.csv").write_text(f"path,label\n{rows}")
        command = (
            "-m",
            "sfp",
            "pack",
            raw / "manifest.csv",
            "packed",
            "--size",
            64,
            "--workers",
            CORES,
        )
        seconds, cores, heap = watched(*command, cwd=work)
        yield f"packing {count:,} images: {seconds:.0f} s on {cores:.1f} cores, {heap:.0f} MB heap"
    shutil.rmtree(work / "packed")


def streaming(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """A sparse file: larger than memory to a reader, but with almost nothing on disk."""
    count = int(1.5 * psutil.virtual_memory().total) // (3 * 224**2)
    index = pd.DataFrame(
        {"split": ["val", "test"] * 50 + ["train"] * (count - 100), "label": np.arange(count) % 2}
    )
    folder = work / "huge"
    sfp.write_dataset(
        folder, np.zeros((4, 3, 224, 224), np.uint8), index[:4], sfp.Meta(classes=["a", "b"])
    )
    index.to_csv(folder / "index.csv", index=False)
    np.lib.format.open_memmap(folder / "images.npy", "w+", np.uint8, (count, 3, 224, 224))
    spec = json.dumps(
        {"train": {"steps": 100, "batch_size": 64, "image_size": 32, "evaluations": 1}}
    )
    seconds, _, heap = watched("-c", f"import sfp; sfp.train_spec({spec}, 'huge')", cwd=work)
    size, memory = (each / 1e9 for each in (count * 3 * 224**2, psutil.virtual_memory().total))
    yield f"training on {size:.0f} GB, memory {memory:.0f} GB: {seconds:.0f} s, {heap:.0f} MB heap"
