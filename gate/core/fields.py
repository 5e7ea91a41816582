"""The base model, field types and `WeakenedBy` annotation of the policy, spec and grader models."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    TypeAdapter,
    model_validator,
)
from pydantic_core import core_schema

from gate.core.errors import InvalidValueError
from gate.core.trial import format_timestamp


class WeakenedBy(Enum):
    """Which change to a setting weakens the gate. Every field of a policy, spec or grader is annotated with one.

    Values of a Literal are ordered as listed. An absent value sets no limit, so it is the weakest.
    """

    LOWER = auto()
    HIGHER = auto()
    FEWER = auto()  # a list lost an item
    MORE = auto()  # a list gained an item
    CHANGED = auto()  # any other value may accept more
    NESTED = auto()  # the nested fields have their own annotations
    OWN_RULE = auto()  # it depends on more than the value: see gate.checks.weakening
    NEVER = auto()


def _remove_comment_keys(data: Any) -> Any:
    if isinstance(data, dict):
        for key in data:
            if key[:1] == "_":
                return {key: value for key, value in data.items() if key[:1] != "_"}
    return data


def _allow_comment_keys(schema: dict[str, Any]) -> None:
    schema["patternProperties"] = {"^_": {}}


def defer_schema(
    validate: Callable[[Any], Any] | None, get_adapter: Callable[[], TypeAdapter[Any]]
) -> GetPydanticSchema:
    """Annotate a value that `validate`, if any, validates. Only a JSON Schema calls `get_adapter`, for its type."""
    return GetPydanticSchema(
        lambda *_: core_schema.no_info_plain_validator_function(validate) if validate else core_schema.any_schema(),
        lambda _, handler: handler(core_schema.definitions_schema(get_adapter().core_schema, [])),  # yields a `$ref`
    )


def _defer_source(source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    get_adapter = cache(lambda: TypeAdapter(source, config=ConfigDict(defer_build=False)))
    return handler.generate_schema(
        Annotated[Any, defer_schema(lambda value: get_adapter().validate_python(value), get_adapter)]
    )


# For a list or an optional value of a nested model: its schema is built only for a document that has the field.
# Building every schema would delay the start-up.
Deferred = GetPydanticSchema(_defer_source)


class StrictModel(BaseModel):
    """Rejects unknown keys, except comment keys, which start with an underscore."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, json_schema_extra=_allow_comment_keys
    )

    _comment_key_validator = model_validator(mode="before")(_remove_comment_keys)


_YEAR_LAST_DATE = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})")
_YEAR_FIRST_DATE = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ].*)?")
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_date(text: str) -> date:
    """Parse `text` in any unambiguous date format."""
    text = text.strip()
    if match := _YEAR_FIRST_DATE.fullmatch(text):
        return date(*map(int, match.groups()))
    if match := _YEAR_LAST_DATE.fullmatch(text):
        first, second, year = map(int, match.groups())
        if first != second and max(first, second) <= 12:
            raise InvalidValueError(f"'{text}' could be day/month or month/day", "Write it as YYYY-MM-DD.")
        return date(year, min(first, second), max(first, second))
    for date_format in _NAMED_MONTH_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-,\s]+", " ", text), date_format).date()  # noqa: DTZ007
    raise InvalidValueError(f"'{text}' is not a date", "Write it as YYYY-MM-DD.")


def parse_timestamp(text: str) -> str:
    """Convert `text`, an ISO 8601 timestamp or a date, to the format of `Trial.at`. Raise ValueError if invalid."""
    try:
        return format_timestamp(datetime.fromisoformat(text))
    except ValueError, OverflowError:
        return format_timestamp(datetime.combine(parse_date(text), time.min))


def _coerce_date(value: Any) -> Any:
    return value if isinstance(value, date) else parse_date(str(value))


def _coerce_name(value: Any) -> Any:
    return str(value) if type(value) is int else value.strip() if isinstance(value, str) else value


def _coerce_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


CaseInsensitive = BeforeValidator(_normalize_case)
OneOrMore = BeforeValidator(_coerce_list)

Date = Annotated[date, BeforeValidator(_coerce_date)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_coerce_name)]
Names = Annotated[list[Name], Field(min_length=1), OneOrMore]
EndpointName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
Proportion = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
