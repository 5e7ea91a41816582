"""`gate import`: propose a model for a new or existing mode from imported results, with stubs of its mode and spec."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from itertools import count
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import replace

from gate.app.check import CheckResult
from gate.app.import_recording import validate_dates
from gate.app.imports import read_imports
from gate.checks.mode_findings import build_selection_finding
from gate.checks.model_findings import build_finding, find_model_blockers
from gate.checks.verdict import CheckSettings, check_mode, find_no_eligible_candidate
from gate.config.policy import Defaults, Mode, validate_mode_name
from gate.config.project import LoadedMode
from gate.core.codes import CODES
from gate.core.errors import InputError, Problem
from gate.core.report import Finding, ModelRow, ModeReport, Proposal, Remedy, Report, has_blocker
from gate.core.templates import list_placeholders, validate_template
from gate.core.text import format_list
from gate.core.trial import SPEC_SOURCE, Trial
from gate.files import normalize_newlines
from gate.files.worktree import WorkTree
from gate.formats.tables import normalize_header
from gate.importers.base import ImportResult
from gate.scoring.assessment import Assessment
from gate.scoring.imported_series import ImportedSource
from gate.scoring.remedies import build_measure_command
from gate.workspace import Workspace

_PROPOSALS_DIRECTORY = "eval/proposals"

_SECRET_NAME = re.compile(
    r"(?i)(api|access|secret|private)[-_ ]?key|(^|[-_ ]|access|auth|api)token$|secret|passw(or)?d"
    r"|authorization|cookie|credential|headers?$"
)
_SECRET_VALUE = re.compile(r"\bsk-[\w-]{16,}|\bBearer [\w.~+/=-]{16,}")
_ACTIONABLE = ("adopt", "swap", "keep")


class ProposalResult(NamedTuple):
    check_result: CheckResult
    trials: list[Trial]
    is_complete: bool  # a partial import must not be stored, because its blocker would be lost


def propose_from_imports(
    workspace: Workspace,
    patterns: Sequence[str],
    mode_name: str,
    *,
    model: str | None = None,
    cases: int | None = None,
    will_record: bool = False,
) -> ProposalResult:
    """Propose a model for `mode_name`, and write nothing. The verdict is `pass` only if it is actionable.

    If `will_record`, raise InputError for results that cannot be stored under their true date.
    """
    mode = _get_or_create_mode(workspace, mode_name)
    imports = read_imports(workspace, patterns, mode=mode_name, model=model, cases=cases, allow_new_mode=True)
    for result in imports.results if will_record else ():
        validate_dates(result.records, result.file, workspace.as_of)
    trials = [*imported.trials for imported in imports.batches]
    assessment = workspace.assess(mode, imported=trials)
    findings, report, _ = check_mode(assessment, CheckSettings(), extra=imports.findings)
    blockers = find_no_eligible_candidate(assessment, level="blocker")
    if is_actionable := report.proposal.action in _ACTIONABLE:
        # The current model's findings are the reason for a swap, and `gate check` enforces the policy's metadata.
        findings = [f if CODES[f.code].invalidates_evidence else replace(f, level="warning") for f in findings]
    elif not blockers:
        proposal = report.proposal
        command = build_measure_command(mode, proposal.model) if proposal.command and proposal.model else ()
        remedy = Remedy(proposal.message, command)
        blockers = [build_finding(mode, "no_eligible_candidate", "No model can be proposed yet.", remedy)]
    if blockers:
        reported_keys = {(finding.code, finding.model) for finding in findings}
        findings += blockers
        findings += (f for f in _explain_best_model(assessment, trials) if (f.code, f.model) not in reported_keys)
    is_complete = not has_blocker(imports.findings)
    if is_actionable and not is_complete:
        reason = f"{report.proposal.model} ranks first, but the missing results may be its failures"
        report.proposal = Proposal("refuse", None, f"Nothing is proposed from a partial import: {reason}.")
    report.stub = _build_mode_stub(report, imports.results, workspace.day)
    report.spec = None if mode.spec else _build_spec_stub(report, imports.results, workspace.day)
    report.not_established = _list_limitations(report, trials, imports.results)
    full_report = Report.from_findings(findings, [report], workspace.day.isoformat())
    return ProposalResult(CheckResult(full_report, {mode_name: assessment}), trials, is_complete)


def _get_or_create_mode(workspace: Workspace, name: str) -> LoadedMode:
    project = workspace.optional_project
    if project and (name in project.modes or name in project.policy.retired):
        return workspace.select_modes([name])[0]
    try:
        validate_mode_name(name)
    except ValueError as error:
        raise InputError(*Problem.from_error(error)) from None
    defaults = (project and project.policy.defaults) or Defaults()
    settings = Mode(model="TODO", verified_date=workspace.day, **defaults.model_dump())
    spec = next((spec for spec in project.orphan_specs if spec.settings.mode == name), None) if project else None
    return LoadedMode(name, settings, spec, is_adopted=False)


def _explain_best_model(assessment: Assessment, trials: list[Trial]) -> list[Finding]:
    """Return the findings that explain why the best imported model is not proposed."""
    mode, source = assessment.mode, ImportedSource(assessment.mode, assessment.evidence.trials)
    imported = [
        next((series for series in assessment.series_by_model.get(model, ()) if series.source != SPEC_SOURCE), None)
        or source.build_series(model, assessment.window)[0]
        for model in sorted({trial.model for trial in trials}.intersection(source.list_models()))
    ]
    if not imported:
        return []
    best = max(imported, key=lambda series: (series.statistics.lower_bound, series.statistics.case_count))
    candidate_count = assessment.count_candidates(mode.settings.model if mode.is_adopted else None)
    if best.is_eligible and not mode.spec and not assessment.meets_selection_bound(best, candidate_count):
        return [build_selection_finding(mode, best, candidate_count)]
    return find_model_blockers(mode, best)


def _find_proposed_row(report: ModeReport) -> ModelRow | None:
    model = report.proposal.model if report.proposal.action != "measure" else None
    return next((row for row in report.models if row.model == model and row.deciding), None)


def _describe_origin(results: Sequence[ImportResult]) -> str:
    return f"Imported from {format_list([PurePath(result.file).name for result in results])}"


def _build_mode_stub(report: ModeReport, results: Sequence[ImportResult], day: date) -> dict[str, Any]:
    """Return an entry for the policy's `modes`."""
    row = _find_proposed_row(report)
    score_note = f": {row.successes:.4g} of {row.cases} in {row.source}" if row else ""
    stub: dict[str, Any] = {
        "model": row.model if row else "TODO: no model qualifies for this mode yet",
        "purpose": "TODO: the task, in one sentence",
        "use_when": "TODO: the inputs that the evaluation covered",
        "do_not_use_when": "TODO: the inputs and stakes that it did not cover",
        "verified_date": day.isoformat(),
        "evidence_ref": _describe_origin(results) + score_note,
    }
    if report.proposal.action == "swap":
        stub["replaced"] = [{"model": report.model, "date": day.isoformat(), "reason": "TODO: why it was replaced"}]
    return stub


def _build_spec_stub(report: ModeReport, results: Sequence[ImportResult], day: date) -> dict[str, Any]:
    """Return a spec of the imported cases. The other tool's checks are code, so the user must choose the graders."""
    row = _find_proposed_row(report)
    tasks = [_remove_secrets(task) for task in {**result.tasks for result in results}.values()]
    tool_names = sorted({*result.tool_names for result in results})
    spec = {
        "mode": report.mode,
        "source": f"{_describe_origin(results)} on {day}",
        "output_format": "text",
        "input_template": _select_template(results, row, tasks),
        **({"tools": [{"name": name, "description": "TODO"} for name in tool_names]} if tool_names else {}),
        "graders": [{"kind": "TODO: choose a grader, such as exactMatch"}],
        "tasks": _deduplicate_ids(tasks) or [{"id": "TODO", "vars": {"prompt": "TODO"}, "gold": "TODO"}],
    }
    return spec | ({"baseline": {"model": row.model, "verified_date": day.isoformat()}} if row else {})


def _select_template(results: Sequence[ImportResult], row: ModelRow | None, tasks: list[dict[str, Any]]) -> str:
    """Return the prompt template of the proposed series, if the gate can render it as the other tool did."""
    templates = {**result.templates for result in results}
    # The name of a series may have a suffix for its configuration.
    matches = (template for source, template in templates.items() if row and f"{row.source}/".startswith(f"{source}/"))
    template = next(matches, None) or next(iter(templates.values()), "{{prompt}}")
    names = list_placeholders(template)
    if names and not validate_template(template) and all(name in task["vars"] for task in tasks for name in names):
        return str(_remove_secrets(template))
    return "TODO: the prompt, with {{variables}} from the tasks"


def _remove_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_secrets(item) for key, item in value.items() if not _SECRET_NAME.search(key)}
    if isinstance(value, list):
        return list(map(_remove_secrets, value))
    return _SECRET_VALUE.sub("[removed]", value) if isinstance(value, str) else value


def _deduplicate_ids(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    counts = Counter(task["id"] for task in tasks)
    return [task | {"id": f"{task['id']}#{n}"} if counts[task["id"]] > 1 else task for n, task in enumerate(tasks, 1)]


def _list_limitations(report: ModeReport, trials: Sequence[Trial], results: Sequence[ImportResult]) -> list[str]:
    rows = [row for row in report.models if row.source != SPEC_SOURCE and row.cases]
    limitations = [
        "pass^k: no consistency floor applies to imported results. A spec and `gate run` measure it.",
        _describe_pin_limitation(trials),
        "The subscription counterfactual: if this work runs on a subscription today, API prices are the cost of "
        "leaving it, not a saving.",
    ]
    if any(trial.case is None for trial in trials):
        limitations.append("Distinct cases: some records have no case id. If cases repeat, pass `--cases N`.")
    if unpriced := sorted({row.model for row in rows if row.mean_cost_usd is None}):
        limitations.append(f"Cost: none was reported for {format_list(unpriced)}.")
    for result in results:
        if any(normalize_header(column) not in ("passed", "pass") for column in result.verdict_columns):
            columns = " and ".join(f"'{' '.join(column.split())}'" for column in result.verdict_columns)
            limitations.append(f"What a pass means: the verdicts in {result.file} were read from the column {columns}.")
    return limitations


def _describe_pin_limitation(trials: Sequence[Trial]) -> str:
    if any(trial.provider or trial.pinned_hosts or trial.pinned_quantizations for trial in trials):
        return "A provider pin: it excludes only the results that name a host, variant or quantization outside it."
    return "A provider pin: the results do not say which host or quantization served the model."


def write_stubs(tree: WorkTree, report: ModeReport) -> list[str]:
    """Return the paths. An existing file that differs may contain edits, so use the next free numeric suffix."""
    stem, stubs = f"{_PROPOSALS_DIRECTORY}/{report.mode}", {"mode": report.stub, "spec": report.spec}
    return [_write_stub(tree, f"{stem}.{kind}", stub) for kind, stub in stubs.items() if stub]


def _write_stub(tree: WorkTree, stem: str, stub: dict[str, Any]) -> str:
    content = (json.dumps(stub, indent=2, ensure_ascii=False) + "\n").encode()
    paths = (f"{stem}.json" if number == 1 else f"{stem}.{number}.json" for number in count(1))
    path = next(p for p in paths if not tree.is_file(p) or normalize_newlines(tree.read_bytes(p)) == content)
    if not tree.is_file(path):
        tree.write_bytes(path, content)
    return path
