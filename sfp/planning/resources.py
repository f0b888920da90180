"""What each job asks a cluster for. Time and memory grow with each attempt."""

from sfp.planning.training_jobs import TrainingJob
from sfp.specs.config import Config
from sfp.specs.recipes import Recipe

START_MINUTES = 15  # to import torch and read the data, on a busy file system
SAFETY = 2  # times a job's estimated time
FEATURE_THREADS = 4  # they prepare images for the backbone


def minutes(config: Config, at_first: float, attempt: int) -> int:
    """Return a time that doubles with each attempt, up to the site's limit."""
    wanted = at_first * 2 ** (attempt - 1)
    return min(round(wanted), config.cluster.max_minutes)


def training_minutes(config: Config, job: TrainingJob, attempt: int) -> int:
    """Return the time for a training job."""
    return minutes(config, START_MINUTES + SAFETY * job.seconds / 60, attempt)


def training_megabytes(job: TrainingJob, attempt: int) -> int:
    """Return the memory for a training job."""
    return job.megabytes * job.workers * attempt


def training_threads(config: Config, job: TrainingJob, on_one_machine: bool) -> int:
    """Return the threads for a training job. On one machine, Snakemake cuts them to its cores."""
    runs_at_once = len(job.runs) if on_one_machine else job.workers
    return config.compute.threads * runs_at_once


def feature_threads(config: Config) -> int:
    """Return the threads for a job that computes frozen features."""
    return max(FEATURE_THREADS, config.compute.threads)


def build_threads(recipe: Recipe) -> int:
    """Return the threads for building a dataset. Only photographs are decoded side by side."""
    return 1 if recipe.builder.endswith("mnist") else 8


def build_megabytes(recipe: Recipe, attempt: int) -> int:
    """Return the memory for building a dataset. The objects need all of COCO's annotations."""
    at_first = 12_000 if recipe.builder.endswith("object") else 4000
    return at_first * attempt
