"""Determine from a model's stored trials whether its newest extra round is unfinished."""

from collections.abc import Collection

from gate.core.trial import INTERRUPTION_FAULTS, Trial
from gate.scoring.sample import CaseResult, UnfinishedRound

ROUND_ID_PREFIX = "round-"  # of `Trial.fresh_id`


def is_in_round(trial: Trial) -> bool:
    return trial.fresh_id is not None and trial.fresh_id.startswith(ROUND_ID_PREFIX)


def find_unfinished_round(cases: Collection[CaseResult], k: int) -> UnfinishedRound | None:
    """Return the newest round, if a case that had a current trial when it started has under `k` trials in it."""
    trials = [graded.trial for case in cases for graded in case.trials if is_in_round(graded.trial)]
    if not trials:
        return None
    round_id = max(trials, key=lambda trial: trial.at).fresh_id or ""
    started_at = min(trial.at for trial in trials if trial.fresh_id == round_id)
    missing_counts = {
        case.key: k
        - sum(g.trial.fresh_id == round_id and g.trial.fault not in INTERRUPTION_FAULTS for g in case.trials)
        for case in cases
        if case.trials and case.trials[0].trial.at < started_at
    }
    missing_counts = {key: count for key, count in missing_counts.items() if count > 0}
    return UnfinishedRound(round_id, missing_counts) if missing_counts else None
