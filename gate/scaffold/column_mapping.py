"""The result of inferring a cases file's columns, and that inference for a file that already contains tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gate.config.columns import ChoiceFormat, GoldColumn
from gate.config.spec import Task
from gate.config.validation import validate_model
from gate.core.errors import InputError, suggest_name
from gate.formats.datasets import is_blank
from gate.formats.documents import Document
from gate.scaffold.column_names import can_be_tag
from gate.scaffold.label_inference import find_categories, get_first_alternative
from gate.scoring.slices import MAX_AUTOMATIC_VALUES

ROOT_GOLD_LABEL = "gold"  # the label for the entire gold value, if the tasks share no gold fields
_MAX_TAG_WORDS = 4
_MAX_TAG_LENGTH = 40


@dataclass(frozen=True)
class ColumnOptions:
    """The flags of `gate init` that describe the cases file."""

    inputs: Sequence[str] = ()
    labels: Sequence[str] = ()
    id_column: str | None = None
    sheet: str | None = None
    classes: str | None = None
    choice_format: ChoiceFormat | None = None


@dataclass
class ColumnMapping:
    inputs: dict[str, str]  # the column of each template variable
    labels: dict[str, list[Any]]  # gold values by column, or by gold field for a list of tasks
    is_task_list: bool = False
    columns: dict[str, Any] = field(default_factory=dict)  # the spec's `columns`, except `vars` and `gold`
    gold_columns: dict[str, GoldColumn] = field(default_factory=dict)  # by the keys of `labels`
    class_names: list[str] = field(default_factory=list)  # from --classes, or the letters of the choices
    assertion_columns: list[str] = field(default_factory=list)
    tool_calls: list[Any] = field(default_factory=list)  # the non-blank cells of `columns.expected_tools`
    needs_judge: bool = False  # whether an assertion is a rubric
    has_system_message: bool = False
    unused_columns: list[str] = field(default_factory=list)


def has_tag_values(cells: Sequence[Any]) -> bool:
    """Return whether `cells` repeat a few short values, each of which would form an automatic slice."""
    values = find_categories([cell for cell in cells if not is_blank(cell)])
    is_short = all(len(value) <= _MAX_TAG_LENGTH and len(value.split()) <= _MAX_TAG_WORDS for value in values)
    is_scalar = not any(isinstance(cell, dict | list) for cell in cells)
    return is_short and is_scalar and 2 <= len(values) <= MAX_AUTOMATIC_VALUES


def map_task_list(document: Document, options: ColumnOptions, variables: Sequence[str]) -> ColumnMapping:
    rows, source = document
    if options.id_column or options.classes or options.choice_format:
        raise InputError("--id, --classes and --choice-format do not apply to tasks", "Omit them.", source.file)
    tasks = [validate_model(Task, row, source, (index,)) for index, row in enumerate(rows)]
    golds = [task.gold for task in tasks]
    fields = (
        [*golds[0]]
        if get_first_alternative(golds[0]) is golds[0]
        and all(isinstance(gold, dict) and gold.keys() == golds[0].keys() for gold in golds)
        else []
    )
    labels = {name: [gold[name] for gold in golds] for name in fields} or {ROOT_GOLD_LABEL: golds}
    for selected, known, noun in ((options.labels, labels, "gold field"), (options.inputs, tasks[0].vars, "variable")):
        if unknown := [name for name in selected if name not in known]:
            fix = suggest_name(unknown[0], known, f"{noun}s")
            raise InputError(f"the tasks share no {noun} '{unknown[0]}'", fix, source.file)
    labels = {name: labels[name] for name in options.labels or labels if any(gold != {} for gold in golds)}
    leftover = [name for name in tasks[0].vars if name not in {*variables, *options.inputs}]
    tags = [name for name in leftover if can_be_tag(name) and has_tag_values([t.vars.get(name) for t in tasks])]
    tags = tags if len(tags) < len(tasks[0].vars) else []
    inputs = {name: name for name in tasks[0].vars if name not in (leftover if options.inputs else tags)}
    mapping = ColumnMapping(inputs, {}, is_task_list=True, columns={"tags": {name: f"vars.{name}" for name in tags}})
    for name, values in labels.items():
        mapping.labels[name] = [*map(get_first_alternative, values)]
        mapping.gold_columns[name] = GoldColumn(column=name or ROOT_GOLD_LABEL, any_of=mapping.labels[name] != values)
    return mapping
