"""What a run is. Its name is the hash of these settings, and its parts are found by name."""

import importlib
import pkgutil
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from sfp.core.errors import unknown
from sfp.core.files import digest
from sfp.specs.base import Options, Seed, Spec
from sfp.specs.model import ModelSpec
from sfp.specs.naming import Counted, identity, is_counted
from sfp.specs.scoring import RULES, Rule, Selection
from sfp.specs.search import Range
from sfp.specs.train import SplitSpec, TrainSpec

Groups = Literal["auto", "env", "attribute", "label"]
Role = Literal["objective", "structure"]

# Raise a number when numerics change by more than rounding: that retrains the runs which use it.
# Keys are "loop" and the names of models; the rest stand at 1. Methods carry their own.
REVISIONS: dict[str, int] = {"loop": 1}


class PartSpec(Spec):
    """The settings of an objective or a structure, which is found by the default of `name`."""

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


class Withdrawn(PartSpec):
    """A method that can no longer be trained. Its stored runs still open, under these settings."""

    name: str = "withdrawn"
    settings: dict[str, Any]


@cache
def built_in() -> dict[str, Any]:
    """Find each class in sfp/methods/ that has settings of its own, by their name."""
    kinds: dict[str, Any] = {}
    package = importlib.import_module("sfp.methods")
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"sfp.methods.{found.name}")
        for kind in vars(module).values():
            is_defined_here = isinstance(kind, type) and kind.__module__ == module.__name__
            if not is_defined_here or "Settings" not in vars(kind):
                continue
            name = kind.Settings.model_fields["name"].default
            if kinds.get(name, kind) is not kind:
                raise TypeError(f"{kinds[name]} and {kind} are both called '{name}'")
            kinds[name] = kind
    return kinds


class RunSpec(Spec):
    """Everything that decides a run's result: no labels, paths, devices or resources.

    Args:
        data: The name of the dataset's folder. `train_spec` fills it in.
        holdout: A domain to leave out of training, and to test on.
        model: The network, as in an experiment's `model`.
        objective: The loss, by its `name` and with its settings. The default is ERM.
        structure: What acts on the network, likewise. The default is nothing.
        train: The length and the optimiser, as in an experiment's `train`.
        selection: The rule that chooses the step whose model is kept.
        selection_split: How to find the split, for a rule that reads one.
        seed: The seed of the initial weights and of the batches.
    """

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
    def _parse_part(cls, value: Any, info: ValidationInfo) -> Any:
        """Validate a part by the settings of the class that it names."""
        if not isinstance(value, dict):
            return value
        if "file" in value or value.get("name") == "plugin":
            return Plugin.model_validate(value)
        if "name" not in value:
            raise ValueError("the key 'name' is missing")
        if value["name"] == "withdrawn":
            return Withdrawn.model_validate(value)
        kinds = {name: kind for name, kind in built_in().items() if kind.role == info.field_name}
        if str(value["name"]) not in kinds:
            raise ValueError(unknown("name", value["name"], kinds))
        return kinds[value["name"]].Settings.model_validate(value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Let each part refuse what does not suit it."""
        for part in (self.objective, self.structure):
            kind_of(part).check_spec(part, self)
        is_splittable = all(kind_of(part).splits_batches for part in self.parts)
        if self.train.passes > 1 and not is_splittable:
            raise ValueError("this method needs its whole batch at once; set train.passes to 1")
        return self

    @property
    def parts(self) -> tuple[PartSpec, PartSpec]:
        """The objective and the structure."""
        return self.objective, self.structure

    @cached_property
    def name(self) -> str:
        """The run's folder: a slug for people, and the hash."""
        parents = {role: parent.name for role, parent in self.parents.items()}
        return self.name_given(parents, is_counted)

    def name_given(self, parents: dict[str, str], counted: Counted) -> str:
        """Compute a name from the parents' names, and from the settings that `counted` admits."""
        settings = self._identity(counted)
        revisions = [
            REVISIONS["loop"],
            REVISIONS.get(self.model.name, 1),
            kind_of(self.objective).revision,
            kind_of(self.structure).revision,
            *self._corrections(),
        ]
        slug = f"{self.structure.name}-{self.objective.name}-s{self.seed}"
        return f"{slug}-{digest([settings, revisions, parents], 12)}"

    def _identity(self, counted: Counted) -> dict[str, Any]:
        """Return the settings that count, in this run and in the stages that a plug-in lists."""
        settings = identity(self, counted)
        if isinstance(self.structure, Plugin) and self.structure.stages:
            settings["structure"]["stages"] = {
                role: self.parents[role]._identity(counted) for role in self.structure.stages
            }
        return settings

    def _corrections(self) -> list[int | str]:
        """List the revisions that reach only some settings, and reach this run."""
        train = self.fitting
        divides_loss = self.objective.name in ("irm", "vrex") and self.objective.weight > 1  # type: ignore[attr-defined]
        marks: list[int | str] = []
        if self.takes_groups_whole:
            marks.append(2)
        if train.optimizer == "adamw" and divides_loss and train.weight_decay > 0:
            marks.append("decoupled decay")
        if train.optimizer != "sgd" and train.momentum != 0.9:
            marks.append("Adam's momentum")
        if self.structure.name == "dfr" and self.selection != "val_worst_group":
            marks.append("DFR's selection")
        return marks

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
        """The selection rule itself."""
        return RULES[self.selection]

    @property
    def has_plugin(self) -> bool:
        """Whether any of the user's own code runs in it."""
        return any(part.name == "plugin" for part in (self.model, *self.parts))

    @cached_property
    def fitting(self) -> TrainSpec:
        """`train`, as the structure adjusts it."""
        train: TrainSpec = kind_of(self.structure).adjusted_training(self.structure, self.train)
        return train

    @property
    def takes_groups_whole(self) -> bool:
        """Whether a batch is every row once. An even draw would repeat some, and omit others."""
        return kind_of(self.objective).averages_by_group and self.train.batch_size == "full"

    def length(self, samples: int) -> int:
        """Return the number of steps, given the number of training samples."""
        share: float = kind_of(self.structure).share_of_steps(self.structure)
        return max(1, round(self.fitting.length(samples) * share))

    def lineage(self) -> list["RunSpec"]:
        """List this run and all its ancestors, each once, parents first."""
        by_name: dict[str, RunSpec] = {}
        for parent in self.parents.values():
            by_name |= {run.name: run for run in parent.lineage()}
        by_name[self.name] = self
        return list(by_name.values())

    def stage(self, structure: Any = None, options: Any = None, **train: Any) -> "RunSpec":
        """Return an earlier stage: plain ERM on this run's data, model and seed.

        Without arguments it is the experiment's own ERM run, selection rule and all.

        Args:
            structure: The class that acts on the stage's network. Its last step is then kept.
            options: The settings of that class.
            **train: Changes to `train`, such as `steps`.
        """
        if "steps" in train or "epochs" in train:
            train = {"steps": None, "epochs": None} | train
        changes: dict[str, Any] = {"objective": {"name": "erm"}, "structure": {"name": "dense"}}
        changes["train"] = self.train.replace(**train)
        if structure is not None:
            changes["structure"] = self._settings_for(structure, options or {})
            changes |= {"selection": "last", "selection_split": None}
        return self.replace(**changes)

    def seeded(self, seed: int) -> "RunSpec":
        """Return the same run on another seed."""
        return self.replace(seed=seed)

    def _settings_for(self, structure: Any, options: dict[str, Any]) -> Any:
        """Return the settings of a stage's class, which may be in this run's plug-in file."""
        if isinstance(self.structure, Plugin) and structure not in built_in().values():
            return Plugin(file=self.structure.file, cls=structure.__name__, options=options)
        return structure.Settings(**options)


S = TypeVar("S")  # a method's settings


class Part(Generic[S]):
    """What objectives and structures share, and all that planning asks of their classes."""

    Settings: ClassVar[type[PartSpec]]
    role: ClassVar[Role]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}  # the names that experiments list it by
    ranges: ClassVar[dict[str, Range]] = {}  # of its own settings, for a search that gives none
    name_on_authors_gate: ClassVar[str | None] = None  # the part that takes its place there
    revision = 1  # raise it when numerics change by more than rounding: that retrains its runs
    networks = 1  # that each sample passes through, which memory grows with
    fits_on = "train"  # the split whose group labels it reads, if its settings name `groups`
    averages_by_group = False  # then its loss is the same whatever share of a batch each group has
    splits_batches = False  # True if it can see a batch in parts, as `train.passes` asks
    solved = False  # True if a structure's `attach` does all the fitting, so no step is taken

    @staticmethod
    def parent_stages(settings: S, run: RunSpec) -> dict[str, RunSpec]:
        """Return the runs that must finish first, by role.

        Args:
            settings: This part's own settings.
            run: The whole run, whose `stage` method makes a parent.
        """
        return {}

    @staticmethod
    def adjusted_training(settings: S, train: TrainSpec) -> TrainSpec:
        """Return another `train`, for a stage that fits something other than the whole network."""
        return train

    @staticmethod
    def share_of_steps(settings: S) -> float:
        """Say how long this stage trains, as a share of the length in `train`."""
        return 1

    @staticmethod
    def check_spec(settings: S, run: RunSpec) -> None:
        """Raise ValueError if the rest of the spec does not suit this part."""

    @staticmethod
    def check_data(settings: S, run: RunSpec, data: Any) -> None:
        """Raise UserError if the dataset does not suit this part."""

    @staticmethod
    def caveat(run: Any) -> str:
        """Return what must be printed with the numbers of this finished run."""
        return ""

    def is_ready(self, steps_done: int) -> bool:
        """Say whether the model may be selected after this many steps."""
        return True


def kind_of(settings: PartSpec) -> Any:
    """Return the class that has these settings, or the base class for a plug-in."""
    return built_in().get(settings.name, Part)
