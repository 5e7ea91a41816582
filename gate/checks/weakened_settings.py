"""Find the settings and graders that became weaker, from the direction that each field declares."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from gate.core.fields import WeakenedBy
from gate.core.json_values import is_json_equal
from gate.core.text import format_value
from gate.graders.base import Grader


class WeakenedSetting(NamedTuple):
    key: str  # dotted, as the user writes it
    base: Any
    head: Any
    has_direction: bool = True  # False if any change counts, because a stricter value cannot be recognized

    def __str__(self) -> str:
        base, head = (format_value(to_jsonable_python(value, by_alias=True, exclude_none=True)) for value in self[1:3])
        return f"{self.key} ({base}) was removed" if self.head is None else f"{self.key} went from {base} to {head}"


def get_direction(field: FieldInfo) -> WeakenedBy:
    """Raise ValueError unless `field` declares exactly one direction."""
    (direction,) = (item for item in field.metadata if isinstance(item, WeakenedBy))
    return direction


def compare_settings(base: BaseModel | None, head: BaseModel | None) -> Iterator[WeakenedSetting]:
    """Compare two models of one type by each field's direction. If `head` is None, its fields have their defaults."""
    for name, field in type(base).model_fields.items() if base else ():
        direction, key = get_direction(field), field.alias or name
        if direction in (WeakenedBy.NEVER, WeakenedBy.OWN_RULE):
            continue
        old = getattr(base, name)
        new = field.get_default(call_default_factory=True) if head is None else getattr(head, name)
        if direction is WeakenedBy.NESTED:
            yield from (inner._replace(key=f"{key}.{inner.key}") for inner in compare_settings(old, new))
        elif _is_weaker(direction, old, new, _get_literal_values(field.annotation)):
            yield WeakenedSetting(key, old, new, direction is not WeakenedBy.CHANGED)


def _get_literal_values(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next(filter(None, map(_get_literal_values, get_args(annotation))), ())


def _is_weaker(direction: WeakenedBy, old: Any, new: Any, literal_values: tuple[Any, ...]) -> bool:
    if direction is WeakenedBy.CHANGED:
        return not is_json_equal(old, new)
    if old is None or new is None:
        return old is not None
    if direction is WeakenedBy.FEWER:
        return any(item not in new for item in old)
    if direction is WeakenedBy.MORE:
        return any(item not in old for item in new)
    if literal_values:
        old, new = literal_values.index(old), literal_values.index(new)
    return bool(new < old if direction is WeakenedBy.LOWER else new > old)


def _compare_graders(base: Grader, head: Grader, base_threshold: float, head_threshold: float) -> list[WeakenedSetting]:
    settings, old, new = list(compare_settings(base, head)), base.minimum_score, head.minimum_score
    # In the mean, other scores can compensate for a low one, unless the mean must be 1.
    is_laxer = (old is not None and head_threshold < 1) if new is None else new < (old or base_threshold)
    return [*settings, WeakenedSetting("threshold", old or base_threshold, new)] if is_laxer else settings


def _describe_change(setting: WeakenedSetting | None) -> str:
    if setting is None:
        return "removed"
    if setting.has_direction:
        return f"loosened: {setting}"
    return f"changed, and the gate cannot tell whether it is stricter: {setting}"


def find_weakened_graders(
    base: Sequence[Grader], head: Sequence[Grader], base_threshold: float, head_threshold: float
) -> Iterator[tuple[Grader, str]]:
    """Yield each grader of `base` that no grader of `head` is as strict as, with a description.

    `base_threshold` and `head_threshold` are the specs' thresholds for the mean.
    """
    for grader in base:
        same_kind = [other for other in head if other.kind == grader.kind]
        changes = [(other, _compare_graders(grader, other, base_threshold, head_threshold)) for other in same_kind]
        if all(settings for _, settings in changes):
            setting = next((settings[0] for other, settings in changes if other not in base), None)
            yield grader, f"the grader {grader.label} was {_describe_change(setting)}"
