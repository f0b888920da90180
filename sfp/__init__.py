"""SFP and its baselines. The names below are the public API; docs/api.md describes them."""

import os
import pkgutil
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__path__.append(os.path.join(__path__[0], "released"))  # see its README

if TYPE_CHECKING:
    from sfp.core.errors import UserError
    from sfp.core.files import workflow
    from sfp.deploy.predict import Classifier, load_model
    from sfp.methods.base.pruning import prune
    from sfp.methods.base.structure import Structure
    from sfp.methods.sfp_c import contrast_penalty
    from sfp.methods.sfp_readings import sfp_penalty
    from sfp.models.gate import Gate, add_gates
    from sfp.report.frames import load_study
    from sfp.specs.run import RunSpec
    from sfp.store.datasets import Dataset, Meta, load_dataset, write_dataset
    from sfp.store.runs import Run, load_run
    from sfp.training.loop import Objective
    from sfp.training.runner import train_spec

# Imported on first use, so that the Snakefile and `sfp --help` never wait for torch.
_MODULES = {
    "core.errors": "UserError",
    "core.files": "workflow",
    "deploy.predict": "Classifier load_model",
    "methods.base.pruning": "prune",
    "methods.base.structure": "Structure",
    "methods.sfp_c": "contrast_penalty",
    "methods.sfp_readings": "sfp_penalty",
    "models.gate": "Gate add_gates",
    "report.frames": "load_study",
    "specs.run": "RunSpec",
    "store.datasets": "Dataset Meta load_dataset write_dataset",
    "store.runs": "Run load_run",
    "training.loop": "Objective",
    "training.runner": "train_spec",
}
__all__ = sorted(name for names in _MODULES.values() for name in names.split())


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return pkgutil.resolve_name(f"sfp.{module}:{name}")
    raise AttributeError(f"module 'sfp' has no attribute '{name}'")
