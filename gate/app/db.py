"""Maintain a trial store: count, verify, copy and prune."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.text import NAME_PATTERN, format_list, format_value
from gate.core.trial import JUDGE_SOURCE, Evidence, StoredText, Trial, get_today
from gate.graders.python import PYTHON_MODEL
from gate.scoring.draws import add_dependencies, list_dependency_ids
from gate.scoring.series import DateWindow, is_future_date
from gate.scoring.spec_series import SpecSource
from gate.stores import TrialStore
from gate.stores.directory import DirectoryStore
from gate.stores.offloading import load_trial
from gate.stores.sql import PROJECT_TENANT, Partition, SqlStore, list_modes_by_tenant, select_new_trials
from gate.workspace import Workspace


class _Batch(NamedTuple):
    """The trials of one tenant and mode to append to `target`."""

    tenant: str
    mode_name: str
    target: TrialStore | Partition
    trials: list[Trial]


class ModeCount(Struct, kw_only=True):
    tenant: str | None
    mode: str
    trials: int


class ModeStats(ModeCount, kw_only=True):
    models: dict[str, int]
    sources: dict[str, int]
    first: str | None
    last: str | None


class CopyCount(ModeCount, kw_only=True):
    already_there: int


class PruneCount(ModeCount, kw_only=True):
    future_dated: int  # included in `trials`


class VerifyResult(Struct):
    trials: int
    problems: list[str]


def _list_partitions(store: TrialStore) -> list[tuple[str, str, TrialStore | Partition]]:
    """Return the tenant, name and partition of each mode. Include every tenant, unless GATE_TENANT selects one."""
    if not isinstance(store, SqlStore):
        return [(PROJECT_TENANT, mode_name, store) for mode_name in store.list_modes()]
    return [
        (tenant, mode_name, Partition(store.database, tenant))
        for tenant, mode_names in list_modes_by_tenant(store.database).items()
        if store.tenant is None or tenant in (PROJECT_TENANT, store.tenant)
        for mode_name in mode_names
    ]


def compute_stats(store: TrialStore) -> list[ModeStats]:
    return [_summarize_trials(tenant, name, part.read(name).trials) for tenant, name, part in _list_partitions(store)]


def _summarize_trials(tenant: str, mode_name: str, trials: Sequence[Trial]) -> ModeStats:
    return ModeStats(
        tenant=tenant or None,
        mode=mode_name,
        trials=len(trials),
        models=dict(sorted(Counter(trial.model for trial in trials).items())),
        sources=dict(sorted(Counter(trial.source for trial in trials).items())),
        first=min((trial.day for trial in trials), default=None),
        last=max((trial.day for trial in trials), default=None),
    )


def verify_store(store: TrialStore) -> VerifyResult:
    result = VerifyResult(0, store.database.check_integrity() if isinstance(store, SqlStore) else [])
    stored_ids, replays = set[tuple[str, str]](), list[tuple[str, Trial]]()
    for _, mode_name, partition in () if result.problems else _list_partitions(store):
        evidence = partition.read(mode_name)
        result.trials += len(evidence.trials)
        result.problems += [f"evidence_tampered: {path} was modified" for path in evidence.tampered_paths]
        stored_ids.update((mode_name, trial.id) for trial in evidence.trials if trial.model_calls)
        replays += [(mode_name, trial) for trial in evidence.trials if trial.replay_of]
    result.problems += [
        f"{mode_name}: the trial {trial.id} replays responses of the trial {trial_id}, which is missing"
        for mode_name, trial in replays
        for trial_id in list_dependency_ids(trial)
        if (mode_name, trial_id) not in stored_ids
    ]
    return result


def copy_trials(source: TrialStore, target: TrialStore) -> list[CopyCount]:
    """Copy every trial of `source` to `target`. If any data would be lost, copy nothing and raise InputError."""
    tenants = sorted({tenant for tenant, _, _ in _list_partitions(source)} - {PROJECT_TENANT})
    if len(tenants) > 1 and not isinstance(target, SqlStore):
        fix = "Set GATE_TENANT, and copy each tenant to a separate directory."
        raise InputError(f"a directory cannot separate several tenants ({format_list(tenants)})", fix)
    for batch in _read_batches(source, target):
        _find_new_trials(batch)  # validate every batch before the first write
    counts = []
    for batch in _read_batches(source, target):
        tenant, name, partition, trials = batch
        # A directory store prunes whole files, so each file is limited to one month.
        months = groupby(sorted(_find_new_trials(batch), key=attrgetter("at")), lambda trial: trial.at[:7])
        new_count = sum(len(partition.append(name, list(month_trials))) for _, month_trials in months)
        counts.append(
            CopyCount(tenant=tenant or None, mode=name, trials=new_count, already_there=len(trials) - new_count)
        )
    return counts


def _read_batches(source: TrialStore, target: TrialStore) -> Iterator[_Batch]:
    """A directory has no partitions, so it records the tenant in `Trial.tenant`. A database partitions by it."""
    for tenant, name, partition in _list_partitions(source):
        if not NAME_PATTERN.fullmatch(name):
            raise InputError(f"{format_value(name)} cannot name a mode, so nothing was copied", "Remove its trials.")
        evidence = partition.read(name)
        if evidence.tampered_paths:
            cause = f"some trials were modified ({format_list(list(evidence.tampered_paths))}), so nothing was copied"
            raise InputError(cause, "Restore them first. `gate db verify` lists them.")
        if not isinstance(target, SqlStore):
            trials = [replace(trial, tenant=trial.tenant or tenant or None) for trial in evidence.trials]
            yield _Batch(tenant, name, target, trials)
            continue
        default_tenant = tenant if isinstance(source, SqlStore) else target.tenant or PROJECT_TENANT
        trials_by_tenant = defaultdict(list)
        for trial in evidence.trials:
            trials_by_tenant[trial.tenant or default_tenant].append(replace(trial, tenant=None))
        for target_tenant, trials in trials_by_tenant.items():
            yield _Batch(target_tenant, name, Partition(target.database, target_tenant), trials)


def _find_new_trials(batch: _Batch) -> list[Trial]:
    """Return the trials that `batch.target` lacks. Raise InputError if it has a different trial with the same id."""
    evidence = batch.target.read(batch.mode_name)
    stored = {trial.id: trial for trial in evidence.trials}
    # Two imports of the same undated file differ only in `at`.
    if conflicts := [t.id for t in batch.trials if t.id in stored and replace(stored[t.id], at=t.at) != t]:
        cause = f"in {batch.mode_name}, the two stores have different trials under one id ({format_list(conflicts)})"
        raise InputError(f"{cause}, so nothing was copied", "Copy into an empty store.")
    return select_new_trials(evidence, batch.trials)


def flush_journal(store: TrialStore, on_wait: Callable[[], None]) -> list[ModeCount]:
    """Move the journal's trials to trials files, and return their counts. A database has no journal."""
    if not isinstance(store, DirectoryStore):
        return []
    counts = store.count_journal_trials()
    store.flush_journal(on_wait)
    return [ModeCount(tenant=None, mode=name, trials=count) for name, count in counts.items()]


def prune_trials(workspace: Workspace, *, max_age_days: int | None, dry_run: bool) -> list[PruneCount]:
    """Delete the trials that have expired, and those that are dated in the future by the clock.

    `max_age_days` applies to the modes that are not in the policy. If it is None, their trials do not expire.
    """
    day, today, store = workspace.day, get_today(), workspace.store
    if day > today and not dry_run:
        raise InputError(f"--as-of {day} would delete trials that are current", "Omit --as-of, or add --dry-run.")
    modes = workspace.project.modes if workspace.has_policy or max_age_days is None else {}
    counts = []
    for tenant, name, partition in _list_partitions(store):
        evidence = partition.read(name)
        trial_counts = Counter(trial.day for trial in evidence.trials)  # by ISO date
        future_dates = [iso_date for iso_date in trial_counts if is_future_date(iso_date, today)]
        if mode := modes.get(name):
            cutoff = DateWindow.from_max_age(day, mode.settings.retention_days).oldest
        elif max_age_days is not None:
            cutoff = DateWindow.from_max_age(day, max_age_days).oldest
        elif future_dates:
            cutoff = ""
        else:
            continue
        required = _list_required_trials(mode, evidence, day, cutoff) if mode else []
        required = _add_expired_dependencies(required, evidence.trials, cutoff)
        redated = _redate_future_responses(evidence.trials, future_dates)
        if dry_run:
            future_count = sum(trial_counts[iso_date] for iso_date in future_dates) - len(redated)
            expired_count = sum(count for iso_date, count in trial_counts.items() if iso_date < cutoff) - len(required)
        else:
            future_count = partition.prune_since(name, min(future_dates)) if future_dates else 0
            future_count -= len(partition.append(name, redated)) if redated else 0
            expired_count = partition.prune(name, cutoff, {trial.id for trial in required})
        total = future_count + expired_count
        counts.append(PruneCount(tenant=tenant or None, mode=name, trials=total, future_dated=future_count))
    if isinstance(store, SqlStore) and not dry_run and any(count.trials for count in counts):
        store.database.reclaim_space()
    return counts


def _add_expired_dependencies(required: Sequence[Trial], trials: Sequence[Trial], cutoff: str) -> list[Trial]:
    """Return `required`, with the trials dated before `cutoff` whose responses a retained trial replays."""
    unexpired_replays = (trial for trial in trials if trial.replay_of and trial.day >= cutoff)
    retained_ids = add_dependencies((trial.id for trial in (*required, *unexpired_replays)), trials)
    return [trial for trial in trials if trial.id in retained_ids and trial.day < cutoff]


def _redate_future_responses(trials: Sequence[Trial], future_dates: Sequence[str]) -> list[Trial]:
    """Return each trial of `future_dates` that stores responses of a retained draw, with the date of that draw."""
    dates = {t.id: t.at for t in trials if t.model_calls and t.day not in future_dates} if future_dates else {}
    return [
        replace(load_trial(trial), at=dates[trial.replay_of], model_calls=StoredText(trial.model_calls.read_text()))
        for trial in trials
        if trial.model_calls and trial.replay_of in dates and trial.day in future_dates
    ]


def _list_required_trials(mode: LoadedMode, evidence: Evidence, day: date, cutoff: str) -> list[Trial]:
    """Return the trials dated before `cutoff` that still affect a decision.

    They are the stored scores of current or labelled answers, and the trials that supply what a label omits.
    """
    expired = [trial for trial in evidence.trials if trial.day < cutoff]
    if not mode.spec or not (mode.spec.labels or any(trial.source == JUDGE_SOURCE for trial in expired)):
        return []
    window, keys, trial_ids = DateWindow.from_max_age(day, mode.settings.retention_days), set[str](), set[str]()
    # Without the scores, every one that a trial needs is pending. Those of Python graders also select labelled answers.
    for scorer in (None, PYTHON_MODEL) if mode.has_python_graders else (None,):
        source = SpecSource(mode, [t for t in evidence.trials if t.source != JUDGE_SOURCE or t.model == scorer])
        cases = (*source.build_series(model, window)[0].cases.values() for model in source.list_models())
        labelled = [answer.graded for answer in source.labelled_answers]
        results = [graded.result for graded in (*labelled, *(*case.trials for case in cases))]
        keys |= {key for result in results if result.verdict != "fail" for key, _ in result.judgements}
        trial_ids |= {graded.trial.id for graded in labelled}
    return [t for t in expired if t.id in trial_ids or (t.source == JUDGE_SOURCE and t.input in keys)]
