"""Store the scores of Python graders, for `gate run --allow-code`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from gate.app.revisions import open_base
from gate.checks.comparison import Comparison
from gate.checks.weakening import find_weakenings
from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.trial import SPEC_SOURCE, Trial
from gate.graders.base import CodeRequest
from gate.runner.plan import ModelPlan
from gate.runner.python_graders import PythonGraderRunner
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradedTrial
from gate.stores import TrialWriter
from gate.workspace import Workspace


def _iter_current_trials(assessment: Assessment, models: Iterable[str]) -> Iterator[GradedTrial]:
    assert assessment.spec_source
    for model in models:
        (series,) = assessment.spec_source.build_series(model, assessment.window)
        yield from (*case.trials for case in series.cases.values())


def _iter_head_requests(assessment: Assessment) -> Iterator[CodeRequest]:
    """Include the unexpired trials of other setups: one of those is the base's, which a change is compared with."""
    source, settings = assessment.spec_source, assessment.mode.settings
    assert source
    graded_trials = list(_iter_current_trials(assessment, source.list_models()))
    current_ids = {graded.trial.id for graded in graded_trials}
    graded_trials += (answer.graded for answer in source.labelled_answers)
    for trial in (*trials for trials in source.trials_by_model.values()):
        if trial.id not in current_ids and assessment.window.contains(trial.at) and (case := source.find_case(trial)):
            graded_trials.append(source.grader.grade_trial(case, trial, settings.get_candidate(trial.model)))
    yield from (*graded.result.pending_code for graded in graded_trials)


def _iter_base_requests(comparison: Comparison) -> Iterator[CodeRequest]:
    """Yield what the base's graders have not scored, and what the head's have not scored under the base's request."""
    models = [candidate.model for candidate in comparison.base_mode.settings.approved]
    for assessment in (comparison.base_with_all_trials, comparison.regraded_base):
        yield from (*graded.result.pending_code for graded in _iter_current_trials(assessment, models))
    yield from (*weakening.pending_code for weakening in find_weakenings(comparison))


class CodeScorer:
    """Calls a function at most once for each mode and input, and once more in each audit."""

    def __init__(self, workspace: Workspace, runner: PythonGraderRunner, write_trial: TrialWriter) -> None:
        self._workspace, self._runner, self._write_trial = workspace, runner, write_trial
        self._requested_keys: set[tuple[str, str, str | None]] = set()

    def validate_imports(self, plans: Sequence[ModelPlan]) -> None:
        """Raise InputError if a Python grader of `plans` cannot be imported, so that no paid call precedes it."""
        for spec in {plan.mode.name: plan.spec for plan in plans}.values():
            for code, grader in {grader.code: grader for grader in spec.python_graders}.items():
                if error := self._runner.find_import_error(code):
                    cause = f"the Python grader {grader.function} cannot be imported: {error}"
                    fix = "Correct it, and run again. No model was called."
                    raise InputError(cause, fix, spec.source.file, spec.source.find_line("graders"))

    def score_stored_answers(self, modes: Sequence[LoadedMode], base_modes: Mapping[str, LoadedMode]) -> None:
        for mode in (mode for mode in modes if mode.has_python_graders):
            self._score_until_complete(mode, base_modes.get(mode.name), _iter_head_requests)

    def score_base_comparison(self, modes: Sequence[LoadedMode], base_ref: str) -> None:
        with open_base(self._workspace, base_ref) as base:
            for mode in modes:
                side = base.read_mode(mode.name, self._workspace.day, ())
                if not (mode.spec and side and side.mode and side.mode.spec):
                    continue
                if mode.has_python_graders or side.mode.has_python_graders:
                    self._score_until_complete(
                        mode, side.mode, lambda head, side=side: _iter_base_requests(Comparison(head, side))
                    )

    def _score_until_complete(
        self, mode: LoadedMode, base_mode: LoadedMode | None, iter_requests: Callable[..., Iterable[CodeRequest]]
    ) -> None:
        """Repeat, because a score can select another answer: one label of each verdict counts for each case."""
        while True:
            assessment = self._workspace.assess(mode, base_mode=base_mode)
            assert assessment.spec_source
            scores, requested_count = assessment.spec_source.judgements, len(self._requested_keys)
            # Inputs with a stored error come last, so that their timeouts cannot keep the others from being scored.
            for request in sorted(iter_requests(assessment), key=lambda request: request.key in scores):
                self._score_request(mode, request, [scores], self._write_trial)
            if len(self._requested_keys) == requested_count:
                return
            self._workspace.discard_assessment(mode)

    def wrap_writer(self, plans: Sequence[ModelPlan], write_trial: TrialWriter) -> TrialWriter:
        """Return a writer that also scores each new trial of `plans`, before an early stop or a judge depends on it."""
        plans_by_key = {plan.key: plan for plan in plans if plan.mode.has_python_graders}

        def write_and_score(mode_name: str, trial: Trial) -> None:
            write_trial(mode_name, trial)
            if trial.source == SPEC_SOURCE and (plan := plans_by_key.get((mode_name, trial.model))):
                case, fallback = plan.spec.cases[trial.input], plan.series.cases[trial.input].fallback_trajectory
                indexes = [other.scores.by_key for other in (plan, *plans) if other.mode is plan.mode]
                for request in plan.scores.grader.grade_trial(
                    case, trial, plan.candidate, fallback
                ).result.pending_code:
                    self._score_request(plan.mode, request, indexes, write_trial, plan.audit_id)

        return write_and_score

    def _score_request(
        self,
        mode: LoadedMode,
        request: CodeRequest,
        indexes: Sequence[dict[str, Trial]],
        write_trial: TrialWriter,
        audit_id: str | None = None,
    ) -> None:
        """Add the result to each of `indexes`, and store it unless it repeats the stored error."""
        if (mode.name, request.key, audit_id) in self._requested_keys:
            return
        self._requested_keys.add((mode.name, request.key, audit_id))
        trial, stored = self._runner.score_request(request), indexes[0].get(request.key)
        if trial and not (stored and trial.fault and trial.detail == stored.detail):
            trial.audit_id = audit_id
            write_trial(mode.name, trial)
            for index in indexes:
                index[request.key] = trial
