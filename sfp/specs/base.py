"""The base of every spec, and the wording of validation errors."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_serializer,
    model_validator,
)

from sfp.core.errors import UserError, unknown
from sfp.released.names import HASHED_IF_GIVEN

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

# Settings that outlast a change of model: losing them unnoticed would change an experiment.
LASTING = ("gates", "gate", "freeze_bn", "pretrained")


def one_of(kind: str, names: Collection[str]) -> AfterValidator:
    """Checks a name against a table, with the nearest in the message."""

    def check(name: str) -> str:
        if name not in names:
            raise ValueError(unknown(kind, name, names))
        return name

    return AfterValidator(check)


def _read_exponents(options: dict[str, Any]) -> dict[str, Any]:
    """YAML reads 1e-3 as text."""
    number = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")
    return {
        key: float(value) if isinstance(value, str) and number.fullmatch(value) else value
        for key, value in options.items()
    }


Options = Annotated[dict[str, Any], AfterValidator(_read_exponents)]  # for a user's own class


class Spec(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_default=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        fields = cls.model_fields
        for key in values:
            if key not in fields:
                raise ValueError(unknown("key", key, fields))
        return {k: v for k, v in values.items() if v is not None or k not in HASHED_IF_GIVEN}

    @model_serializer(mode="wrap")
    def _without_newer_defaults(self, serialise: Any) -> Any:
        values = serialise(self)
        return {key: values[key] for key in values if self._is_hashed(key)}

    def _is_hashed(self, key: str) -> bool:
        return key not in HASHED_IF_GIVEN or key in self.model_fields_set

    def dump(self) -> dict[str, Any]:
        """What names are hashed from, and what is stored."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with changes, which are validated."""
        kept = {key: getattr(self, key) for key in type(self).model_fields if self._is_hashed(key)}
        return self.model_validate(kept | changes)


S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], values: Any, place: str) -> S:
    """Validate `values`, or raise a UserError that names the first fault and its place."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    context = fault.get("ctx", {})
    if fault["type"] == "union_tag_invalid":
        message = unknown("name", context["tag"], _quoted(context["expected_tags"]))
    elif fault["type"] == "union_tag_not_found":
        message = f"the key {context['discriminator']} is missing"
    elif fault["type"] == "literal_error" and _quoted(context["expected"]):
        message = unknown("value", fault["input"], _quoted(context["expected"]))
    elif fault["type"] == "value_error":
        message = str(context["error"])
    elif fault["type"] == "missing":
        message = "this key is required"
    else:
        message = f"{fault['msg'].replace('Input should', 'must')}, not {fault['input']!r}"
    path = ".".join(_written_path(values, fault["loc"], fault["type"] == "missing"))
    raise UserError(f"{place}{' at ' + path if path else ''}: {message}")


def _quoted(text: str) -> list[str]:
    return re.findall(r"'([^']+)'", text)


def _written_path(values: Any, location: tuple[int | str, ...], missing: bool) -> list[str]:
    """Pydantic's location without the union tags, which the user never wrote."""
    path = []
    for key in location:
        try:
            values = values[key]
        except (KeyError, IndexError, TypeError):
            continue
        path.append(str(key))
    return [*path, str(location[-1])] if missing else path


def implied_name(part: Mapping[str, Any]) -> str | None:
    is_plugin = part.get("file") or part.get("start_from")
    return "plugin" if is_plugin else "backbone" if part.get("backbone") else None


def merged(base: Mapping[str, Any], *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge deeply. A component that changes its `name` starts afresh. Lists are replaced."""
    result = dict(base)
    for override in overrides:
        for key, value in override.items():
            old = result.get(key)
            if isinstance(value, Mapping) and isinstance(old, Mapping):
                old_name = old.get("name") or implied_name(old)
                new_name = value.get("name") or implied_name(value) or old_name
                renamed = old_name and new_name != old_name
                lasting = LASTING[:-1] if implied_name(value) else LASTING
                kept = {name: old[name] for name in old if not renamed or name in lasting}
                value = merged(kept, value)
            result[key] = value
    return result
