"""Pair the old and the new result of each case, and classify the difference."""

from collections.abc import Iterator
from typing import NamedTuple

from gate.core.report import CaseDiff, CaseOutput, ChangeKind
from gate.core.text import to_text
from gate.core.trial import ToolCall
from gate.scoring.grading import GradedTrial
from gate.scoring.sample import CaseResult
lazy from gate.checks.comparison import Comparison


def format_tool_call(call: ToolCall) -> str:
    return call.name if call.args is None else f"{call.name}({to_text(call.args)})"


def rank_case_worst_first(case: CaseResult) -> tuple[bool, bool, float]:
    is_forbidden = any(graded.result.label == "forbidden_tool" for graded in case.trials)
    return not is_forbidden, case.is_known_failing, case.pass_rate or 0.0


def select_representative_trial(case: CaseResult) -> GradedTrial:
    """Return the newest trial with a forbidden call, else the newest that fails, else the newest that passes."""

    def get_rank(graded: GradedTrial) -> tuple[bool, bool, bool]:
        return graded.result.label == "forbidden_tool", graded.result.verdict == "fail", graded.result.verdict == "pass"

    return max(reversed(case.trials), key=get_rank)


def _summarize_case(case: CaseResult | None) -> CaseOutput | None:
    if not (case and case.trials):
        return None
    graded = select_representative_trial(case)
    return CaseOutput(
        passed=case.counts.pass_count,
        decided=case.counts.decided_count,
        label=graded.result.label,
        reason="" if graded.result.verdict == "pass" else graded.result.reason,
        output=graded.trial.output,
        tool_calls="\n".join(map(format_tool_call, graded.trajectory or ())),
    )


class CasePair(NamedTuple):
    old: CaseResult | None
    new: CaseResult

    @property
    def kind(self) -> ChangeKind:
        """A case passes if all its decided trials do."""
        old, new = self
        if not new.trials:
            return "unmeasured"
        if not (old and old.trials):
            return "added"
        if old.pass_rate is None or new.pass_rate is None or (new.pass_rate == 1 and new.pending_draw_count):
            return "undecided"
        if new.pass_rate == 1:
            return "still_passing" if old.pass_rate == 1 else "newly_passing"
        return "newly_failing" if old.pass_rate == 1 else "still_failing"

    def build_diff(self) -> CaseDiff:
        return CaseDiff(id=self.new.id, kind=self.kind, old=_summarize_case(self.old), new=_summarize_case(self.new))


def iter_base_cases(
    comparison: Comparison, base_model: str, model: str
) -> Iterator[tuple[CaseResult, CaseResult | None]]:
    """Yield each result of `base_model` on the base, with that of `model` on the same case if the head has it."""
    head_cases = comparison.head.get_deciding_series(model).cases
    for old in comparison.base.get_deciding_series(base_model).cases.values():
        match = comparison.matched_cases.get(old.id)
        yield old, head_cases.get(match.input if match else old.key)
