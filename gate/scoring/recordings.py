"""Attribute a spec's recordings to a model and a date, and find those that a change has outdated."""

from msgspec.structs import replace

from gate.config.project import LoadedMode
from gate.core.text import compute_hash
from gate.core.trial import Trial, remove_replies


def get_recordings_date(mode: LoadedMode) -> tuple[str, str]:
    """Return the key that dates the recordings with no `recorded_at`, and its ISO date."""
    baseline = mode.spec.settings.baseline if mode.spec else None
    if baseline and baseline.verified_date:
        return "baseline.verified_date", baseline.verified_date.isoformat()
    return "verified_date", mode.settings.verified_date.isoformat()


def list_recorded_trials(mode: LoadedMode, base_mode: LoadedMode | None = None) -> list[Trial]:
    """Return the recordings of `mode`, each with a model and a date."""
    model, (_, day) = mode.get_recordings_model(base_mode), get_recordings_date(mode)
    trials = [recording.trial for recording in mode.spec.recordings] if mode.spec else []
    return [t if t.model and t.at else replace(t, model=t.model or model, at=t.at or day) for t in trials]


def hash_observation(trial: Trial) -> str:
    """Hash what a recording observed. Renaming its task or model, or adding its usage, does not record it again."""
    return compute_hash([trial.output, remove_replies(trial.trajectory), trial.context])


def find_outdated_recordings(mode: LoadedMode, base_mode: LoadedMode | None) -> dict[str, str]:
    """Return, by trial id, what changed in the request of each recording that is the same as on the base."""
    if not (mode.spec and mode.spec.recordings and base_mode and base_mode.spec and base_mode.spec.recordings):
        return {}
    changes = mode.list_setup_changes(base_mode.setup)
    if mode.spec.settings.input_template != base_mode.spec.settings.input_template:
        changes.append("input_template")
    valid_keys: set[tuple[str, str]] = set()
    # The latest timestamp on the base of each observation: by task id, and under None if its request no longer exists.
    timestamps: dict[tuple[str, str | None], str] = {}
    _, base_date = get_recordings_date(base_mode)
    for trial in (item.trial for item in base_mode.spec.recordings):
        observation, is_orphaned = hash_observation(trial), changes or trial.input not in mode.spec.cases
        if not changes:
            valid_keys.add((observation, trial.input))
        for key in ((observation, trial.case), (observation, None if is_orphaned else trial.case)):
            timestamps[key] = max(timestamps.get(key, ""), trial.at or base_date)
    reason, outdated = f"{' and '.join(changes or ['the input'])} changed", {}
    for trial in (item.trial for item in mode.spec.recordings):
        observation = hash_observation(trial)
        base_timestamp = timestamps.get((observation, trial.case)) or timestamps.get((observation, None))
        if base_timestamp and trial.at <= base_timestamp and (observation, trial.input) not in valid_keys:
            outdated[trial.id] = reason
    return outdated
