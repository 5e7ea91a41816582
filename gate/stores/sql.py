"""The trial store for SQLite and PostgreSQL, with a partition for the project and one for each service tenant."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import batched
from operator import attrgetter
from pathlib import Path

from gate.core.errors import InputError, suggest_name
from gate.core.text import NAME_PATTERN, compute_hash, format_list
from gate.core.trial import Evidence, Trial
from gate.stores import TrialWriter
from gate.stores.database import Database, Query, Row, insert_new_rows
from gate.stores.outcomes import (
    DateOperator,
    delete_outcomes,
    find_miscounted_days,
    insert_outcomes,
    read_outcomes,
    to_outcome,
)
from gate.stores.trials_file import decode_trials, encode_trial
lazy from gate.stores.sqlite import Sqlite

PROJECT_TENANT = ""  # the `tenant` column of the project partition
NO_TENANT = "-"  # the value of GATE_TENANT that selects only that partition

_PAGE_ROWS = 500
_get_sort_key = attrgetter("at", "id")

_SELECT_TENANT_MODES = """SELECT tenant, mode FROM gate_revisions r
        WHERE EXISTS (SELECT 1 FROM gate_trials t WHERE t.tenant = r.tenant AND t.mode = r.mode)
    UNION SELECT tenant, mode FROM gate_series s
        WHERE EXISTS (SELECT 1 FROM gate_tallies t WHERE t.series = s.series)"""
_INCREMENT_REVISION = """INSERT INTO gate_revisions VALUES (?, ?, 1)
    ON CONFLICT (tenant, mode) DO UPDATE SET revision = gate_revisions.revision + 1"""


def open_database(location: str, resolve_path: Callable[[str], Path]) -> Database:
    """Return the database at `location`, a URL or a path for `resolve_path`. It connects on first use."""
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        return Sqlite(resolve_path(location), location)
    if scheme not in ("postgresql", "postgres"):
        fix = "Use postgresql://, or for SQLite the path of a .db file."
        raise InputError("the trials URL has an unsupported scheme", fix)
    try:
        from gate.stores.postgres import Postgres
    except ImportError:
        raise InputError("PostgreSQL needs a driver", "Install model-eval-gate with its `postgres` extra.") from None
    return Postgres(location)


def parse_tenant(name: str | None) -> str | None:
    if name and name != NO_TENANT and not NAME_PATTERN.fullmatch(name):
        fix = f"Use a name from GATE_TOKENS, or '{NO_TENANT}' for none."
        raise InputError("GATE_TENANT is not a valid tenant name", fix)
    return PROJECT_TENANT if name == NO_TENANT else name or None


def _compute_row_hash(tenant: str, mode: str, trial_id: str, day: str, text: str) -> str:
    return compute_hash([tenant, mode, trial_id, day, text])


def read_revision(query: Query, tenant: str, mode: str) -> int:
    """Return a counter that increases when the trials of `mode` visible to `tenant` change, excluding outcomes."""
    sql = "SELECT revision FROM gate_revisions WHERE tenant IN (?, ?) AND mode = ?"
    return sum(revision for (revision,) in query(sql, (PROJECT_TENANT, tenant, mode)))


class Partition:
    """The trials of exactly one tenant, or of the project."""

    def __init__(self, database: Database, tenant: str) -> None:
        self.database, self.tenant = database, tenant

    def _iter_rows(self, mode: str, since: str) -> Iterator[Row]:
        """Fetch one page at a time, so that the stored responses are never all in memory."""
        sql = "SELECT id, day, trial, hash FROM gate_trials WHERE tenant = ? AND mode = ? AND day >= ? AND id {} ?"
        operator, last_id = ">=", ""
        while True:
            with self.database.open_read() as query:
                parameters = self.tenant, mode, since, last_id
                rows = query(f"{sql.format(operator)} ORDER BY id LIMIT {_PAGE_ROWS}", parameters)
            yield from rows
            if len(rows) < _PAGE_ROWS:
                return
            operator, last_id = ">", rows[-1][0]

    def _read_model_calls(self, mode: str, trial_id: str) -> str:
        with self.database.open_read() as query:
            sql = "SELECT trial FROM gate_trials WHERE tenant = ? AND mode = ? AND id = ?"
            rows = query(sql, (self.tenant, mode, trial_id))
        if not (rows and (model_calls := decode_trials(rows[0][0].encode())[0].model_calls)):
            cause = f"the trial {trial_id} was deleted while it was in use"
            raise InputError(cause, "Run the command again.", self.database.display_name)
        return model_calls.read_text()

    def read_without_outcomes(self, mode: str, since: str = "") -> Evidence:
        with self.database.open_read() as query:
            sql = "SELECT 1 FROM gate_trials WHERE tenant = ? AND mode = ? AND day < ? LIMIT 1"
            older_rows = query(sql, (self.tenant, mode, since))
        trials, tampered_paths = [], []
        for trial_id, day, text, row_hash in self._iter_rows(mode, since):
            try:
                if _compute_row_hash(self.tenant, mode, trial_id, day, text) != row_hash:
                    raise ValueError(f"the hash of trial {trial_id} does not match")
                (trial,) = decode_trials(text.encode())
                if trial.model_calls:
                    trial.model_calls.offload_text(partial(self._read_model_calls, mode, trial.id))
                trials.append(trial)
            except ValueError, RecursionError:
                tampered_paths.append(f"{self.database.display_name}#{trial_id}")
        return Evidence(sorted(trials, key=_get_sort_key), sorted(tampered_paths), bool(older_rows))

    def read(self, mode: str, since: str = "") -> Evidence:
        evidence = self.read_without_outcomes(mode, since)
        if self.tenant == PROJECT_TENANT:
            return evidence
        with self.database.open_read() as query:
            outcomes = read_outcomes(query, self.tenant, mode, since)
            miscounted = dict.fromkeys(find_miscounted_days(query, self.tenant, mode))
            sql = "SELECT 1 FROM gate_series JOIN gate_tallies USING (series) WHERE tenant = ? AND mode = ? AND day < ?"
            older_rows = query(f"{sql} LIMIT 1", (self.tenant, mode, since))
        name = self.database.display_name
        tampered_paths = [f"{name}#outcomes of {model} on {day}" for model, day in miscounted if day >= since]
        valid_trials = (trial for trial in outcomes if (trial.model, trial.day) not in miscounted)
        outcome_evidence = Evidence(sorted(valid_trials, key=_get_sort_key), tampered_paths, bool(older_rows))
        return merge_evidence(evidence, outcome_evidence)

    def _insert_trials(self, query: Query, mode: str, trials: Sequence[Trial]) -> list[Trial]:
        rows, outcomes = [], {}
        trials_by_id = {trial.id: trial for trial in reversed(trials)}
        for trial in trials_by_id.values():
            if self.tenant != PROJECT_TENANT and (outcome := to_outcome(self.tenant, mode, trial)):
                outcomes[trial.id] = outcome
            else:
                row = self.tenant, mode, trial.id, trial.day, encode_trial(trial).decode()
                rows.append((*row[:4], _compute_row_hash(*row), row[4]))
        if rows:
            # This comes first, because its row lock serializes the writers of this mode.
            query(_INCREMENT_REVISION, (self.tenant, mode))
        new_ids = insert_new_rows(query, "gate_trials", rows, "id")
        new_ids.update(outcome.to_trial().id for outcome in insert_outcomes(query, list(outcomes.values())))
        return [trials_by_id[key] for key in dict.fromkeys(trial.id for trial in trials) if key in new_ids]

    def append(self, mode: str, trials: Sequence[Trial]) -> list[Trial]:
        # Even an empty transaction would modify the file in git.
        if not trials:
            return []
        with self.database.open_transaction() as query:
            return self._insert_trials(query, mode, trials)

    def prune(self, mode: str, before: str, retained_ids: Collection[str] = ()) -> int:
        has_older_trials = self.read(mode, before).has_older_trials
        return self._delete_by_date(mode, "<", before, retained_ids) if has_older_trials else 0

    def prune_since(self, mode: str, since: str) -> int:
        return self._delete_by_date(mode, ">=", since) if self.read(mode, since).trials else 0

    def _delete_by_date(self, mode: str, operator: DateOperator, day: str, retained_ids: Collection[str] = ()) -> int:
        with self.database.open_transaction() as query:
            query(_INCREMENT_REVISION, (self.tenant, mode))
            sql = f"SELECT id FROM gate_trials WHERE tenant = ? AND mode = ? AND day {operator} ?"
            ids = [trial_id for (trial_id,) in query(sql, (self.tenant, mode, day)) if trial_id not in retained_ids]
            self._delete_rows(query, mode, ids)
            return len(ids) + delete_outcomes(query, self.tenant, mode, operator, day)

    def delete_trials(self, mode: str, trial_ids: Collection[str]) -> None:
        with self.database.open_transaction() as query:
            query(_INCREMENT_REVISION, (self.tenant, mode))
            self._delete_rows(query, mode, trial_ids)

    def _delete_rows(self, query: Query, mode: str, trial_ids: Collection[str]) -> None:
        for page in batched(trial_ids, _PAGE_ROWS, strict=False):
            sql = f"DELETE FROM gate_trials WHERE tenant = ? AND mode = ? AND id IN ({','.join('?' * len(page))})"
            query(sql, (self.tenant, mode, *page))


def merge_evidence(first: Evidence, second: Evidence) -> Evidence:
    trials = first.with_trials(second.trials).trials
    tampered_paths = [*first.tampered_paths, *second.tampered_paths]
    return Evidence(trials, tampered_paths, first.has_older_trials or second.has_older_trials)


def select_new_trials(evidence: Evidence, trials: Sequence[Trial]) -> list[Trial]:
    stored_ids = {trial.id for trial in evidence.trials}
    return [trial for trial in trials if trial.id not in stored_ids]


def list_modes_by_tenant(database: Database) -> dict[str, list[str]]:
    modes_by_tenant = defaultdict(list)
    with database.open_read() as query:
        for tenant, mode in sorted(query(_SELECT_TENANT_MODES)):
            modes_by_tenant[tenant].append(mode)
    return dict(modes_by_tenant)


class SqlStore:
    """Reads the project partition merged with the partition of `tenant`.

    If `tenant` is None, it reads the database's only tenant, if it has one, and writes to the project partition.
    """

    def __init__(self, database: Database, tenant: str | None = None) -> None:
        self.database, self.tenant = database, tenant
        self._write_partition = Partition(database, tenant or PROJECT_TENANT)

    @cached_property
    def _read_partitions(self) -> list[Partition]:
        name = self.database.display_name
        stored_tenants = [tenant for tenant in list_modes_by_tenant(self.database) if tenant != PROJECT_TENANT]
        if self.tenant is None and len(stored_tenants) > 1:
            fix = f"Set GATE_TENANT to the tenant whose outcomes count, or to '{NO_TENANT}' for none."
            raise InputError(f"the database has several tenants ({format_list(stored_tenants)})", fix, name)
        if self.tenant and stored_tenants and self.tenant not in stored_tenants:
            # A typo in the name would silently drop outcomes that could block a model.
            fix = f"{suggest_name(self.tenant, stored_tenants, 'tenants')} Set GATE_TENANT to '{NO_TENANT}' for none."
            raise InputError(f"the database has no trials of the tenant '{self.tenant}'", fix, name)
        tenants = stored_tenants if self.tenant is None else [self.tenant]
        return [Partition(self.database, tenant) for tenant in dict.fromkeys([PROJECT_TENANT, *tenants])]

    def list_modes(self) -> list[str]:
        modes_by_tenant = list_modes_by_tenant(self.database)
        tenants = [partition.tenant for partition in self._read_partitions]
        return sorted({mode for tenant in tenants for mode in modes_by_tenant.get(tenant, ())})

    def read(self, mode: str, since: str = "") -> Evidence:
        return reduce(merge_evidence, (partition.read(mode, since) for partition in self._read_partitions))

    def append(self, mode: str, trials: Sequence[Trial]) -> list[Trial]:
        return self._write_partition.append(mode, select_new_trials(self.read(mode), trials))

    @contextmanager
    def open_writer(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[TrialWriter]:
        def write_trial(mode: str, trial: Trial) -> None:
            self._write_partition.append(mode, [trial])

        with self.database.acquire_run_lock(on_wait):
            self.database.ensure_writable()
            yield write_trial

    def prune(self, mode: str, before: str, retained_ids: Collection[str] = ()) -> int:
        return sum(partition.prune(mode, before, retained_ids) for partition in self._read_partitions)

    def prune_since(self, mode: str, since: str) -> int:
        return sum(partition.prune_since(mode, since) for partition in self._read_partitions)

    def delete_trials(self, mode: str, trial_ids: Collection[str]) -> None:
        for partition in self._read_partitions:
            partition.delete_trials(mode, trial_ids)

    def close(self) -> None:
        self.database.close()
