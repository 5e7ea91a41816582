"""Reconcile imported trials with the stored ones, and reject those that would be stored under a false date."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.text import compute_hash, format_count
from gate.core.trial import Trial, get_timestamp, get_today
from gate.importers.base import ImportIssue, Record, is_date_only
from gate.scoring.series import DateWindow, is_future_date


def validate_dates(records: Sequence[Record], file: str, as_of: date | None) -> None:
    """Raise InputError if one of `records` is dated in the future, or would take its date from `as_of`."""
    today = get_today()
    future_dates = {day for day in {(r.timestamp or "")[:10] for r in records} if is_future_date(day, today)}
    for record in records:
        if record.timestamp and record.timestamp[:10] in future_dates:
            cause = (
                f"a result is dated {record.timestamp[:10]}, over a day after today ({today}), so nothing was recorded"
            )
            raise InputError(cause, "Correct its date, or the clock.", file, record.line)
        if not record.timestamp and as_of not in (None, today):
            cause = f"a result has no date, and --record would store it under --as-of {as_of}, which is not today"
            raise InputError(cause, "Omit --as-of or --record, or add dates to the file.", file, record.line)


def separate_providers(trials: Sequence[Trial], known_trials: dict[str, Trial]) -> None:
    """Change the id of each of `trials` that a trial from another provider has in `known_trials`, and add it there.

    A row's id does not depend on its provider, because stored ids do not.
    """
    for trial in trials:
        known = known_trials.setdefault(trial.id, trial)
        serving, known_serving = _get_serving(trial), _get_serving(known)
        if serving != known_serving and any(serving) and any(known_serving):
            trial.id = compute_hash([trial.id, serving], 24)


def _get_serving(trial: Trial) -> tuple[str, tuple[str, ...]]:
    return (trial.provider or "").casefold(), trial.pinned_quantizations


def assign_import_time(trials: Sequence[Trial], stored_trials: Mapping[str, Trial], mode: LoadedMode) -> None:
    """Give the current time to `trials` dated today with no time, if midnight precedes a trial of other watched files.

    Otherwise no such result could approve the current files before tomorrow.
    """
    now = get_timestamp()
    todays_trials = (trial for trial in stored_trials.values() if trial.day == now[:10] and not is_date_only(trial.at))
    if mode.watch_hash and any(trial.setup and not mode.accepts_watch_hash(trial.setup) for trial in todays_trials):
        for trial in trials:
            if trial.day == now[:10] and is_date_only(trial.at):
                trial.at = now


def find_ambiguous_reruns(
    trials: Sequence[Trial], stored_trials: Mapping[str, Trial], mode: LoadedMode, day: date
) -> Iterator[ImportIssue]:
    """Yield an issue if some of `trials`, which are one file's rows with no run id, equal stale `stored_trials`.

    Of a new run, only the rows whose verdict changed would count. That blocks, unless the file extends the stored one.
    """
    oldest_date = DateWindow.from_max_age(day, mode.settings.max_age_days).oldest
    stale_copies = [
        stored
        for trial in trials
        if (stored := stored_trials.get(trial.id))
        if (stored.setup and not mode.accepts_watch_hash(stored.setup))
        or mode.settings.prompt_version not in (None, stored.prompt_version)
        or stored.day < oldest_date <= trial.day
    ]
    if not stale_copies:
        return
    ids, runs = {trial.id for trial in trials}, {(trial.invocation, trial.model) for trial in stale_copies}
    is_extension = all(trial.id in ids for trial in stored_trials.values() if (trial.invocation, trial.model) in runs)
    is_blocker = not is_extension and not ids <= stored_trials.keys()
    message = (
        f"Excluded: {format_count(len(stale_copies), 'row')} that cannot be distinguished from a stale stored run."
    )
    yield ImportIssue(message, "If this is a new run, add a `run_id` column with a new value.", is_blocker, None)
