"""Extract the answer from a model's output: strip its reasoning, and find JSON in a code fence or in prose."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gate.core.json_values import ABSENT, parse_json
from gate.core.trial import ToolCall, Trial
from gate.graders.embedded_json import extract_json
from gate.graders.extraction_types import Extract, Extraction
from gate.graders.paths import select_field
from gate.graders.setup import RequestSetup
lazy from gate.graders import reasoning
lazy from gate.graders.extraction import extract_answer

UNCLOSED_REASONING = "unclosed_reasoning"  # an item of `Answer.notes`


class Answer(msgspec.Struct, gc=False):
    text: str = ""
    data: Any = ABSENT
    notes: tuple[str, ...] = ()  # how it was parsed: reasoning_removed, json_in_fence, json_in_prose, ...
    trajectory: tuple[ToolCall, ...] = ()
    has_trajectory: bool = False  # False if `trajectory` is empty because the calls were not recorded
    has_scripted_results: bool = False  # whether `setup` supplied the tool results, which `trajectory` then omits
    context: tuple[str, ...] | None = None
    setup: RequestSetup = RequestSetup()
    cost_usd: float = 0.0
    latency_ms: float = 0.0
    judgements: Mapping[str, Trial] = frozendict()  # keyed by `JudgeRequest.key`
    unmarked_reasoning: str = ""  # the text up to a closing marker that has no opening marker; a user may see it
    prompted_reasoning: str = ""  # the leading blocks in tags that a prompt asks for, which a user may also see
    extraction: Extraction | None = None  # set if the spec has `extract`
    score_keys: tuple[str, ...] = ()  # the arguments of `find_score` so far

    def find_score(self, key: str) -> Trial | None:
        self.score_keys += (key,)
        return self.judgements.get(key)

    @property
    def value(self) -> Any:
        if self.extraction:
            return self.extraction.value
        return self.text if self.data is ABSENT else self.data

    @property
    def visible_text(self) -> str:
        """The text that an application receives if it removes only the marked reasoning."""
        return f"{self.unmarked_reasoning}\n{self.text}" if self.unmarked_reasoning else self.text

    def get_field(self, path: str, *, is_only_field: bool = True) -> Any:
        """Return the value at `path`. If `is_only_field`, an answer that is not an object is itself that value."""
        return select_field(self.value, path, is_only_field=is_only_field)

    def convert_gold(self, gold: Any) -> Any:
        """Return `gold` as `extract` would read it, so that the gold "2,125" equals the extracted number 2125."""
        return self.extraction.convert_gold(gold) if self.extraction else gold


def parse_list_cell(value: Any) -> Any:
    """Return the list that the string `value` contains as JSON, or else `value`. Table cells are text."""
    is_list = isinstance(value, str) and value.lstrip().startswith("[")
    return parsed if is_list and isinstance(parsed := parse_json(value), list) else value


def split_reasoning(output: str) -> Answer:
    """Return the text and the reasoning of `output`, without `data` or `extraction`, which are slower to compute."""
    text = output.strip()
    # Searching for a marker's first character is many times faster than searching for the markers.
    if not ("<" in text or "◁" in text or ("[" in text and _may_have_bracket_marker(text))):
        return Answer(text)
    prompted_reasoning, remainder = reasoning.split_marked_reasoning(text)
    if reasoning.starts_with_marker(remainder):
        return Answer(notes=("reasoning_removed", UNCLOSED_REASONING))
    answer_start = reasoning.find_unmarked_reasoning_end(remainder)
    answer = Answer(remainder[answer_start:].strip(), unmarked_reasoning=remainder[:answer_start])
    answer.prompted_reasoning, answer.notes = prompted_reasoning, () if answer.text == text else ("reasoning_removed",)
    return answer


def _may_have_bracket_marker(text: str) -> bool:
    return ("/" in text and "[/" in text) or (text[0] not in "`{" and reasoning.starts_with_marker(text))


def parse_answer(output: str, expects_json: bool = True, extract: Extract | None = None) -> Answer:
    if UNCLOSED_REASONING in (answer := split_reasoning(output)).notes:
        return answer
    is_fenced = (text := answer.text).startswith("```")
    data = ABSENT if is_fenced else parse_json(text)
    if not expects_json and not isinstance(data, dict | list):
        # In text format, "1.50" is a string, and so is prose that contains brackets.
        data = ABSENT
    if data is ABSENT and (expects_json or is_fenced):
        data, notes = extract_json(text)
        answer.notes += notes
    answer.data = data
    if extract:
        answer.extraction = extract_answer(text, extract)
    return answer
