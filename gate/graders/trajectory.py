"""Graders that check which tools were called."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from gate.core.fields import Name, OneOrMore, StrictModel, WeakenedBy
from gate.core.json_values import contains_json, has_complete_matching
from gate.core.templates import get_sole_placeholder, list_placeholders, list_templates, map_templates, render_template
from gate.core.text import format_value, to_text
from gate.core.trial import ToolCall
from gate.graders.alternatives import ANY_OF
from gate.graders.answer import Answer
from gate.graders.base import PERFECT_GRADE, CaseInput, Grade, GradeFunction, Grader, TrialField

_TOOL_NAME_PART = re.compile(r"[\w.:/@-]+")


class CallPattern(StrictModel):
    name: Annotated[Name, WeakenedBy.CHANGED]
    args: Annotated[dict[str, Any] | None, WeakenedBy.CHANGED] = None
    times: Annotated[Annotated[int, Field(ge=1)] | None, WeakenedBy.CHANGED] = None

    def render(self, variants: Sequence[Mapping[str, Any]]) -> ExpectedCall:
        """`variants` are the placeholders' values for each variant of the gold."""
        args_by_name: dict[str, list[Any]] = {}
        for values in variants:
            args_by_name.setdefault(render_template(self.name, values), []).append(self._render_args(values))
        return ExpectedCall(args_by_name, self.times, self.args)

    def _render_args(self, values: Mapping[str, Any]) -> Any:
        """An argument that consists of one placeholder takes the type of its value."""

        def render_argument(template: str) -> Any:
            return values[name] if (name := get_sole_placeholder(template)) else render_template(template, values)

        return map_templates(self.args, render_argument)


class ExpectedCall(NamedTuple):
    """A `CallPattern` that is rendered for one task."""

    args_by_name: dict[str, list[Any]]  # a call must have one of the names, and contain one of that name's arguments
    times: int | None
    args_template: dict[str, Any] | None

    def matches(self, call: ToolCall, *, match_unknown_args: bool = False) -> bool:
        if call.name not in self.args_by_name:
            return False
        if not self.args_template:
            return True
        if not isinstance(call.args, dict):
            return match_unknown_args
        variants = (
            _coerce_placeholders(self.args_template, args, [call.args]) for args in self.args_by_name[call.name]
        )
        return any(contains_json(call.args, args) for args in variants)

    def count_calls(self, calls: Sequence[ToolCall], *, match_unknown_args: bool = False) -> int:
        names, count = self.args_by_name, 0
        for call in calls:
            count += call.name in names and self.matches(call, match_unknown_args=match_unknown_args)
        return count

    @property
    def display_value(self) -> Any:
        name, args = (
            _merge_alternatives(self.args_by_name),
            _merge_alternatives(*args for args in self.args_by_name.values()),
        )
        options = {key: value for key, value in (("args", args), ("times", self.times)) if value}
        return {"name": name, **options} if options else name


def _merge_alternatives(values: Iterable[Any]) -> Any:
    distinct_values = [*{to_text(value): value for value in values}.values()]
    return {ANY_OF: distinct_values} if distinct_values[1:] else distinct_values[0]


def _coerce_placeholders(template: Any, expected: Any, actual_values: list[Any]) -> Any:
    """Return `expected`, in which each placeholder's value is replaced by one of `actual_values` with the same text.

    Table cells are text, so the variable "88" must match the argument 88.
    """
    if isinstance(template, dict):
        objects = [value for value in actual_values if isinstance(value, dict)]
        return {
            key: _coerce_placeholders(item, expected[key], [value[key] for value in objects if key in value])
            for key, item in template.items()
        }
    if isinstance(template, list):
        items = [*value for value in actual_values if isinstance(value, list)]
        return [_coerce_placeholders(*pair, items) for pair in zip(template, expected, strict=True)]
    if isinstance(template, str) and get_sole_placeholder(template):
        return next((value for value in actual_values if to_text(value) == to_text(expected)), expected)
    return expected


def _expand_tool_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Patterns = Annotated[
    list[Annotated[CallPattern, BeforeValidator(_expand_tool_name, json_schema_input_type=str | CallPattern)]],
    Field(min_length=1),
    OneOrMore,
]


class _CallsGrade(Grade, frozen=True, gc=False):
    """`expected` is a list of `ExpectedCall`, and `actual` the trajectory."""

    @property
    def reason(self) -> str:
        names = {*pattern.args_by_name for pattern in self.expected if pattern.args_template}
        actual = [{"name": call.name, "args": call.args} if call.name in names else call.name for call in self.actual]
        expected = [pattern.display_value for pattern in self.expected]
        reason = Grade(self.score, self.expectation_template, expected, actual).reason
        return f"{self.differences}: {reason}" if self.differences else reason


class _TrajectoryGrader(Grader):
    required_field: ClassVar[TrialField] = "trajectory"
    template_options: ClassVar[tuple[str, ...]] = ("tools", "sequence")

    @abstractmethod
    def list_patterns(self) -> list[CallPattern]: ...

    def list_templates(self) -> list[str]:
        return list_templates([[pattern.name, pattern.args] for pattern in self.list_patterns()])

    def validate_placeholder(self, name: str, value: Any) -> str | None:
        """No call has a name such as "a, b", so `toolNotCalled` would always pass."""
        if name not in list_placeholders(*(pattern.name for pattern in self.list_patterns())):
            return None
        is_valid = type(value) in (str, int) and _TOOL_NAME_PART.fullmatch(str(value))
        return None if is_valid else "not the name of one tool (for several, write {any_of: [...]} in the gold)"

    @cached_property
    def _static_calls(self) -> list[ExpectedCall] | None:
        return None if self.placeholders else [pattern.render([{}]) for pattern in self.list_patterns()]

    def render_calls(self, case_input: CaseInput) -> list[ExpectedCall]:
        if (calls := self._static_calls) is not None:
            return calls
        variants = self.list_placeholder_variants(case_input)
        return [pattern.render(variants) for pattern in self.list_patterns()]


class _ToolSetGrader(_TrajectoryGrader):
    tools: Annotated[Patterns, WeakenedBy.FEWER]

    def list_patterns(self) -> list[CallPattern]:
        return self.tools

    def build_grade_function(self) -> GradeFunction:
        if self.placeholders or any(pattern.args for pattern in self.tools):
            return self.grade
        passing_names: set[tuple[str, ...]] = set()  # the score then depends only on the names of the calls

        def grade_new_names(answer: Answer, case_input: CaseInput) -> Grade:
            if (names := tuple([call.name for call in answer.trajectory])) in passing_names:
                return PERFECT_GRADE
            if (grade := self.grade(answer, case_input)).score:
                passing_names.add(names)
            return grade

        return grade_new_names


class ToolCalled(_ToolSetGrader):
    """Every tool was called; with `times`, exactly that many times."""

    kind: Annotated[Literal["toolCalled"], WeakenedBy.CHANGED]

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        tools, calls = self.render_calls(case_input), answer.trajectory
        unmet = [tool for tool in tools if not (count := tool.count_calls(calls)) or count != (tool.times or count)]
        return _CallsGrade(float(not unmet), "calls to {}", unmet or tools, calls)


class ToolNotCalled(_ToolSetGrader):
    """None of the tools was called; with `times`, that many times or more. One such call blocks the model."""

    kind: Annotated[Literal["toolNotCalled"], WeakenedBy.CHANGED]

    is_guard: ClassVar[bool] = True
    forbids_values: ClassVar[bool] = True

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        # Arguments that were not recorded count as a match, since they may be the forbidden ones.
        tools, calls = self.render_calls(case_input), answer.trajectory
        violated = [tool for tool in tools if tool.count_calls(calls, match_unknown_args=True) >= (tool.times or 1)]
        return _CallsGrade(float(not violated), "no call to {}", violated or tools, calls)


def _sort_by_turn(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """A call with no `turn` follows the turn of the numbered call before it."""
    turn, keyed_calls = -inf, []
    for call in calls:
        turn = turn if call.turn is None else call.turn
        keyed_calls.append(((turn, call.turn is None), call))
    return [call for _, call in sorted(keyed_calls, key=itemgetter(0))]


class ToolSequence(_TrajectoryGrader):
    """The tools were called in this relative order. Calls in one turn match any order or, with `strict`, none."""

    kind: Annotated[Literal["toolSequence"], WeakenedBy.CHANGED]
    sequence: Annotated[Patterns, WeakenedBy.CHANGED]
    strict: Annotated[bool, WeakenedBy.LOWER] = False

    def list_patterns(self) -> list[CallPattern]:
        return self.sequence

    def _list_unmatched_steps(self, sequence: list[ExpectedCall], trajectory: Sequence[ToolCall]) -> list[ExpectedCall]:
        """Return them in reverse. If `turn` numbers contradict the order of `trajectory`, both orders must match."""
        pending_steps = [step for step in reversed(sequence) for _ in range(min(step.times or 1, 10_000))]
        last_turn, is_sorted = -inf, True
        for key, turn in groupby(
            enumerate(trajectory), lambda item: (item[0],) if item[1].turn is None else item[1].turn
        ):
            if type(key) is int:
                last_turn, is_sorted = key, is_sorted and key > last_turn
            calls, matches_by_step = [call for _, call in turn], list[list[int]]()
            first_step = pending_steps[-1] if pending_steps else None
            # The repeats of one step (`times`) have no order, so they may share a turn.
            while pending_steps and not (self.strict and pending_steps[-1] is not first_step):
                matches_by_step.append([index for index, call in enumerate(calls) if pending_steps[-1].matches(call)])
                if not has_complete_matching(matches_by_step):
                    break
                pending_steps.pop()
        if pending_steps or is_sorted:
            return pending_steps
        return self._list_unmatched_steps(sequence, _sort_by_turn(trajectory))

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        sequence = self.render_calls(case_input)
        pending_steps = self._list_unmatched_steps(sequence, answer.trajectory)
        template = "calls in separate turns, in the order {}" if self.strict else "calls in the order {}"
        if not pending_steps:
            return _CallsGrade(1.0, template, sequence, answer.trajectory)
        index = next(index for index, step in enumerate(sequence) if step is pending_steps[-1])
        position = f" after step {index}" if index else ""
        detail = f"step {index + 1} of {len(sequence)}, {format_value(sequence[index].display_value)}, is not matched"
        return _CallsGrade(0.0, template, sequence, answer.trajectory, f"{detail}{position}")
