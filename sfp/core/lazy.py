"""torch's names, for files that planning reads. torch is imported when one is first used."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["F", "Module", "Tensor", "torch"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self._module), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
    from torch import Tensor
    from torch.nn import Module
else:
    torch, F = _Deferred("torch"), _Deferred("torch.nn.functional")
    Tensor, Module = Any, object
