"""SFP and its baselines. The names below are the public API; docs/api.md describes them."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__path__.append(os.path.join(__path__[0], "released"))  # see its README

if TYPE_CHECKING:
    from sfp.core.errors import UserError
    from sfp.core.shipped import workflow
    from sfp.deploy.predict import Classifier, load_model
    from sfp.methods.base.plugins import Objective
    from sfp.methods.base.pruning import prune
    from sfp.methods.base.structure import Structure
    from sfp.methods.sfp_c import contrast_penalty
    from sfp.methods.sfp_penalty import sfp_penalty
    from sfp.models.gate import Gate, add_gates
    from sfp.specs.run import RunSpec
    from sfp.store.datasets import Dataset, Meta, load_dataset, write_dataset
    from sfp.store.runs import Run, load_run
    from sfp.training.runner import train_spec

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
    "workflow",
    "write_dataset",
]

# Imported on first use, so that the Snakefile and `sfp --help` never wait for torch.
_MODULES = {
    "core.errors": "UserError",
    "core.shipped": "workflow",
    "deploy.predict": "Classifier load_model",
    "methods.base.plugins": "Objective",
    "methods.base.pruning": "prune",
    "methods.base.structure": "Structure",
    "methods.sfp_c": "contrast_penalty",
    "methods.sfp_penalty": "sfp_penalty",
    "models.gate": "Gate add_gates",
    "specs.run": "RunSpec",
    "store.datasets": "Dataset Meta load_dataset write_dataset",
    "store.runs": "Run load_run",
    "training.runner": "train_spec",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"sfp.{module}"), name)
    raise AttributeError(f"module 'sfp' has no attribute '{name}'")
