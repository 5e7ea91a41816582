"""Convert the cells of a data set to gold values, and the options of a multiple-choice row to text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from gate.config.columns import ChoiceFormat, GoldColumn
from gate.core.errors import InvalidValueError
from gate.core.text import format_list, format_value
from gate.formats.datasets import is_blank, parse_cell
from gate.formats.tables import UNCALCULATED_FORMULA
from gate.graders.alternatives import ANY_OF, is_any_of
from gate.graders.gold import to_cell_text

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|N/D|N/B|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)")
_GROUPED_NUMBER = re.compile(r"-?\d{1,3}(,\d{3})+")


class Choice(NamedTuple):
    label: str  # the data set's own label, or else the option's letter
    text: str


def read_choices(cells: Sequence[Any]) -> list[Choice]:
    """Return the options of one row. `cells` has one option each, or is one list or object of options."""
    options = parse_cell(cells[0]) if len(cells) == 1 else list(cells)
    labels: Any = ascii_uppercase
    if isinstance(options, dict):
        has_lists = isinstance(options.get("text"), list) and isinstance(options.get("label"), list)
        labels, options = (options["label"], options["text"]) if has_lists else ([*options], [*options.values()])
    elif isinstance(options, list) and all(isinstance(o, dict) and {"label", "text"} <= o.keys() for o in options):
        labels, options = [option["label"] for option in options], [option["text"] for option in options]
    texts = ["" if is_blank(item) else to_cell_text(item) for item in options] if isinstance(options, list) else []
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= min(len(labels), len(ascii_uppercase)) or not all(texts):
        fix = "Give 2 to 26 options with no blank between them, as a JSON list or in one column each."
        raise InvalidValueError(f"the choices are {format_value(options)}", fix)
    return [Choice(to_cell_text(label), text) for label, text in zip(labels, texts, strict=False)]


def format_choices(choices: Sequence[Choice]) -> str:
    return "\n".join(f"{letter}. {choice.text}" for letter, choice in zip(ascii_uppercase, choices, strict=False))


def find_choice_letter(value: Any, choices: Sequence[Choice], choice_format: ChoiceFormat) -> str | None:
    """Return the letter of the only option that `value` identifies in `choice_format`, or None."""
    keys = {
        "letter": [choice.label.upper() for choice in choices],
        "text": [choice.text for choice in choices],
        "index": [str(index) for index in range(len(choices))],
        "position": [str(index + 1) for index in range(len(choices))],
    }[choice_format]
    key = to_cell_text(value).upper() if choice_format == "letter" else to_cell_text(value)
    return ascii_uppercase[keys.index(key)] if keys.count(key) == 1 else None


def reject_spreadsheet_error(value: Any, column: str, role: Literal["gold", "input"]) -> None:
    if value == UNCALCULATED_FORMULA:
        fix = "Open the workbook in a spreadsheet program and save it, or enter the value."
        raise InvalidValueError(f"the {role} '{column}' is a formula with no saved result", fix)
    if isinstance(value, str) and value.startswith("#") and _SPREADSHEET_ERROR.fullmatch(value):
        fix = "Enter the expected answer." if role == "gold" else "Enter the value, or delete the row."
        raise InvalidValueError(f"the {role} '{column}' is the spreadsheet error {value}", fix)


def convert_gold(value: Any, entry: GoldColumn, choices: Sequence[Choice]) -> Any:
    """Return the gold for the non-blank cell `value`. `choices` are the options of its row."""
    if is_any_of(items := parse_cell(value)):
        items = items[ANY_OF]
    elif not (entry.any_of and isinstance(items, list)):
        return _convert_value(value, entry, choices)
    converted = [_convert_value(item, entry, choices) for item in items if not is_blank(item)]
    alternatives = [*{to_cell_text(item): item for item in converted}.values()]
    if not alternatives:
        raise InvalidValueError(f"the gold '{entry.column}' lists no answer", "Enter the expected answer.")
    return {ANY_OF: alternatives} if alternatives[1:] else alternatives[0]


def _convert_value(value: Any, entry: GoldColumn, choices: Sequence[Choice]) -> Any:
    def build_error(problem: str, fix: str) -> InvalidValueError:
        return InvalidValueError(f"the gold '{entry.column}' is {format_value(value)}, which {problem}", fix)

    if entry.after:
        _, marker, answer = to_cell_text(value).rpartition(entry.after)
        if not marker or not (answer := answer.strip()):
            raise build_error(f"has no answer after '{entry.after}'", "Add the final answer.")
        value = answer.replace(",", "") if _GROUPED_NUMBER.fullmatch(answer) else answer
    if entry.classes is not None:
        if (key := to_cell_text(value)) not in entry.classes:
            raise build_error("has no class name", f"The values of `classes` are: {format_list([*entry.classes], 20)}.")
        value = entry.classes[key]
    if entry.choice:
        if not (letter := find_choice_letter(value, choices, entry.choice)):
            raise build_error(f"is not the {entry.choice} of one option", "Correct the row, or `columns.choices`.")
        value = letter
    return value
