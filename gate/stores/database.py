"""The database interface and schema of the SQL store. The SQL is valid in both SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any, ClassVar, Protocol

from gate.core.errors import InputError, build_version_error

_FORMAT_VERSION = 1
_ROWS_PER_INSERT = 250

type Row = tuple[Any, ...]

# Dates and timestamps are ISO text, as in Trial.at. The tenant of the project's own trials is ''.
_TABLE_TEMPLATES = (
    "CREATE TABLE gate_format (version INTEGER NOT NULL)",
    f"INSERT INTO gate_format VALUES ({_FORMAT_VERSION})",
    """CREATE TABLE gate_trials (
        tenant TEXT NOT NULL, mode TEXT NOT NULL, id TEXT NOT NULL, day TEXT NOT NULL, hash TEXT NOT NULL,
        trial TEXT NOT NULL, PRIMARY KEY (tenant, mode, id))""",
    """CREATE TABLE gate_revisions (
        tenant TEXT NOT NULL, mode TEXT NOT NULL, revision BIGINT NOT NULL, PRIMARY KEY (tenant, mode)) {compact}""",
    """CREATE TABLE gate_series (
        series {serial}, tenant TEXT NOT NULL, mode TEXT NOT NULL, model TEXT NOT NULL, prompt_version TEXT NOT NULL,
        UNIQUE (tenant, mode, model, prompt_version))""",
    """CREATE TABLE gate_outcomes (
        series BIGINT NOT NULL, case_id TEXT NOT NULL, at TEXT NOT NULL, input TEXT NOT NULL, passed INTEGER NOT NULL,
        latency_ms DOUBLE PRECISION, cost_usd DOUBLE PRECISION, PRIMARY KEY (series, case_id)) {compact}""",
    """CREATE TABLE gate_tallies (
        series BIGINT NOT NULL, day TEXT NOT NULL, cases BIGINT NOT NULL, passes BIGINT NOT NULL,
        timed BIGINT NOT NULL, latency_ms DOUBLE PRECISION NOT NULL,
        priced BIGINT NOT NULL, cost_usd DOUBLE PRECISION NOT NULL, PRIMARY KEY (series, day)) {compact}""",
)
IMMUTABLE_TABLES = ("gate_trials", "gate_outcomes")


class Query(Protocol):
    def __call__(self, sql: str, values: Sequence[Any] = (), /) -> list[Row]:
        """Execute the statement `sql`, which has a `?` for each of `values`, and return its rows."""


def _query_empty_database(sql: str, values: Sequence[Any] = (), /) -> list[Row]:
    return []


def build_table_statements(*, serial: str, compact: str) -> list[str]:
    return [statement.format(serial=serial, compact=compact) for statement in _TABLE_TEMPLATES]


def insert_new_rows(query: Query, table: str, rows: Sequence[Row], column: str) -> set[str]:
    """Insert those of `rows` whose primary key is new into `table`, and return their values of `column`."""
    inserted: set[str] = set()
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        chunk = rows[start : start + _ROWS_PER_INSERT]
        placeholders = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        sql = f"INSERT INTO {table} VALUES {placeholders} ON CONFLICT DO NOTHING RETURNING {column}"
        inserted.update(chain.from_iterable(query(sql, list(chain.from_iterable(chunk)))))
    return inserted


class DatabaseError(InputError):
    """The database is unreachable or rejected a statement."""


class Database(ABC):
    """A thread-safe database. The first write creates its tables."""

    _SCHEMA_STATEMENTS: ClassVar[Sequence[str]]
    _SCHEMA_EXISTS_SQL: ClassVar[str]  # returns a row if the table gate_format exists

    def __init__(self, display_name: str) -> None:
        self.display_name = display_name  # for messages; never contains a password
        self._has_tables = False

    @contextmanager
    def open_read(self) -> Iterator[Query]:
        if not self._is_present():
            yield _query_empty_database
            return
        with self._open_connection() as query:
            yield query if self._is_initialized(query) else _query_empty_database

    @contextmanager
    def open_transaction(self) -> Iterator[Query]:
        """Open a transaction, which is durably committed when the block exits."""
        if not self._has_tables:
            with self._begin_transaction() as query:
                self._lock_schema(query)
                for statement in () if self._is_initialized(query) else self._SCHEMA_STATEMENTS:
                    query(statement)
            self._has_tables = True
        with self._begin_transaction() as query:
            yield query

    def ensure_writable(self) -> None:
        """Test write access before a paid call or an accepted request. An initialized database is not modified."""
        with self.open_transaction() as query:
            query("DELETE FROM gate_trials WHERE 1 = 0")

    def _is_initialized(self, query: Query) -> bool:
        if not self._has_tables and query(self._SCHEMA_EXISTS_SQL):
            version = query("SELECT MAX(version) FROM gate_format")[0][0]
            if version != _FORMAT_VERSION:
                raise build_version_error("database", version, _FORMAT_VERSION, self.display_name)
            self._has_tables = True
        return self._has_tables

    @abstractmethod
    def _is_present(self) -> bool:
        """Return False if connecting would create the database."""

    @abstractmethod
    def _open_connection(self) -> AbstractContextManager[Query]:
        """Open a connection, and translate the driver's errors to `DatabaseError`."""

    @abstractmethod
    def _begin_transaction(self) -> AbstractContextManager[Query]: ...

    @abstractmethod
    def _lock_schema(self, query: Query) -> None:
        """Acquire a lock until the transaction ends, so that only one process creates the tables."""

    @abstractmethod
    def acquire_run_lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]: ...

    @abstractmethod
    def check_integrity(self) -> list[str]:
        """Return the errors from the database engine's own integrity check."""

    @abstractmethod
    def reclaim_space(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
