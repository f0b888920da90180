"""Rough sizes and times of runs, for resource requests and notices. `sfp doctor` measures some."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfp.core.files import digest, read_json
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import SAMPLE, SIDE
from sfp.specs.run import RunSpec, kind_of

MEASURED = "doctor.json"  # in results/
FORMAT = 1  # of that file


@dataclass(frozen=True)
class Family:
    """What a kind of network costs."""

    megabytes: int  # of weights
    seconds: float  # guessed, for a GPU to train on a million pixels
    bytes_per_pixel: float  # that autograd keeps in fp32, counted with gates


FAMILIES = {
    "mlp": Family(megabytes=5, seconds=0.001, bytes_per_pixel=40),
    "convnet": Family(megabytes=2, seconds=0.02, bytes_per_pixel=1440),  # at MRM's width
    "vgg11": Family(megabytes=45, seconds=0.03, bytes_per_pixel=2200),
    "wrn16_2": Family(megabytes=3, seconds=0.05, bytes_per_pixel=2390),
    "resnet18": Family(megabytes=46, seconds=0.02, bytes_per_pixel=510),
    "resnet50": Family(megabytes=100, seconds=0.06, bytes_per_pixel=1995),
    "backbone": Family(megabytes=100, seconds=0.1, bytes_per_pixel=2000),
    "plugin": Family(megabytes=100, seconds=0.06, bytes_per_pixel=2000),
    "head": Family(megabytes=1, seconds=0, bytes_per_pixel=0),
}
VGG_WIDTH = 512  # of the widest layer, at which VGG has the size above
USUAL_SIDE = 224  # in pixels, of the images that a pretrained network takes
SMALL_STEM = 13  # times the work and the memory, for a stem that does not shrink the image
LEAST_STEP_SECONDS = 0.02  # however small the batch is
HEAD_STEP_SECONDS = 0.002
HEAD_START_SECONDS = 0.1
SCORING_SPEEDUP = 10  # an evaluation takes this much less time than an epoch of training
FEATURE_MEGABYTES = 8000
MOST_CACHED_MEGABYTES = 24_000  # of a dataset, in the page cache
CUDA_GIGABYTES = 0.8  # that CUDA itself takes on the GPU


@dataclass(frozen=True)
class Extent:
    """The size of a dataset."""

    images: int
    side: int

    @property
    def megabytes(self) -> int:
        """Its size on disk."""
        bytes_per_image = 3 * self.side**2
        return self.images * bytes_per_image // 10**6 + 1


@dataclass(frozen=True)
class Measurement:
    """What `sfp doctor` found when it trained a network for a few steps."""

    seconds_per_image: float
    peak_memory_mb: float
    gpu_bytes_per_image: float  # 0 on a CPU


def stored_megabytes(run: RunSpec) -> int:
    """Estimate the size of a run's weights."""
    megabytes: float = FAMILIES[run.model.family].megabytes
    if run.model.name == "vgg11" and run.model.widths:
        megabytes *= (max(run.model.widths) / VGG_WIDTH) ** 2
    return max(round(megabytes), 1)


def checkpoint_megabytes(run: RunSpec) -> int:
    """Estimate the size of the two checkpoints that a run keeps while it trains."""
    moments = 1 if run.fitting.optimizer == "sgd" else 2
    networks: int = kind_of(run.structure).networks
    copies_of_weights = networks * (1 + moments) + 1  # the last holds the best weights so far
    return 2 * copies_of_weights * stored_megabytes(run)


def is_head(run: RunSpec) -> bool:
    """Say whether a run trains only a head, on a frozen backbone's stored features."""
    return run.model.family == "head"


def is_small(run: RunSpec) -> bool:
    """Say whether a run leaves most of a GPU idle."""
    is_light = run.model.name in ("mlp", "convnet") and run.train.batch_size != "full"
    return is_light or is_head(run)


class Costs:
    """Estimates for the runs of a plan. Where `sfp doctor` has measured a network, that counts."""

    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan = plan
        self.results = results
        self.measured: dict[str, dict[str, float]] = {}  # by `model_key`
        self.measured_on = ""  # the name of that device
        measurements = results / MEASURED
        if measurements.exists():
            record = read_json(measurements, FORMAT)
            self.measured = record["models"]
            self.measured_on = record["device"]
        self._extents: dict[str, Extent] = {}

    def extent(self, folder: str) -> Extent:
        """Return a dataset's size: from its file, else from its recipe, else a guess."""
        if folder not in self._extents:
            self._extents[folder] = self._find_extent(folder)
        return self._extents[folder]

    def side(self, run: RunSpec) -> int:
        """Return the side, in pixels, of the images that a run's network sees."""
        stored_side = self.extent(run.data).side
        if run.train.image_size == "stored":
            return stored_side
        if run.train.image_size is not None:
            return run.train.image_size
        if run.model.backbone:
            return USUAL_SIDE
        recipe = self.plan.recipes().get(run.data)
        if recipe:
            return recipe.input_size
        if run.data.startswith(SAMPLE):
            return min(stored_side, SIDE)
        return stored_side

    def model_key(self, run: RunSpec) -> str:
        """Return the key under which `sfp doctor` records what it measured of a run's network."""
        settings = [run.model.dump(), self.side(run)]
        return f"{run.model.name}-{digest(settings)}"

    def measurement(self, run: RunSpec) -> Measurement | None:
        """Return what `sfp doctor` measured of a run's network, if it did."""
        if not self.measured:  # the key is slow to compute for thousands of runs
            return None
        found = self.measured.get(self.model_key(run))
        if found is None:
            return None
        return Measurement(
            seconds_per_image=found["seconds_per_image"],
            peak_memory_mb=found["peak_memory_mb"],
            gpu_bytes_per_image=found["gpu_bytes_per_image"],
        )

    def seconds(self, run: RunSpec) -> float:
        """Estimate how long one stage takes to train and to evaluate."""
        images = self.extent(run.data).images
        steps = run.length(images)
        if is_head(run):
            return HEAD_START_SECONDS + steps * HEAD_STEP_SECONDS
        batch = run.fitting.batch(images)
        measurement = self.measurement(run)
        if measurement:
            seconds_per_image = measurement.seconds_per_image
            step_seconds = batch * seconds_per_image
        else:
            seconds_per_image = self._guessed_seconds_per_image(run, run.model.name)
            step_seconds = max(LEAST_STEP_SECONDS, batch * seconds_per_image)
        scored_images = run.fitting.evaluations * images
        scoring_seconds = scored_images * seconds_per_image / SCORING_SPEEDUP
        return steps * step_seconds + scoring_seconds

    def feature_seconds(self, run: RunSpec) -> float:
        """Estimate how long a frozen backbone takes over a run's whole dataset."""
        images = self.extent(run.data).images
        return images * self._guessed_seconds_per_image(run, "backbone")

    def megabytes(self, run: RunSpec) -> int:
        """Estimate the main memory that a run needs."""
        data = self.extent(run.data)
        if is_head(run):
            return 1500 + data.images // 50  # torch, and 20 kB of features for each image
        # torch and CUDA, and the copies of the weights that go into a checkpoint.
        measurement = self.measurement(run)
        if measurement:
            process = round(1.5 * measurement.peak_memory_mb) + 10 * stored_megabytes(run)
        else:
            process = 4000 + 20 * stored_megabytes(run)
        page_cache = min(2 * data.megabytes, MOST_CACHED_MEGABYTES)
        return process + page_cache

    def gpu_gigabytes(self, run: RunSpec) -> float:
        """Estimate the GPU memory that a run needs, in GiB."""
        kind = kind_of(run.structure)
        if kind.solved:
            return 1
        measurement = self.measurement(run)
        if measurement and measurement.gpu_bytes_per_image:
            bytes_per_image = measurement.gpu_bytes_per_image
        else:
            activations = self._pixels(run) * FAMILIES[run.model.family].bytes_per_pixel
            bytes_per_image = 1.15 * activations  # with the gradients that are in passing
        images = self.extent(run.data).images
        batch = run.fitting.batch(images)
        images_at_once: int = math.ceil(batch / run.fitting.passes) * kind.networks
        weight_bytes = 4e6 * stored_megabytes(run)  # with their gradients and two moments
        total_bytes = images_at_once * bytes_per_image + weight_bytes
        return CUDA_GIGABYTES + total_bytes / 2**30

    def _find_extent(self, folder: str) -> Extent:
        with suppress(OSError, ValueError, EOFError):  # it is not built yet, or it is damaged
            file = self.results / "data" / folder / "images.npy"
            shape = np.load(file, mmap_mode="r").shape
            return Extent(images=shape[0], side=shape[-1])
        recipe = self.plan.recipes().get(folder)
        if recipe:
            return Extent(*recipe.extent)
        if folder.startswith(SAMPLE):
            return Extent(images=500, side=SIDE)
        return Extent(images=10_000, side=64)

    def _guessed_seconds_per_image(self, run: RunSpec, family: str) -> float:
        return self._pixels(run) / 1e6 * FAMILIES[family].seconds

    def _pixels(self, run: RunSpec) -> int:
        """Return the pixels of an image, counted more than once if the stem keeps them all."""
        pixels = self.side(run) ** 2
        return pixels * SMALL_STEM if run.model.small_stem else pixels
