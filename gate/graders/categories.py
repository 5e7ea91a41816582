"""Read gold values and answers as class labels, for slices, precision and confusion matrices."""

from collections.abc import Iterable
from typing import Any

from gate.graders.alternatives import is_any_of, list_alternatives
from gate.graders.answer import Answer
from gate.graders.base import CaseInput, Grader, drop_human_verdict
from gate.graders.gold import get_gold_field, to_cell_text
from gate.graders.normalization import fold_case, strip_punctuation


def normalize_label(value: Any) -> str:
    """Return the text under which equal gold or tag values are grouped."""
    return fold_case(to_cell_text(value))


def normalize_prediction(value: Any) -> str:
    """Also ignore punctuation, so that every answer that a grader could accept as a class counts as predicting it."""
    return strip_punctuation(text := to_cell_text(value)) or fold_case(text)


def get_gold_value(gold: Any, field: str) -> Any:
    """A `gold` that is not an object is itself the value of any `field`."""
    return get_gold_field(gold, field) if field else gold


def list_class_names(gold_value: Any) -> list[str]:
    """Return the distinct classes that `gold_value` accepts, sorted."""
    names = {normalize_label(item): to_cell_text(item) for item in list_alternatives(gold_value)}
    return [names[key] for key in sorted(names)]


def get_answer_value(answer: Answer, field: str) -> Any:
    return answer.get_field(field) if field else answer.value


def list_compared_fields(graders: Iterable[Grader], cases: Iterable[CaseInput]) -> list[str]:
    """Return the gold fields that `graders` compare with the answer in `cases`, with "" for a whole bare value."""
    comparing = [grader for grader in graders if grader.is_averaged and not grader.judge_settings]
    fields = [*grader.gold_fields for grader in comparing]
    if not all(grader.gold_fields for grader in comparing):
        golds = (drop_human_verdict(case.gold) for case in cases)
        fields += dict.fromkeys(*(gold if isinstance(gold, dict) and not is_any_of(gold) else [""]) for gold in golds)
    return fields
