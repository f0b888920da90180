"""Rough sizes and times, for resource requests and the notice before a launch. No torch."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sfp.data.sources.catalog import SOURCES
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.identity import is_finished

# By family: megabytes of weights, and guessed GPU seconds to train on a million pixels.
FAMILIES = {
    "mlp": (5, 0.001),
    "convnet": (2, 0.02),
    "wrn16_2": (3, 0.05),
    "resnet18": (46, 0.02),
    "resnet50": (100, 0.06),
    "backbone": (100, 0.1),
    "plugin": (100, 0.06),
}
LEAST_STEP_SECONDS, HEAD_STEP_SECONDS = 0.02, 0.002
FEATURE_MEGABYTES = 8000
LAPTOP_MEGABYTES = 10_000


class Extent(NamedTuple):
    images: int
    side: int

    @property
    def megabytes(self) -> int:
        return self.images * 3 * self.side**2 // 10**6 + 1


def extent(plan: Plan, folder: str, results: Path) -> Extent:
    """Of a dataset: read from its file, else from its recipe, else a guess."""
    path = results / "data" / folder / "images.npy"
    if path.exists():
        shape = np.load(path, mmap_mode="r").shape
        return Extent(shape[0], shape[-1])
    recipe = plan.recipes().get(folder)
    return Extent(*recipe.extent) if recipe else Extent(10_000, 64)


def _megapixels(run: RunSpec, data: Extent) -> float:
    size = run.train.image_size or (224 if run.model.backbone else data.side)
    return int(data.side if size == "stored" else size) ** 2 / 1e6


def feature_seconds(run: RunSpec, data: Extent) -> float:
    return data.images * _megapixels(run, data) * FAMILIES["backbone"][1]


def stored_megabytes(run: RunSpec) -> int:
    return 1 if run.model.frozen else FAMILIES[run.model.name][0]


def gpu_seconds(run: RunSpec, data: Extent) -> float:
    if run.model.frozen:  # on a CPU
        return 0.1 + run.length(data.images) * HEAD_STEP_SECONDS
    megapixels = _megapixels(run, data)
    per_image = megapixels * FAMILIES[run.model.name][1] * (16 if run.model.small_stem else 1)
    step = max(LEAST_STEP_SECONDS, run.fitting.batch(data.images) * per_image)
    return run.length(data.images) * step + run.fitting.evaluations * data.images * per_image / 10


def is_small(run: RunSpec) -> bool:
    """Whether it leaves most of a GPU idle."""
    light = run.model.name in ("mlp", "convnet") and run.train.batch_size != "full"
    return light or bool(run.model.frozen)


def memory_mb(run: RunSpec, data: Extent) -> int:
    """torch and CUDA, copies of the weights while checkpointing, and a page cache for the data."""
    if run.model.frozen:
        return 1500 + data.images // 50
    return 4000 + 20 * FAMILIES[run.model.name][0] + min(2 * data.megabytes, 24_000)


class Outlook(NamedTuple):
    runs: int
    unfinished: int
    downloads: dict[str, int]  # megabytes, by source
    disk_megabytes: int

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {_size(size)}" for name, size in self.downloads.items())
        return (
            f"{self.unfinished} of {self.runs} runs to train (stages included); "
            f"about {_size(self.disk_megabytes)} more disk; "
            + (
                f"downloads, unless found in data_dir: {listed}"
                if listed
                else "nothing to download"
            )
        )

    @property
    def needs_a_cluster(self) -> bool:
        return self.disk_megabytes > LAPTOP_MEGABYTES


def outlook(plan: Plan, study: str, results: Path) -> Outlook:
    runs = plan.runs(study).values()
    unfinished = [run for run in runs if not is_finished(run, results)]
    unbuilt = {run.data for run in runs if not (results / "data" / run.data).exists()}
    recipes = [recipe for folder, recipe in plan.recipes().items() if folder in unbuilt]
    downloads = {
        source: sum(file.megabytes for file in SOURCES[source].downloads)
        for recipe in recipes
        for source in recipe.sources
        if not (results / "raw" / f"{source}.json").exists()
    }
    for key in sorted({run.model.weights or "" for run in unfinished}):
        family = re.split(r"[.-]", key)[0]
        if family in FAMILIES and not (results / "weights" / f"{key}.safetensors").exists():
            downloads[key] = FAMILIES[family][0]
    disk = sum(downloads.values()) + sum(Extent(*recipe.extent).megabytes for recipe in recipes)
    disk += sum(map(stored_megabytes, unfinished))
    return Outlook(len(runs), len(unfinished), downloads, disk)


def _size(megabytes: int) -> str:
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes} MB"
