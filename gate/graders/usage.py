"""Graders that limit the cost or the latency of one trial."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gate.core.fields import Amount, WeakenedBy
from gate.core.statistics import is_at_most
from gate.graders.answer import Answer
from gate.graders.base import PERFECT_GRADE, CaseInput, Grade, GradeFunction, Grader, TrialField


class CostAtMost(Grader):
    """The trial cost at most `maxUsd`."""

    kind: Annotated[Literal["costAtMost"], WeakenedBy.CHANGED]
    max_usd: Annotated[Amount, WeakenedBy.HIGHER] = Field(alias="maxUsd")

    required_field: ClassVar[TrialField] = "cost_usd"

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        return Grade(float(is_at_most(answer.cost_usd, self.max_usd)), "at most {} USD", self.max_usd, answer.cost_usd)

    def build_grade_function(self) -> GradeFunction:
        max_usd, grade = self.max_usd, self.grade
        return lambda answer, case_input: PERFECT_GRADE if answer.cost_usd < max_usd else grade(answer, case_input)


class LatencyAtMost(Grader):
    """The trial took at most `maxMs` milliseconds."""

    kind: Annotated[Literal["latencyAtMost"], WeakenedBy.CHANGED]
    max_ms: Annotated[Amount, WeakenedBy.HIGHER] = Field(alias="maxMs")

    required_field: ClassVar[TrialField] = "latency_ms"

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        return Grade(float(is_at_most(answer.latency_ms, self.max_ms)), "at most {} ms", self.max_ms, answer.latency_ms)
