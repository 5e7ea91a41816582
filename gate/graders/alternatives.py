"""Gold values of the form `{any_of: [...]}`, which accept any one of several answers."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

from gate.core.json_values import ABSENT, contains_json, has_complete_matching, is_json_equal
from gate.core.text import format_value, to_text

ANY_OF = "any_of"
_CONTAINERS = dict, list


def is_any_of(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and isinstance(value.get(ANY_OF), list)


def list_alternatives(value: Any) -> list[Any]:
    """Return the items of `value` if it is an `any_of`, or else `[value]`."""
    return [*list_alternatives(item) for item in value[ANY_OF]] if is_any_of(value) else [value]


def validate_alternatives(gold: Any) -> str | None:
    """Return the reason why an `any_of` in `gold` is malformed, or None."""
    if isinstance(gold, dict) and ANY_OF in gold and not (is_any_of(gold) and gold[ANY_OF]):
        return f"its gold has {format_value(gold)}, but any_of must be its object's only key, with a non-empty list"
    for item in _get_children(gold):
        if isinstance(item, _CONTAINERS) and (reason := validate_alternatives(item)):
            return reason
    return None


def _get_children(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def has_alternatives(value: Any) -> bool:
    """Return whether `value` has an `any_of` at any depth."""
    return isinstance(value, _CONTAINERS) and (is_any_of(value) or any(map(has_alternatives, _get_children(value))))


def count_variants(value: Any) -> int:
    """Return the number of values that `iter_variants` yields."""
    if is_any_of(value):
        return sum(map(count_variants, value[ANY_OF]))
    return prod(map(count_variants, _get_children(value)))


def adds_alternatives(old: Any, new: Any) -> bool:
    """Return whether a value in `new` has a new alternative or fewer keys than the value at the same path in `old`."""
    if old is ABSENT or new is ABSENT:
        return False
    if isinstance(old, dict) and isinstance(new, dict) and not (is_any_of(old) or is_any_of(new)):
        return new.keys() < old.keys() or any(adds_alternatives(old[key], new[key]) for key in old.keys() & new.keys())
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return any(map(adds_alternatives, old, new, strict=True))
    old_items, new_items = ({*map(to_text, list_alternatives(value))} for value in (old, new))
    is_replaced = len(new_items) > 1 and not new_items <= old_items
    return is_replaced or _count_distinct_variants(new) > _count_distinct_variants(old)


def _count_distinct_variants(value: Any) -> int:
    return sum({to_text(item): count_variants(item) for item in list_alternatives(value)}.values())


def iter_variants(value: Any) -> Iterator[Any]:
    """Yield `value` once for each way of replacing every `any_of` in it with one of its items."""
    if is_any_of(value):
        yield from (*iter_variants(item) for item in value[ANY_OF])
    elif isinstance(value, dict):
        yield from (dict(zip(value, items, strict=True)) for items in iter_variants([*value.values()]))
    elif isinstance(value, list):
        yield from map(list, product(*map(iter_variants, value)))
    else:
        yield value


def equals_gold(data: Any, gold: Any) -> bool:
    """Return whether `data` equals a variant of `gold` as JSON."""
    if is_any_of(gold):
        return any(equals_gold(data, item) for item in gold[ANY_OF])
    if isinstance(data, dict) and isinstance(gold, dict):
        return data.keys() == gold.keys() and all(equals_gold(data[key], gold[key]) for key in gold)
    if isinstance(data, list) and isinstance(gold, list):
        return len(data) == len(gold) and all(map(equals_gold, data, gold, strict=True))
    return is_json_equal(data, gold)


def contains_gold(data: Any, gold: Any) -> bool:
    """Return whether `data` contains a variant of `gold`, as `contains_json` defines it."""
    if not has_alternatives(gold):
        return contains_json(data, gold)
    if is_any_of(gold):
        return any(contains_gold(data, item) for item in gold[ANY_OF])
    if isinstance(gold, dict):
        return isinstance(data, dict) and all(contains_gold(data.get(key, ABSENT), gold[key]) for key in gold)
    return isinstance(data, list) and has_complete_matching(
        [[index for index, item in enumerate(data) if contains_gold(item, expected)] for expected in gold]
    )
