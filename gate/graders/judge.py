"""Graders whose verdict is stored: a judge's score or a human label."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from pydantic import Field

from gate.core.fields import EndpointName, Name, WeakenedBy
from gate.core.json_values import ABSENT
from gate.core.templates import render_template
from gate.graders.answer import Answer
from gate.graders.base import HUMAN_VERDICT, CaseInput, Grade, Grader, JudgeRequest, JudgeSettings, TrialField


def _encode_object(values: Mapping[str, Any]) -> str:
    return msgspec.json.encode(values, order="sorted").decode() if values else ""


class LlmJudge(Grader):
    """A model scores the answer from 0 to 1 by a rubric, which may quote `{{gold}}`, `{{gold.field}}` and vars."""

    kind: Annotated[Literal["llmJudge"], WeakenedBy.CHANGED]
    model: Annotated[Name, WeakenedBy.CHANGED]
    rubric: Annotated[Name, WeakenedBy.CHANGED]
    threshold: Annotated[Annotated[float, Field(gt=0, le=1)] | None, WeakenedBy.OWN_RULE] = None
    # These are part of a score's key, so changing one discards the failing scores.
    endpoint: Annotated[EndpointName | None, WeakenedBy.CHANGED] = None
    params: Annotated[dict[str, Any], WeakenedBy.CHANGED] = Field(default_factory=dict)

    is_averaged: ClassVar[bool] = True
    reads_setup: ClassVar[bool] = True
    template_options: ClassVar[tuple[str, ...]] = ("rubric",)

    @cached_property
    def minimum_score(self) -> float | None:
        return self.threshold

    @property
    def judge_settings(self) -> JudgeSettings:
        return JudgeSettings(self.model, self.rubric, self.endpoint or "", self.params)

    def list_templates(self) -> list[str]:
        return [self.rubric]

    def build_request(self, answer: Answer, case_input: CaseInput) -> JudgeRequest:
        rubric = render_template(self.rubric, self.resolve_placeholders(case_input))
        trajectory, context = case_input.build_observation(answer)
        details = {**answer.setup.render_preamble(case_input.vars), "tool_calls": trajectory, "context": context}
        if case_input.turns:
            *history, last_turn = case_input.turns
            parts = content if isinstance(content := last_turn["content"], list) else []
            details["history"] = [*details.get("history", ()), *history] or None
            details["attachments"] = [part for part in parts if part["type"] != "text"] or None
        return JudgeRequest(
            self.model,
            rubric,
            case_input.prompt,
            answer.text,
            details=_encode_object({name: value for name, value in details.items() if value is not None}),
            params=_encode_object(self.params),
            endpoint=self.endpoint or "",
        )

    def get_pending_requests(self, answer: Answer, case_input: CaseInput) -> tuple[JudgeRequest, ...]:
        return (self.build_request(answer, case_input),)

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        judgement = answer.find_score((request := self.build_request(answer, case_input)).key)
        if judgement is None or judgement.score is None:
            return Grade(None, "a score from {}", self.model, judgement.detail if judgement else ABSENT)
        actual = f"{judgement.score:g}: {judgement.output or 'no reason given'}"
        expectation = f"a score of at least {self.threshold:g} for" if self.threshold else "an answer that meets"
        return Grade(judgement.score, expectation + " {}", request.rubric, actual)


class Human(Grader):
    """A person labelled this answer to this case as passing. An answer with no label is undecided."""

    kind: Annotated[Literal["human"], WeakenedBy.CHANGED]

    required_field: ClassVar[TrialField] = "gold"
    reads_setup: ClassVar[bool] = True

    @property
    def gold_fields(self) -> list[str]:
        return [HUMAN_VERDICT]

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        if not (labels := case_input.find_labels(answer)):
            return Grade(None, "a label for the answer {}", answer.text, ABSENT)
        # Of contradictory labels, the failing one counts.
        label = min(labels, key=attrgetter("passed"))
        verdict = "pass" if label.passed else "fail"
        return Grade(float(label.passed), "the label {}", "pass", f"{verdict}: {label.note}" if label.note else verdict)
