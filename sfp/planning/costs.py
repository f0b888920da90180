"""Rough sizes and times, for resource requests. `sfp doctor` replaces guesses with measurements."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sfp.core.files import digest, read_json
from sfp.planning.plan import Plan
from sfp.specs.parts import kind_of
from sfp.specs.run import RunSpec

MEASURED, FORMAT = "doctor.json", 1


class Family(NamedTuple):
    megabytes: int  # of weights
    seconds: float  # guessed, for a GPU to train on a million pixels
    bytes_per_pixel: float  # that autograd keeps in fp32, counted with gates


FAMILIES = {
    "mlp": Family(5, 0.001, 40),
    "convnet": Family(2, 0.02, 1440),  # at MRM's width
    "wrn16_2": Family(3, 0.05, 2390),
    "resnet18": Family(46, 0.02, 510),
    "resnet50": Family(100, 0.06, 1995),
    "backbone": Family(100, 0.1, 2000),
    "plugin": Family(100, 0.06, 2000),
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
    return 1 if run.model.frozen else FAMILIES[run.model.name].megabytes


def checkpoint_megabytes(run: RunSpec) -> int:
    """Two are kept. Each has the weights, the optimiser's moments and the best weights so far."""
    trained = (2 if run.fitting.optimizer == "sgd" else 3) * _networks(run)
    return 0 if run.model.frozen else 2 * (trained + 1) * stored_megabytes(run)


def is_small(run: RunSpec) -> bool:
    """Whether it leaves most of a GPU idle."""
    light = run.model.name in ("mlp", "convnet") and run.train.batch_size != "full"
    return light or bool(run.model.frozen)


def _networks(run: RunSpec) -> int:
    return int(kind_of(run.structure).networks)


class Costs:
    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results = plan, results
        self._extents: dict[str, Extent] = {}
        path = results / MEASURED
        self.measured: dict[str, Any] = read_json(path, FORMAT)["models"] if path.exists() else {}

    def extent(self, run: RunSpec) -> Extent:
        """Of its dataset: read from the file, else from the recipe, else a guess."""
        if run.data not in self._extents:
            recipe = self.plan.recipes().get(run.data)
            found = Extent(*recipe.extent) if recipe else Extent(10_000, 64)
            with suppress(OSError, ValueError, EOFError):
                shape = np.load(self.results / "data" / run.data / "images.npy", "r").shape
                found = Extent(shape[0], shape[-1])
            self._extents[run.data] = found
        return self._extents[run.data]

    def side(self, run: RunSpec) -> int:
        """Of the images that its network sees."""
        stored, size = self.extent(run).side, run.train.image_size
        if size is not None:
            return stored if size == "stored" else size
        recipe = self.plan.recipes().get(run.data)
        return 224 if run.model.backbone else recipe.input_size if recipe else stored

    def model_key(self, run: RunSpec) -> str:
        """Under which `sfp doctor` records what it measured."""
        return f"{run.model.name}-{digest([run.model.dump(), self.side(run)])}"

    def seconds(self, run: RunSpec) -> float:
        images = self.extent(run).images
        if run.model.frozen:
            return 0.1 + run.length(images) * HEAD_STEP_SECONDS
        per_image, least = (
            self._pixels(run) / 1e6 * FAMILIES[run.model.name].seconds,
            LEAST_STEP_SECONDS,
        )
        if self.measured and (found := self.measured.get(self.model_key(run))):
            per_image, least = found["seconds_per_image"], 0
        step = max(least, run.fitting.batch(images) * per_image)
        return run.length(images) * step + run.fitting.evaluations * images * per_image / 10

    def feature_seconds(self, run: RunSpec) -> float:
        return self.extent(run).images * self._pixels(run) / 1e6 * FAMILIES["backbone"].seconds

    def megabytes(self, run: RunSpec) -> int:
        """torch and CUDA, the weights' copies in a checkpoint, and a page cache for the data."""
        data = self.extent(run)
        if run.model.frozen:
            return 1500 + data.images // 50
        process = 4000 + 20 * stored_megabytes(run)
        if self.measured and (found := self.measured.get(self.model_key(run))):
            process = round(1.5 * found["peak_memory_mb"]) + 10 * stored_megabytes(run)
        return process + min(2 * data.megabytes, 24_000)

    def gpu_gigabytes(self, run: RunSpec) -> float:
        """Activations, with a sixth more for gradients in passing; the optimiser; CUDA itself."""
        if run.model.frozen or getattr(kind_of(run.structure), "solved", False):
            return 1
        per_image = 1.15 * self._pixels(run) * FAMILIES[run.model.name].bytes_per_pixel
        if self.measured and (found := self.measured.get(self.model_key(run))):
            per_image = found["gpu_bytes_per_image"] or per_image
        batch = run.fitting.batch(self.extent(run).images) * _networks(run)
        return 0.8 + (batch * per_image + 4e6 * stored_megabytes(run)) / 2**30

    def _pixels(self, run: RunSpec) -> int:
        return self.side(run) ** 2 * (SMALL_STEM if run.model.small_stem else 1)
