"""Select the stored scores that grade a trial: all, those since a failed audit, or those that one audit read."""

from collections.abc import Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gate.config.project import LoadedSpec
from gate.core.trial import JUDGE_SOURCE, Trial
from gate.scoring.grading import GradeCache, TrialGrader, index_judgements


class Scores(NamedTuple):
    """A grader with the scores that it reads. A run adds its new ones to `by_key`."""

    by_key: dict[str, Trial]
    grader: TrialGrader

    @classmethod
    def from_trials(cls, spec: LoadedSpec, trials: Iterable[Trial], grade_cache: GradeCache | None = None) -> Scores:
        by_key = index_judgements(trials)
        return cls(by_key, TrialGrader(spec, by_key, grade_cache or GradeCache(spec)))


class AuditGraders(NamedTuple):
    earlier: TrialGrader  # for the trials before the audit, with the scores that they had then
    own: TrialGrader  # for the audit's trials, with the audit's scores


class ScoreHistory:
    """The scores of judges and Python graders among `trials`."""

    def __init__(self, spec: LoadedSpec, trials: Sequence[Trial], grade_cache: GradeCache) -> None:
        self._spec, self._scores = spec, [trial for trial in trials if trial.source == JUDGE_SOURCE]
        self.all_scores = Scores.from_trials(spec, self._scores, grade_cache)
        self.get_scores_since, self.get_audit_graders = cache(self._select_since), cache(self._build_audit_graders)

    def _select_since(self, since: str) -> Scores:
        """`since` is a timestamp, or empty for all scores."""
        if not (since and self._scores):
            return self.all_scores
        return Scores.from_trials(self._spec, (trial for trial in self._scores if trial.at >= since))

    def _build_audit_graders(self, audit_id: str, started_at: str, since: str) -> AuditGraders | None:
        """Return None if there are no scores. `since` is the start of the last audit that failed before this one.

        No later score changes the outcome, except the first one of a request that had none, as under a new rubric.
        """
        scores = [trial for trial in self._scores if trial.at >= since and trial.score is not None]
        if not scores:
            return None
        oldest = {trial.input: trial for trial in sorted(scores, key=attrgetter("at"), reverse=True)}
        earlier = oldest | index_judgements(trial for trial in scores if trial.at < started_at)
        own = earlier | index_judgements(trial for trial in scores if trial.audit_id == audit_id)
        return AuditGraders(*(TrialGrader(self._spec, by_key, GradeCache(self._spec)) for by_key in (earlier, own)))
