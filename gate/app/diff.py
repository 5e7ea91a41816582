"""Compare the outputs of two revisions or two models of a mode, case by case."""

import os
from collections.abc import Mapping, Sequence
from typing import get_args

from gate.app.case_selection import find_case_keys
from gate.app.revisions import open_base
from gate.checks.case_changes import CasePair, iter_base_cases
from gate.checks.comparison import Comparison
from gate.config.project import Case, LoadedMode
from gate.core.errors import InputError, suggest_name
from gate.core.redaction import Redactor
from gate.core.report import CaseDiff, ChangeKind
from gate.core.text import to_text
from gate.report.diff import ModeDiff
from gate.scoring.assessment import Assessment
from gate.scoring.earlier_results import find_earlier_results
from gate.scoring.sample import CaseResult
from gate.workspace import Workspace


def compare_revisions(
    workspace: Workspace,
    mode_name: str,
    *,
    base_ref: str | None = None,
    models: Sequence[str] = (),
    case_ids: Sequence[str] = (),
) -> ModeDiff:
    """Compare the first of `models` with the last, which both default to the mode's model. Offline and read-only.

    The old side is on `base_ref` if that is set. Otherwise one model's old side is its previous request.
    With `case_ids`, the result has exactly those cases, changed or not.
    """
    (mode,) = workspace.select_modes([mode_name])
    if mode.spec is None:
        raise InputError(
            f"the mode '{mode.name}' has no spec, so no outputs are stored", "Use `gate check --base REF`."
        )
    selected_keys = find_case_keys([mode], case_ids)[mode.name]
    workspace.enable_offloading()
    new_model = models[-1] if models else mode.settings.model
    old_model, base_commit, setup_changes = models[0] if models else new_model, None, list[str]()
    if base_ref:
        comparison, base_commit = _compare_with_base(workspace, mode, base_ref)
        head, old_model = comparison.head, models[0] if models else comparison.base_mode.settings.model
        _validate_model(comparison.base, old_model, " on the base")
        old_cases = {new.key: old for old, new in iter_base_cases(comparison, old_model, new_model) if new}
        setup_changes = _list_request_changes(mode, old_cases)
    else:
        head = workspace.assess(mode)
        _validate_model(head, old_model)
        if old_model == new_model:
            old_cases = find_earlier_results(head, new_model)
            setup_changes = _list_request_changes(mode, old_cases)
        else:
            old_cases = dict(head.get_deciding_series(old_model).cases)
    _validate_model(head, new_model)
    new_cases, mask = head.get_deciding_series(new_model).cases, Redactor(os.environ).mask_secrets
    diffs = {key: CasePair(old_cases.get(key), new_cases[key]).build_diff() for key in selected_keys or new_cases}
    kinds: Sequence[ChangeKind] = get_args(ChangeKind)
    listed_keys = [key for key in new_cases if key in diffs and (selected_keys or _has_changed(diffs[key]))]
    listed_keys.sort(key=lambda key: kinds.index(diffs[key].kind))
    return ModeDiff(
        mode=mode.name,
        base=base_commit,
        old_model=old_model,
        new_model=new_model,
        request_changes=setup_changes,
        case_ids={kind: [diff.id for diff in diffs.values() if diff.kind == kind] for kind in kinds},
        cases=[diffs[key].map_texts(mask) for key in listed_keys],
        inputs={diffs[key].id: mask(_describe_input(mode.spec.cases[key])) for key in listed_keys},
    )


def _compare_with_base(workspace: Workspace, mode: LoadedMode, base_ref: str) -> tuple[Comparison, str]:
    with open_base(workspace, base_ref) as base:
        if base.error:
            cause = f"the base '{base_ref}' does not load: {base.error.problems[0]}"
            raise InputError(cause, "Pass another revision, or omit --base.")
        side = base.read_mode(mode.name, workspace.day, ())
    if not (side and side.mode and side.mode.spec):
        raise InputError(
            f"the base '{base_ref}' has no spec for '{mode.name}'", "Pass a later revision, or omit --base."
        )
    return Comparison(workspace.assess(mode, base_mode=side.mode), side), base.commit


def _validate_model(assessment: Assessment, model: str, location: str = "") -> None:
    known_models = [*(candidate.model for candidate in assessment.mode.settings.candidates), *assessment.list_models()]
    if model not in known_models:
        cause = f"the mode '{assessment.mode.name}' has no model '{model}'{location}"
        raise InputError(cause, suggest_name(model, dict.fromkeys(known_models), "models"))


def _list_request_changes(mode: LoadedMode, old_cases: Mapping[str, CaseResult]) -> list[str]:
    trials = {key: case.trials[-1].trial for key, case in old_cases.items() if case.trials}
    setups = dict.fromkeys(trial.setup for trial in trials.values() if trial.setup)
    changes = list(dict.fromkeys(*mode.list_setup_changes(setup) for setup in setups))
    return changes + ["the input"] * any(trial.input != key for key, trial in trials.items())


def _has_changed(diff: CaseDiff) -> bool:
    old, new = diff.old, diff.new
    if not (old and new):
        return False
    has_same_rate = old.passed * new.decided == new.passed * old.decided
    return not has_same_rate or (old.output, old.tool_calls, old.label) != (new.output, new.tool_calls, new.label)


def _describe_input(case: Case) -> str:
    """Prefer the variables to the rendered input, most of which can be a template that all cases share."""
    values = case.task.vars
    return to_text(next(iter(values.values())) if len(values) == 1 else dict(values) or case.task.format_input())
