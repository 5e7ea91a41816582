"""Name the paths at which an answer differs from its gold."""

from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from gate.core.json_values import ABSENT
from gate.core.text import format_count, format_value, truncate_text
from gate.graders.alternatives import is_any_of

_MAX_DIFFERENCES = 5
_CONTEXT_LENGTH = 40  # of the equal text that is shown before the first difference of two long strings

type Matcher = Callable[[Any, Any], bool]  # takes the actual value, then the expected one


class Difference(NamedTuple):
    path: str
    expected: Any
    actual: Any


def _join_path(path: str, step: object) -> str:
    """`step` replaces the first `*` of `path`, if it is an index, and is appended otherwise."""
    steps = path.split(".") if path else []
    if isinstance(step, int) and "*" in steps:
        steps[steps.index("*")] = str(step)
        return ".".join(steps)
    return ".".join([*steps, str(step)])


def iter_differences(
    path: str, actual: Any, expected: Any, matches: Matcher, *, is_subset: bool = False
) -> Iterator[Difference]:
    """Yield the deepest values under `path` that `matches` rejects. `actual` must not match `expected` as a whole.

    If `is_subset`, `actual` may have extra keys and items, in any order.
    """
    children: list[tuple[object, Any, Any]] = []
    if isinstance(actual, dict) and isinstance(expected, dict) and not is_any_of(expected):
        keys = expected if is_subset else expected | actual
        children = [(key, actual.get(key, ABSENT), expected.get(key, ABSENT)) for key in keys]
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        children = [(index, *pair) for index, pair in enumerate(zip(actual, expected, strict=True))]
    is_leaf = True
    for step, item, expected_item in children:
        if ABSENT not in (item, expected_item) and matches(item, expected_item):
            continue
        if not (is_subset and isinstance(step, int) and matches(actual, [expected_item])):
            is_leaf = False
            yield from iter_differences(_join_path(path, step), item, expected_item, matches, is_subset=is_subset)
    if is_leaf:
        yield Difference(path, expected, actual)


def _format_difference(difference: Difference, template: str) -> str:
    path, expected, actual = difference
    if isinstance(expected, str) and isinstance(actual, str):
        equal_count = sum(takewhile(bool, map(eq, expected, actual, strict=False)))
        if (start := equal_count - _CONTEXT_LENGTH) > _CONTEXT_LENGTH:
            path, expected, actual = f"{path} from character {start + 1:,}".lstrip(), expected[start:], actual[start:]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) != len(actual):
        path = f"{path} has {format_count(len(actual), 'item')}, not {len(expected):,}".lstrip()
    expected_text, actual_text = ("nothing" if value is ABSENT else format_value(value) for value in (expected, actual))
    return f"{truncate_text(path)}{': ' * bool(path)}expected {template.format(expected_text)}, got {actual_text}"


def format_differences(differences: Iterable[Difference], template: str = "{}") -> str:
    """`template` has a `{}` for the expected value."""
    items = list(differences)
    texts = [_format_difference(item, template) for item in items[:_MAX_DIFFERENCES]]
    return "; ".join(texts + [f"and {len(items) - len(texts):,} more"] * (len(items) > len(texts)))
