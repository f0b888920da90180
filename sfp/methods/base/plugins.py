"""The bases of a user's own classes, and loading those."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import nn

from sfp.core.errors import UserError
from sfp.methods.base.objective import Criterion, as_module
from sfp.methods.base.structure import Structure
from sfp.specs.parts import PartSpec, Plugin, Role, kind_of
from sfp.store.user_files import stored_class


class Objective(Criterion, nn.Module):
    """ERM, and the base of a user's objective."""


def class_and_settings(role: Role, part: PartSpec, results: Path) -> tuple[Any, Any]:
    if not isinstance(part, Plugin):
        return as_module(kind_of(part)) if role == "objective" else kind_of(part), part
    found = stored_class(part.file, part.cls, results)
    base = Objective if role == "objective" else Structure
    if not issubclass(found, base):
        raise UserError(f"the plugin {part.cls} must be a subclass of sfp.{base.__name__}")
    return found, SimpleNamespace(**part.options)
