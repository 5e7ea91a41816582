"""Field paths, in which the segment `*` selects every item of a list."""

from functools import lru_cache
from typing import Any

from gate.core.json_values import ABSENT, get_by_path


@lru_cache(maxsize=1024)
def count_wildcards(path: str) -> int:
    return path.split(".").count("*")


def select_path(data: Any, path: str) -> Any:
    """Return the value at `path`, nested in one list for each `*`. Return ABSENT if any item lacks it."""
    if not count_wildcards(path) or (isinstance(data, dict) and path in data):
        return get_by_path(data, path)
    segments = path.split(".")
    index = segments.index("*")
    list_path, item_path = ".".join(segments[:index]), ".".join(segments[index + 1 :])
    if not isinstance(items := get_by_path(data, list_path) if list_path else data, list):
        return ABSENT
    values = [select_path(item, item_path) for item in items] if item_path else items
    return ABSENT if any(value is ABSENT for value in values) else values


def select_field(data: Any, path: str, *, is_only_field: bool = True) -> Any:
    """If `is_only_field` and `path` has no `*`, a `data` that is not an object is itself the value at `path`."""
    if type(data) is dict and path in data:
        return data[path]
    return select_path(data, path) if isinstance(data, dict) or not is_only_field or count_wildcards(path) else data
