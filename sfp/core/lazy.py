"""torch's names, for files that planning reads. torch is imported when one is first used."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["F", "Module", "Tensor", "torch"]


class _Deferred:
    """Stands in for a module, and imports it when one of its names is first asked for."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self._module), name)
        setattr(self, name, value)  # so that later uses are plain lookups
        return value


if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
    from torch import Tensor
    from torch.nn import Module
else:
    torch = _Deferred("torch")
    F = _Deferred("torch.nn.functional")
    Tensor = Any  # for annotations
    Module = object  # a base class that asks nothing of torch
