"""What figures and tables share: the experiments, methods and metric that they show."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import model_validator

from sfp.specs.base import Spec, one_of
from sfp.specs.scoring import RULES, MetricName

Split = Literal["train", "val", "test"]
Grouping = Literal["all", "env", "group", "class", "side", "class_ood"]


class View(Spec):
    """The settings that every figure and table has."""

    experiments: dict[str, str] = {}  # each name, with the title that it is shown by
    methods: tuple[str, ...] = ()  # by default, all
    metric: MetricName = "accuracy"
    selection: Annotated[str, one_of("value", ["own", *RULES])] = "own"  # each experiment's
    caption: str = ""

    @model_validator(mode="before")
    @classmethod
    def _title_by_name(cls, values: Any) -> Any:
        """Let `experiments` be a list, in which each name is its own title."""
        if not isinstance(values, Mapping):
            return values
        names = values.get("experiments")
        if not isinstance(names, list | tuple):
            return values
        return {**values, "experiments": {name: name for name in names}}
