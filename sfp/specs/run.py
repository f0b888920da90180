"""What a run is. Its name is the hash of these settings."""

from functools import cached_property
from typing import Any, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from sfp.core.files import digest
from sfp.specs.base import Seed, Spec
from sfp.specs.model import ModelSpec
from sfp.specs.parts import PartSpec, Plugin, built_in, kind_of, parse_part
from sfp.specs.train import Selection, SplitSpec, TrainSpec

# Raise a number when numerics change by more than rounding: that retrains the runs which use it.
# Keys are "loop" and the names of models; the rest stand at 1. Methods carry their own.
REVISIONS: dict[str, int] = {"loop": 1}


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
        return parse_part(info.field_name, value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for part in (self.objective, self.structure):
            kind_of(part).check_spec(part, self)
        return self

    @cached_property
    def name(self) -> str:
        """The run's folder: a slug for people, and the hash."""
        revisions = [REVISIONS.get(part, 1) for part in ("loop", self.model.name)]
        revisions += [kind_of(part).revision for part in (self.objective, self.structure)]
        if self.takes_groups_whole:  # version 0.1 drew them evenly, which was wrong
            revisions.append(2)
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
        if self.selection in ("val_split", "val_cells"):
            split = self.selection_split or SplitSpec()
            parents["selection"] = built_in()["probe"].stage_for(self, split)
        return parents

    @cached_property
    def fitting(self) -> TrainSpec:
        """`train`, as the structure adjusts it."""
        train: TrainSpec = kind_of(self.structure).adjusted_training(self.structure, self.train)
        return train

    @property
    def takes_groups_whole(self) -> bool:
        """An even draw from unequal groups would repeat some rows and omit others."""
        by_group = getattr(kind_of(self.objective), "averages_by_group", False)
        return by_group and self.train.batch_size == "full"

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
        stage = self.replace(
            objective={"name": "erm"}, structure=settings, train=self.train.replace(**train)
        )
        return stage.replace(selection="last", selection_split=None) if structure else stage

    def seeded(self, seed: int) -> "RunSpec":
        return self.replace(seed=seed)

    def selecting_like(self, other: "RunSpec") -> "RunSpec":
        return self.replace(selection=other.selection, selection_split=other.selection_split)

    def _settings_for(self, structure: Any, options: dict[str, Any]) -> Any:
        if isinstance(self.structure, Plugin) and structure not in built_in().values():
            return Plugin(file=self.structure.file, cls=structure.__name__, options=options)
        return structure.Settings(**options)
