"""Load the user's own objective or structure."""

import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TypeVar

from sfp.errors import UserError
from sfp.spec import Plugin

T = TypeVar("T")


def load_plugin(plugin: Plugin, base: type[T], results: Path) -> tuple[type[T], SimpleNamespace]:
    """The class, from the copy of its file that was frozen at launch, and its settings."""
    name = f"sfp_plugin_{plugin.file}"
    location = importlib.util.spec_from_file_location(
        name, results / "plugins" / f"{plugin.file}.py"
    )
    assert location and location.loader
    module = sys.modules[name] = importlib.util.module_from_spec(location)
    location.loader.exec_module(module)
    found: type[T] = getattr(module, plugin.cls)
    if not issubclass(found, base):
        raise UserError(f"the plugin {plugin.cls} must be a subclass of sfp.{base.__name__}")
    return found, SimpleNamespace(**plugin.options)
