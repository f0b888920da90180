"""What figures and tables share: the experiments, methods and metric that they show."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import model_validator

from sfp.specs.base import Spec, one_of
from sfp.specs.scoring import RULES, MetricName

Split = Literal["train", "val", "test"]
Grouping = Literal["all", "env", "group", "class", "side", "class_ood"]


class View(Spec):
    """What figures and tables share. `experiments` maps each name to the title it is shown by."""

    experiments: dict[str, str] = {}
    methods: tuple[str, ...] = ()
    metric: MetricName = "accuracy"
    selection: Annotated[str, one_of("value", ["own", *RULES])] = "own"  # each experiment's
    caption: str = ""

    @model_validator(mode="before")
    @classmethod
    def _title_by_name(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(values.get("experiments"), list | tuple):
            return {**values, "experiments": {name: name for name in values["experiments"]}}
        return values
