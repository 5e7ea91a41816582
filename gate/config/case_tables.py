"""Read a file of cases as tasks: as they are written, or converted from the rows of a data set."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gate.config.columns import Columns, GoldColumn
from gate.config.gold_columns import Choice, convert_gold, format_choices, read_choices, reject_spreadsheet_error
from gate.config.row_assertions import RowAssertions, is_promptfoo_column
from gate.config.spec import Task
from gate.config.task_columns import TaskColumns, is_history, read_history
from gate.core.errors import InputError, InvalidValueError, Problem, ProblemList
from gate.core.text import compute_hash, format_list
from gate.files import FileSource
from gate.formats.datasets import (
    DOCUMENT_SUFFIXES,
    Dataset,
    is_blank,
    parse_cell,
    read_rows,
    read_tabular,
)
from gate.formats.documents import Document
from gate.formats.tables import normalize_header
from gate.graders.answer import parse_answer

CHOICES_VARIABLE = "choices"
_WHOLE_GOLD_HEADERS = ("required", "gold")
_TAG_HEADER = re.compile(r"(?:[\s_-]*tag[\s_-]*\.|__metadata:)\s*(\S.*)", re.IGNORECASE)
_ATTACHMENT_KEY = re.compile(r"attachments?\.?\d*")
_KNOWN_FAILING_KEY = re.compile(r"knownfailing\.?(reason|expires)?")


class ExpectedNames(NamedTuple):
    """The names that a spec's templates and graders use. A header that matches one is renamed to it."""

    vars: Sequence[str]
    gold: Sequence[str]
    uses_all_vars: bool = False  # an external runner receives every variable, named by a template or not


@dataclass
class _ColumnLayout:
    """The column of each task field."""

    id: str | None
    vars: dict[str, str]
    gold: dict[str, GoldColumn]
    whole_gold: str | None
    tags: dict[str, str]
    choices: list[str]
    history: str | None
    attachments: list[str]
    known_failing: dict[str, str] = field(default_factory=dict)


def get_tag_name(header: str) -> str | None:
    """Return NAME if `header` is `tag.NAME`, or promptfoo's `__metadata:NAME`."""
    return _resolve_name(match[1], ()) if (match := _TAG_HEADER.fullmatch(header)) else None


def get_known_failing_key(header: str) -> str | None:
    """Return `reason` or `expires` if `header` is a column of `known_failing`."""
    return (match[1] or "reason") if (match := _KNOWN_FAILING_KEY.fullmatch(normalize_header(header))) else None


def is_attachment_column(header: str) -> bool:
    return bool(_ATTACHMENT_KEY.fullmatch(normalize_header(header)))


def is_task_list(rows: Sequence[Any]) -> bool:
    """Return whether the first of `rows` has an id, an input, and no key other than those of a task."""
    keys = {key for key in rows[0] if key[:1] != "_"} if rows and isinstance(rows[0], dict) else set()
    return "id" in keys and bool(keys & {"vars", "input"}) and keys <= {*Task.model_fields, "input", "required"}


def read_tasks(
    files: FileSource, path: str, columns: Columns | None, expected: ExpectedNames, *, is_strict: bool
) -> Document:
    """Return the unvalidated tasks in `path`. `is_strict` is False for a past commit, which cannot be corrected."""
    if not path.lower().endswith(DOCUMENT_SUFFIXES):
        columns = columns or Columns()
        names = [*columns.list_names(), "id", "input", "attachment", *_WHOLE_GOLD_HEADERS, *expected.vars]
        keys = set(map(normalize_header, names))
        dataset = read_tabular(
            files,
            path,
            lambda key: key in keys or key.startswith(("gold.", "tag.")),
            columns.sheet,
            is_strict=is_strict,
        )
        return _TaskBuilder(dataset, columns, expected, is_strict).build_tasks()
    document = read_rows(files, path)
    if columns is None or not document.data:
        _reject_unmapped_rows(document)
        return document
    dataset = Dataset.from_rows(document)
    # A spec may list a file of tasks beside the data set that its `columns` describe.
    is_mapped = bool(columns.gold or columns.whole_gold) and all(map(dataset.find_column, columns.list_names()))
    if is_task_list(document.data) and (not is_mapped or {"gold", "required", "graders"} & {*dataset.headers}):
        return _add_mapped_tags(document, dataset, columns)
    return _TaskBuilder(dataset, columns, expected, is_strict).build_tasks()


def _reject_unmapped_rows(document: Document) -> None:
    row = document.data[0] if document.data else None
    if isinstance(row, dict) and "id" not in row and row.keys() - {*Task.model_fields, "input", "required"}:
        cause = f"the rows are not tasks: their keys are {format_list([*row], 10)}"
        fix = "Map them in the spec's `columns`, which `gate init --cases` can write."
        raise InputError(cause, fix, document.source.file, document.source.find_line(0))


def _add_mapped_tags(document: Document, dataset: Dataset, columns: Columns) -> Document:
    tags = {name: dataset.get_values(c) for name, path in columns.tags.items() if (c := dataset.find_column(path))}
    tasks = [
        task | {"tags": {name: values[index] for name, values in tags.items()} | task.get("tags", {})}
        if tags and isinstance(task.get("tags", {}), dict)
        else task
        for index, task in enumerate(document.data)
    ]
    return Document(tasks, document.source)


def _resolve_name(header: str, names: Sequence[str]) -> str:
    default_name = header.lower() if header.isupper() or header.istitle() else header
    return next((name for name in names if normalize_header(name) == normalize_header(header)), default_name)


def _resolve_mapped_columns(dataset: Dataset, columns: Columns) -> _ColumnLayout:
    problems, found = ProblemList(), dict[str | None, Any]({None: None})
    for name in columns.list_names():
        with problems.collect_errors():
            found[name] = dataset.require_column(name)
    problems.raise_if_any()
    exemption = columns.known_failing.model_dump() if columns.known_failing else {}
    return _ColumnLayout(
        id=found[columns.id] or dataset.find_column("id"),
        vars={name: found[column] for name, column in columns.vars.items()},
        gold={name: entry.model_copy(update={"column": found[entry.column]}) for name, entry in columns.gold.items()},
        whole_gold=found[columns.whole_gold],
        tags={name: found[column] for name, column in columns.tags.items()},
        choices=[found[column] for column in columns.choices or ()],
        history=found[columns.history],
        attachments=[found[column] for column in columns.attachments or ()],
        known_failing={key: found[column] for key, column in exemption.items()},
    )


def _resolve_layout(
    dataset: Dataset, columns: Columns, expected: ExpectedNames, ignored: Sequence[str]
) -> _ColumnLayout:
    """Return the columns that `columns` maps, and infer the role of each other header that is not in `ignored`."""
    layout = _resolve_mapped_columns(dataset, columns)
    mapped = {layout.id, *map(dataset.find_column, columns.list_names()), *ignored}
    variable_keys = set(map(normalize_header, expected.vars))
    for header in dataset.headers:
        key = normalize_header(header)
        is_named = key in variable_keys
        if header in mapped and not is_named:
            continue
        is_used = is_named or (expected.uses_all_vars and not columns.vars)
        if header not in mapped and not is_used and _assign_input_role(layout, header, dataset, columns):
            continue
        if header not in mapped and not _assign_role(layout, header, columns, is_named or expected.uses_all_vars):
            continue
        if key.startswith("gold."):
            if not columns.gold:
                layout.gold[_resolve_name(header.split(".", 1)[1].strip(), expected.gold)] = GoldColumn(column=header)
        elif key in _WHOLE_GOLD_HEADERS and not is_named:
            layout.whole_gold = layout.whole_gold or header
        elif not columns.vars:
            is_prompt = key == "input" and not is_named and not dataset.find_column("prompt")
            layout.vars["prompt" if is_prompt else _resolve_name(header, expected.vars)] = header
    return layout


def _assign_input_role(layout: _ColumnLayout, header: str, dataset: Dataset, columns: Columns) -> bool:
    """Add `header` to `layout` if it is a column of attachments, or of history as messages. Return whether it is."""
    if is_attachment_column(header) and columns.attachments is None:
        layout.attachments.append(header)
        return True
    if (
        normalize_header(header) == "history"
        and not layout.history
        and any(map(is_history, dataset.get_values(header)))
    ):
        layout.history = header
        return True
    return False


def _assign_role(layout: _ColumnLayout, header: str, columns: Columns, is_used: bool) -> bool:
    """Add `header` to `layout` if its name is reserved. Return whether it may also be a variable or a gold.

    `is_used` is whether a template or a program reads the column as a variable.
    """
    if tag_name := get_tag_name(header):
        layout.tags.setdefault(tag_name, header)
        return is_used
    if key := get_known_failing_key(header):
        layout.known_failing.setdefault(key, header)
        return False
    return not is_promptfoo_column(header)


class _TaskBuilder:
    def __init__(self, dataset: Dataset, columns: Columns, expected: ExpectedNames, is_strict: bool) -> None:
        self._dataset, self._is_strict, self._id_counts = dataset, is_strict, Counter[str]()
        self._assertions = RowAssertions(dataset, columns)
        self._layout = _resolve_layout(dataset, columns, expected, self._assertions.columns)
        mapped_headers = {(dataset.find_column(name) or "").partition(".")[0] for name in columns.list_names()}
        variable_keys = {normalize_header(name.partition(".")[0]) for name in expected.vars}
        named_headers = {header for header in dataset.headers if normalize_header(header) in variable_keys}
        self._task_columns = TaskColumns(dataset, mapped_headers | named_headers, is_strict=is_strict)
        self._input_columns = [*self._layout.choices] + [
            column
            for name, column in self._layout.vars.items()
            if columns.vars or expected.uses_all_vars or normalize_header(name) in variable_keys
        ]

    def build_tasks(self) -> Document:
        gold_columns = [*(entry.column for entry in self._layout.gold.values()), self._layout.whole_gold]
        for column in gold_columns if self._is_strict else ():
            if column in self._assertions.columns:
                fix = "Remove it from `columns.gold`: each of its assertions becomes a grader."
                raise self._dataset.build_error(f"the column '{column}' contains assertions, not gold values", fix)
        tasks, problems, source = [], ProblemList(), self._dataset.source
        for index in range(self._dataset.row_count):
            try:
                tasks.append(self._build_task(index))
            except InvalidValueError as error:
                problems.append(Problem.from_error(error, source.file, source.find_line(index)))
                if problems.is_full:
                    break
        problems.raise_if_any()
        return Document(tasks, source)

    def _build_task(self, index: int) -> dict[str, Any]:
        layout, get_values = self._layout, self._dataset.get_values
        for column in self._input_columns if self._is_strict else ():
            reject_spreadsheet_error(get_values(column)[index], column, "input")
        variables = {name: "" if (v := get_values(c)[index]) is None else v for name, c in layout.vars.items()}
        choices = read_choices([get_values(column)[index] for column in layout.choices]) if layout.choices else []
        if choices:
            variables[CHOICES_VARIABLE] = format_choices(choices)
        task: dict[str, Any] = {"vars": variables, **self._read_history_and_attachments(index)}
        task["id"] = get_values(layout.id)[index] if layout.id else self._generate_id(task)
        task["gold"] = self._read_gold(index, choices)
        if layout.tags:
            task["tags"] = {name: get_values(column)[index] for name, column in layout.tags.items()}
        if layout.known_failing and (exemption := self._read_known_failing(index)):
            task["known_failing"] = exemption
        with suppress(*(() if self._is_strict else (InvalidValueError,))):
            if graders := self._assertions.build_graders(index, has_gold=task["gold"] != {}):
                task["graders"] = graders
        self._task_columns.add_values(task, index)
        return task

    def _read_history_and_attachments(self, index: int) -> dict[str, Any]:
        """Return the task keys that the row has. A cell of attachments is one path, or a JSON list of paths."""
        layout, get_values = self._layout, self._dataset.get_values
        cells = [parse_cell(get_values(column)[index]) for column in layout.attachments]
        paths = [*(cell if isinstance(cell, list) else [cell]) for cell in cells if not is_blank(cell)]
        history = None
        with suppress(*(() if self._is_strict else (InvalidValueError,))):
            history = read_history(get_values(layout.history)[index], layout.history) if layout.history else None
        return {key: value for key, value in (("history", history), ("attachments", paths)) if not is_blank(value)}

    def _generate_id(self, inputs: dict[str, Any]) -> str:
        """Derive the id from `inputs`, so that sorting the rows changes no id."""
        task_id = f"row-{compute_hash(inputs if len(inputs) > 1 else inputs['vars'], 8)}"
        self._id_counts[task_id] += 1
        return task_id if self._id_counts[task_id] == 1 else f"{task_id}-{self._id_counts[task_id]}"

    def _read_gold(self, index: int, choices: Sequence[Choice]) -> Any:
        """Return {} for an unlabelled row: no gold differs from an empty label."""
        layout, gold, is_labelled = self._layout, dict[str, Any](), False
        for name, entry in layout.gold.items():
            value = self._read_gold_cell(entry.column, index)
            if value is None or value == "":
                gold[name] = value
            else:
                gold[name], is_labelled = convert_gold(value, entry, choices), True
        if layout.gold or not layout.whole_gold:
            return gold if is_labelled else {}
        if (value := self._read_gold_cell(layout.whole_gold, index)) is None or value == "":
            return {}
        parsed = parse_answer(value, expects_json=False).data if isinstance(value, str) else value
        return parsed if isinstance(parsed, dict | list) else value

    def _read_gold_cell(self, column: str, index: int) -> Any:
        value = self._dataset.get_values(column)[index]
        if self._is_strict:
            reject_spreadsheet_error(value, column, "gold")
        return value

    def _read_known_failing(self, index: int) -> dict[str, Any]:
        cells = {key: self._dataset.get_values(column)[index] for key, column in self._layout.known_failing.items()}
        if isinstance(exemption := parse_cell(cells.get("reason")), dict):
            return exemption
        exemption = {key: value for key, value in cells.items() if not is_blank(value)}
        if len(exemption) == 1:
            if not self._is_strict:
                return {}
            fix = "Fill in both known_failing.reason and known_failing.expires, or neither."
            raise InvalidValueError(f"known_failing has only its `{next(iter(exemption))}`", fix)
        return exemption
