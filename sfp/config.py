"""The schema of config.yaml."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.errors import UserError, unknown
from sfp.recipes import AnyRecipe
from sfp.spec import Selection, SplitSpec
from sfp.validation import Count, NonNegative, Positive, Seed, Spec, merged, validated

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # becomes a path and a target
Metric = Literal["accuracy", "group_mean", "train_weighted", "worst_group"]
Split = Literal["train", "val", "test"]
Grouping = Literal["all", "env", "group", "class", "side", "class_ood"]
# Folders of results/ and rules, which a study may not shadow.
RESERVED = (
    "all data runs raw downloads weights plugins jobs logs reference redraw redrawn cards train "
    "fetch check collect figure table summary report card shortcut"
).split()


class Method(Spec):
    """Parts of a run's spec. They are checked once merged, in the plan."""

    model: dict[str, Any] = {}
    objective: dict[str, Any] = {}
    structure: dict[str, Any] = {}
    train: dict[str, Any] = {}


class Experiment(Spec):
    dataset: str
    methods: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[Seed, ...] = Field(default=(0, 1, 2), min_length=1)
    model: dict[str, Any] = {}
    train: dict[str, Any] = {}
    selection: Selection = "last"
    split: SplitSpec | None = None
    holdout: tuple[str, ...] = ()
    settings: dict[str, Method] = {}
    sweep: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]] = {}
    shortcut_report: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("methods", "seeds", "holdout"):
            values = getattr(self, key)
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a value twice, which would count it twice")
        if self.shortcut_report and not {"ERM", "SFP-C"} <= set(self.methods):
            raise ValueError("shortcut_report compares ERM with SFP-C; add both to methods")
        return self


class View(Spec):
    """What figures and tables share. `experiments` maps each name to the title it is shown by."""

    experiments: dict[str, str] = {}
    methods: tuple[str, ...] = ()
    metric: Metric = "accuracy"
    caption: str = ""

    @model_validator(mode="before")
    @classmethod
    def _title_by_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(values.get("experiments"), list | tuple):
            return {**values, "experiments": {name: name for name in values["experiments"]}}
        return values


class Figure(View):
    kind: Literal["samples", "curves", "bars", "saliency", "channels", "trend", "theory"]
    by: Grouping = "all"
    splits: tuple[Split, ...] = Field(default=("test",), min_length=1)
    quantities: tuple[Literal["accuracy", "loss"], ...] = ("accuracy",)
    seeds: tuple[Seed, ...] = ()
    each_seed: bool = False
    pool: bool = False
    with_samples: bool = False
    sides: tuple[Literal["ID", "OOD", "all"], ...] = ("ID",)
    x: Literal["sparsity"] | tuple[float, ...] = "sparsity"
    x_label: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.experiments and self.kind != "theory":
            raise ValueError("list the figure's experiments")
        if self.x != "sparsity" and len(self.x) != len(self.experiments):
            raise ValueError("give one x for each experiment")
        if self.metric != "accuracy" and (self.by != "all" or "loss" in self.quantities):
            raise ValueError(f"{self.metric} is over all groups, so it takes neither by nor loss")
        return self


class Claim(Spec):
    """A published figure: a gain of `method` over `baseline`, or else the method's own score."""

    text: str
    experiments: tuple[str, ...] = ()
    method: str = "SFP"
    baseline: str | None = None
    metric: Metric | Literal["saliency"] = "accuracy"
    by: Grouping = "group"
    group: str | None = None
    theory: Literal["gap", "truncation", "eta"] | None = None
    paper: float | None = None


class Table(View):
    kind: Literal["results", "claims", "sweep"] = "results"
    claims: tuple[Claim, ...] = ()


class Study(Spec):
    scale: str = ""
    experiments: dict[Name, Experiment] = {}
    figures: dict[Name, Figure] = {}
    tables: dict[Name, Table] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in set(self.experiments) & {"data", "partial", "reference"}:
            raise ValueError(f"an experiment cannot be called '{name}', which is a target")
        return self

    def tests(self, claim: Claim) -> bool:
        """Studies share a list of claims, each testing those whose experiments it has."""
        return all(name in self.experiments for name in claim.experiments)

    def sources(self, view: View) -> list[str]:
        """The experiments that a figure or table is made from."""
        if isinstance(view, Table) and view.kind == "claims":
            claims = [claim for claim in view.claims if self.tests(claim)]
            return list(dict.fromkeys(name for claim in claims for name in claim.experiments))
        if isinstance(view, Figure):
            return list(view.experiments)
        return list(view.experiments or self.experiments)


class Style(Spec):
    font_size: Positive = 8
    column_width: Positive = 3.33
    page_width: Positive = 7.0
    dpi: Count = 200


class Cluster(Spec):
    partition: str | None = None
    gpu_partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gpu_model: str | None = None
    gpu_flag: Literal["gpus", "gres", "none"] = "gpus"
    allow_cpu: bool = False
    max_minutes: Count = 2880


class Compute(Spec):
    threads: Count = 1
    runs_per_job: Count = 1
    checkpoint_seconds: NonNegative = 60


class Config(Spec):
    data_dir: str | None = None
    download: bool = True
    default_study: str = "paper"
    cluster: Cluster = Cluster()
    compute: Compute = Compute()
    style: Style = Style()
    datasets: dict[Name, AnyRecipe] = {}
    methods: dict[str, Method] = {}
    studies: dict[Name, Study] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.default_study not in self.studies:
            raise ValueError("default_study: " + unknown("study", self.default_study, self.studies))
        for name in set(self.studies) & set(RESERVED):
            raise ValueError(f"a study cannot be called '{name}', which the workflow uses")
        return self

    def dump(self) -> dict[str, Any]:
        """Nulls stay: in a method's or an experiment's settings they undo a value."""
        return self.model_dump(mode="json")


def parse_config(values: Mapping[str, Any]) -> Config:
    return validated(Config, _with_extends_resolved(values), "config")


def _with_extends_resolved(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Expand `extends: EXPERIMENT` and `extends: STUDY.EXPERIMENT`."""
    studies = values.get("studies")
    if not isinstance(studies, Mapping):
        return values
    written = {
        f"{study}.{name}": (study, name, experiment)
        for study, body in studies.items()
        if isinstance(body, Mapping) and isinstance(body.get("experiments"), Mapping)
        for name, experiment in body["experiments"].items()
        if isinstance(experiment, Mapping)
    }

    def resolve(key: str, seen: tuple[str, ...]) -> dict[str, Any]:
        study, name, experiment = written[key]
        own = dict(experiment)
        base = own.pop("extends", None)
        if base is None:
            return own
        base = str(base) if "." in str(base) else f"{study}.{base}"
        place = f"config at studies.{study}.experiments.{name}.extends"
        if base not in written:
            raise UserError(f"{place}: {unknown('experiment', base, written)}")
        if base in seen:
            raise UserError(f"{place}: '{base}' ends up extending itself")
        return merged(resolve(base, (*seen, base)), own)

    studies = dict(studies)
    for key, (study, name, _) in written.items():
        experiments = {**studies[study]["experiments"], name: resolve(key, (key,))}
        studies[study] = {**studies[study], "experiments": experiments}
    return {**values, "studies": studies}
