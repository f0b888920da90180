"""The parts of a run's provenance.json that say what it was given, and where it ran."""

import platform
import resource
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy
import torch

import sfp
from sfp.core.files import file_digest
from sfp.core.programs import ask
from sfp.devices import cuda
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import HeadTask, Task


def model_facts(task: Task) -> dict[str, object]:
    """Return what a reader of the run needs to rebuild its model and prepare its images."""
    data = task.data
    return {
        "classes": data.meta.classes,
        "preprocessing": {
            "channels": data.images.shape[1],
            "stored_size": data.images.shape[-1],
            "fit": data.meta.fit,
            "white": data.meta.white,
            **task.view._asdict(),
        },
        "weights": _loaded_weights(task),
        "backbone": task.backbone,
        "axes": task.axes.stem if isinstance(task, HeadTask) else None,
    }


def _loaded_weights(task: Task) -> dict[str, str] | None:
    """Identify the pretrained weights that the run started from, if any."""
    if task.backbone:
        keys = ("name", "digest", "revision")
        return {key: task.backbone.get(key, "") for key in keys}
    if task.weights:
        return {"name": task.weights.stem, "digest": file_digest(task.weights)}
    return None


def environment(hardware: Hardware) -> dict[str, object]:
    """Return the versions, the device, and the most memory that the run took."""
    return {
        "versions": {
            "sfp": sfp.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": numpy.__version__,
        },
        "commit": _commit(),
        "device": hardware.name,
        "precision": "bf16" if hardware.bf16 else "fp32",
        "threads": torch.get_num_threads(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "peak_memory_mb": round(peak_megabytes()),
        "peak_gpu_memory_mb": round(cuda.take_peak_bytes() / 2**20) or None,
    }


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, else kilobytes
    units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return peak / units_per_megabyte


@cache
def _commit() -> str | None:
    """Return the commit of the package's checkout. A wheel has none, even in a repository."""
    root = Path(sfp.__file__).parent.parent
    if not (root / ".git").exists():
        return None
    git = ("git", "--no-optional-locks", "-C", str(root))
    return ask(*git, "describe", "--always", "--dirty")
