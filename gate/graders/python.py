"""A grader that is a function in the user's repository. This module reads its stored scores, and runs no code."""

import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from pydantic import AfterValidator, Field, PrivateAttr

from gate.core.errors import InvalidValueError
from gate.core.fields import Name, OneOrMore, WeakenedBy
from gate.core.json_values import ABSENT
from gate.graders.answer import Answer
from gate.graders.base import CaseInput, CodeRequest, Grade, Grader, GraderCode, drop_human_verdict
lazy from gate.core.grader_input import GraderInput

PYTHON_MODEL = "python-grader"  # the `Trial.model` of a stored score


def _validate_relative_path(path: str) -> str:
    if re.match(r"[/\\]|[A-Za-z]:", path):
        raise InvalidValueError(f"'{path}' is an absolute path", "Write it relative to the spec.")
    return path


def _validate_function(function: str) -> str:
    path, _, name = function.rpartition("#")
    if not (path.endswith(".py") and name.isidentifier()):
        fix = "Write FILE.py#NAME, as in checks.py#check_total."
        raise InvalidValueError(f"'{function}' names no Python function", fix)
    return _validate_relative_path(function)


class PythonGrader(Grader):
    """A function scores the answer from 0 to 1. Only `gate run --allow-code` calls it."""

    kind: Annotated[Literal["python"], WeakenedBy.CHANGED]
    function: Annotated[Name, AfterValidator(_validate_function), WeakenedBy.CHANGED]
    threshold: Annotated[Annotated[float, Field(gt=0, le=1)] | None, WeakenedBy.OWN_RULE] = None
    watch: Annotated[
        list[Annotated[Name, AfterValidator(_validate_relative_path)]], OneOrMore, WeakenedBy.OWN_RULE
    ] = []

    is_averaged: ClassVar[bool] = True
    runs_code: ClassVar[bool] = True
    reads_setup: ClassVar[bool] = True

    # Equality includes it, so a grader differs from its own revision with other source.
    _code: GraderCode | None = PrivateAttr(None)

    @property
    def code(self) -> GraderCode:
        assert self._code, "load_project() calls set_code()"
        return self._code

    def set_code(self, code: GraderCode) -> None:
        self._code = code

    @cached_property
    def minimum_score(self) -> float | None:
        return self.threshold

    @property
    def label(self) -> str:
        return self.name or self.function.rpartition("#")[2]

    def get_reference(self, case_input: CaseInput) -> Any:
        """The function may read any field, so adding one can also change a verdict."""
        return [drop_human_verdict(case_input.gold), dict(case_input.vars)]

    def select_gold(self, case_input: CaseInput) -> Any:
        return drop_human_verdict(case_input.gold)

    def build_code_request(self, answer: Answer, case_input: CaseInput) -> CodeRequest:
        gold, data = drop_human_verdict(case_input.gold), answer.value if answer.extraction else answer.data
        trajectory, context = case_input.build_observation(answer)
        grader_input = GraderInput(
            output=answer.text,
            json=None if data is ABSENT else data,
            gold=None if gold == {} else gold,
            vars=case_input.vars,
            trajectory=trajectory,
            context=context,
        )
        return CodeRequest(self.code, msgspec.json.encode(grader_input).decode())

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        stored = answer.find_score(self.build_code_request(answer, case_input).key)
        if stored is None or stored.score is None:
            return Grade(None, "a score from {}", self.function, stored.detail if stored else ABSENT)
        actual = f"{stored.score:g}: {stored.output}" if stored.output else stored.score
        return Grade(stored.score, f"a score of {self.threshold or 1:g} from {{}}", self.function, actual)
