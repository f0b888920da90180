"""SFP and its baselines. The names below are the public API; docs/api.md describes them."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sfp.data.store import Dataset, Meta, load_dataset, write_dataset
    from sfp.errors import UserError
    from sfp.models.gate import Gate, add_gates
    from sfp.objectives import Objective
    from sfp.predict import Classifier, load_model
    from sfp.runs.job import train_spec
    from sfp.runs.store import Run, load_run
    from sfp.spec import RunSpec
    from sfp.structures.base import Structure
    from sfp.structures.pruning import prune
    from sfp.structures.sfp import contrast_penalty, sfp_penalty

__all__ = [
    "Classifier",
    "Dataset",
    "Gate",
    "Meta",
    "Objective",
    "Run",
    "RunSpec",
    "Structure",
    "UserError",
    "add_gates",
    "contrast_penalty",
    "load_dataset",
    "load_model",
    "load_run",
    "prune",
    "sfp_penalty",
    "train_spec",
    "write_dataset",
]

# Imported on first use, so that the Snakefile and `sfp --help` never wait for torch.
_MODULES = {
    "data.store": "Dataset Meta load_dataset write_dataset",
    "errors": "UserError",
    "models.gate": "Gate add_gates",
    "objectives": "Objective",
    "predict": "Classifier load_model",
    "runs.job": "train_spec",
    "runs.store": "Run load_run",
    "spec": "RunSpec",
    "structures.base": "Structure",
    "structures.pruning": "prune",
    "structures.sfp": "contrast_penalty sfp_penalty",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"sfp.{module}"), name)
    raise AttributeError(f"module 'sfp' has no attribute '{name}'")
