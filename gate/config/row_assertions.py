"""Find the columns in which a data set has its own assertions, and convert them to the graders of each row."""

from contextlib import suppress
from typing import Any

from gate.config.columns import Columns
from gate.core.errors import InvalidValueError
from gate.core.text import to_text
from gate.formats.assertions import (
    GraderSettings,
    convert_expected_tools,
    convert_promptfoo_assertion,
    convert_promptfoo_cell,
    convert_pydantic_evaluator,
)
from gate.formats.datasets import Dataset, is_blank, parse_cell

_PROMPTFOO_CELL_PREFIX = "__expected"
# These promptfoo settings change the request or the verdict of a test.
_PROMPTFOO_CELL_OPTIONS = ("__prefix", "__suffix", "__providerOutput", "__threshold", "__config")
_PROMPTFOO_TEST_OPTIONS = ("options", "threshold", "providerOutput", "assertScoringFunction", "defaultTest")


def is_promptfoo_column(header: str) -> bool:
    prefixes = (_PROMPTFOO_CELL_PREFIX, *_PROMPTFOO_CELL_OPTIONS, "__description", "__metric", "__metadata")
    return header.startswith(prefixes)


def list_assertion_columns(dataset: Dataset) -> list[str]:
    """Return promptfoo's `__expected` and `assert` columns, and the `evaluators` of pydantic-evals."""
    list_headers = [header for header in ("assert", "evaluators") if header in dataset.headers]
    return [
        *(header for header in dataset.headers if header.startswith(_PROMPTFOO_CELL_PREFIX)),
        *(header for header in list_headers if any(isinstance(value, list) for value in dataset.get_values(header))),
    ]


def has_rubric(dataset: Dataset) -> bool:
    """Return whether an assertion of `dataset` requires `columns.judge`."""
    assertions = RowAssertions(dataset, Columns(judge="judge"))
    for index in range(dataset.row_count):
        with suppress(InvalidValueError):  # loading the spec reports it
            if any(grader["kind"] == "llmJudge" for grader in assertions.build_graders(index, has_gold=True)):
                return True
    return False


class RowAssertions:
    def __init__(self, dataset: Dataset, columns: Columns) -> None:
        self._dataset, self._judge_model = dataset, columns.judge
        self._tools_column = columns.expected_tools and dataset.require_column(columns.expected_tools)
        self.columns = [*list_assertion_columns(dataset), *filter(None, [self._tools_column])]
        self._option_columns = [header for header in dataset.headers if header.startswith(_PROMPTFOO_CELL_OPTIONS)]
        if "assert" in self.columns:
            self._option_columns += [header for header in _PROMPTFOO_TEST_OPTIONS if header in dataset.headers]

    def build_graders(self, row_index: int, *, has_gold: bool) -> list[GraderSettings]:
        """Return the graders of one row. Raise InvalidValueError for an assertion that has no equivalent."""
        for column in self._option_columns:
            if not is_blank(self._dataset.get_values(column)[row_index]):
                raise InvalidValueError(f"the promptfoo setting '{column}' has no equivalent", "Remove it.")
        cells = ((column, self._dataset.get_values(column)[row_index]) for column in self.columns)
        return [*self._convert_cell(column, value, has_gold) for column, value in cells if not is_blank(value)]

    def _convert_cell(self, column: str, value: Any, has_gold: bool) -> list[GraderSettings]:
        if column == self._tools_column:
            return [] if is_blank(calls := parse_cell(value)) else convert_expected_tools(calls)
        if column.startswith(_PROMPTFOO_CELL_PREFIX):
            return convert_promptfoo_cell(to_text(value), self._judge_model)
        items = value if isinstance(value, list) else [value]
        if column == "assert":
            return [*convert_promptfoo_assertion(item, self._judge_model) for item in items]
        return [*convert_pydantic_evaluator(item, self._judge_model, has_gold=has_gold) for item in items]
