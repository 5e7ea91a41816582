"""Build a model's series from imported results and production outcomes, which have their own verdicts."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from operator import add, attrgetter
from typing import Any

from gate.config.policy import Candidate
from gate.config.project import LoadedMode
from gate.core.trial import JUDGE_SOURCE, PRODUCTION_PREFIX, SPEC_SOURCE, DailyCounts, Trial
from gate.scoring.eligibility import Thresholds
from gate.scoring.grading import GradedTrial, GradeResult, get_trial_cost
from gate.scoring.sample import CaseCounts, CaseResult, Usage, compute_usage
from gate.scoring.series import DateWindow, Series
lazy from gate.config.pins import is_served_inside_pin

_RESULT_BY_VERDICT = {
    "pass": GradeResult("pass", 1.0),
    "fail": GradeResult("fail", 0.0, "wrong", "the source reported a failure"),
    "unsettled": GradeResult("unsettled", 0.0, "unsettled", "the source does not say whether this one passed"),
    "undecided": GradeResult("undecided", 0.0, "error", "the source reported an error"),
}


class ImportedSource:
    """The SeriesSource for trials that have a verdict. Each `Trial.source` and configuration is a separate series."""

    def __init__(self, mode: LoadedMode, trials: Sequence[Trial]) -> None:
        self._mode, self._thresholds = mode, Thresholds.from_mode(mode)
        self._trials: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))  # by model and source
        imported = [trial for trial in trials if trial.source not in (SPEC_SOURCE, JUDGE_SOURCE)]
        configurations = {(trial.model, trial.source, _get_configuration(trial)) for trial in imported}
        configuration_counts = Counter((model, source) for model, source, _ in configurations)
        for trial in sorted(imported, key=attrgetter("at")):
            configuration = _get_configuration(trial) if configuration_counts[trial.model, trial.source] > 1 else ""
            series_name = f"{trial.source}/config-{configuration}" if configuration else trial.source
            self._trials[trial.model][series_name].append(trial)
        # Results from before the last trial of other watched files cannot describe the present ones. With a spec,
        # imports approve nothing, so they keep their veto.
        setups = {trial.setup for trial in trials} - {""} if mode.watch_hash and not mode.spec else set()
        other_setups = {setup for setup in setups if not mode.accepts_watch_hash(setup)}
        self._watch_cutoff = max((t.at for t in trials if t.setup in other_setups), default="") if other_setups else ""

    def list_models(self) -> Collection[str]:
        return self._trials.keys()

    def list_dates(self, model: str) -> Collection[str]:
        return {trial.at[:10] for trials in self._trials.get(model, {}).values() for trial in trials}

    def build_series(self, model: str, window: DateWindow) -> list[Series]:
        """Include the series that have no current trial."""
        candidate = self._mode.settings.get_candidate(model)
        return [self._build_one(candidate, source, window) for source in sorted(self._trials.get(model, ()))]

    def _explain_stale_trial(self, trial: Trial, candidate: Candidate, window: DateWindow) -> str | None:
        settings = self._mode.settings
        if settings.prompt_version is not None and trial.prompt_version != settings.prompt_version:
            return "prompt_version changed"
        if trial.setup and not self._mode.accepts_watch_hash(trial.setup):
            return "the watched files changed"
        if trial.setup and trial.at < self._watch_cutoff:
            return f"the results predate a trial of earlier watched files ({self._watch_cutoff[:19]}Z)"
        if not is_served_inside_pin(candidate.provider, trial):
            names = [trial.provider] if trial.provider else trial.pinned_hosts
            return f"the results were served outside the pin, by {', '.join([*names, *trial.pinned_quantizations])}"
        if window.contains(trial.at):
            return None
        if trial.day > window.newest:
            return f"the results are dated after {window.newest}"
        return f"the results are over {settings.max_age_days} days old"

    def _build_one(self, candidate: Candidate, source: str, window: DateWindow) -> Series:
        trials_by_case: dict[str, list[GradedTrial]] = defaultdict(list)
        stale_reasons: dict[str, None] = {}
        for trial in self._trials[candidate.model][source]:
            if reason := self._explain_stale_trial(trial, candidate, window):
                stale_reasons[reason] = None
            else:
                result = _RESULT_BY_VERDICT[trial.verdict or "undecided"]
                trials_by_case[trial.case or ""].append(GradedTrial(trial, result, get_trial_cost(trial, candidate)))
        unnamed = trials_by_case.pop("", None)
        cases = {
            key: CaseResult(key, trials[-1].trial.detail or key, trials, _count_trials(trials))
            for key, trials in trials_by_case.items()
        }
        if unnamed:
            cases[""] = CaseResult("", "(unnamed cases)", unnamed, _count_unnamed_trials(unnamed, len(cases)))
        return Series(
            histogram=Counter(case.counts for case in cases.values()),
            model=candidate.model,
            source=source,
            cases=cases,
            usage=compute_usage(cases.values()),
            gap_codes=["incomplete_evidence" if cases else "stale_evidence"],
            stale_reasons=list(stale_reasons),
            thresholds=self._thresholds,
        )


def _get_configuration(trial: Trial) -> str:
    """Return the hash of an import's generation settings. The service's trials have no invocation, and none."""
    return trial.input if trial.invocation else ""


def _count_trials(trials: list[GradedTrial]) -> CaseCounts:
    """The newest trials are those of the last invocation, or else those with the last timestamp."""
    verdicts = [graded.result.verdict for graded in trials]
    decided = [graded for graded in trials if graded.result.verdict != "undecided"]
    runs = [graded.trial.invocation or graded.trial.at for graded in decided]
    newest = [graded.result.verdict for graded, run in zip(decided, runs, strict=True) if run == runs[-1]]
    counts = verdicts.count("pass"), len(decided), len(newest), newest.count("pass")
    return CaseCounts(*counts, error_count=len(trials) - len(decided), unsettled_count=verdicts.count("unsettled"))


def _count_unnamed_trials(trials: list[GradedTrial], named_count: int) -> CaseCounts:
    """Invocations may repeat each other's cases, so only the largest one proves a case count."""
    runs = Counter(graded.trial.invocation for graded in trials if graded.result.verdict != "undecided")
    caps = {graded.trial.invocation: graded.trial.case_cap for graded in trials if graded.trial.case_cap is not None}
    sizes = {run: min(count, caps.get(run, count)) for run, count in runs.items()}
    size = max(sizes.values(), default=1)
    # A rerun of a few easy cases may lower the overall pass rate, but never raise it.
    pooled = _count_trials(trials)
    largest = _count_trials([graded for graded in trials if sizes.get(graded.trial.invocation, size) == size])
    is_lower = largest.pass_count * pooled.decided_count < pooled.pass_count * largest.decided_count
    counts = largest if is_lower else pooled
    # The passes may be repeats of the named cases. The failures always count.
    if not (repeat_count := min(named_count, size * counts.pass_count // (counts.decided_count or 1))):
        return counts._replace(case_count=size)
    passes = counts.pass_count * size - repeat_count * counts.decided_count
    decided = counts.decided_count * (size - repeat_count)
    errors, unsettled = counts.error_count * size, counts.unsettled_count * size
    return CaseCounts(passes, decided, decided, passes, 0, errors, unsettled, size - repeat_count)


class DailyCountsSource:
    """The SeriesSource for one model's production outcomes. Its cost does not depend on their number."""

    def __init__(self, mode: LoadedMode, daily_counts: Iterable[DailyCounts], newest_date: str) -> None:
        """`daily_counts` are oldest first. Those after `newest_date` are ignored."""
        self._prompt_version, self._thresholds = mode.settings.prompt_version, Thresholds.from_mode(mode)
        groups: dict[tuple[str, str], list[DailyCounts]] = defaultdict(list)
        for counts in daily_counts:
            groups[counts.model, counts.prompt_version] += [counts] if counts.day <= newest_date else []
        self._dates = {key: [counts.day for counts in group] for key, group in groups.items()}
        # For each date, the sums from that date to the newest.
        self._sums: dict[tuple[str, str], list[tuple[Any, ...]]] = {
            key: [
                *accumulate((counts[3:] for counts in reversed(group)), lambda a, b: tuple(map(add, a, b, strict=True)))
            ][::-1]
            for key, group in groups.items()
        }

    def list_models(self) -> Collection[str]:
        return {model for model, _ in self._dates}

    def list_dates(self, model: str) -> Collection[str]:
        return {*dates for key, dates in self._dates.items() if key[0] == model}

    def build_series(self, model: str, window: DateWindow) -> list[Series]:
        return [self._build_one(*key, window) for key in self._dates if key[0] == model]

    def _build_one(self, model: str, prompt_version: str, window: DateWindow) -> Series:
        sums, start = self._sums[model, prompt_version], bisect_left(self._dates[model, prompt_version], window.oldest)
        is_current = start < len(sums) and self._prompt_version in (None, prompt_version)
        total, passes, latency_count, latency_sum, cost_count, cost_sum = sums[start] if is_current else (0,) * 6
        cost = cost_sum / cost_count if cost_count else None
        latency = latency_sum / latency_count if latency_count else None
        histogram = {CaseCounts(1, 1, 1, 1): passes, CaseCounts(0, 1, 1, 0): total - passes}
        return Series(
            histogram={counts: count for counts, count in histogram.items() if count},
            model=model,
            source=PRODUCTION_PREFIX + prompt_version,
            usage=Usage(cost, latency, cost_count == total, latency_count == total),
            gap_codes=["stale_evidence"],
            thresholds=self._thresholds,
        )
