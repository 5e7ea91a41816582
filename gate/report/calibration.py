"""Summarize how a mode's judge agrees with the labels, for `gate explain` and the HTML page."""

from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from gate.checks.case_changes import format_tool_call
from gate.core.statistics import compute_wilson_interval
from gate.core.text import format_command, format_count, format_percent
from gate.graders.python import PYTHON_MODEL
from gate.scoring.assessment import Assessment
from gate.scoring.calibration import MIN_FAILING_LABELS


class JudgeRate(Struct, frozen=True):
    """How many of `labelled` answers the judge fails, with the 95% interval of that rate."""

    failed: int
    labelled: int
    interval: tuple[float, float] | None

    @classmethod
    def from_counts(cls, failed: int, labelled: int) -> Self:
        return cls(failed, labelled, compute_wilson_interval(failed, labelled) if labelled else None)

    def describe(self, verdict: str) -> str:
        if self.interval is None:
            return f"unknown: no scored answer is labelled {verdict}"
        rate, interval = format_percent(self.failed / self.labelled), " to ".join(map(format_percent, self.interval))
        answers = f"{format_count(self.labelled, 'answer')} labelled {verdict}"
        return f"{rate} (95% interval {interval}): it fails {self.failed:,} of {answers}"


class JudgeError(Struct, kw_only=True, frozen=True):
    """A labelled answer to which the judge gives the opposite verdict."""

    case: str
    label: str  # pass or fail
    output: str
    calls: list[str] | None  # None if not recorded
    note: str | None
    judge_reasons: list[str]


class JudgeSummary(Struct, kw_only=True, frozen=True):
    detection: JudgeRate
    false_failure: JudgeRate
    unscored: int  # answers labelled as failing, which count as missed
    corrected_floor: float | None  # None with fewer than MIN_FAILING_LABELS failing labels
    errors: list[JudgeError]  # missed failures first


def summarize_judge(assessment: Assessment) -> JudgeSummary | None:
    """Return None if no judge decides trials of the mode."""
    if (source := assessment.spec_source) is None or (calibration := source.calibration) is None:
        return None
    errors = [
        JudgeError(
            case=case.id,
            label="pass" if label.passed else "fail",
            output=label.output,
            calls=None if graded.trajectory is None else [*map(format_tool_call, graded.trajectory)],
            note=label.note,
            judge_reasons=[
                f"{judgement.score:g}: {judgement.output or 'no reason given'}"
                for _, judgement in graded.result.judgements
                if judgement and judgement.score is not None and judgement.model != PYTHON_MODEL
            ],
        )
        for case, label, graded in source.labelled_answers
        if graded.result.verdict == ("fail" if label.passed else "pass")
    ]
    floor = assessment.mode.settings.minimum_quality
    return JudgeSummary(
        detection=JudgeRate.from_counts(calibration.detected_count, calibration.failing_count),
        false_failure=JudgeRate.from_counts(calibration.false_failure_count, calibration.passing_count),
        unscored=calibration.pending_count,
        corrected_floor=calibration.correct_floor(floor) if calibration.can_correct else None,
        errors=sorted(errors, key=lambda error: error.label == "pass"),
    )


def list_judge_figures(summary: JudgeSummary, mode_name: str, floor: float) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each figure of `summary`. `floor` is the mode's `minimum_quality`."""
    yield "Detection rate", summary.detection.describe("fail")
    if summary.unscored:
        command = format_command("gate", "run", "--mode", mode_name)
        yield "Not scored", f"{summary.unscored:,} of those answers, which count as missed until `{command}`"
    yield "False failures", summary.false_failure.describe("pass")
    if summary.corrected_floor is not None and (interval := summary.detection.interval):
        formula = f"1 - (1 - {floor:g}) * {interval[0]:.4f} = {summary.corrected_floor:.4f}"
        yield "Corrected floor", f"{formula}, from minimum_quality and the low end of the detection rate"
    else:
        yield "Corrected floor", f"none: it needs {MIN_FAILING_LABELS} answers labelled fail (`gate label {mode_name}`)"
