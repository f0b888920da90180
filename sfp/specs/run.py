"""What a run is. Its name is the hash of these settings, and its parts are found by name."""

import importlib
import pkgutil
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from sfp.core.errors import unknown
from sfp.core.files import digest
from sfp.released.names import as_meant, corrections
from sfp.specs.base import Options, Seed, Spec
from sfp.specs.model import ModelSpec
from sfp.specs.scoring import RULES, Rule, Selection
from sfp.specs.train import SplitSpec, TrainSpec

Groups = Literal["auto", "env", "attribute", "label"]
Role = Literal["objective", "structure"]
# Raise a number when numerics change by more than rounding: that retrains the runs which use it.
# Keys are "loop" and the names of models; the rest stand at 1. Methods carry their own.
REVISIONS: dict[str, int] = {"loop": 1}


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
    files: dict[str, str] = {}  # the digest of each file that `options` names
    stages: dict[str, dict[str, Any]] | None = None  # what its `parent_stages` gave the plan


@cache
def built_in() -> dict[str, Any]:
    """Each class in sfp/methods/ that has settings of its own, by their name."""
    kinds: dict[str, Any] = {}
    for found in pkgutil.iter_modules(importlib.import_module("sfp.methods").__path__):
        module = importlib.import_module(f"sfp.methods.{found.name}")
        for kind in vars(module).values():
            is_own = isinstance(kind, type) and kind.__module__ == module.__name__
            if is_own and "Settings" in vars(kind):
                name = kind.Settings.model_fields["name"].default
                if kinds.setdefault(name, kind) is not kind:
                    raise TypeError(f"{kinds[name]} and {kind} are both called '{name}'")
    return kinds


class RunSpec(Spec):
    """Everything that decides a run's result: no labels, paths, devices or resources."""

    data: str = ""
    holdout: str | None = None
    model: ModelSpec = Field(default_factory=ModelSpec)
    objective: SerializeAsAny[PartSpec] = {"name": "erm"}  # type: ignore[assignment]
    structure: SerializeAsAny[PartSpec] = {"name": "dense"}  # type: ignore[assignment]
    train: TrainSpec
    selection: Selection = "last"
    selection_split: SplitSpec | None = None
    seed: Seed = 0

    @field_validator("objective", "structure", mode="before")
    @classmethod
    def _parse(cls, value: Any, info: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "file" in value or value.get("name") == "plugin":
            return Plugin.model_validate(value)
        if "name" not in value:
            raise ValueError("the key 'name' is missing")
        kinds = {name: kind for name, kind in built_in().items() if kind.role == info.field_name}
        if str(value["name"]) not in kinds:
            raise ValueError(unknown("name", value["name"], kinds))
        return as_meant(kinds[value["name"]].Settings.model_validate(value))

    @model_validator(mode="after")
    def _check(self) -> Self:
        for part in (self.objective, self.structure):
            kind_of(part).check_spec(part, self)
        return self

    @cached_property
    def name(self) -> str:
        """The run's folder: a slug for people, and the hash."""
        revisions = [
            *(REVISIONS.get(part, 1) for part in ("loop", self.model.name)),
            *(kind_of(part).revision for part in (self.objective, self.structure)),
            *corrections(self),
        ]
        parents = {role: parent.name for role, parent in self.parents.items()}
        slug = f"{self.structure.name}-{self.objective.name}-s{self.seed}"
        return f"{slug}-{digest([self.dump(), revisions, parents], 12)}"

    @cached_property
    def parents(self) -> dict[str, "RunSpec"]:
        """The runs that must finish first, by role."""
        if isinstance(self.structure, Plugin):
            stages = self.structure.stages or {}
            parents = {role: RunSpec(**values) for role, values in stages.items()}
        else:
            parents = kind_of(self.structure).parent_stages(self.structure, self)
        if self.rule.reads == "sides":
            split = self.selection_split or SplitSpec()
            parents["selection"] = built_in()["probe"].stage_for(self, split)
        return parents

    @property
    def rule(self) -> Rule:
        return RULES[self.selection]

    @property
    def has_plugin(self) -> bool:
        return any(part.name == "plugin" for part in (self.model, self.objective, self.structure))

    @cached_property
    def fitting(self) -> TrainSpec:
        """`train`, as the structure adjusts it."""
        train: TrainSpec = kind_of(self.structure).adjusted_training(self.structure, self.train)
        return train

    @property
    def takes_groups_whole(self) -> bool:
        """An even draw from unequal groups would repeat some rows and omit others."""
        return kind_of(self.objective).averages_by_group and self.train.batch_size == "full"

    def length(self, samples: int) -> int:
        """The number of steps, given the number of training samples."""
        share: float = kind_of(self.structure).share_of_steps(self.structure)
        return max(1, round(self.fitting.length(samples) * share))

    def lineage(self) -> list["RunSpec"]:
        """This run and all its ancestors, parents first."""
        runs = [run for parent in self.parents.values() for run in parent.lineage()]
        return list({run.name: run for run in [*runs, self]}.values())

    def stage(self, structure: Any = None, options: Any = None, **train: Any) -> "RunSpec":
        """An earlier stage: plain ERM on this run's data, model and seed, with changes to `train`.

        `structure` is a class, with its `options`. Without either, it is the experiment's own
        ERM run, selection rule and all.
        """
        settings: Any = {"name": "dense"}
        if structure is not None:
            settings = self._settings_for(structure, options or {})
        if "steps" in train or "epochs" in train:
            train = {"steps": None, "epochs": None} | train
        training = self.train.replace(**train)
        stage = self.replace(objective={"name": "erm"}, structure=settings, train=training)
        return stage.replace(selection="last", selection_split=None) if structure else stage

    def seeded(self, seed: int) -> "RunSpec":
        return self.replace(seed=seed)

    def _settings_for(self, structure: Any, options: dict[str, Any]) -> Any:
        if isinstance(self.structure, Plugin) and structure not in built_in().values():
            return Plugin(file=self.structure.file, cls=structure.__name__, options=options)
        return structure.Settings(**options)


S = TypeVar("S")  # a method's settings


class Part(Generic[S]):
    """What objectives and structures share, and all that planning asks of their classes."""

    Settings: ClassVar[type[PartSpec]]
    role: ClassVar[Role]
    revision = 1  # raise it when numerics change by more than rounding: that retrains its runs
    networks = 1  # that each sample passes through, which memory grows with
    presets: ClassVar[dict[str, dict[str, Any]]] = {}  # the names that experiments list it by
    fits_on = "train"  # the split whose group labels it reads, if its settings name `groups`
    averages_by_group = False  # then its loss is the same whatever share of a batch each group has
    solved = False  # True if a structure's `attach` does all the fitting, so no step is taken

    @staticmethod
    def parent_stages(settings: S, run: RunSpec) -> dict[str, RunSpec]:
        """The runs that must finish first, by role."""
        return {}

    @staticmethod
    def adjusted_training(settings: S, train: TrainSpec) -> TrainSpec:
        """For a stage that fits something other than the whole network."""
        return train

    @staticmethod
    def share_of_steps(settings: S) -> float:
        """How long this stage trains, as a share of the length in `train`."""
        return 1

    @staticmethod
    def check_spec(settings: S, run: RunSpec) -> None:
        """Raise ValueError if the rest of the spec does not suit it."""

    @staticmethod
    def check_data(settings: S, run: RunSpec, data: Any) -> None:
        """Raise UserError if the dataset does not suit it."""

    @staticmethod
    def caveat(run: Any) -> str:
        """What must be printed with the numbers of this finished run."""
        return ""

    def is_ready(self, steps_done: int) -> bool:
        """Whether the model may be selected yet."""
        return True


def kind_of(settings: PartSpec) -> Any:
    """The class that has these settings. For a plug-in, whose code is not read, the base class."""
    return built_in().get(settings.name, Part)
