"""Infer how the cells of a label column become gold values."""

from collections.abc import Sequence
from typing import Any, get_args

from gate.config.columns import ChoiceFormat, GoldColumn
from gate.config.gold_columns import Choice, convert_gold, find_choice_letter
from gate.core.errors import InvalidValueError, Problem
from gate.core.text import format_list, to_text
from gate.formats.datasets import Dataset, is_blank, parse_cell
from gate.formats.tables import normalize_header
from gate.graders.alternatives import ANY_OF
from gate.scaffold.column_names import get_short_name

_MAX_CATEGORIES = 60
_FINAL_ANSWER_MARKER = "####"
# A list under one of these headers has alternatives. Any other list is one answer with several items.
_ALTERNATIVES_KEYS = frozenset({"answer", "answers", "ideal", "target", "reference", "references", "correctanswers"})


def find_categories(values: Sequence[Any]) -> list[str]:
    """Return the first variant of each case-insensitively distinct value, or [] if `values` are not categorical."""
    variants = {text.casefold(): text for text in (to_text(value).strip() for value in reversed(values)) if text}
    return sorted(variants.values()) if len(variants) <= min(_MAX_CATEGORIES, len(values) / 2) else []


def parse_classes(text: str) -> dict[str, str]:
    """Parse --classes: `NAME,NAME` names the labels from 0, and `VALUE=NAME,VALUE=NAME` names any labels."""
    pairs = (item.partition("=") for item in text.split(","))
    return {key.strip() if equals else str(i): (name or key).strip() for i, (key, equals, name) in enumerate(pairs)}


def infer_gold_column(
    dataset: Dataset, column: str, choices: Sequence[Sequence[Choice]], choice_format: ChoiceFormat | None
) -> GoldColumn:
    """Return the conversion of the label `column`. `choices` has the options of each row, or is empty."""
    values = dataset.get_values(column)
    if choices:
        return GoldColumn(column=column, choice=choice_format or _infer_choice_format(dataset, column, choices))
    if all(isinstance(value, str) and value.count(_FINAL_ANSWER_MARKER) == 1 for value in values) and all(
        len(value.partition(_FINAL_ANSWER_MARKER)[2].split()) == 1 for value in values
    ):
        return GoldColumn(column=column, after=_FINAL_ANSWER_MARKER)
    if normalize_header(get_short_name(column)) not in _ALTERNATIVES_KEYS:
        return GoldColumn(column=column)
    # SQuAD has the alternatives under `text`, and TriviaQA under `aliases`.
    for path in (f"{column}.text", f"{column}.aliases", column):
        cells = [*map(parse_cell, dataset.get_values(path))]
        items = [*cell for cell in cells if isinstance(cell, list)]
        if items and not any(isinstance(item, dict | list) for item in items):
            return GoldColumn(column=path, any_of=True)
    return GoldColumn(column=column)


def _infer_choice_format(dataset: Dataset, column: str, choices: Sequence[Sequence[Choice]]) -> ChoiceFormat:
    """Return the format in which each label identifies an option. Formats that disagree on a row are ambiguous."""
    rows = [*zip(dataset.get_values(column), choices, strict=True)]
    letters = {name: [find_choice_letter(*row, name) for row in rows] for name in get_args(ChoiceFormat.__value__)}
    formats: list[ChoiceFormat] = [name for name, found in letters.items() if all(found)]
    if len({tuple(letters[name]) for name in formats}) > 1:
        cause = f"the label '{column}' could be an option's {format_list([*formats])}"
        raise dataset.build_error(cause, "Pass --choice-format. An index starts at 0, and a position at 1.")
    # If no format fits every row, the conversion reports the rows that the nearest one does not fit.
    return formats[0] if formats else min(letters, key=lambda name: letters[name].count(None))


def get_first_alternative(gold: Any) -> Any:
    """Return the first value of `gold` if it is `{any_of: [...]}`, or else `gold`."""
    alternatives = gold.get(ANY_OF) if isinstance(gold, dict) and len(gold) == 1 else None
    return alternatives[0] if isinstance(alternatives, list) and alternatives else gold


def convert_labels(dataset: Dataset, entry: GoldColumn, choices: Sequence[Sequence[Choice]]) -> list[Any]:
    """Return the gold of each row. Of several alternatives, return the first."""
    labels = []
    for index, value in enumerate(dataset.get_values(entry.column)):
        try:
            gold = value if is_blank(value) else convert_gold(value, entry, choices[index] if choices else ())
        except InvalidValueError as error:
            raise dataset.build_error(*Problem.from_error(error)[:2], index) from None
        labels.append(get_first_alternative(gold))
    return labels
