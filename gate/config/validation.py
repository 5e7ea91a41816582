"""Validate a document against a model, and convert pydantic's errors to problems with a location and a fix."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gate.core.errors import MAX_PROBLEMS, InputError, KeyPath, Problem, Source, suggest_name
from gate.core.text import format_value
from gate.graders import GRADERS, import_grader

_REQUEST_PARAM_PATHS = {(key,) for key in ("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens")}
_EXPECTED_TYPES = {
    **dict.fromkeys(("model_type", "model_attributes_type", "dict_type"), "an object with keys"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
}


def validate_model[M: BaseModel](model: type[M], data: Any, source: Source, key_path: KeyPath = ()) -> M:
    """Return `data`, which is at `key_path` in `source`, as a `model`. Raise InputError if it is invalid."""
    try:
        return model.__pydantic_validator__.validate_python(data)  # type: ignore[no-any-return]
    except ValidationError as error:
        errors = error.errors(include_url=False)[:MAX_PROBLEMS]
    raise InputError.from_problems(_build_problem(details, model, data, source, key_path) for details in errors)


def _build_problem(error: ErrorDetails, model: type[BaseModel], data: Any, source: Source, prefix: KeyPath) -> Problem:
    path = (*prefix, *_iter_key_path(data, error))
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".") or "the file"
    return Problem(*_describe_error(error, name, model), source.file, source.find_line(*path))


def _iter_key_path(data: Any, details: ErrorDetails) -> Iterator[str | int]:
    """Yield the location of `details` in `data`, without the steps that pydantic adds for unions."""
    for step in details["loc"]:
        is_index = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if is_index or (isinstance(data, dict) and step in data):
            data = data[step]
            yield step
    if details["type"] == "missing":
        yield details["loc"][-1]


def _describe_error(details: ErrorDetails, name: str, model: type[BaseModel]) -> tuple[str, str]:
    """Return the cause and the fix for the error `details` in the field `name`."""
    kind, value, context = details["type"], details["input"], details.get("ctx", {})
    if kind == "extra_forbidden":
        if details["loc"] in _REQUEST_PARAM_PATHS:
            return f"{name} is not a known key", "To send it to the model, put it under `params`."
        keys = _list_known_keys(model, details["loc"][:-1])
        return f"{name} is not a known key", suggest_name(str(details["loc"][-1]), keys, "keys here")
    if kind == "missing":
        return f"{name} is missing", "Add it."
    if kind == "union_tag_invalid":
        return f"{name} has the unknown kind '{context['tag']}'", suggest_name(context["tag"], GRADERS, "graders")
    if kind == "union_tag_not_found":
        return f"{name} has no kind", suggest_name("", GRADERS, "graders")
    if kind == "value_error":
        problem = Problem.from_error(context["error"])
        return f"{name}: {problem.cause}", problem.fix
    if kind in ("too_short", "string_too_short"):
        return f"{name} is empty", "Fill it in."
    if kind == "string_type" and isinstance(value, float | bool):
        return f"{name} is {format_value(value)}, not text", "Put it in quotes."
    if 1 in (context.get("lt"), context.get("le")) and isinstance(value, int | float) and 1 < value < 100:
        return f"{name} is {value}", f"It is a fraction, less than 1: write {value / 100:g}."
    expected = _EXPECTED_TYPES.get(kind) or details["msg"].removeprefix("Input should be ").split(", unable to")[0]
    return f"{name} is {format_value(value)}", f"{expected}." if expected[0].isupper() else f"It should be {expected}."


def iter_model_types(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from iter_model_types(argument)


def _list_known_keys(model: type[BaseModel], location: KeyPath) -> list[str]:
    is_map_key = False
    for step in location:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if is_map_key or isinstance(step, int):
            is_map_key = False
        elif step in GRADERS:
            model = import_grader(step)
        elif step in fields:
            annotation = fields[step].annotation
            is_map_key = getattr(annotation, "__origin__", None) is dict
            model = next(iter_model_types(annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]
