"""Persistence of trials. Every store passes the same contract tests."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from gate.core.trial import Evidence, Trial

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")

# Takes a mode name and a trial. Thread-safe. After it returns, the trial persists even if the process is killed.
type TrialWriter = Callable[[str, Trial], None]


class TrialStore(Protocol):
    def list_modes(self) -> list[str]:
        """Return the sorted names of the modes that have trials."""

    def read(self, mode: str, since: str = "") -> Evidence:
        """Return the trials of `mode`, and create nothing. Those before the ISO date `since` may be omitted."""

    def append(self, mode: str, trials: Sequence[Trial]) -> list[Trial]:
        """Store those of `trials` whose id is new, and return them."""

    def open_writer(self, on_wait: Callable[[], None] = ...) -> AbstractContextManager[TrialWriter]:
        """Acquire the run lock, and call `on_wait` if that blocks. Plan under the lock, so that no trial runs twice."""

    def prune(self, mode: str, before: str, retained_ids: Collection[str] = ()) -> int:
        """Delete only trials dated before the ISO date `before`, and return the number deleted.

        Those in `retained_ids` stay stored, even if the process is killed at any point.
        """

    def prune_since(self, mode: str, since: str) -> int:
        """Delete exactly the trials dated on or after the ISO date `since`, and return the number deleted."""

    def delete_trials(self, mode: str, trial_ids: Collection[str]) -> None:
        """Delete exactly `trial_ids`, even if the process is killed at any point. Call it inside `open_writer`."""

    def close(self) -> None: ...


def is_url(location: str) -> bool:
    return "://" in location


def is_database(location: str) -> bool:
    return is_url(location) or location.lower().endswith(SQLITE_SUFFIXES)
