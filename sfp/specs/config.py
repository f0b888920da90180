"""A project's whole configuration: the site, which changes no result, and every study."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from sfp.core.errors import unknown
from sfp.specs.base import Spec
from sfp.specs.recipes import AnyRecipe
from sfp.specs.site import Cluster, Compute
from sfp.specs.study import Method, Name, Study
from sfp.specs.style import Style

# Folders of results/ and rules, which a study may not shadow.
RESERVED = """all data runs raw downloads weights plugins jobs logs reference redraw redrawn cards
    train fetch check collect figure table summary report card shortcut build_recipe shrink_dataset
    copy_family_member train_heads compute_features""".split()


class Library(Spec):
    """What study files define."""

    datasets: dict[Name, AnyRecipe] = {}
    methods: dict[str, Method] = {}
    studies: dict[Name, Study] = {}


class Config(Library):
    """The library, and the site that config.yaml describes."""

    data_dir: str | None = None
    download: bool = True
    sources: dict[str, str | dict[str, str]] = {}  # other addresses: by source, then by file
    default_study: str = "paper"
    cluster: Cluster = Cluster()
    compute: Compute = Compute()
    style: Style = Style()

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a default that is no study, and a study with a reserved name."""
        if self.default_study not in self.studies:
            raise ValueError("default_study: " + unknown("study", self.default_study, self.studies))
        for name in self.studies:
            if name in RESERVED:
                raise ValueError(f"a study cannot be called '{name}', which the workflow uses")
        return self

    @property
    def data_path(self) -> Path | None:
        """`data_dir` as a path."""
        return Path(self.data_dir).expanduser() if self.data_dir else None

    def dump(self) -> dict[str, Any]:
        """Return every setting, nulls too: in a method's or an experiment's they undo a value."""
        return self.model_dump(mode="json")
