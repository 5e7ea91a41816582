"""Determine which timeouts and rejections later trials have shown to be an outage."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from gate.core.trial import REJECTION_FAULTS, UNANSWERED_FAULTS, Trial
from gate.scoring.grading import is_recording
from gate.scoring.sample import get_next_repeat_timeout


class RepeatState(NamedTuple):
    cleared_count: int = 0  # timeouts and rejections that no longer count against the bound
    remaining_count: int = 0  # trials that the case's next repeat still needs
    has_recurring_rejections: bool = False


NO_REPEAT = RepeatState()


def evaluate_repeats(trials: Sequence[Trial], k: int, resolved_at: str) -> RepeatState:
    """Return the state of one case's `trials`. Rejections before `resolved_at` are cleared."""
    trials = sorted(trials, key=attrgetter("run_at"))  # a replay has the `at` of the error that it follows
    cleared_timeout_count, timeout_remaining_count = _evaluate_repeat(trials, k, {"timeout"})
    rejections = [trial for trial in trials if trial.fault in REJECTION_FAULTS]
    cleared_count, remaining_count = _evaluate_repeat([t for t in trials if t.at >= resolved_at], k, REJECTION_FAULTS)
    cleared_count += sum(trial.at < resolved_at for trial in rejections)
    return RepeatState(
        cleared_timeout_count + cleared_count,
        max(timeout_remaining_count, remaining_count),
        has_recurring_rejections=len(rejections) > cleared_count and not remaining_count,
    )


def _evaluate_repeat(trials: Sequence[Trial], k: int, faults: Collection[str]) -> tuple[int, int]:
    """Return how many trials with one of `faults` a repeat has cleared, and how many trials the next one still needs.

    They get one repeat of `k` trials. If none of those has such a fault, the earlier ones were an outage.
    For timeouts, a run with at least twice the `--timeout` gets another.
    """
    fault_count = cleared_count = remaining_count = 0
    for index, trial in enumerate(trials):
        if "timeout" in faults and fault_count > cleared_count and not remaining_count and trial.timeout_seconds:
            remaining_count = k * (trial.timeout_seconds >= (get_next_repeat_timeout(trials[:index]) or 0))
        if trial.fault in faults:
            fault_count += 1
            remaining_count = 0 if trial.is_repeat else k
        elif trial.is_repeat and remaining_count and trial.fault not in UNANSWERED_FAULTS:
            remaining_count -= 1
            cleared_count = cleared_count if remaining_count else fault_count
    return cleared_count, remaining_count


def find_resolution_timestamp(trials_by_case: Iterable[Sequence[Trial]], k: int) -> str:
    """Return when every measured case last completed `k` answers with no rejection among them, or an empty string.

    One case passes a second repeat by chance. A whole measurement does so only if rejections have become rare.
    """
    trials = sorted((t for own in trials_by_case for t in own if not is_recording(t)), key=attrgetter("at"))
    required_count = k * len({trial.input for trial in trials})
    answer_counts, answer_count, timestamp, rejected_input = Counter[str](), 0, "", ""
    for trial in trials:
        if trial.fault in REJECTION_FAULTS:
            answer_counts, answer_count, rejected_input = Counter(), 0, trial.input
        elif trial.input == rejected_input and not trial.is_repeat:
            continue  # a retry in the same run must not clear the rejection that caused it
        elif trial.fault not in UNANSWERED_FAULTS and answer_counts[trial.input] < k:
            answer_counts[trial.input] += 1
            answer_count += 1
            timestamp = trial.at if answer_count == required_count else timestamp
    return timestamp
