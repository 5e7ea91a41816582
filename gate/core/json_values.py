"""Access, validate and compare JSON values."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from gate.core.limits import MAX_NESTING_DEPTH

ABSENT = sentinel("ABSENT", repr="(nothing)")  # a missing value, as distinct from null


def get_by_path(data: Any, path: str) -> Any:
    """Return the value in `data` at `path` (a key, or a dotted path of keys and indexes), or `ABSENT`."""
    if isinstance(data, dict) and (path in data or "." not in path):
        return data.get(path, ABSENT)
    for segment in path.split("."):
        if isinstance(data, dict):
            data = data.get(segment, ABSENT)
        elif isinstance(data, list) and segment.isdecimal() and int(segment) < len(data):
            data = data[int(segment)]
        else:
            return ABSENT
    return data


def map_strings(data: Any, map_value: Callable[[str], str], map_key: Callable[[str], str] = str) -> Any:
    """Return a copy of the JSON `data` with `map_value` applied to each string value and `map_key` to each key."""
    if isinstance(data, dict):
        return {map_key(key): map_strings(item, map_value, map_key) for key, item in data.items()}
    if isinstance(data, list):
        return [map_strings(item, map_value, map_key) for item in data]
    return map_value(data) if isinstance(data, str) else data


def parse_amount(value: Any) -> float | None:
    """Return `value`, a number or a numeric string, as a float in [0, 1e15). Return None for anything else."""
    if type(value) in (int, float, str):
        try:
            return number if 0 <= (number := float(value)) < 1e15 else None
        except ValueError, OverflowError:
            return None
    return None


def sum_if_known[Number: (int, float)](values: Sequence[Number | None]) -> Number | None:
    """Return the sum of `values`, or None if any of them is None."""
    numbers = [value for value in values if value is not None]
    return sum(numbers) if len(numbers) == len(values) else None


def iter_strings(data: Any) -> Iterator[str]:
    """Yield every key and string value in `data`, recursively."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from iter_strings(item)


def is_json_equal(left: Any, right: Any) -> bool:
    """Return whether `left` and `right` are equal as JSON, where true does not equal 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_json_equal(value, right[key]) for key, value in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(is_json_equal, left, right, strict=False))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def contains_json(data: Any, subset: Any) -> bool:
    """Return whether `data` contains `subset` recursively. It may have extra keys and list items, in any order."""
    if isinstance(subset, dict):
        return isinstance(data, dict) and all(contains_json(data.get(key, ABSENT), subset[key]) for key in subset)
    if isinstance(subset, list):
        if not isinstance(data, list) or not subset:
            # An expected empty list requires an empty list; as a subset it would match any list.
            return bool(data == subset)
        containers = [item for item in data if isinstance(item, dict | list)]
        candidates = [
            [index for index, item in enumerate(containers) if contains_json(item, expected)]
            for expected in subset
            if isinstance(expected, dict | list)
        ]
        return _count_scalars(subset) <= _count_scalars(data) and has_complete_matching(candidates)
    return is_json_equal(data, subset)


def _count_scalars(items: list[Any]) -> Counter[tuple[bool, Any]]:
    return Counter((isinstance(item, bool), item) for item in items if not isinstance(item, dict | list))


def has_complete_matching(adjacency: list[list[int]]) -> bool:
    """Return whether each left vertex can match a distinct right vertex in `adjacency[left]` (Kuhn's algorithm)."""
    left_by_right: dict[int, int] = {}
    right_by_left: dict[int, int] = {}
    for root in range(len(adjacency)):
        predecessors: dict[int, int] = {}
        stack = [root]
        unmatched: int | None = None
        # Search for an augmenting path from `root` to an unmatched right vertex.
        while stack and unmatched is None:
            left = stack.pop()
            unvisited = [right for right in adjacency[left] if right not in predecessors]
            predecessors |= dict.fromkeys(unvisited, left)
            unmatched = next((right for right in unvisited if right not in left_by_right), None)
            stack += [left_by_right[right] for right in unvisited if right in left_by_right]
        if unmatched is None:
            return False
        while unmatched is not None:
            left = left_by_right[unmatched] = predecessors[unmatched]
            right_by_left[left], unmatched = unmatched, right_by_left.get(left)
    return True


def is_nested_too_deeply(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_NESTING_DEPTH):
        # One call returns the children of every container at this depth, ten times as fast as a loop.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(item, dict | list) for item in level)


def _build_json_type(max_depth: int) -> Any:
    scalar: Any = str | int | float | bool | None
    item = _build_json_type(max_depth - 1) if max_depth > 1 else scalar
    return scalar | list[item] | dict[str, item]  # type: ignore[valid-type]


# The type limits the depth at no cost, whereas measuring the depth takes a third as long as decoding.
_decode_shallow_json = msgspec.json.Decoder(_build_json_type(6)).decode


def parse_json(text: str | bytes) -> Any:
    """Return ABSENT unless `text` is one JSON value within the nesting limit."""
    try:
        try:
            return _decode_shallow_json(text)
        except msgspec.ValidationError:
            data = msgspec.json.decode(text)
    except ValueError, RecursionError:
        return ABSENT
    return ABSENT if is_nested_too_deeply(data) else data
