"""Infer the role of each column of a user's cases file."""

import re
from collections.abc import Sequence

from gate.config.case_tables import get_known_failing_key, get_tag_name, is_attachment_column, is_task_list
from gate.config.columns import GoldColumn
from gate.config.gold_columns import Choice, read_choices
from gate.config.row_assertions import has_rubric, is_promptfoo_column, list_assertion_columns
from gate.config.task_columns import get_task_key, is_history
from gate.config.validation import validate_model
from gate.core.errors import InvalidValueError, suggest_name
from gate.core.text import format_count, format_list, to_text
from gate.files import FileSource
from gate.formats.datasets import (
    DOCUMENT_SUFFIXES,
    Dataset,
    is_blank,
    is_message_list,
    parse_cell,
    read_rows,
    read_tabular,
)
from gate.formats.tables import normalize_header
from gate.scaffold import column_names as names
from gate.scaffold.column_mapping import ColumnMapping, ColumnOptions, has_tag_values, map_task_list
from gate.scaffold.column_names import get_container_role, get_short_name, split_words, to_identifier
from gate.scaffold.label_inference import convert_labels, find_categories, infer_gold_column, parse_classes

_ATTACHMENT_PATH = re.compile(r"(?![^\n]*://)[^\n]+\.(png|jpe?g|gif|webp|pdf)", re.IGNORECASE)
_FILE_REFERENCE = re.compile(r"://|\.[a-z]\w{1,4}$", re.IGNORECASE)
# What each key requires, beside the key that identifies its tool. A spec cannot express these.
_UNSUPPORTED_KEYS = {
    "target": dict.fromkeys(("sandbox", "files", "setup"), "Inspect's sandbox"),
    "input": dict.fromkeys(("expectations", "expected_labels"), "DeepEval's metrics"),
    "expected_outcome": {"scenario": "DeepEval's simulated user"},
    "dataset_id": {"attachments": "LangSmith's file storage"},
}


def infer_column_mapping(
    files: FileSource, path: str, options: ColumnOptions, variables: Sequence[str]
) -> ColumnMapping:
    """Return the column mapping of the cases file at `path`. `variables` are the prompt's placeholders."""
    if path.lower().endswith(DOCUMENT_SUFFIXES):
        document = read_rows(files, path)
        if is_task_list(document.data) and {"gold", "required", "graders"} & document.data[0].keys():
            return map_task_list(document, options, variables)
        dataset = Dataset.from_rows(document)
    else:
        explicit_keys = set(map(normalize_header, [*options.inputs, *options.labels, *variables]))
        is_expected = explicit_keys.__contains__ if explicit_keys else names.is_likely_header
        dataset = read_tabular(files, path, is_expected, options.sheet)
    if not dataset.row_count:
        raise dataset.build_error("the file has no rows of cases", "Add a row for each case.")
    return _ColumnMapper(dataset, options).map_columns(variables)


class _ColumnMapper:
    """Each step takes the columns that it assigns out of `_unassigned`."""

    def __init__(self, dataset: Dataset, options: ColumnOptions) -> None:
        self._dataset, self._options, self._get_values = dataset, options, dataset.get_values
        self._columns = [*self._expand_header(header) for header in dataset.headers]
        self._unassigned = [column for column in self._columns if not all(map(is_blank, self._get_values(column)))]
        self._mapping = ColumnMapping({}, {}, columns={"sheet": dataset.sheet})
        self._choices: list[list[Choice]] = []

    def _expand_header(self, header: str) -> list[str]:
        # A conversation that ends with the assistant's turn contains its own label.
        has_replies = all(
            is_message_list(turns) and len(turns) > 1 and turns[-1]["role"] == "assistant"
            for turns in self._get_values(header)
        )
        if has_replies and normalize_header(header) not in names.HISTORY_KEYS:
            return [f"{header}.prompt", f"{header}.reply"]
        columns = self._dataset.list_subcolumns(header) if names.is_container(header) else []
        return [self._select_message_text(column) for column in columns] or [header]

    def _select_message_text(self, column: str) -> str:
        is_message = all(is_message_list([value]) for value in self._get_values(column))
        return f"{column}.content" if is_message else column

    def map_columns(self, variables: Sequence[str]) -> ColumnMapping:
        options, mapping = self._options, self._mapping
        self._reject_unsupported_keys()
        inputs, labels = [*map(self._find_column, options.inputs)], [*map(self._find_column, options.labels)]
        id_column = self._find_column(options.id_column) if options.id_column else None
        self._claim_columns([*inputs, *labels, id_column])
        labels = self._map_choices(labels)
        variables = [name for name in variables if name != "choices" or not self._choices]
        bindings = {name: self._find_column(name, f" for the prompt's {{{{{name}}}}}") for name in variables}
        if conflicts := sorted({*inputs, *bindings.values()} & {*labels}):
            cause = f"the column '{conflicts[0]}' is both an input and a label"
            raise self._dataset.build_error(cause, "The model would receive the expected answer.")
        self._claim_columns([*bindings.values()])
        self._map_reserved_columns()
        attachments = self._map_attachments()
        labels = self._claim_columns(labels or self._infer_labels())
        inputs = self._claim_columns(inputs or self._infer_inputs(is_required=not (bindings or attachments)))
        self._reject_empty_rows([*bindings.values(), *inputs, *attachments], "input")
        self._map_inputs(bindings, inputs)
        self._map_labels(labels)
        mapping.columns["id"] = id_column or self._infer_id_column(labels)
        self._claim_columns([mapping.columns["id"]])
        self._map_tags()
        mapping.unused_columns = self._unassigned
        return mapping

    def _claim_columns[T: (str, str | None)](self, columns: list[T]) -> list[T]:
        self._unassigned = [column for column in self._unassigned if column not in columns]
        return columns

    def _find_unassigned(self, keys: Sequence[str]) -> list[str]:
        """Return the unassigned columns whose normalized name is one of `keys`, in the order of `keys`."""
        columns = [column for column in self._unassigned if get_container_role(column) != "metadata"]
        return [column for key in keys for column in columns if normalize_header(get_short_name(column)) == key]

    def _find_column(self, name: str, context: str = "") -> str:
        nested = [
            column for column in self._columns if normalize_header(get_short_name(column)) == normalize_header(name)
        ]
        return self._dataset.find_column(name) or next(iter(nested), "") or self._dataset.require_column(name, context)

    def _reject_unsupported_keys(self) -> None:
        for marker, features in _UNSUPPORTED_KEYS.items():
            for key, feature in features.items():
                if marker in self._dataset.headers and key in self._unassigned and not self._options.inputs:
                    fix = "Remove it, or select the columns to use with --input and --label."
                    raise self._dataset.build_error(f"the column '{key}' requires {feature}", fix)

    def _map_choices(self, labels: list[str]) -> list[str]:
        """Map the options of a multiple-choice data set. Return `labels`, or else the label of such a data set."""
        columns = self._find_unassigned(names.CHOICES_KEYS)[:1]
        if not columns or not all(isinstance(parse_cell(cell), list | dict) for cell in self._get_values(columns[0])):
            columns = names.find_option_columns(self._unassigned)
        choice_labels = labels or self._find_unassigned((*names.CHOICE_LABEL_KEYS, "correctanswer"))[:1]
        has_question = any(names.is_input_name(column) for column in self._columns)
        if not columns or len(choice_labels) != 1 or not (has_question or self._options.inputs):
            return labels
        for index, cells in enumerate(zip(*map(self._get_values, columns), strict=True)):
            try:
                self._choices.append(read_choices(cells))
            except InvalidValueError as error:
                raise self._dataset.build_error(error.cause, error.fix, index) from None
        self._mapping.columns["choices"] = self._claim_columns(columns)
        self._mapping.class_names = [chr(ord("A") + index) for index in range(max(map(len, self._choices)))]
        return choice_labels

    def _map_reserved_columns(self) -> None:
        mapping = self._mapping
        mapping.assertion_columns = self._claim_columns(list_assertion_columns(self._dataset))
        mapping.needs_judge = has_rubric(self._dataset)
        self._claim_columns([column for column in self._unassigned if get_known_failing_key(column)])
        self._claim_columns(
            [h for h in self._dataset.headers if get_task_key(h, self._dataset) in ("graders", "tool_results")]
        )
        for column in self._find_unassigned(names.HISTORY_KEYS)[:1]:
            if any(map(is_history, self._get_values(column))):
                [mapping.columns["history"]] = self._claim_columns([column])
        for column in self._claim_columns(self._find_unassigned(["expectedtools"])[:1]):
            mapping.columns["expected_tools"] = column
            mapping.tool_calls = [cell for cell in map(parse_cell, self._get_values(column)) if not is_blank(cell)]

    def _map_attachments(self) -> list[str]:
        """Map and return the columns that contain paths of attachments."""
        columns = self._claim_columns([*filter(self._has_attachments, self._unassigned)])
        # An empty list prevents the loader from reading paths from a column named `attachment`.
        if columns or any(map(is_attachment_column, self._unassigned)):
            self._mapping.columns["attachments"] = columns
        return columns

    def _has_attachments(self, column: str) -> bool:
        if names.is_metadata(column) or get_container_role(column) in ("metadata", "label"):
            return False
        cells = (parse_cell(cell) for cell in self._get_values(column) if not is_blank(cell))
        paths = [to_text(path) for cell in cells for path in (cell if isinstance(cell, list) else [cell])]
        # Under a reserved header, a URL or another file type must reach the loader, which reports it.
        if is_attachment_column(column):
            return any(map(_FILE_REFERENCE.search, paths))
        is_label = names.is_solution_column(column) or split_words(column)[0] in names.LABEL_WORDS
        return not is_label and all(map(_ATTACHMENT_PATH.fullmatch, paths))

    def _list_candidates(self) -> list[str]:
        """Return the unassigned columns that may be an input or a label by their own name."""
        return [
            column
            for column in self._unassigned
            if not (names.is_metadata(column) or get_container_role(column))
            if not (get_tag_name(column) or is_promptfoo_column(column))
        ]

    def _list_by_role(self, role: str) -> list[str]:
        """Return the unassigned columns in a container for `role`, or with LangSmith's CSV prefix for it."""
        prefixed = {
            p: [c for c in self._columns if c.startswith(p) and not names.is_metadata(c)] for p in ("input_", "output_")
        }
        flattened = prefixed["input_" if role == "input" else "output_"] if all(prefixed.values()) else []
        if flattened and role == "input":  # `input_date` is an input, although `date` is metadata
            flattened = [c for c in self._columns if c.startswith("input_") and not names.is_usage_column(c)]
        return [column for column in self._unassigned if get_container_role(column) == role or column in flattened]

    def _is_promptfoo(self) -> bool:
        return any(column != "evaluators" for column in self._mapping.assertion_columns)

    def _infer_labels(self) -> list[str]:
        if self._is_promptfoo():
            return []
        replies = [column for column in self._unassigned if column.endswith(".reply")]
        if labels := self._list_by_role("label") or self._find_unassigned(["labeltext"]):
            self._claim_columns(self._find_unassigned(["label"]))
            return labels
        headers = self._list_candidates()
        for header in headers:
            if header in self._get_values(header) and self._dataset.header_line:
                cause = f"this row was parsed as the header, but '{header}' is also a value in its column"
                fix = "Add a header row, or specify the columns with --input and --label."
                raise self._dataset.build_error(cause, fix)
        words = {header: split_words(header) for header in headers}
        if matches := [header for header in headers if {words[header][0], words[header][-1]} & names.LABEL_WORDS]:
            # "Expected queue" and "Expected priority" are two labels. "Label" and "Old label" are ambiguous.
            prefixes = {words[header][0] for header in matches}
            is_series = len(prefixes) == 1 and prefixes <= names.LABEL_WORDS
            return matches if is_series else self._require_one(matches, "label")
        if replies or self._mapping.assertion_columns or self._mapping.tool_calls:
            return replies[:1]
        has_question = any(normalize_header(get_short_name(column)) in names.QUESTION_KEYS for column in self._columns)
        keys = names.ANSWER_KEYS if has_question else ()
        # `reference` also names a column of ids.
        answers = [c for c in self._find_unassigned(keys) if c in headers or not self._has_identifiers(c)]
        non_inputs = [header for header in headers if not names.is_input_name(header)]
        hinted = [header for header in non_inputs if words[header][-1] in names.LABEL_HINTS]
        candidates = answers[:1] or hinted or [h for h in non_inputs if find_categories(self._get_values(h))]
        return self._require_one(candidates or non_inputs, "label")

    def _has_identifiers(self, column: str) -> bool:
        return all(re.fullmatch(r"\S*\d\S*", to_text(cell)) for cell in self._get_values(column))

    def _infer_inputs(self, *, is_required: bool) -> list[str]:
        headers = self._list_candidates()
        # Every variable of another tool's test is an input of the program that it tested.
        if contained := self._list_by_role("input"):
            return contained
        if self._is_promptfoo():
            return [header for header in headers if header != "description"] or self._require_one(
                [], "input", is_required
            )
        matches = [header for header in headers if names.is_input_name(header)]
        # Alpaca's `text` is the prompt with the answer, and DeepEval's `retrieval_context` is a program's output.
        redundant = {"text": "instruction", "retrieval_context": "context"}
        matches = [header for header in matches if redundant.get(header) not in matches]
        non_tags = [h for h in matches if not (names.can_be_tag(h) and has_tag_values(self._get_values(h)))]
        if matches or not is_required:
            return non_tags or (matches if is_required else [])
        headers = [h for h in headers if not names.is_solution_column(h) and not has_tag_values(self._get_values(h))]
        free_text = [header for header in headers if not find_categories(self._get_values(header))]
        return self._require_one(free_text or headers, "input")

    def _map_inputs(self, bindings: dict[str, str], inputs: list[str]) -> None:
        mapping = self._mapping
        mapping.inputs = dict(bindings)
        for column in inputs:
            if column not in bindings.values():
                name = to_identifier(get_short_name(column))
                mapping.inputs[to_identifier(column) if name in mapping.inputs else name] = column
        for column in mapping.inputs.values():
            if turns := [*cell for cell in self._get_values(column) if is_message_list(cell)]:
                if bindings or len(mapping.inputs) > 1 or self._choices:
                    cause = f"the column '{column}' contains messages, which cannot be combined with another input"
                    raise self._dataset.build_error(cause, "Select only that column, or columns of text, with --input.")
                mapping.inputs = {"prompt": column}  # a list is sent as messages under this name
                mapping.has_system_message = any(turn["role"] in ("system", "developer") for turn in turns)

    def _map_labels(self, labels: list[str]) -> None:
        mapping, options = self._mapping, self._options
        if options.classes and len(labels) != 1:
            raise self._dataset.build_error("--classes requires exactly one label", "Select it with --label.")
        has_graders = mapping.assertion_columns or mapping.tool_calls
        if has_graders and len(labels) == 1 and any(map(is_blank, self._get_values(labels[0]))):
            mapping.columns["whole_gold"] = labels[0]  # only each row's own graders can use a partial label
            return
        entries = [infer_gold_column(self._dataset, label, self._choices, options.choice_format) for label in labels]
        self._reject_empty_rows([entry.column for entry in entries], "label")
        for label, entry in zip(labels, entries, strict=True):
            if options.classes:
                entry = validate_model(
                    GoldColumn, entry.model_dump() | {"classes": parse_classes(options.classes)}, self._dataset.source
                )
                mapping.class_names = [*dict.fromkeys((entry.classes or {}).values())]
            mapping.gold_columns[label] = entry
            mapping.labels[label] = convert_labels(self._dataset, entry, self._choices)

    def _infer_id_column(self, labels: Sequence[str]) -> str | None:
        suffixes = {
            column: "" if column.endswith("#") else split_words(column)[-1]
            for column in self._columns
            if column not in labels and get_container_role(column) in (None, "metadata")
            if all(type(cell) in (str, int) and cell != "" for cell in self._get_values(column))
            if len(set(map(str, self._get_values(column)))) == self._dataset.row_count
        }
        ids = [column for word in names.ID_WORDS for column, suffix in suffixes.items() if suffix == word]
        # DeepEval and pydantic-evals call the id `name`.
        is_named = "name" in suffixes and bool({"expected_output", "inputs"} & {*self._dataset.headers})
        return next(iter(ids), "name" if is_named else None)

    def _map_tags(self) -> None:
        tags: dict[str, str] = {}
        for column in self._unassigned:
            is_excluded = names.is_metadata(column) or is_promptfoo_column(column)
            is_second_label = bool(self._choices) and names.is_solution_column(column)
            if name := get_tag_name(column):
                tags[to_identifier(name)] = column
            elif not is_excluded and not is_second_label and has_tag_values(self._get_values(column)):
                tags.setdefault(to_identifier(get_short_name(column)), column)
        self._mapping.columns["tags"] = tags
        self._claim_columns([*tags.values()])

    def _require_one(self, candidates: list[str], role: str, is_required: bool = True) -> list[str]:
        if len(candidates) == 1 or not is_required:
            return candidates
        problem = f"is ambiguous: {format_list(candidates, 10)}" if candidates else "cannot be inferred"
        fix = f"Pass --{role} COLUMN for each {role} column. {suggest_name('', self._columns, 'columns')}"
        raise self._dataset.build_error(f"the {role} column {problem}", fix)

    def _reject_empty_rows(self, columns: list[str], role: str) -> None:
        rows = enumerate(zip(*map(self._get_values, columns), strict=True))
        if indexes := [index for index, cells in rows if all(cell in (None, "") for cell in cells)]:
            cause = f"the {role} column '{columns[0]}' is empty in {format_count(len(indexes), 'row')}"
            lines = [*filter(None, map(self._dataset.source.find_line, indexes))]
            rows_text = f"line {format_list([*map(str, lines)], 10)}" if lines else "them"
            raise self._dataset.build_error(cause, f"Complete or delete {rows_text}.", indexes[0])
