"""Rough sizes and times, for resource requests and notices. `sfp doctor` measures some."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sfp.core.files import digest, read_json
from sfp.data.sources.catalog import SOURCES
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import SAMPLE, SIDE
from sfp.specs.run import RunSpec, kind_of
from sfp.store.freshness import is_finished

MEASURED, FORMAT = "doctor.json", 1
AT_ONCE = 100  # runs, as in the Slurm profile


class Family(NamedTuple):
    megabytes: int  # of weights
    seconds: float  # guessed, for a GPU to train on a million pixels
    bytes_per_pixel: float  # that autograd keeps in fp32, counted with gates


FAMILIES = {
    "mlp": Family(5, 0.001, 40),
    "convnet": Family(2, 0.02, 1440),  # at MRM's width
    "vgg11": Family(45, 0.03, 2200),
    "wrn16_2": Family(3, 0.05, 2390),
    "resnet18": Family(46, 0.02, 510),
    "resnet50": Family(100, 0.06, 1995),
    "backbone": Family(100, 0.1, 2000),
    "plugin": Family(100, 0.06, 2000),
    "head": Family(1, 0, 0),
}
SMALL_STEM = 13  # times the work and memory
LEAST_STEP_SECONDS, HEAD_STEP_SECONDS = 0.02, 0.002
FEATURE_MEGABYTES = 8000


class Extent(NamedTuple):
    images: int
    side: int

    @property
    def megabytes(self) -> int:
        return self.images * 3 * self.side**2 // 10**6 + 1


def stored_megabytes(run: RunSpec) -> int:
    narrowing = max(run.model.widths or [512]) / 512 if run.model.name == "vgg11" else 1
    return max(round(FAMILIES[run.model.family].megabytes * narrowing**2), 1)


def checkpoint_megabytes(run: RunSpec) -> int:
    """Two are kept. Each has the weights, the optimiser's moments and the best weights so far."""
    trained: int = (2 if run.fitting.optimizer == "sgd" else 3) * kind_of(run.structure).networks
    return 2 * (trained + 1) * stored_megabytes(run)


def is_small(run: RunSpec) -> bool:
    """Whether it leaves most of a GPU idle."""
    light = run.model.name in ("mlp", "convnet") and run.train.batch_size != "full"
    return light or run.model.family == "head"


class Costs:
    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results, self.extent = plan, results, cache(self._extent)
        path = results / MEASURED
        self.measured: dict[str, Any] = read_json(path, FORMAT)["models"] if path.exists() else {}

    def _extent(self, folder: str) -> Extent:
        """Of a dataset: read from the file, else from the recipe, else a guess."""
        with suppress(OSError, ValueError, EOFError):
            shape = np.load(self.results / "data" / folder / "images.npy", "r").shape
            return Extent(shape[0], shape[-1])
        if recipe := self.plan.recipes().get(folder):
            return Extent(*recipe.extent)
        return Extent(500, SIDE) if folder.startswith(SAMPLE) else Extent(10_000, 64)

    def side(self, run: RunSpec) -> int:
        """Of the images that its network sees."""
        stored, size = self.extent(run.data).side, run.train.image_size
        if size is not None:
            return stored if size == "stored" else size
        recipe = self.plan.recipes().get(run.data)
        stored = min(stored, SIDE) if run.data.startswith(SAMPLE) else stored
        return 224 if run.model.backbone else recipe.input_size if recipe else stored

    def model_key(self, run: RunSpec) -> str:
        """Under which `sfp doctor` records what it measured."""
        return f"{run.model.name}-{digest([run.model.dump(), self.side(run)])}"

    def seconds(self, run: RunSpec) -> float:
        images = self.extent(run.data).images
        if run.model.family == "head":
            return 0.1 + run.length(images) * HEAD_STEP_SECONDS
        per_image = self._pixels(run) / 1e6 * FAMILIES[run.model.name].seconds
        least = LEAST_STEP_SECONDS
        if self.measured and (found := self.measured.get(self.model_key(run))):
            per_image, least = found["seconds_per_image"], 0
        step = max(least, run.fitting.batch(images) * per_image)
        return run.length(images) * step + run.fitting.evaluations * images * per_image / 10

    def feature_seconds(self, run: RunSpec) -> float:
        return self.extent(run.data).images * self._pixels(run) / 1e6 * FAMILIES["backbone"].seconds

    def megabytes(self, run: RunSpec) -> int:
        """torch and CUDA, the weights' copies in a checkpoint, and a page cache for the data."""
        data = self.extent(run.data)
        if run.model.family == "head":
            return 1500 + data.images // 50
        process = 4000 + 20 * stored_megabytes(run)
        if self.measured and (found := self.measured.get(self.model_key(run))):
            process = round(1.5 * found["peak_memory_mb"]) + 10 * stored_megabytes(run)
        return process + min(2 * data.megabytes, 24_000)

    def gpu_gigabytes(self, run: RunSpec) -> float:
        """Activations, with a sixth more for gradients in passing; the optimiser; CUDA itself."""
        if kind_of(run.structure).solved:
            return 1
        per_image = 1.15 * self._pixels(run) * FAMILIES[run.model.family].bytes_per_pixel
        if self.measured and (found := self.measured.get(self.model_key(run))):
            per_image = found["gpu_bytes_per_image"] or per_image
        networks: int = kind_of(run.structure).networks
        batch = run.fitting.batch(self.extent(run.data).images) * networks
        return 0.8 + (batch * per_image + 4e6 * stored_megabytes(run)) / 2**30

    def _pixels(self, run: RunSpec) -> int:
        return self.side(run) ** 2 * (SMALL_STEM if run.model.small_stem else 1)


class Outlook(NamedTuple):
    runs: int
    unfinished: int
    downloads: dict[str, int]  # megabytes, by source
    disk_megabytes: int
    checkpoint_megabytes: int  # of the runs that can be training at once

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {_size(size)}" for name, size in self.downloads.items())
        downloads = f"downloads, unless found in data_dir: {listed}"
        return (
            f"{self.unfinished} of {self.runs} runs to train (stages included); "
            f"about {_size(self.disk_megabytes)} more disk, "
            f"and up to {_size(self.checkpoint_megabytes)} of checkpoints meanwhile; "
            f"{downloads if listed else 'nothing to download'}"
        )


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
    largest = sorted(map(checkpoint_megabytes, unfinished), reverse=True)[:AT_ONCE]
    return Outlook(len(runs), len(unfinished), downloads, disk, sum(largest))


def search_costs(plan: Plan, study: str, results: Path) -> list[str]:
    """For each experiment with a sweep: what it costs, in runs and beside its final runs alone."""
    costs, lines = Costs(plan, results), []
    for name in plan.trained(study):
        trials, experiment = plan.trials(study, name), plan.experiment(study, name)
        if any(trial.point for trial in trials):
            firsts = {(trial.method, trial.runs[0].holdout): trial for trial in trials}.values()
            final = {s.name: s for trial in firsts for run in trial.runs for s in run.lineage()}
            runs = plan.runs(study, [name]).values()
            factor = sum(map(costs.seconds, runs)) / sum(map(costs.seconds, final.values()))
            how = "once" if experiment.search_seed else "for each seed"
            lines.append(
                f"{name}: searches {how}; {len(runs)} runs with their stages, about {factor:.1f} "
                "times the cost of no search"
            )
    return lines


def too_large_for_the_gpu(plan: Plan, study: str, results: Path) -> list[str]:
    costs, room, notes = Costs(plan, results), plan.config.cluster.gpu_memory_gb, []
    for name in plan.trained(study):
        first_seeds = [run for trial in plan.trials(study, name) for run in trial.runs[0].lineage()]
        if (needed := max(map(costs.gpu_gigabytes, first_seeds))) > room:
            notes.append(
                f"{study}.{name} may need {needed:.0f} GiB of GPU memory, and "
                f"cluster.gpu_memory_gb is {room:g}. Lower its train.batch_size or "
                "train.image_size, or use a larger GPU."
            )
    return notes


def _size(megabytes: int) -> str:
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes} MB"
