"""Graders that compare an answer with the case's gold. Their scores are averaged."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, DecimalException
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from gate.core.fields import Amount, Name, Names, WeakenedBy
from gate.core.json_values import ABSENT, has_complete_matching
from gate.core.text import format_value, to_text
from gate.graders.alternatives import (
    contains_gold,
    equals_gold,
    has_alternatives,
    is_any_of,
    list_alternatives,
    validate_alternatives,
)
from gate.graders.answer import Answer, parse_answer, parse_list_cell
from gate.graders.base import (
    PERFECT_GRADE,
    CaseInput,
    Grade,
    GradeFunction,
    Grader,
    describe_missing_field,
    drop_human_verdict,
)
from gate.graders.differences import Difference, format_differences, iter_differences
from gate.graders.normalization import fold_case, strip_punctuation
from gate.graders.paths import count_wildcards, select_field, select_path

_LIST_GOLD_REASON = (
    "a list, and the grader compares one value (write {any_of: [...]} to accept any one item, "
    "or end the field's path in .* to compare every item)"
)
_MAX_LABEL_LENGTH = 100
# No leading zeros: 007 is an identifier, not the number 7.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?")


def _parse_number(value: Any) -> Decimal | None:
    text = str(value).strip()
    return Decimal(text) if isinstance(value, int | float | str) and _NUMBER.fullmatch(text) else None


def to_cell_text(value: Any) -> str:
    """Return `value` as trimmed text. Table cells are text, so 3 and "3" give the same result."""
    if isinstance(value, str):
        return value.strip()
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _normalize_text(value: Any) -> str:
    return fold_case(to_cell_text(value))


def _is_equivalent(actual: Any, expected: Any) -> bool:
    if actual is ABSENT:
        return False
    if (type(actual) is str and actual == expected) or _normalize_text(actual) == _normalize_text(expected):
        return True
    if isinstance(actual, str) and isinstance(expected, str):
        return False
    return (number := _parse_number(actual)) is not None and number == _parse_number(expected)


def get_gold_field(gold: Any, path: str, *, is_only_field: bool = True) -> Any:
    """Return the value at `path`. If `is_only_field`, a bare value, or an `any_of` of them, is itself that value."""
    if (value := select_field(gold, path, is_only_field=is_only_field)) is not ABSENT:
        return value
    gold = drop_human_verdict(gold)
    is_bare = is_any_of(gold) and not any(isinstance(item, dict) for item in list_alternatives(gold))
    return gold if is_bare and is_only_field and not count_wildcards(path) else ABSENT


def _iter_leaves(expected: Any, depth: int) -> Iterator[Any]:
    """Yield every alternative of each value that is `depth` lists deep in `expected`, or ABSENT for a missing list."""
    for alternative in list_alternatives(expected):
        if not depth:
            yield alternative
        elif isinstance(items := parse_list_cell(alternative), list):
            yield from (*_iter_leaves(item, depth - 1) for item in items)
        else:
            yield ABSENT


def _may_have_list(value: Any) -> bool:
    return "[" in value if type(value) is str else isinstance(value, dict | list)


class _FieldGrader(Grader):
    """Scores the fraction of `gold_fields` that match."""

    is_averaged: ClassVar[bool] = True
    accepts_equal_text: ClassVar[bool] = True  # whether a string always matches an equal gold

    def matches(self, actual: Any, expected: Any) -> bool:
        return _is_equivalent(actual, expected)

    def matches_items(self, actual: Any, expected: Any, depth: int, answer: Answer) -> bool:
        """Compare the values that are `depth` lists deep by index. The lists must have equal lengths."""
        if type(expected) is dict and is_any_of(expected):
            return any(self.matches_items(actual, item, depth, answer) for item in list_alternatives(expected))
        if not depth:
            return self.matches(actual, answer.convert_gold(expected))
        items = parse_list_cell(expected)
        return (
            isinstance(actual, list)
            and len(actual) == len(items)
            and all(self.matches_items(*pair, depth - 1, answer) for pair in zip(actual, items, strict=True))
        )

    def validate_gold(self, expected: Any) -> str | None:
        """Return the reason why `expected` is not a valid gold value, or None if it is."""
        return "but any_of must be the whole value of a compared field" if has_alternatives(expected) else None

    @property
    def expectation_template(self) -> str:
        return "{}"

    def get_depth(self, field: str) -> int:
        """Return how many lists deep the compared values of `field` are."""
        return count_wildcards(field)

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        fields = self.gold_fields
        is_only_field = len(fields) == 1
        expected, actual, failed_fields = {}, {}, []
        for field in fields:
            expected[field] = expected_value = get_gold_field(case_input.gold, field, is_only_field=is_only_field)
            actual[field] = actual_value = answer.get_field(field, is_only_field=is_only_field)
            if not self.matches_items(actual_value, expected_value, count_wildcards(field), answer):
                failed_fields.append(field)
        if not failed_fields:
            return Grade(1.0, self.expectation_template, expected, actual)
        differences = (*self.list_differences(field, actual[field], expected[field], answer) for field in failed_fields)
        text = format_differences(differences, self.expectation_template)
        return Grade((len(fields) - len(failed_fields)) / len(fields), "", None, None, text)

    def build_grade_function(self) -> GradeFunction:
        fields, grade = self.gold_fields, self.grade
        if not self.accepts_equal_text or any(map(count_wildcards, fields)):
            return grade

        mismatch_grades: dict[tuple[str, ...], Grade] = {}  # a classifier repeats a few confusions

        def grade_mismatch(answer: Answer, case_input: CaseInput) -> Grade:
            labels = tuple([data.get(field) for data in (answer.data, case_input.gold) for field in fields])
            if not all(type(label) is str and len(label) <= _MAX_LABEL_LENGTH for label in labels):
                return grade(answer, case_input)
            return mismatch_grades.get(labels) or mismatch_grades.setdefault(labels, grade(answer, case_input))

        def grade_unless_equal(answer: Answer, case_input: CaseInput) -> Grade:
            data, gold = answer.data, case_input.gold
            if type(data) is not dict or type(gold) is not dict or answer.extraction:
                return grade(answer, case_input)
            for field in fields:
                if type(value := data.get(field)) is not str or value != gold.get(field):
                    return grade_mismatch(answer, case_input)
            return PERFECT_GRADE

        return grade_unless_equal

    def list_differences(self, field: str, actual: Any, expected: Any, answer: Answer) -> Iterable[Difference]:
        expected = parse_list_cell(expected) if count_wildcards(field) else expected
        return iter_differences(field, actual, expected, partial(self.matches_items, depth=0, answer=answer))

    def get_reference(self, case_input: CaseInput) -> Any:
        fields = self.gold_fields
        return [get_gold_field(case_input.gold, field, is_only_field=len(fields) == 1) for field in fields]

    def select_gold(self, case_input: CaseInput) -> Any:
        return [*map(parse_list_cell, self.get_reference(case_input))]

    def _list_gold_values(self, case_input: CaseInput) -> list[tuple[str, Any]]:
        """Return each value that an answer is compared with, after its field."""
        pairs = []
        for field, expected in zip(self.gold_fields, self.get_reference(case_input), strict=True):
            if (depth := self.get_depth(field)) or type(expected) is dict:
                pairs += [(field, value) for value in _iter_leaves(expected, depth)]
            else:
                pairs.append((field, expected))
        return pairs

    def validate_case(self, case_input: CaseInput) -> str | None:
        if reason := validate_alternatives(gold := drop_human_verdict(case_input.gold)):
            return reason
        for field, expected in self._list_gold_values(case_input):
            if expected is ABSENT:
                return describe_missing_field(gold, field)
            if reason := self.validate_gold(expected):
                return f"its gold '{field}' is {format_value(expected)}, {reason}"
        return None

    def find_ambiguous_gold(self, case_input: CaseInput) -> str | None:
        gold = case_input.gold
        if not any(map(_may_have_list, gold.values() if type(gold) is dict else [gold])):
            return None  # the common case, in which no path has to be resolved
        for field, expected in self._list_gold_values(case_input):
            # As text, [0, 1] may be an interval.
            items = parse_list_cell(expected)
            if isinstance(expected, list) or (isinstance(items, list) and any(isinstance(item, str) for item in items)):
                return f"its gold '{field}' is {format_value(items)}, {_LIST_GOLD_REASON}"
        return None


class _MultiFieldGrader(_FieldGrader):
    fields: Annotated[Names, WeakenedBy.FEWER]

    @property
    def gold_fields(self) -> list[str]:
        return self.fields


class _SingleFieldGrader(_FieldGrader):
    field: Annotated[Name, WeakenedBy.CHANGED]

    @property
    def gold_fields(self) -> list[str]:
        return [self.field]


class FieldAgreement(_MultiFieldGrader):
    """Each field equals the gold, ignoring case and surrounding whitespace."""

    kind: Annotated[Literal["fieldAgreement"], WeakenedBy.CHANGED]


class NormalizedFieldAgreement(_MultiFieldGrader):
    """Each field equals the gold, also ignoring typography, spacing and punctuation, except signs and symbols."""

    kind: Annotated[Literal["normalizedFieldAgreement"], WeakenedBy.CHANGED]

    def matches(self, actual: Any, expected: Any) -> bool:
        if _is_equivalent(actual, expected):
            return True
        if actual is ABSENT:
            return False
        return strip_punctuation(to_cell_text(actual)) == strip_punctuation(to_cell_text(expected)) != ""


class EnumMatch(_SingleFieldGrader):
    """The field is one of the allowed values, and equals the gold."""

    kind: Annotated[Literal["enumMatch"], WeakenedBy.CHANGED]
    allowed: Annotated[list[str | int | float | bool | None], Field(min_length=1), WeakenedBy.MORE]

    def validate_gold(self, expected: Any) -> str | None:
        if isinstance(expected, list):
            return _LIST_GOLD_REASON
        is_allowed = expected in self.allowed or any(_is_equivalent(expected, value) for value in self.allowed)
        return None if is_allowed else f"which is not in {format_value(self.allowed)}"


class NumericWithinTolerance(_MultiFieldGrader):
    """Each field is a number within an absolute tolerance of the gold."""

    kind: Annotated[Literal["numericWithinTolerance"], WeakenedBy.CHANGED]
    tolerance: Annotated[Amount, WeakenedBy.HIGHER] = 0

    accepts_equal_text: ClassVar[bool] = False

    @property
    def expectation_template(self) -> str:
        return f"{{}} within {self.tolerance:g}"

    def matches(self, actual: Any, expected: Any) -> bool:
        left, right = _parse_number(actual), _parse_number(expected)
        try:
            return left is not None and right is not None and abs(left - right) <= Decimal(str(self.tolerance))
        except DecimalException:
            return False

    def validate_gold(self, expected: Any) -> str | None:
        if isinstance(expected, list):
            return _LIST_GOLD_REASON
        return "not a plain number such as 1234.5" if _parse_number(expected) is None else None


class ArraySetMatch(_SingleFieldGrader):
    """The field is a list with the same items as the gold, in any order."""

    kind: Annotated[Literal["arraySetMatch"], WeakenedBy.CHANGED]

    accepts_equal_text: ClassVar[bool] = False

    @property
    def expectation_template(self) -> str:
        return "{} in any order"

    def get_depth(self, field: str) -> int:
        return 0

    def list_differences(self, field: str, actual: Any, expected: Any, answer: Answer) -> Iterable[Difference]:
        return [Difference(field, expected, actual)]

    def matches_items(self, actual: Any, expected: Any, depth: int, answer: Answer) -> bool:
        """Duplicates count only under `*`, where they are extra items."""
        if not isinstance(actual, list):
            return False
        deduplicate = list if depth else dict.fromkeys
        texts = list(deduplicate([*map(_normalize_text, actual)]))
        for items in map(_split_list, list_alternatives(expected)):
            accepted = deduplicate([frozenset(map(_normalize_text, list_alternatives(item))) for item in items])
            if len(accepted) == len(texts) and has_complete_matching(
                [[index for index, text in enumerate(texts) if text in alternatives] for alternatives in accepted]
            ):
                return True
        return False

    def validate_gold(self, expected: Any) -> str | None:
        if not isinstance(expected, list | str):
            return "not a list"
        return next(filter(None, map(super().validate_gold, _iter_leaves(_split_list(expected), 1))), None)

    def find_ambiguous_gold(self, case_input: CaseInput) -> str | None:
        return None


def _split_list(gold: list[Any] | str) -> list[Any]:
    """A table cell contains a JSON list, or items separated by commas, semicolons or vertical bars."""
    if isinstance(gold, list):
        return gold
    parsed = parse_answer(gold, expects_json=False).data
    return parsed if isinstance(parsed, list) else [*filter(str.strip, re.split("[,;|]", gold))]


class _WholeGoldGrader(Grader):
    is_averaged: ClassVar[bool] = True

    def select_gold(self, case_input: CaseInput) -> Any:
        return drop_human_verdict(case_input.gold)

    def validate_case(self, case_input: CaseInput) -> str | None:
        gold = drop_human_verdict(case_input.gold)
        return (
            "it has no gold"
            if any(item in ({}, "") for item in list_alternatives(gold))
            else validate_alternatives(gold)
        )


class JsonSubset(_WholeGoldGrader):
    """The gold is contained in the answer, at every depth."""

    kind: Annotated[Literal["jsonSubset"], WeakenedBy.CHANGED]

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        gold = drop_human_verdict(case_input.gold)
        is_match = any(contains_gold(answer.value, answer.convert_gold(item)) for item in list_alternatives(gold))
        if is_match or not (isinstance(gold, dict | list) and isinstance(answer.value, type(gold))):
            return Grade(float(is_match), "JSON that contains {}", gold, answer.value)
        differences = iter_differences("", answer.value, gold, contains_gold, is_subset=True)
        return Grade(0.0, "", None, None, format_differences(differences))


class ExactMatch(_WholeGoldGrader):
    """The answer equals the gold exactly: in each gold field, or else in its whole text."""

    kind: Annotated[Literal["exactMatch"], WeakenedBy.CHANGED]

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        gold = drop_human_verdict(case_input.gold)
        grades = [self._compare_gold(answer, item) for item in list_alternatives(gold)]
        best = max(grades, key=lambda grade: grade.score or 0.0)
        if grades[1:]:
            return Grade(best.score, "exactly {}", gold, best.actual)
        if best.score:
            return best
        actual = answer.value if isinstance(best.expected, list) and isinstance(answer.value, list) else best.actual
        differences = iter_differences("", actual, best.expected, equals_gold)
        return Grade(0.0, "", None, None, format_differences(differences, "exactly {}"))

    @staticmethod
    def _compare_gold(answer: Answer, gold: Any) -> Grade:
        if isinstance(gold, dict) and (len(gold) > 1 or isinstance(answer.value, dict)):
            actual = {field: select_path(answer.value, field) for field in gold}
            return Grade(float(equals_gold(actual, gold)), "exactly {}", gold, actual)
        expected = next(iter(gold.values())) if isinstance(gold, dict) else gold
        text = to_text(answer.value) if answer.extraction else answer.text
        alternatives = map(answer.convert_gold, list_alternatives(expected))
        is_match = any(text == to_text(item).strip() or equals_gold(answer.value, item) for item in alternatives)
        return Grade(float(is_match), "exactly {}", expected, text)
