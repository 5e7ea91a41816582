"""Convert other tools' result files to trials, for `gate import`, `gate check --import` and the action."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gate.app.check import CheckOptions, ImportedTrials
from gate.app.import_recording import assign_import_time, find_ambiguous_reruns, separate_providers
from gate.config.policy import Mode
from gate.config.project import LoadedMode, Project
from gate.core.codes import CODES
from gate.core.errors import InputError, ProblemList
from gate.core.report import Finding
from gate.core.text import compute_hash, format_count, format_list
from gate.core.trial import Trial, get_timestamp
from gate.files import FileSource
from gate.files.git import GitError
from gate.files.globbing import PatternSearch
from gate.files.worktree import WorkTree, read_file
from gate.importers import read_results
from gate.importers.base import ImportIssue, ImportResult, Record
from gate.importers.ori import HISTORY_PREFIX, find_superseded_invocations
from gate.importers.rows import ROWS_PREFIX
from gate.workspace import Workspace

ORI_HISTORY_PATH = ".ori/eval/history.jsonl"


@dataclass(frozen=True)
class Imports:
    batches: list[ImportedTrials] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    results: list[ImportResult] = field(default_factory=list)
    read_from_commit: Callable[[FileSource], Sequence[ImportedTrials]] = lambda commit: ()

    def apply_to(self, options: CheckOptions) -> CheckOptions:
        return replace(
            options, imported=self.batches, read_imports_in_commit=self.read_from_commit, findings=self.findings
        )


class _Batch(NamedTuple):
    """The records and trials of one file for one mode."""

    result: ImportResult
    mode_name: str
    records: list[Record]
    trials: list[Trial]
    is_committed: bool

    @property
    def is_self_contained(self) -> bool:
        """False if the trials take their timestamp or prompt from import time: unless stored, they never go stale."""
        has_version = any(trial.prompt_version for trial in self.trials)
        is_complete = all(record.timestamp and (record.prompt_version or not has_version) for record in self.records)
        return is_complete and not any(trial.setup for trial in self.trials)


class _Converter(NamedTuple):
    """Converts records to trials. `mode_name`, `model` and `case_cap` are the user's options."""

    project: Project | None
    mode_name: str | None
    model: str | None
    case_cap: int | None
    default_timestamp: str

    def build_batches(self, result: ImportResult, *, is_committed: bool) -> Iterator[_Batch]:
        for name, records in _group_by_mode(result, self.project, self.mode_name).items():
            mode = self.project.modes.get(name) if self.project else None
            _resolve_models(records, mode.settings if mode else None, self.model)
            trials = [self._build_trial(record, mode) for record in records if record.model and not record.is_cached]
            yield _Batch(result, name, records, trials, is_committed)

    def _build_trial(self, record: Record, mode: LoadedMode | None) -> Trial:
        case_caps = [] if record.case else [cap for cap in (record.case_cap, self.case_cap) if cap is not None]
        return Trial(
            id=compute_hash([record.key, record.model], 24),
            model=record.model or "",
            at=record.timestamp or self.default_timestamp,
            source=record.source,
            case=record.case,
            detail=record.case_name,
            setup=mode.watch_hash if mode else "",
            input=record.configuration,
            provider=record.serving.provider,
            pinned_hosts=record.serving.hosts,
            pinned_quantizations=record.serving.quantizations,
            verdict=record.verdict,
            prompt_version=record.prompt_version or (mode.settings.prompt_version if mode else None),
            invocation=record.invocation,
            case_cap=min(case_caps, default=None),
            cost_usd=record.cost_usd,
            latency_ms=record.latency_ms,
            tokens_in=record.tokens_in,
            tokens_out=record.tokens_out,
        )


def read_imports(
    workspace: Workspace,
    patterns: Sequence[str],
    *,
    mode: str | None = None,
    model: str | None = None,
    cases: int | None = None,
    confined: bool = False,
    allow_new_mode: bool = False,
) -> Imports:
    """Return the trials and findings of the files that match `patterns`, without storing them.

    If `confined`, reject files outside the repository. If `allow_new_mode`, `mode` need not be in a policy.
    """
    if not patterns:
        return Imports()
    if mode and not allow_new_mode:
        workspace.select_modes([mode])
    project = workspace.project if workspace.has_policy or not allow_new_mode else None
    search = PatternSearch(workspace.tree, patterns, confined=confined)
    converter = _Converter(project, mode, (model or "").strip() or None, cases, get_timestamp(workspace.as_of))
    problems, results, batches = ProblemList(), list[ImportResult](), list[_Batch]()
    committed_paths = _find_committed_paths(workspace.tree, search.files)
    for path, display_path in search.files.items():
        with problems.collect_errors():
            results.append(result := read_results(read_file(path, display_path), display_path))
            batches += converter.build_batches(result, is_committed=path in committed_paths)
    problems.raise_if_any()
    imported, mode_names = _deduplicate_trials(workspace, project, batches), defaultdict(list)
    for batch in batches:
        mode_names[batch.result.file].append(batch.mode_name)
    findings = [finding for result in results for finding in _build_findings(result, mode_names[result.file], mode)]
    return Imports(imported, findings, results, partial(_read_from_commit, search, converter))


def _read_from_commit(search: PatternSearch, converter: _Converter, commit: FileSource) -> list[ImportedTrials]:
    """Return the trials of the files that `search` selects in `commit`. An unreadable file was not evidence there."""
    batches: list[_Batch] = []
    for path in search.find_in_commit(commit):
        with suppress(InputError):
            batches += converter.build_batches(read_results(commit.read_bytes(path), path), is_committed=True)
    return [ImportedTrials(batch.mode_name, batch.trials, True) for batch in batches if batch.is_self_contained]


def _find_committed_paths(tree: WorkTree, paths: Collection[Path]) -> set[Path]:
    with suppress(GitError):
        return set(paths).difference(tree.repository.list_uncommitted(*paths) if tree.repository else paths)
    return set()


def _group_by_mode(result: ImportResult, project: Project | None, requested: str | None) -> dict[str, list[Record]]:
    """Assign each record to the `requested` mode, else the one it suggests, else the only one. Report exclusions."""
    active, retired = (list(project.policy.modes), list(project.policy.retired)) if project else ([], [])
    canonical_names = {name.casefold(): name for name in filter(None, [*retired, *active, requested])}
    for record in result.records:
        record.modes = tuple(canonical_names.get(name.casefold(), name) for name in record.modes)
    suggested = {name for record in result.records for name in record.modes}
    records_by_mode: dict[str, list[Record]] = defaultdict(list)
    excluded, ambiguous = [], []
    for record in result.records:
        candidates = [name for name in record.modes if name in active or name == requested]
        mode_name = requested or (candidates[0] if len(candidates) == 1 else active[0] if len(active) == 1 else None)
        is_retired = not requested and any(name in retired for name in record.modes)
        if record.modes and mode_name not in record.modes and (mode_name in suggested or is_retired):
            excluded.append(record)
        elif mode_name is None:
            fix = f"Name it with `--mode`, or the action's `mode` input: {format_list(active, 30)}."
            raise result.build_error("the mode of these results is ambiguous", fix, record.line)
        elif len(candidates) > 1:
            ambiguous.append(record)
        else:
            records_by_mode[mode_name].append(record)
    if excluded:
        message = f"Excluded: {format_count(len(excluded), 'result')} for {_format_mode_names(excluded)}."
        result.add_warning(message, "Import them under their own mode.", excluded[0].line)
    if ambiguous:
        message = f"The totals of {format_count(len(ambiguous), 'run')} mix the modes {_format_mode_names(ambiguous)}."
        remedy = "Run one mode at a time, as `ori eval evals/MODE`, or import the output of `ori eval --json`."
        result.add_blocker(message, remedy, ambiguous[0].line)
    return records_by_mode


def _format_mode_names(records: Iterable[Record]) -> str:
    return format_list(sorted({name for record in records for name in record.modes}))


def _resolve_models(records: list[Record], settings: Mode | None, default_model: str | None) -> None:
    """Set each missing model to `default_model`, and replace each unambiguous alias by the name in `settings`."""
    policy_names = {entry.model.casefold(): entry.model for entry in settings.candidates} if settings else {}
    models_by_policy_name: dict[str, set[str]] = defaultdict(set)
    for record in records:
        record.model = (record.model or "").strip() or default_model or record.fallback_model
    for model, aliases in {(record.model, record.aliases) for record in records}:
        names = map(str.casefold, (model or "", *aliases))
        if model and (policy_name := next(filter(None, map(policy_names.get, names)), None)):
            models_by_policy_name[policy_name].add(model)
    # Two providers' deployments of one model must not be merged.
    renames = {min(models): name for name, models in sorted(models_by_policy_name.items()) if len(models) == 1}
    for record in records:
        record.model = renames.get(record.model or "", record.model)


def _separate_configurations(trials: list[Trial], configurations: dict[str, str]) -> None:
    """Change the id of each of `trials` that has other settings in `configurations`, which is keyed by id.

    A row's id does not depend on its settings, because stored ids do not. An empty stored value is unknown.
    """
    for trial in trials:
        if configurations.setdefault(trial.id, trial.input) not in ("", trial.input):
            trial.id = compute_hash([trial.id, trial.input], 24)


def _reconcile_rows(workspace: Workspace, mode_name: str, mode: LoadedMode | None, batches: list[_Batch]) -> None:
    """Compare those of `batches` that contain generic rows with the stored trials. Rows have no ids of their own."""
    batches = [batch for batch in batches if any(record.source.startswith(ROWS_PREFIX) for record in batch.records)]
    stored_trials = {trial.id: trial for trial in workspace.store.read(mode_name).trials} if batches else {}
    known_trials, configurations = dict(stored_trials), {trial.id: trial.input for trial in stored_trials.values()}
    for batch in batches:
        _separate_configurations(batch.trials, configurations)
        separate_providers(batch.trials, known_trials)
        if mode:
            assign_import_time(batch.trials, stored_trials, mode)
        if mode and not all(record.is_run_identified for record in batch.records):
            batch.result.issues += find_ambiguous_reruns(batch.trials, stored_trials, mode, workspace.day)


def _deduplicate_trials(workspace: Workspace, project: Project | None, batches: list[_Batch]) -> list[ImportedTrials]:
    """Return each trial of `batches` once. Prefer a self-contained file, and then a committed one."""
    imported = []
    for mode_name in dict.fromkeys(batch.mode_name for batch in batches):
        mode_batches = [batch for batch in batches if batch.mode_name == mode_name]
        mode_batches.sort(key=lambda batch: (not batch.is_self_contained, not batch.is_committed))
        _reconcile_rows(workspace, mode_name, project.modes.get(mode_name) if project else None, mode_batches)
        known_trials = [trial for batch in mode_batches for trial in batch.trials]
        records = (record for batch in mode_batches for record in batch.records)
        # Only these records can duplicate a stored run under other ids.
        if any(record.is_cached or record.source.startswith(HISTORY_PREFIX) for record in records):
            known_trials += workspace.store.read(mode_name).trials
        superseded, seen_ids = find_superseded_invocations(known_trials), set[str]()
        measured_cases = {(trial.source, trial.model, trial.case) for trial in known_trials}
        for batch in mode_batches:
            unseen_trials = (trial for trial in batch.trials if trial.id not in seen_ids)
            new_trials = {trial.id: trial for trial in unseen_trials if trial.invocation not in superseded}
            seen_ids.update(new_trials)
            is_committed = batch.is_committed and batch.is_self_contained
            imported.append(ImportedTrials(mode_name, list(new_trials.values()), is_committed))
            batch.result.issues += _find_record_issues(batch.records, measured_cases)
    return imported


def _find_record_issues(records: list[Record], measured: set[tuple[str, str, str | None]]) -> Iterable[ImportIssue]:
    """Yield the issues of `records`. `measured` contains the source, model and case of each known trial."""
    if unattributed := [record for record in records if not record.model]:
        message = f"No model is named for {format_count(len(unattributed), 'record')}."
        remedy = "Name the model in the evaluation, or run `gate import FILE --mode MODE --model MODEL --record`."
        yield ImportIssue(message, remedy, is_blocker=True, line=unattributed[0].line)
    named_cases = {(record.case, record.case_name) for record in records if record.case_name}
    if duplicate_count := len(named_cases) - len({case for case, _ in named_cases}):
        message = f"Counted as repeats: {format_count(duplicate_count, 'case')} with the same input as another case."
        yield ImportIssue(message, "Give each case its own input.", is_blocker=False, line=None)
    if cached := [record for record in records if record.is_cached and record.model]:
        # Excluding a failure that was never counted would inflate the pass rate.
        failures = [record for record in cached if record.verdict != "pass"]
        lost_count = sum((record.source, record.model, record.case) not in measured for record in failures)
        message = f"Excluded: {format_count(len(cached), 'result')} replayed from the tool's cache"
        message += f", of which {lost_count:,} did not pass and the original was never imported." if lost_count else "."
        remedy = "Evaluate without the cache: `promptfoo eval --no-cache`, or Inspect without `cache`."
        yield ImportIssue(message, remedy, is_blocker=bool(lost_count), line=cached[0].line)


def _build_findings(result: ImportResult, mode_names: list[str], requested_mode: str | None) -> Iterator[Finding]:
    issues = list(result.issues)
    if result.invalid_records:
        line, cause = min(result.invalid_records, key=lambda entry: entry[0] or 0)
        count = format_count(len(result.invalid_records), "line" if line else "record")
        message = f"{count} cannot be read, and may contain failures. {f'Line {line}' if line else 'First'}: {cause}."
        issues.insert(0, ImportIssue(message, CODES["import_partial"].advice, is_blocker=True, line=line))
    for issue in issues:
        yield Finding(
            code="import_partial",
            level="blocker" if issue.is_blocker else "warning",
            mode=mode_names[0] if len(mode_names) == 1 else requested_mode,
            message=f"{result.file}: {issue.message}",
            remedy=issue.remedy,
            file=result.file,
            line=issue.line,
        )
