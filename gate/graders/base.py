"""The `Grader` base class, with its input and result types."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from gate.core.fields import Name, StrictModel, WeakenedBy
from gate.core.json_values import ABSENT, get_by_path, is_json_equal, map_strings
from gate.core.limits import MAX_GOLD_VARIANTS
from gate.core.templates import list_placeholders
from gate.core.text import compute_hash, format_value
from gate.core.trial import ToolCall, remove_replies
from gate.graders.alternatives import (
    adds_alternatives,
    count_variants,
    has_alternatives,
    is_any_of,
    iter_variants,
    validate_alternatives,
)
from gate.graders.answer import Answer
from gate.graders.paths import select_path

HUMAN_VERDICT = "human_verdict"
# It excludes `\{{2}`, which is a repeated brace in a schema's regular expression.
_PLACEHOLDER_SYNTAX = re.compile(r"(?P<escape>\\)?(?P<text>\{\{ *\w[^{}]{0,999}\}\})")

TrialField = Literal["output", "trajectory", "cost_usd", "latency_ms", "gold"]


class Observation(NamedTuple):
    """What a trial shows besides its answer. None is not recorded."""

    trajectory: tuple[ToolCall, ...] | None = None  # with the result of each call, where known
    context: tuple[str, ...] | None = None


class Label(Struct, frozen=True, gc=False):
    """A person's verdict on one answer to one case."""

    task: str  # the task id, as written
    input: str  # `Case.input`
    output: str  # see get_label_output()
    passed: bool
    trajectory: tuple[ToolCall, ...] | None = None
    model: str | None = None  # the model that gave the answer; the label applies to every model
    note: str | None = None
    context: tuple[str, ...] | None = None
    # Whether it states everything that was recorded. If not, calls, results or context that it omits match any.
    is_complete: bool = False

    @property
    def answer_hash(self) -> str:
        return compute_hash([self.output, self.trajectory, self.context])

    def matches_observation(self, observation: Observation) -> bool:
        if (self.is_complete or self.context is not None) and (self.context or ()) != (observation.context or ()):
            return False
        if self.trajectory is None and not self.is_complete:
            return True
        calls, observed_calls = self.trajectory or (), observation.trajectory or ()
        return len(calls) == len(observed_calls) and all(map(self._matches_call, calls, observed_calls, strict=True))

    def _matches_call(self, call: ToolCall, observed: ToolCall) -> bool:
        has_same_result = call.result == observed.result or (call.result is None and not self.is_complete)
        return has_same_result and call.name == observed.name and is_json_equal(call.args, observed.args)


def get_label_output(answer: Answer) -> str:
    """Return the text that identifies `answer` in a label. Editors rewrite line endings and the encoding of accents."""
    text = unicodedata.normalize("NFC", answer.visible_text)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def drop_human_verdict(gold: Any) -> Any:
    if isinstance(gold, dict) and HUMAN_VERDICT in gold:
        return {key: value for key, value in gold.items() if key != HUMAN_VERDICT}
    return gold


def describe_missing_field(gold: Any, path: str) -> str:
    """Fields are graded separately, so alternatives of a whole object would also accept a mix of their fields."""
    segments = path.split(".")
    parents = [gold, *(select_path(gold, ".".join(segments[:length])) for length in range(1, len(segments)))]
    candidates = [*(parent if isinstance(parent, list) else [parent]) for parent in parents]
    hint = ": write any_of inside that field, not around its object" if any(map(is_any_of, candidates)) else ""
    return f"its gold has no '{path}'{hint}"


class CaseInput(Struct, gc=False):
    prompt: str
    vars: Mapping[str, Any]
    gold: Any
    labels: tuple[Label, ...] = ()  # all labels of the case
    tool_results: Mapping[str, Any] | None = None  # overrides of the scripted results, by tool name
    turns: Sequence[dict[str, Any]] = ()  # the last has the text `prompt`; empty if `prompt` is the whole input

    def build_observation(self, answer: Answer) -> Observation:
        calls = answer.trajectory
        if answer.has_scripted_results:
            calls = tuple(replace(call, result=answer.setup.get_tool_result(call, self.tool_results)) for call in calls)
        return Observation(remove_replies(calls) if answer.has_trajectory else None, answer.context)

    def find_labels(self, answer: Answer) -> list[Label]:
        output = get_label_output(answer)
        labels = [label for label in self.labels if label.output == output]
        return [label for label in labels if label.matches_observation(self.build_observation(answer))]


class Grade(Struct, frozen=True, gc=False):
    score: float | None  # None if undecided
    expectation_template: str  # with a `{}` for `expected`; formatted on demand, as few grades are displayed
    expected: Any
    actual: Any
    differences: str = ""  # replaces the whole values in the reason

    @property
    def reason(self) -> str:
        if self.differences:
            return self.differences
        expectation = self.expectation_template.format(format_value(self.expected))
        return f"expected {expectation}, got {format_value(self.actual)}"


type GradeFunction = Callable[[Answer, CaseInput], Grade]
PERFECT_GRADE = Grade(1.0, "", None, None)


class JudgeSettings(NamedTuple):
    model: str
    rubric: str  # a template
    endpoint: str  # empty for the mode's
    params: Mapping[str, Any]


class JudgeRequest(NamedTuple):
    """The complete input of a judge. Its score is stored under `key`, so equal answers are judged once."""

    model: str
    rubric: str
    prompt: str
    answer: str
    # Stored keys depend on the order of the fields, and on the omission of these when they are empty.
    details: str = ""  # a JSON object with any of `system`, `history`, `tool_calls` and `context`
    params: str = ""  # a JSON object
    endpoint: str = ""  # empty for the mode's

    @property
    def key(self) -> str:
        optional_fields = {name: value for name, value in zip(self._fields[4:], self[4:], strict=True) if value}
        return compute_hash([*self[:4], optional_fields] if optional_fields else self[:4], 24)


@dataclass(frozen=True)
class GraderCode:
    """The function of a Python grader, with the files that it may read. Paths are relative to the project."""

    hash: str  # of the function's name and of `files`
    path: str = field(compare=False)
    function_name: str = field(compare=False)
    files: Mapping[str, bytes] = field(compare=False, repr=False)


class CodeRequest(NamedTuple):
    """The complete input of a Python grader. Its score is stored under `key`, like a judge's."""

    code: GraderCode
    input: str  # a `GraderInput` as JSON

    @property
    def key(self) -> str:
        return compute_hash([self.code.hash, self.input], 24)


def _select_gold_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name.partition(".")[0] == "gold"}


class Grader(StrictModel):
    kind: Annotated[str, WeakenedBy.CHANGED]
    name: Annotated[Name | None, WeakenedBy.NEVER] = None

    # If a trial did not record this field, `grade` is not called and the trial cannot pass.
    required_field: ClassVar[TrialField] = "output"
    # Whether, by default, the score is averaged against the spec's `threshold`. See `minimum_score`.
    is_averaged: ClassVar[bool] = False
    # Whether one failure makes the model ineligible. A guard also grades a trial that has no usable answer.
    is_guard: ClassVar[bool] = False
    # Whether `build_code_request` returns a request.
    runs_code: ClassVar[bool] = False
    # Whether it reads `Answer.setup`, as `build_observation` does. Other grades stay valid when the prompt changes.
    reads_setup: ClassVar[bool] = False
    # The options whose string values `list_templates` returns. Their keys, and all other options, are literal.
    template_options: ClassVar[tuple[str, ...]] = ()
    # Whether the values of its placeholders are forbidden, so that each alternative makes it stricter.
    forbids_values: ClassVar[bool] = False

    @abstractmethod
    def grade(self, answer: Answer, case_input: CaseInput) -> Grade: ...

    def build_grade_function(self) -> GradeFunction:
        """Return `grade`, or a faster function that may return PERFECT_GRADE, which has no reason, for a score of 1."""
        return self.grade

    @cached_property
    def minimum_score(self) -> float | None:
        """The score that this grader must reach by itself, or None if its score is averaged."""
        return None if self.is_averaged else 1.0

    def get_pending_requests(self, answer: Answer, case_input: CaseInput) -> tuple[JudgeRequest, ...]:
        """Return the judge requests whose scores would decide a grade that has no score."""
        return ()

    def build_code_request(self, answer: Answer, case_input: CaseInput) -> CodeRequest | None:
        """Return the call of the user's code whose stored score `grade` reads, if any."""
        return None

    def list_templates(self) -> list[str]:
        """Return the option strings that are rendered with the task's variables and `gold`."""
        return []

    def _map_literals(self, convert: Callable[[str], str]) -> dict[str, Any]:
        """Return the options as written, with `convert` applied to each string that is not a template."""
        return {
            option: map_strings(value, str if option in self.template_options else convert, convert)
            for option, value in self.model_dump(by_alias=True, exclude_unset=True).items()
        }

    def resolve_literals(self) -> tuple[Self, list[str]]:
        """Return this grader with the escapes in its literal options removed, and the unescaped placeholders there."""
        if "{{" not in self.model_dump_json():
            return self, []
        matches: list[re.Match[str]] = []

        def remove_escapes(text: str) -> str:
            matches.extend(_PLACEHOLDER_SYNTAX.finditer(text))
            return _PLACEHOLDER_SYNTAX.sub(r"\g<text>", text)

        options = self._map_literals(remove_escapes)
        placeholders = [match[0] for match in matches if not match["escape"]]
        return self.model_validate(options) if len(placeholders) < len(matches) else self, placeholders

    @cached_property
    def placeholders(self) -> list[str]:
        return list_placeholders(*self.list_templates())

    def resolve_placeholders(self, case_input: CaseInput) -> dict[str, Any]:
        """Return the value of each placeholder in `case_input`, or ABSENT, by name."""
        if not self.placeholders:
            return {}
        gold = without_verdict if is_any_of(without_verdict := drop_human_verdict(case_input.gold)) else case_input.gold
        variables = {**case_input.vars, "gold": ABSENT if gold == {} else gold}
        return {name: get_by_path(variables, name) for name in self.placeholders}

    def list_placeholder_variants(self, case_input: CaseInput) -> list[dict[str, Any]]:
        """Return `resolve_placeholders` once for each choice among the gold's `any_of` alternatives."""
        values = self.resolve_placeholders(case_input)
        gold_values = _select_gold_values(values)
        return [values | variant for variant in iter_variants(gold_values)] if gold_values else [values]

    def get_reference(self, case_input: CaseInput) -> Any:
        """Return the values that this grader selects from `case_input` to grade against."""
        return self.resolve_placeholders(case_input)

    def select_gold(self, case_input: CaseInput) -> Any:
        """Return the parts of the gold that this grader reads."""
        return _select_gold_values(self.resolve_placeholders(case_input))

    def is_widened(self, old: CaseInput, new: CaseInput) -> bool:
        """Return whether the gold of `new` has more accepted alternatives than that of `old`, or fewer forbidden."""
        old_gold, new_gold = self.select_gold(old), self.select_gold(new)
        return adds_alternatives(new_gold, old_gold) if self.forbids_values else adds_alternatives(old_gold, new_gold)

    def validate_case(self, case_input: CaseInput) -> str | None:
        """Return the reason why `case_input` cannot be graded, or None if it can."""
        values = self.resolve_placeholders(case_input)
        gold_values = _select_gold_values(values)
        for name in (name for name, value in values.items() if value is ABSENT):
            if name in gold_values and has_alternatives(case_input.gold):
                return describe_missing_field(case_input.gold, name.removeprefix("gold."))
            return f"it has no '{name}' for the placeholder {{{{{name}}}}} (a literal is written \\{{{{)"
        if gold_values and (reason := validate_alternatives(drop_human_verdict(case_input.gold))):
            return reason
        if self.judge_settings:
            return None  # a judge reads any value, and an `any_of`, as JSON
        if gold_values and count_variants(gold_values) > MAX_GOLD_VARIANTS:
            return f"the any_of lists in its gold have over {MAX_GOLD_VARIANTS:,} combinations"
        for name, value in (*variant.items() for variant in self.list_placeholder_variants(case_input)):
            if reason := self.validate_placeholder(name, value):
                return f"its '{name}' is {format_value(value)}, {reason}"
        return None

    def find_ambiguous_gold(self, case_input: CaseInput) -> str | None:
        """Return the reason why a valid `case_input` may not be graded as its author meant, or None.

        It is an error only in the work tree, so that the change that corrects it can be compared with its base.
        """
        return None

    def validate_placeholder(self, name: str, value: Any) -> str | None:
        """Return the reason why `value` cannot replace the placeholder `name`, or None if it can."""
        return None

    @property
    def judge_settings(self) -> JudgeSettings | None:
        """The judge that this grader calls, if any."""
        return None

    @cached_property
    def reads_score(self) -> bool:
        """Whether `grade` calls `Answer.find_score`, which it then does once."""
        return self.runs_code or self.judge_settings is not None

    @property
    def gold_fields(self) -> list[str]:
        return [name.removeprefix("gold.") for name in self.placeholders if name.startswith("gold.")]

    @property
    def label(self) -> str:
        return self.name or self.kind
