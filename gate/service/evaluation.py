"""Run posted cases as `gate run` would, and store their verdicts as a series in the tenant's partition."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from fastapi import HTTPException
from msgspec import structs

from gate.config.project import LoadedMode, LoadedSpec, Project
from gate.config.spec_loader import SpecLoader
from gate.core.errors import suggest_name
from gate.core.trial import Evidence, Trial
from gate.files import FileSource
from gate.providers.endpoints import find_endpoint
from gate.routing.live import build_unlisted_mode
from gate.runner.options import RunOptions, RunResult
from gate.runner.plan import plan_mode
from gate.runner.session import Session
from gate.runner.targets import TargetFactory
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradedTrial, GradeResult
from gate.service.schemas import CaseResult, Evaluated, EvaluationBody
from gate.stores.outcomes import build_evaluation_source
from gate.stores.sql import Partition
from gate.workspace import Workspace

_MAX_CALLS_PER_RUN = 1000  # includes retries and tool turns
_NOT_RUN = GradeResult("undecided", explanation="the run stopped before this case")
_REQUEST_SETTINGS = {"threshold", "extract", "input_template", "messages", "params", "tools", "max_turns"}


class _InMemorySpecSource(FileSource):
    def __init__(self, document: dict[str, Any]) -> None:
        self._content = json.dumps(document).encode()

    def read_bytes(self, path: str) -> bytes:
        return self._content

    def is_file(self, path: str) -> bool:
        return False

    def list_directory(self, directory: str) -> list[str]:
        return []

    def list_recursive(self, directory: str, *, include_ignored: bool) -> Iterable[str]:
        return []


def build_run_options(max_usd: float | None, env: Mapping[str, str]) -> RunOptions:
    """Return the options of every run. Raise InputError if `max_usd` or `env` would make every run fail."""
    find_endpoint(env)
    options = RunOptions(max_usd=max_usd, max_calls=_MAX_CALLS_PER_RUN, early_stop=False, log=lambda _: None)
    return replace(options, timeout=options.resolve_timeout(env))


def evaluate_cases(
    body: EvaluationBody,
    workspace: Workspace,
    project: Project | None,
    store: Partition,
    env: Mapping[str, str],
    options: RunOptions,
) -> Evaluated:
    mode = _get_permitted_mode(project, body) if project else build_unlisted_mode(body.task, workspace.day)
    spec = _build_spec(body, mode.spec)
    if find_endpoint(env, mode.settings.endpoint) is None:
        raise HTTPException(503, "The server has no model endpoint. Start it with a base URL or a key for this mode.")
    assessment = Assessment.from_evidence(replace(mode, spec=spec), Evidence(), workspace.day)
    (plan,) = plan_mode(assessment, replace(options, models=[body.model]))
    grades_by_input: dict[str, GradeResult] = {}

    def write_trial(mode_name: str, trial: Trial) -> None:
        graded = plan.source.grader.grade_trial(spec.cases[trial.input], trial, plan.candidate)
        store.append(mode_name, [_strip_trial_text(graded, body)])
        grades_by_input[trial.input] = graded.result

    with TargetFactory(workspace.tree, options, env) as target_factory:
        run_result = Session(options, workspace.as_of).run_plans([plan], target_factory, write_trial)
    return _build_response(spec, grades_by_input, run_result)


def _get_permitted_mode(project: Project, body: EvaluationBody) -> LoadedMode:
    if (mode := project.modes.get(body.task)) is None:
        raise HTTPException(403, f"`task` is not a mode. {suggest_name(body.task, project.modes, 'modes')}")
    if body.model not in (models := [candidate.model for candidate in mode.settings.candidates]):
        raise HTTPException(403, f"The mode does not list `model`. {suggest_name(body.model, models, 'models')}")
    if mode.settings.prompt_version not in (None, body.prompt_version):
        raise HTTPException(403, f"`prompt_version` must be the mode's, '{mode.settings.prompt_version}'.")
    if mode.spec and (body.system is not None or mode.spec.settings.runner == "external"):
        raise HTTPException(403, "The mode has a spec, so `system` must be unset and its `runner` cannot be external.")
    return mode


def _build_spec(body: EvaluationBody, mode_spec: LoadedSpec | None) -> LoadedSpec:
    """Return a spec of the cases in `body`, with the prompt of `mode_spec` and its built-in, offline graders."""
    document: dict[str, Any] = {"system": body.system, "graders": [{"kind": "jsonSubset"}]}
    if all(isinstance(case.required, str) for case in body.cases):
        document["output_format"] = "text"
    if mode_spec:
        settings = mode_spec.settings
        graders = [grader for grader in settings.graders if not grader.reads_score]
        document |= settings.model_dump(mode="json", by_alias=True, include=_REQUEST_SETTINGS, exclude_unset=True)
        document |= {"system": mode_spec.system, "output_format": settings.output_format}
        # At least one grader must compare the answer with `required`.
        fallback = [] if any(grader.is_averaged for grader in graders) else document["graders"]
        inherited = [grader.model_dump(mode="json", by_alias=True, exclude_unset=True) for grader in graders]
        document["graders"] = inherited + fallback
    document |= {"mode": body.task, "k": 1, "tasks": [dict(case) for case in body.cases]}
    return SpecLoader(_InMemorySpecSource(document), "cases", None).load()


def _strip_trial_text(graded: GradedTrial, body: EvaluationBody) -> Trial:
    return structs.replace(
        graded.trial,
        source=build_evaluation_source(body.prompt_version, body.system),
        prompt_version=body.prompt_version,
        case=graded.trial.input,  # so that the same input under a new id adds a repeat, not a case
        verdict=graded.result.verdict,
        cost_usd=graded.cost_usd,
        setup="",
        output=None,
        trajectory=None,
        context=None,
        detail=None,
    )


def _build_response(spec: LoadedSpec, grades_by_input: dict[str, GradeResult], run_result: RunResult) -> Evaluated:
    grades = {task_id: grades_by_input.get(case.input, _NOT_RUN) for task_id, (case, _) in spec.tasks_by_id.items()}
    results = [CaseResult(id=task_id, verdict=grade.verdict, reason=grade.reason) for task_id, grade in grades.items()]
    verdict_counts = Counter(result.verdict for result in results)
    problems = [finding.message for finding in run_result.findings]
    if verdict_counts["undecided"] == len(results):
        raise HTTPException(502, f"No case was decided. {problems[0] if problems else results[0].reason}")
    return Evaluated(
        recorded=sum(map(len, run_result.new_trials.values())),
        passed=verdict_counts["pass"],
        failed=verdict_counts["fail"],
        undecided=verdict_counts["undecided"],
        cost_microusd=None if run_result.cost_usd is None else round(run_result.cost_usd * 1e6, 6),
        results=results,
        problems=problems,
    )
