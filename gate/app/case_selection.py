"""Limit a run to the cases that `--case` and `--failing` select, and report their results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import msgspec

from gate.checks.case_changes import CasePair
from gate.config.project import LoadedMode
from gate.core.errors import InputError, suggest_name
from gate.core.report import Report, SelectedCase
from gate.scoring.assessment import Assessment
from gate.scoring.earlier_results import find_earlier_results
from gate.scoring.sample import CaseResult
lazy from gate.runner.options import RunOptions
lazy from gate.runner.plan import ModelPlan, is_completed

type Selection = Mapping[str, CaseResult | None]  # the previous result of each selected case, by Case.input


def find_case_keys(modes: Sequence[LoadedMode], case_ids: Sequence[str]) -> dict[str, set[str]]:
    """Return the `Case.input` of `case_ids`, by mode name. Raise InputError for an id that none of `modes` has."""
    tasks_by_mode = {mode.name: mode.spec.tasks_by_id if mode.spec else {} for mode in modes}
    for case_id in case_ids:
        if not any(case_id in tasks for tasks in tasks_by_mode.values()):
            fix = suggest_name(case_id, [*tasks for tasks in tasks_by_mode.values()], "cases")
            raise InputError(f"no selected mode has the case '{case_id}'", fix)
    return {
        name: {tasks[case_id][0].input for case_id in case_ids if case_id in tasks}
        for name, tasks in tasks_by_mode.items()
    }


def select_cases(
    plan: ModelPlan, assessment: Assessment, named_keys: Collection[str], options: RunOptions
) -> Selection:
    """Select `named_keys` and, with `options.failing`, the cases with a failing trial in their previous revision."""
    earlier_results = find_earlier_results(assessment, plan.model)
    failing_keys = {
        key
        for key, result in earlier_results.items()
        if options.failing and result.counts.pass_count < result.counts.decided_count
    }
    if options.failing and not failing_keys and plan.is_approved:
        cause = "no case failed in the previous revision" if earlier_results else "it has no previous revision"
        options.log_message(f"{plan.mode.name}, {plan.model}: --failing selects nothing, as {cause}.")
    return {key: earlier_results.get(key) for key in plan.spec.cases if key in named_keys or key in failing_keys}


def restrict_plan(plan: ModelPlan, selection: Selection) -> ModelPlan:
    """Return `plan` for only the cases of `selection`, up to k trials each: more would dilute their failures."""
    if selection and plan.k > (spec_k := plan.spec.settings.k):
        cause = f"--k {plan.k} exceeds the k of {plan.mode.name}, {spec_k}, which --case and --failing cannot"
        raise InputError(cause, "Lower --k, or run every case.")
    trial_counts = {
        key: count
        for key in selection
        if (count := min(plan.trial_counts.get(key, 0), plan.k - sum(map(is_completed, plan.series.cases[key].trials))))
        > 0
    }
    return replace(plan, trial_counts=trial_counts, selected_keys=frozenset(selection))


def add_selected_cases(
    report: Report, assessments: Mapping[str, Assessment], selections: Mapping[tuple[str, str], Selection]
) -> Report:
    """Return `report` with the result of each selected case. `selections` is by mode name and model."""
    cases_by_mode: dict[str, list[SelectedCase]] = {mode.mode: [] for mode in report.modes}
    for (mode_name, model), selection in selections.items():
        results = assessments[mode_name].get_deciding_series(model).cases
        for key, earlier in selection.items():
            diff = CasePair(earlier, results[key]).build_diff()
            old, new = diff.old, diff.new
            cases_by_mode[mode_name].append(
                SelectedCase(
                    model=model,
                    id=diff.id,
                    passed=new.passed if new else 0,
                    decided=new.decided if new else 0,
                    previous_passed=old.passed if old else 0,
                    previous_decided=old.decided if old else 0,
                    reason=f"{new.label}: {new.reason}" if new and new.reason else "",
                )
            )
    modes = [msgspec.structs.replace(mode, selected_cases=cases_by_mode[mode.mode]) for mode in report.modes]
    return msgspec.structs.replace(report, modes=modes)
