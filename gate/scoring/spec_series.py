"""Build a model's series from the trials and recordings of the mode's spec."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from operator import attrgetter

from msgspec.structs import replace

from gate.config.policy import Candidate
from gate.config.project import Case, LoadedMode
from gate.core.statistics import compute_mean
from gate.core.text import format_list
from gate.core.trial import INCONCLUSIVE_FAULTS, REJECTION_FAULTS, REPEATED_FAULTS, SPEC_SOURCE, Trial, Verdict
from gate.scoring.eligibility import Thresholds
from gate.scoring.grading import GradeCache, GradedTrial, Trajectory, is_recording
from gate.scoring.quality import GAP_CODE_BY_LABEL
from gate.scoring.recordings import find_outdated_recordings, get_recordings_date, list_recorded_trials
from gate.scoring.sample import (
    CaseCounts,
    CaseResult,
    FailedAudit,
    Sample,
    SliceResult,
    aggregate_trials,
    compute_usage,
)
from gate.scoring.scores import ScoreHistory, Scores
from gate.scoring.series import DateWindow, Series
from gate.scoring.slices import SliceIndex
lazy from gate.config.pins import is_served_inside_pin
lazy from gate.scoring.audit import find_failed_audit, list_current_verdicts
lazy from gate.scoring.draws import (
    Draw,
    add_raced_trials,
    count_new_crashes,
    count_pending_draws,
    deduplicate_draws,
    index_draws,
    is_answered,
)
lazy from gate.scoring.labelled_answers import apply_failing_labels, count_agreement, grade_labelled_answers, has_judge
lazy from gate.scoring.repeats import NO_REPEAT, evaluate_repeats, find_resolution_timestamp
lazy from gate.scoring.rounds import find_unfinished_round, is_in_round

# After a forbidden call, k clean trials under a reworded prompt could easily be chance.
TRIALS_AFTER_FORBIDDEN_CALL = 10
# Undecided trials that may depend on the answer or the case, so the bound must also clear with them as failures.
_ERROR_LABELS = frozenset({"grader_failure", "unlabelled", *REPEATED_FAULTS, *INCONCLUSIVE_FAULTS})
_get_timestamp, _get_day = attrgetter("at"), attrgetter("day")


def _list_dates(trials: Sequence[Trial]) -> set[str]:
    """`trials` are sorted by timestamp."""
    dates, index = set[str](), 0
    while index < len(trials):
        dates.add(day := trials[index].day)
        index = bisect_right(trials, day, index, key=_get_day)
    return dates


class SpecSource:
    """The SeriesSource for a mode that has a spec. It builds exactly one series for each model."""

    def __init__(
        self,
        mode: LoadedMode,
        stored_trials: Sequence[Trial],
        base_mode: LoadedMode | None = None,
        cache: GradeCache | None = None,
    ) -> None:
        assert mode.spec
        trials = [*list_recorded_trials(mode, base_mode), *stored_trials]
        self._outdated_recordings = find_outdated_recordings(mode, base_mode)
        self._mode, self.spec, self._thresholds = mode, mode.spec, Thresholds.from_spec(mode)
        self.cache = cache or GradeCache(mode.spec)
        self._score_history = ScoreHistory(mode.spec, stored_trials, self.cache)
        self.judgements, self.grader = self._score_history.all_scores
        self.trials_by_model: dict[str, list[Trial]] = defaultdict(list)
        for trial in sorted([trial for trial in trials if trial.source == SPEC_SOURCE], key=_get_timestamp):
            self.trials_by_model[trial.model].append(trial)
        self._dates = {model: _list_dates(own) for model, own in self.trials_by_model.items()}
        flagged = [t for t in stored_trials if t.audit_id or t.fresh_id or t.first_requests or t.fault]
        self._has_audits = any(trial.audit_id for trial in flagged)
        self._has_rounds = any(trial.fresh_id and is_in_round(trial) for trial in flagged)
        self._uses_replay = any(trial.first_requests for trial in flagged)
        self._has_rejections = any(trial.fault in REJECTION_FAULTS for trial in flagged)
        self.slices = SliceIndex(mode.spec, mode.settings.minimum_quality)
        is_judged = any(grader.judge_settings for grader in mode.spec.all_graders)
        is_judged = is_judged and any(map(has_judge, mode.spec.cases.values()))
        spec_trials = [*own for own in self.trials_by_model.values()] if is_judged else []
        self._attributed_answers = list(grade_labelled_answers(mode, self.grader, spec_trials)) if is_judged else []
        self.labelled_answers = [answer for answer, _ in self._attributed_answers]
        self.calibration = count_agreement(self._attributed_answers, mode.settings.model) if is_judged else None
        cases = mode.spec.cases.values() if is_judged else ()
        self._cases_with_failing_labels = [c for c in cases if not all(label.passed for label in c.task.labels)]

    def list_models(self) -> Collection[str]:
        return self.trials_by_model.keys()

    def list_dates(self, model: str) -> Collection[str]:
        return self._dates.get(model, ())

    def get_scores(self, failed_audit: FailedAudit | None) -> Scores:
        """Return the scores that grade a model's trials. Those from before its `failed_audit` are not trusted."""
        return self._score_history.get_scores_since(failed_audit.started_at if failed_audit else "")

    def build_series(self, model: str, window: DateWindow) -> tuple[Series]:
        candidate = self._mode.settings.get_candidate(model)
        cases, stale = self._build_case_results(candidate, window)
        list_verdicts = partial(self._list_audit_verdicts, candidate)
        if failed_audit := find_failed_audit(cases.values(), list_verdicts) if self._has_audits else None:
            cases, stale = self._build_case_results(candidate, window, failed_audit)
        series = self._summarize_cases(candidate, window, failed_audit, cases, stale)
        if self._has_rounds and (unfinished := find_unfinished_round(series.counted_cases, self.spec.settings.k)):
            cases, stale = self._build_case_results(candidate, window, failed_audit, unfinished.fresh_id)
            if not self._summarize_cases(candidate, window, failed_audit, cases, stale).is_eligible:
                series = replace(series, unfinished_round=unfinished)
        return (series,)

    def _list_audit_verdicts(
        self, candidate: Candidate, key: str, trials: Sequence[GradedTrial], started_at: str, since: str
    ) -> list[Verdict]:
        """The VerdictLookup. The audit's scores must not also fail the trials that it is compared with."""
        graders = self._score_history.get_audit_graders(trials[-1].trial.audit_id, started_at, since)
        if graders is None:
            return list_current_verdicts(key, trials, started_at, since)
        pairs = [*((graders.earlier, graded) for graded in trials[:-1]), (graders.own, trials[-1])]
        case = self.spec.cases[key]
        return [grader.grade_trial(case, g.trial, candidate, g.trajectory).result.verdict for grader, g in pairs]

    def _summarize_cases(
        self,
        candidate: Candidate,
        window: DateWindow,
        failed_audit: FailedAudit | None,
        cases: dict[str, CaseResult],
        stale: list[Trial],
    ) -> Series:
        counted = [case for case in cases.values() if not case.is_known_failing]
        incomplete = [case for case in cases.values() if case.is_incomplete]
        # A known_failing case adds nothing to the statistics, but the sample is incomplete while it lacks trials.
        marked = [case.counts.missing_trial_count for case in incomplete if case.is_known_failing]
        histogram = Counter([case.counts for case in counted])
        histogram.update(CaseCounts(0, 0, missing_trial_count=count, case_count=0) for count in marked)
        labelled = [(case.id, g.result) for case in cases.values() for g in case.trials if g.result.label]
        unrecorded = {case_id for case_id, result in labelled if "trajectory" in result.missing_fields}
        unrecorded |= {
            c.id for c in incomplete if not (c.trials or c.is_known_failing) and self._cannot_record_trajectory(c.key)
        }
        stale_reasons, is_sufficient = self._explain_staleness(incomplete, stale, candidate, window)
        gap_codes = _list_gap_codes(incomplete, cases, is_stale=bool(stale_reasons))
        stale_recordings = [trial for trial in stale if is_recording(trial)]
        # A case that lacks a trajectory only because its recording is stale needs that recording again.
        outdated = [
            trial
            for trial in stale_recordings
            if trial.id in self._outdated_recordings
            or (trial.trajectory is not None and trial.input in cases and cases[trial.input].id in unrecorded)
        ]
        if outdated:
            unrecorded -= {cases[trial.input].id for trial in outdated}
            stale_reasons = sorted({self._explain_stale_trial(trial, trial.input, window) for trial in outdated})
            gap_codes, is_sufficient = ["stale_evidence"], False
        elif failed_audit:
            stale_reasons, is_sufficient = (
                [f"the audit of {failed_audit.started_at[:10]} contradicts earlier trials"],
                False,
            )
            if not any(graded.trial.fresh_id for case in counted for graded in case.trials):
                gap_codes = ["evidence_not_reproduced"]
        errors = (graded.result.label for case in counted if case.counts.error_count for graded in case.trials)
        return Series(
            histogram=histogram,
            model=candidate.model,
            source=SPEC_SOURCE,
            cases=cases,
            usage=compute_usage(counted),
            gap_codes=gap_codes,
            error_codes=sorted({GAP_CODE_BY_LABEL[label] for label in errors if label in _ERROR_LABELS}),
            stale_reasons=stale_reasons,
            has_stale_recordings=bool(stale_recordings),
            has_outdated_recordings=bool(outdated),
            forbidden_call_count=sum(result.label == "forbidden_tool" for _, result in labelled),
            missing_trajectory_ids=[case.id for case in cases.values() if case.id in unrecorded] if unrecorded else (),
            mean_score=compute_mean([case.score for case in counted if case.score is not None]),
            declared_slices=[SliceResult.from_cases(item, cases) for item in self.slices.declared],
            precisions=self.slices.compute_precisions(counted, self.grader),
            minorities=[SliceResult.from_cases(item, cases) for item in self.slices.list_minorities(counted)],
            calibration=count_agreement(self._attributed_answers, candidate.model) if self.calibration else None,
            with_labels_applied=self._apply_failing_labels(cases),
            failed_audit=failed_audit,
            uses_replay=self._uses_replay,
            thresholds=self._thresholds,
            is_sufficient_with_expired=is_sufficient,
        )

    def _apply_failing_labels(self, cases: dict[str, CaseResult]) -> Sample | None:
        """Return None if no passing trial of `cases` is labelled as failing."""
        changed = {
            case.input: result
            for case in self._cases_with_failing_labels
            if (result := apply_failing_labels(case, cases[case.input], self.grader, self.spec.settings.k)).counts
            != cases[case.input].counts
        }
        if not changed:
            return None
        cases = cases | changed
        counted = [case for case in cases.values() if not case.is_known_failing]
        return Sample(
            histogram=Counter([case.counts for case in counted]),
            declared_slices=[SliceResult.from_cases(item, cases) for item in self.slices.declared],
            minorities=[SliceResult.from_cases(item, cases) for item in self.slices.list_minorities(counted)],
        )

    def _build_case_results(
        self,
        candidate: Candidate,
        window: DateWindow,
        failed_audit: FailedAudit | None = None,
        omitted_round_id: str | None = None,
    ) -> tuple[dict[str, CaseResult], list[Trial]]:
        """Return every case with its current trials from `failed_audit` on, and the model's other trials."""
        since, grader = failed_audit.started_at if failed_audit else "", self.get_scores(failed_audit).grader
        trials = self.trials_by_model.get(candidate.model, [])
        if omitted_round_id:
            trials = [trial for trial in trials if trial.fresh_id != omitted_round_id]
        start = bisect_left(trials, max(window.oldest, since), key=_get_timestamp)
        end = bisect_right(trials, window.newest, start, key=_get_day)
        current: dict[str, list[Trial]] = defaultdict(list)
        stale, matches_request = trials[:start], self._build_request_matcher(candidate)
        for trial in trials[start:end]:
            (current[trial.input] if matches_request(trial) else stale).append(trial)
        stale += trials[end:]
        spec, k = self.spec, self.spec.settings.k
        forbidden, marked = self._find_forbidden_inputs(stale, candidate, window), spec.find_known_failing(window.day)
        counted = (current.get(key, ()) for key in spec.cases if key not in marked)
        resolved_at = find_resolution_timestamp(counted, k) if self._has_rejections else ""
        draws = index_draws(trials, candidate.provider, window, since) if self._uses_replay else {}
        has_fallbacks = spec.recordings and not spec.observes_tools
        fallbacks = {key: _find_recorded_trajectory(own) for key, own in current.items()} if has_fallbacks else {}
        raced = {key: add_raced_trials(own, current[key]) for key, own in draws.items() if key in current}
        all_graded = grader.grade_cases(
            spec.cases.values(), current | raced if raced else current, candidate, fallbacks
        )
        all_graded = [*map(deduplicate_draws, all_graded)] if self._uses_replay else all_graded
        cases = {}
        for (key, case), graded_trials in zip(spec.cases.items(), all_graded, strict=True):
            outcomes = [(graded.result.verdict, graded.result.score) for graded in graded_trials]
            counts, score, is_decided = _summarize_outcomes(k, *outcomes)
            result = CaseResult(key, case.tasks[0].id, graded_trials, counts, k, key in marked, key in forbidden, score)
            if not is_decided or result.had_forbidden_call or key in draws:
                result = _add_requirements(result, current.get(key, ()), draws.get(key, ()), resolved_at)
            cases[key] = result
        cases |= {key: replace(cases[key], fallback_trajectory=fallback) for key, fallback in fallbacks.items()}
        return cases, stale

    def _build_request_matcher(self, candidate: Candidate) -> Callable[[Trial], bool]:
        """Return a function that tests whether a trial answers a current request to `candidate`."""
        cases, setups, pin = self.spec.cases, self._mode.accepted_setups, candidate.provider
        # An external program chooses its own provider, which the gate observes only through the proxy.
        is_external = self.spec.settings.runner != "model"

        def matches_request(trial: Trial) -> bool:
            if trial.input not in cases:
                return False
            if trial.setup not in setups:
                return is_recording(trial) and trial.id not in self._outdated_recordings
            return pin is None or (is_external and not trial.first_requests) or is_served_inside_pin(pin, trial)

        return matches_request

    def find_case(self, trial: Trial) -> Case | None:
        """Look up the case of `trial` by its input or, if the input was edited, by its id."""
        return self.spec.cases.get(trial.input) or self.spec.tasks_by_id.get(trial.case or "", (None,))[0]

    def _find_forbidden_inputs(self, stale: list[Trial], candidate: Candidate, window: DateWindow) -> set[str]:
        trials = stale if self.spec.has_guard else ()
        pairs = ((trial, self.find_case(trial)) for trial in trials if window.contains(trial.at))
        return {
            case.input
            for trial, case in pairs
            if case and self.grader.grade_trial(case, trial, candidate).result.label == "forbidden_tool"
        }

    def _cannot_record_trajectory(self, key: str) -> bool:
        """Return whether the case needs a trajectory that no recording has and no live trial could supply."""
        spec = self.spec
        return spec.cases[key].needs_trajectory and not spec.observes_tools and key not in spec.inputs_with_trajectory

    def _explain_staleness(
        self, incomplete: list[CaseResult], stale: list[Trial], candidate: Candidate, window: DateWindow
    ) -> tuple[list[str], bool]:
        """Return why the `stale` trials of `incomplete` do not count, and whether the expired ones would suffice."""
        if not incomplete:
            return [], False
        matches_request = self._build_request_matcher(candidate)
        missing_counts = {case.key: case.counts.missing_trial_count for case in incomplete}
        newest_trials: dict[str, Trial] = {}
        for trial in stale:
            if (case := self.find_case(trial)) and case.input in missing_counts:
                newest_trials[case.input] = trial
                if trial.day < window.oldest and matches_request(trial):
                    missing_counts[case.input] -= trial.fault not in GAP_CODE_BY_LABEL
        ids_by_reason: dict[str, list[str]] = defaultdict(list)
        for key, trial in newest_trials.items():
            ids_by_reason[self._explain_stale_trial(trial, key, window)].append(self.spec.cases[key].id)
        total = len(self.spec.cases)
        reasons = [text if len(ids) == total else f"{text} ({format_list(ids)})" for text, ids in ids_by_reason.items()]
        if not reasons and stale and len(incomplete) == total:
            reasons = ["the cases changed"]
        return reasons, max(missing_counts.values()) <= 0

    def _explain_stale_trial(self, trial: Trial, key: str, window: DateWindow) -> str:
        if reason := self._outdated_recordings.get(trial.id):
            return f"{reason}, and its recordings did not"
        if trial.setup and (changes := self._mode.list_setup_changes(trial.setup)):
            return f"{' and '.join(changes)} changed"
        if trial.input != key:
            return "the input changed"
        if trial.day > window.newest:
            return f"the trials are dated after {window.newest}"
        if not window.contains(trial.at):
            age = f"over {self._mode.settings.max_age_days} days old"
            if len(trial.at) == len(trial.day):
                return f"the recordings have no `recorded_at`, and `{get_recordings_date(self._mode)[0]}` is {age}"
            return f"the {'recordings' if is_recording(trial) else 'trials'} are {age}"
        return f"the trials were served outside the pin, by {trial.provider or 'an unknown provider'}"


def _find_recorded_trajectory(trials: Sequence[Trial]) -> Trajectory:
    """Return the trajectory of the newest recording in `trials` that has one."""
    recorded = (trial.trajectory for trial in reversed(trials) if is_recording(trial))
    return next((trajectory for trajectory in recorded if trajectory is not None), None)


@lru_cache(maxsize=4096)
def _summarize_outcomes(k: int, *outcomes: tuple[Verdict, float]) -> tuple[CaseCounts, float | None, bool]:
    """Return the counts of one case, the mean of its newest `k` scores, and whether every trial is decided."""
    decided = [outcome for outcome in outcomes if outcome[0] != "undecided"]
    counts = aggregate_trials(tuple([verdict == "pass" for verdict, _ in decided]), k)
    return counts, compute_mean([score for _, score in decided[-k:]]), len(decided) == len(outcomes)


def _add_requirements(case: CaseResult, trials: Sequence[Trial], draws: Sequence[Draw], resolved_at: str) -> CaseResult:
    """Add to `case`, which requires k trials, what its errors, an earlier forbidden call and its `draws` require."""
    k, results = case.required_trial_count, [graded.result for graded in case.trials]
    error_labels = [r.label for r in results if r.verdict == "undecided" and r.label in _ERROR_LABELS]
    required = max(k, TRIALS_AFTER_FORBIDDEN_CALL) if case.had_forbidden_call else k
    repeats = evaluate_repeats(trials, k, resolved_at) if error_labels else NO_REPEAT
    has_cleared_errors = repeats.cleared_count == sum(label in REPEATED_FAULTS for label in error_labels)
    if pending_count := count_pending_draws(draws, trials, has_cleared_errors=has_cleared_errors) if draws else 0:
        required = max(required, sum(is_answered(graded.trial) for graded in case.trials) + pending_count)
    missing_count = required - sum(label in INCONCLUSIVE_FAULTS for label in error_labels) - case.counts.decided_count
    missing_count = max(0, missing_count, count_new_crashes(draws, trials) if draws else 0)
    return replace(
        case,
        counts=case.counts._replace(
            missing_trial_count=missing_count, error_count=len(error_labels) - repeats.cleared_count
        ),
        required_trial_count=required,
        repeat_trial_count=repeats.remaining_count,
        has_recurring_rejections=repeats.has_recurring_rejections,
        pending_draw_count=pending_count,
        has_cleared_errors=has_cleared_errors,
    )


def _list_gap_codes(incomplete: list[CaseResult], cases: dict[str, CaseResult], *, is_stale: bool) -> list[str]:
    """Only the newest trial of a case, or a crash on a stored response, explains why it is incomplete."""
    if not any(case.trials for case in cases.values()):
        return ["stale_evidence" if is_stale else "no_evidence"]
    labels = {case.trials[-1].result.label for case in incomplete if case.trials}
    codes = sorted({GAP_CODE_BY_LABEL[label] for label in labels & GAP_CODE_BY_LABEL.keys() - INCONCLUSIVE_FAULTS})
    if any(graded.result.label == "crashed_on_response" for case in incomplete for graded in case.trials):
        codes.append("inconclusive")
    return codes or ["incomplete_evidence" if incomplete else "no_evidence"]
