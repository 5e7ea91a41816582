"""The SQLite backend. It uses a rollback journal, not a write-ahead log, so the file in git contains every row."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
lazy from tempfile import gettempdir

from gate.core.text import compute_hash
from gate.stores.database import IMMUTABLE_TABLES, Database, DatabaseError, Query, Row, build_table_statements
lazy from gate.files.locking import acquire_file_lock

_BUSY_TIMEOUT = 30
_FIX_BY_ERROR_NAME = {
    "SQLITE_NOTADB": "Specify the gate's database file. If it is stored in Git LFS, fetch it first.",
    "SQLITE_CORRUPT": "Restore it from git or a backup.",
    "SQLITE_BUSY": "Another process has locked it. Stop that process, then try again.",
}
_DEFAULT_FIX = "Check its path, its permissions and the free disk space."
_TRIGGER = "CREATE TRIGGER {0}_immutable BEFORE UPDATE ON {0} BEGIN SELECT RAISE(ABORT, 'trials are immutable'); END"


class Sqlite(Database):
    _SCHEMA_STATEMENTS = (
        *build_table_statements(serial="INTEGER PRIMARY KEY", compact="WITHOUT ROWID"),
        *map(_TRIGGER.format, IMMUTABLE_TABLES),
    )
    _SCHEMA_EXISTS_SQL = "SELECT 1 FROM sqlite_master WHERE name = 'gate_format'"

    def __init__(self, source: Path | bytes, display_name: str) -> None:
        """`source` is the path of a database file, or its content, which is opened in memory."""
        super().__init__(display_name)
        self._source = source
        self._connection_lock = threading.RLock()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        source = self._source
        if isinstance(source, Path):
            source.parent.mkdir(parents=True, exist_ok=True)
        path = source if isinstance(source, Path) else ":memory:"
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
        if isinstance(source, bytes) and source:
            # Bytes 18 and 19 may enable the write-ahead log, which an in-memory database does not support.
            connection.deserialize(source[:18] + b"\x01\x01" + source[20:])
        # Unlike FULL, this also syncs the deletion of the journal, which is the commit.
        connection.execute("PRAGMA synchronous = EXTRA")
        return connection

    def _execute_query(self, sql: str, values: Sequence[Any] = (), /) -> list[Row]:
        return self._connection.execute(sql, values).fetchall()

    def _is_present(self) -> bool:
        return isinstance(self._source, bytes) or self._source.exists()

    @contextmanager
    def _open_connection(self) -> Iterator[Query]:
        with self._connection_lock, self._translate_driver_errors():
            yield self._execute_query

    @contextmanager
    def _translate_driver_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            fix = _FIX_BY_ERROR_NAME.get(getattr(error, "sqlite_errorname", ""), _DEFAULT_FIX)
            raise DatabaseError(f"the SQLite database cannot be used ({error})", fix, self.display_name) from None

    @contextmanager
    def _begin_transaction(self) -> Iterator[Query]:
        with self._open_connection() as query:
            if query("PRAGMA journal_mode") == [("wal",)]:
                query("PRAGMA journal_mode = DELETE")
            query("BEGIN IMMEDIATE")
            with self._connection:
                yield query

    def _lock_schema(self, query: Query) -> None:
        """Do nothing: BEGIN IMMEDIATE already excludes other writers."""

    @contextmanager
    def acquire_run_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        # The lock file is not in the database's directory, where it would be committed.
        lock_id = compute_hash(ascii((self._source, os.environ.get("HOME"))))
        with ExitStack() as stack:
            with self._translate_driver_errors():
                stack.enter_context(acquire_file_lock(Path(gettempdir(), f"model-eval-gate-{lock_id}.lock"), on_wait))
            yield

    def check_integrity(self) -> list[str]:
        with self.open_read() as query:
            return [message for (message,) in query("PRAGMA integrity_check") if message != "ok"]

    def reclaim_space(self) -> None:
        with self.open_read() as query:
            query("VACUUM")

    def close(self) -> None:
        with self._connection_lock:
            if connection := self.__dict__.pop("_connection", None):
                connection.close()
