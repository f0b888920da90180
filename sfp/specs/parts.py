"""Objectives and structures as settings see them: found by name, never listed."""

import importlib
import pkgutil
import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator

from sfp.core.errors import unknown
from sfp.specs.base import Spec

if TYPE_CHECKING:
    from sfp.specs.run import RunSpec
    from sfp.specs.train import TrainSpec

Groups = Literal["auto", "env", "attribute", "label"]
Role = Literal["objective", "structure"]


def _read_exponents(options: dict[str, Any]) -> dict[str, Any]:
    """YAML reads 1e-3 as text."""
    number = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")
    return {
        key: float(value) if isinstance(value, str) and number.fullmatch(value) else value
        for key, value in options.items()
    }


Options = Annotated[dict[str, Any], AfterValidator(_read_exponents)]


class PartSpec(Spec):
    """Of an objective or a structure. Each gives `name` a default, by which it is found."""

    name: str


class Plugin(PartSpec):
    """A class in the user's file. The plan replaces `file` with a digest of its code."""

    name: str = "plugin"
    file: str
    cls: str
    groups: Groups | None = None  # for an objective that reads them
    options: Options = {}
    stages: dict[str, dict[str, Any]] | None = None  # what its `parent_stages` gave the plan


class Part:
    """What planning asks of an objective's or a structure's class."""

    Settings: ClassVar[Any]
    role: ClassVar[Role]
    revision = 1  # raise it when numerics change by more than rounding: that retrains its runs
    networks = 1  # that each sample passes through, which memory grows with
    presets: ClassVar[dict[str, dict[str, Any]]] = {}  # the names that experiments list it by

    @staticmethod
    def parent_stages(settings: Any, run: "RunSpec") -> dict[str, "RunSpec"]:
        """The runs that must finish first, by role."""
        return {}

    @staticmethod
    def adjusted_training(settings: Any, train: "TrainSpec") -> "TrainSpec":
        """For a stage that fits something other than the whole network."""
        return train

    @staticmethod
    def share_of_steps(settings: Any) -> float:
        return 1

    @staticmethod
    def check_spec(settings: Any, run: "RunSpec") -> None:
        """Raise ValueError if the rest of the spec does not suit it."""


@cache
def built_in() -> dict[str, Any]:
    """Each class in sfp/methods/ that has settings of its own, by their name."""
    package = importlib.import_module("sfp.methods")
    modules = [
        importlib.import_module(f"sfp.methods.{found.name}")
        for found in pkgutil.iter_modules(package.__path__)
    ]
    return {
        vars(kind)["Settings"].model_fields["name"].default: kind
        for module in modules
        for kind in vars(module).values()
        if getattr(kind, "__module__", None) == module.__name__
        and isinstance(kind, type)
        and "Settings" in vars(kind)
    }


def kind_of(settings: PartSpec) -> Any:
    return built_in().get(settings.name, Part)


def parse_part(role: Role, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "file" in value or value.get("name") == "plugin":
        return Plugin.model_validate(value)
    if "name" not in value:
        raise ValueError("the key 'name' is missing")
    kind = built_in().get(str(value["name"]))
    if kind is None or kind.role != role:
        names = [name for name, each in built_in().items() if each.role == role]
        raise ValueError(unknown("name", value["name"], names))
    return kind.Settings.model_validate(value)
