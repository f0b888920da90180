"""The base of every spec, the types that specs share, and the wording of validation errors."""

import re
from collections.abc import Collection, Mapping
from enum import Enum
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from sfp.core.errors import UserError, unknown


class StepMark(Enum):
    """Marks a setting that counts steps, so that a shortened run can shorten it too."""

    STEPS = "the length of a stage"
    STEP_NUMBER = "a moment in the run's own training"
    EVALUATIONS = "how often a stage is evaluated"


Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Steps = Annotated[int, Field(ge=1), StepMark.STEPS]
StepsOrZero = Annotated[int, Field(ge=0), StepMark.STEPS]
StepNumber = Annotated[int, Field(ge=0), StepMark.STEP_NUMBER]
Evaluations = Annotated[int, Field(ge=1), StepMark.EVALUATIONS]

EXPONENT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")


def one_of(kind: str, names: Collection[str]) -> AfterValidator:
    """Make a validator that checks a name against a table, and suggests the nearest."""

    def check(name: str) -> str:
        if name not in names:
            raise ValueError(unknown(kind, name, names))
        return name

    return AfterValidator(check)


def _with_exponents_read(options: dict[str, Any]) -> dict[str, Any]:
    """Turn values such as 1e-3, which YAML reads as text, into numbers."""
    read = dict(options)
    for key, value in options.items():
        if isinstance(value, str) and EXPONENT.fullmatch(value):
            read[key] = float(value)
    return read


# The settings of a user's own class, whose types we do not know.
Options = Annotated[dict[str, Any], AfterValidator(_with_exponents_read)]


class Spec(BaseModel):
    """Frozen settings that refuse unknown keys. A null gives a setting its default back."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_default=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        """Refuse unknown keys, and drop the nulls that stand for a default."""
        if not isinstance(values, Mapping):
            return values
        given = {}
        for key, value in values.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            if value is not None or type(None) in get_args(cls.model_fields[key].annotation):
                given[key] = value
        return given

    def is_default(self, key: str) -> bool:
        """Say whether this setting means the same as leaving it out."""
        return bool(getattr(self, key) == type(self).model_fields[key].default)

    def dump(self) -> dict[str, Any]:
        """Return every setting that has a value, as JSON can store it."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these changes, which are validated."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.model_validate(given | changes)


S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], values: Any, place: str) -> S:
    """Validate `values`, or raise a UserError that names the first fault and its place."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    path = _written_path(values, fault)
    if path:
        place = f"{place} at {'.'.join(path)}"
    raise UserError(f"{place}: {_in_plain_words(fault)}")


def _in_plain_words(fault: ErrorDetails) -> str:
    """Word one of pydantic's faults for the person who wrote the config."""
    context = fault.get("ctx", {})
    if fault["type"] == "union_tag_invalid":
        return unknown("name", context["tag"], _quoted_in(context["expected_tags"]))
    if fault["type"] == "union_tag_not_found":
        return f"the key {context['discriminator']} is missing"
    if fault["type"] == "literal_error" and _quoted_in(context["expected"]):
        return unknown("value", fault["input"], _quoted_in(context["expected"]))
    if fault["type"] == "value_error":
        return str(context["error"])
    if fault["type"] == "missing":
        return "this key is required"
    requirement = fault["msg"].replace("Input should", "must")
    return f"{requirement}, not {fault['input']!r}"


def _quoted_in(text: str) -> list[str]:
    return re.findall(r"'([^']+)'", text)


def _written_path(values: Any, fault: ErrorDetails) -> list[str]:
    """Return the keys that lead to a fault, without pydantic's own tags for unions."""
    path = []
    for key in fault["loc"]:
        try:
            values = values[key]
        except (KeyError, IndexError, TypeError):
            continue
        path.append(str(key))
    if fault["type"] == "missing":
        missing_key = str(fault["loc"][-1])
        if missing_key not in path[-1:]:  # it is there already if it was written as null
            path.append(missing_key)
    return path
