"""Read the columns of a data set that are named like a task's own keys, so that none is ignored."""

import re
from collections.abc import Collection
from typing import Any

from gate.core.errors import InvalidValueError
from gate.formats.conversations import parse_conversation
from gate.formats.datasets import Dataset, is_blank, parse_cell
from gate.formats.tables import normalize_header

_KEY_BY_HEADER = {"graders": "graders", "toolresults": "tool_results", "tags": "tags", "trajectory": "trajectory"}
_EXPECTED_TYPES = {"graders": (list, "list"), "tool_results": (dict, "object"), "tags": (dict, "object")}
_HISTORY_TEXT = re.compile(
    r"""\s*(\[\s*([\[({"']|\w+Message\()|\{\s*["']|(user|human|assistant|system)\s*:)""", re.IGNORECASE
)


def get_task_key(header: str, dataset: Dataset) -> str | None:
    """Return the task key that the column `header` contains, or None. `tags` that are not objects are plain data."""
    key = _KEY_BY_HEADER.get(normalize_header(header))
    if key == "tags" and not any(isinstance(parse_cell(cell), dict) for cell in dataset.get_values(header)):
        return None
    return key


def is_history(cell: Any) -> bool:
    """Return whether `cell` has earlier turns in any notation. Other text, such as a patient's history, has none."""
    return bool(_HISTORY_TEXT.match(cell)) if isinstance(cell, str) else isinstance(cell, list | dict) and bool(cell)


def read_history(cell: Any, column: str) -> Any:
    """Return the unvalidated messages in `cell`, or None if it is blank."""
    try:
        if is_blank(parse_cell(cell)):
            return None
        if messages := parse_conversation(parse_cell(cell)):
            return messages
    except InvalidValueError as error:
        raise InvalidValueError(f"the history '{column}' cannot be read: {error.cause}", error.fix) from None
    if isinstance(value := parse_cell(cell), list) and all(isinstance(item, dict) for item in value):
        return value
    fix = "Write a JSON list of {role, content}. To send it as text, rename the column and use it in `input_template`."
    raise InvalidValueError(f"the history '{column}' is not a list of messages", fix)


class TaskColumns:
    def __init__(self, dataset: Dataset, ignored_headers: Collection[str | None], *, is_strict: bool) -> None:
        self._dataset, self._is_strict = dataset, is_strict
        headers = (header for header in dataset.headers if header not in ignored_headers)
        self._keys = {header: key for header in headers if (key := get_task_key(header, dataset))}

    def add_values(self, task: dict[str, Any], row_index: int) -> None:
        """Add the values of one row to `task`. Its mapped tags take precedence."""
        for header, key in self._keys.items():
            value = parse_cell(self._dataset.get_values(header)[row_index])
            expected_type, type_name = _EXPECTED_TYPES.get(key, (None, ""))
            if expected_type and isinstance(value, expected_type):
                task[key] = [*task.get(key, ()), *value] if isinstance(value, list) else value | task.get(key, {})
            elif is_blank(value) or not self._is_strict:
                continue
            elif expected_type:
                cause = f"the column '{header}' is the task key `{key}`, but its value is not a JSON {type_name}"
                raise InvalidValueError(cause, "Correct the value, or rename the column.")
            else:
                cause = f"the column '{header}' is part of a recording, which a row of a data set cannot be"
                raise InvalidValueError(cause, "Move it to a file of `recordings`, or rename the column.")
