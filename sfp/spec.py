"""What a run is. Its identity is the hash of these settings. No torch: every job parses this."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sfp.files import digest
from sfp.validation import Count, NonNegative, Positive, Seed, Share, Spec

# Raise a component's number when its numerics change: that retrains the runs which use it.
# Keys are "loop" and the names of models, objectives and structures; the rest stand at 1.
REVISIONS: dict[str, int] = {"loop": 1}

Groups = Literal["auto", "env", "attribute"]
Selection = Literal[
    "last", "val_accuracy", "val_group_mean", "val_worst_group", "val_split", "oracle"
]
Batch = Annotated[int, Field(ge=2)]  # BatchNorm cannot train on one sample


def is_hub_name(pretrained: str) -> bool:
    """Whether `model.pretrained` is a timm tag such as resnet18.a1_in1k, and not a file."""
    is_file = pretrained.endswith((".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".pkl"))
    return not is_file and re.fullmatch(r"resnet\d+\.\w+", pretrained) is not None


class ModelSpec(Spec):
    name: Literal["mlp", "convnet", "wrn16_2", "resnet18", "resnet50"] = "convnet"
    gates: bool = True
    widths: tuple[Count, ...] | None = Field(default=None, min_length=1)
    strides: tuple[Count, ...] | None = None
    norm: Literal["batch", "group"] | None = None
    head: Literal["flat", "pool"] | None = None
    small_stem: bool | None = None
    single_logit: bool | None = None  # for two classes, as in the IRM paper
    pretrained: str | None = None
    freeze_bn: bool = False

    @model_validator(mode="before")
    @classmethod
    def _fill_family_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get("name", "convnet")
        families: dict[str, dict[str, Any]] = {
            "mlp": {"widths": (390, 390), "single_logit": None},
            "convnet": {"widths": (16, 32, 64), "strides": None, "norm": "batch", "head": "flat"},
            "wrn16_2": {},
            "resnet18": {"small_stem": False, "pretrained": None},
            "resnet50": {"small_stem": False, "pretrained": None},
        }
        if not isinstance(name, str) or name not in families:
            return values
        given = {key: value for key, value in values.items() if value is not None}
        for key in given:
            if key not in families[name] and any(key in keys for keys in families.values()):
                raise ValueError(f"'{key}' does not apply to {name}; remove it")
        return families[name] | given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.strides and len(self.strides) != len(self.widths or ()):
            raise ValueError("give one stride for each width")
        tag = self.pretrained or ""
        if is_hub_name(tag) and not tag.startswith(f"{self.name}."):
            raise ValueError(f"the weights {tag} are not for {self.name}; change pretrained too")
        if self.small_stem and self.pretrained:
            raise ValueError("pretrained weights need the standard stem; drop small_stem")
        return self


class TrainSpec(Spec):
    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Batch | Literal["full"] = 128
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Positive = 0.1
    momentum: Share = 0.9
    weight_decay: NonNegative = 1e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    clip: NonNegative = 2.0
    augment: Literal["auto", "none", "crop", "domainbed"] = "auto"
    image_size: Count | None = None
    precision: Literal["auto", "fp32"] = "auto"
    compile: bool = False
    evaluations: Count = 10

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs (set the other to null)")
        return self

    def length(self, samples: int) -> int:
        return self.steps or max(1, round((self.epochs or 0) * samples / self.batch(samples)))

    def batch(self, samples: int) -> int:
        return samples if self.batch_size == "full" else self.batch_size


class Erm(Spec):
    name: Literal["erm"] = "erm"


class Balanced(Spec):
    name: Literal["balanced"] = "balanced"
    groups: Groups = "auto"


class Dro(Spec):
    name: Literal["dro"] = "dro"
    groups: Groups = "auto"
    step_size: NonNegative = 0.01
    adjustment: NonNegative = 0


class Annealed(Spec):
    groups: Groups = "env"
    start_step: int = Field(default=500, ge=0)
    reset_optimizer: bool = True


class Irm(Annealed):
    name: Literal["irm"] = "irm"
    weight: NonNegative = 100
    estimator: Literal["split_batch", "squared"] = "split_batch"


class Vrex(Annealed):
    name: Literal["vrex"] = "vrex"
    weight: NonNegative = 10


class Plugin(Spec):
    """A class in the user's file. The plan replaces `file` with a digest of its code."""

    name: Literal["plugin"] = "plugin"
    file: str
    cls: str
    groups: Groups | None = None  # for an objective that reads them
    options: dict[str, Any] = {}

    @field_validator("options")
    @classmethod
    def _read_exponents(cls, options: dict[str, Any]) -> dict[str, Any]:
        """YAML reads 1e-3 as text."""
        number = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")
        return {
            key: float(value) if isinstance(value, str) and number.fullmatch(value) else value
            for key, value in options.items()
        }


class Dense(Spec):
    name: Literal["dense"] = "dense"


class Pruning(Spec):
    """Remove `prune` of each gate's channels, gradually, between two shares of training."""

    prune: float = Field(default=0.5, ge=0, lt=1)
    prune_start: Share = 0.2
    prune_end: Share = 0.5
    rank: Literal["saliency", "response", "taylor"] = "taylor"

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.prune_start > self.prune_end:
            raise ValueError("prune_start must not come after prune_end")
        return self


class Sfp(Pruning):
    name: Literal["sfp"] = "sfp"
    eta: NonNegative = 1  # a factor on 2e
    error: Literal["sample", "batch", "constant"] = "sample"
    delta: Literal["mean", "median"] | Positive = "mean"
    norm: Literal["l1", "l2"] = "l2"
    target: Literal["features", "saliency"] = "features"
    rank: Literal["saliency", "response", "taylor"] = "saliency"


class SplitSpec(Spec):
    """How probes find the samples that a shortcut explains."""

    steps: Count = 60
    lr: Positive = 3e-3
    q: Share = 0.7
    cross_fit: bool = True
    vet_steps: int = Field(default=200, ge=0)


class SfpC(Pruning):
    name: Literal["sfp_c"] = "sfp_c"
    weight: NonNegative = 1
    prune_start: Share = 0.05
    prune_end: Share = 0.3
    rebalance: bool = True
    split: SplitSpec = SplitSpec()


class Masked(Spec):
    alpha: NonNegative = 1e-6
    mask_lr: Positive = 0.1
    mask_length: Positive = 0.5


class Mrm(Masked):
    name: Literal["mrm"] = "mrm"


class Sparse(Spec):
    name: Literal["sparse"] = "sparse"
    keep: float = Field(default=0.95, gt=0, le=1)
    mask_lr: Positive = 6e-3


class Jtt(Spec):
    name: Literal["jtt"] = "jtt"
    first_length: Positive = 0.05
    upweight: Count = 20


class Dfr(Spec):
    name: Literal["dfr"] = "dfr"
    groups: Groups = "auto"
    fit_share: float = Field(default=0.8, gt=0, lt=1)
    steps: Count = 300
    lr: Positive = 1e-2
    weight_decay: NonNegative = 1e-2


# Earlier stages of the methods above; RunSpec.parents makes them.
class MaskSearch(Masked):
    name: Literal["mask_search"] = "mask_search"


class Probe(Spec):
    name: Literal["probe"] = "probe"
    q: Share
    cross_fit: bool
    vets: SplitSpec | None = None  # the first probe, whose split this one checks


class ErrorSet(Spec):
    name: Literal["error_set"] = "error_set"


ObjectiveSpec = Annotated[Erm | Balanced | Dro | Irm | Vrex | Plugin, Field(discriminator="name")]
StructureSpec = Annotated[
    Dense | Sfp | SfpC | Mrm | Sparse | Jtt | Dfr | MaskSearch | Probe | ErrorSet | Plugin,
    Field(discriminator="name"),
]


class RunSpec(Spec):
    """Everything that decides a run's result: no labels, paths, devices or resources."""

    data: str = ""
    holdout: str | None = None
    model: ModelSpec = ModelSpec()
    objective: ObjectiveSpec = Erm()
    structure: StructureSpec = Dense()
    train: TrainSpec
    selection: Selection = "last"
    selection_split: SplitSpec | None = None
    seed: Seed = 0

    @field_validator("objective", "structure", mode="before")
    @classmethod
    def _name_plugins(cls, value: Any) -> Any:
        is_plugin = isinstance(value, dict) and "file" in value
        return {"name": "plugin"} | value if is_plugin else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.structure, Pruning) and not self.model.gates:
            raise ValueError(f"{self.structure.name} needs gates; set model.gates to true")
        return self

    @cached_property
    def name(self) -> str:
        """The run's folder: a slug for people, and the hash."""
        parts = ("loop", self.model.name, self.objective.name, self.structure.name)
        revisions = [REVISIONS.get(part, 1) for part in parts]
        parents = {role: parent.name for role, parent in self.parents.items()}
        slug = f"{self.structure.name}-{self.objective.name}-s{self.seed}"
        return f"{slug}-{digest([self.dump(), revisions, parents], 12)}"

    @cached_property
    def parents(self) -> dict[str, "RunSpec"]:
        """The runs that must finish first, by role."""
        parents = {}
        match self.structure:
            case Mrm() as mrm:
                search = MaskSearch(**mrm.model_dump(exclude={"name"}))
                parents["masks"] = self._stage(search)._selecting_like(self)
            case MaskSearch() | Dfr():
                parents["dense"] = self._stage(Dense())._selecting_like(self)
            case Jtt(first_length=share):
                length = (
                    {"steps": max(1, round(self.train.steps * share))}
                    if self.train.steps
                    else {"epochs": (self.train.epochs or 0) * share}
                )
                parents["errors"] = self._stage(ErrorSet(), evaluations=1, **length)
            case SfpC(split=split):
                parents["split"] = self._probe(split)
            case Probe(vets=SplitSpec() as first):
                parents["split"] = self._probe(first)
        if self.selection == "val_split":
            parents["selection"] = self._probe(self.selection_split or SplitSpec())
        return parents

    @cached_property
    def fitting(self) -> TrainSpec:
        """`train`, but for the stages that fit something other than the whole network."""
        changes: dict[str, Any] = {}
        match self.structure:
            case MaskSearch(mask_lr=lr):
                changes = {"optimizer": "adam", "lr": lr, "weight_decay": 0, "schedule": "cosine"}
            case Dfr() as dfr:
                changes = dfr.model_dump(include={"steps", "lr", "weight_decay"})
                changes |= {"epochs": None, "optimizer": "adam", "schedule": "cosine"}
                changes |= {"augment": "none", "evaluations": 1}
        return self.train.replace(**changes)

    def length(self, samples: int) -> int:
        """The number of steps, given the number of training samples."""
        share = self.structure.mask_length if isinstance(self.structure, MaskSearch) else 1
        return max(1, round(self.fitting.length(samples) * share))

    def lineage(self) -> list["RunSpec"]:
        """This run and all its ancestors, parents first."""
        runs = [run for parent in self.parents.values() for run in parent.lineage()]
        return list({run.name: run for run in [*runs, self]}.values())

    def _stage(self, structure: Spec, **train: Any) -> "RunSpec":
        return self.replace(
            objective=Erm(),
            structure=structure,
            train=self.train.replace(**train),
            selection="last",
            selection_split=None,
        )

    def _selecting_like(self, other: "RunSpec") -> "RunSpec":
        """Carry the rule down to the dense stage, so that it is the experiment's own ERM run."""
        return self.replace(selection=other.selection, selection_split=other.selection_split)

    def _probe(self, split: SplitSpec) -> "RunSpec":
        first = split.replace(vet_steps=0)
        probe = Probe(q=split.q, cross_fit=split.cross_fit)
        if split.vet_steps:
            probe = Probe(q=0, cross_fit=split.cross_fit, vets=first)
        batch = 128 if self.train.batch_size == "full" else self.train.batch_size
        train = TrainSpec(
            steps=split.vet_steps or split.steps,
            batch_size=batch * (2 if split.cross_fit else 1),
            optimizer="adam",
            lr=split.lr,
            weight_decay=0,
            clip=0,  # one norm over both networks would couple them
            augment=self.train.augment,
            image_size=self.train.image_size,
            precision=self.train.precision,
            evaluations=1,
        )
        model = self.model.replace(gates=False)
        return self._stage(probe).replace(train=train, model=model)
