"""The PostgreSQL backend, which several processes can share."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from gate.core.errors import InputError
from gate.core.text import to_single_line
from gate.stores.database import IMMUTABLE_TABLES, Database, DatabaseError, Query, Row, build_table_statements

_TIMEOUT_SECONDS = 5
_MAX_CONNECTIONS = 8
# Advisory lock keys: "gate" in ASCII, then the lock's number.
_SCHEMA_LOCK, _RUN_LOCK = (0x67617465, 1), (0x67617465, 2)
_TRIGGER = "CREATE TRIGGER {0}_immutable BEFORE UPDATE ON {0} EXECUTE FUNCTION gate_immutable()"


def _parse_url(url: str) -> dict[str, Any]:
    # libpq could leak a password: its errors quote the URL, and it parses text after an @ or / as the host or path.
    userinfo = url.partition("://")[2].rpartition("@")[0]
    try:
        settings = None if re.search("[@/?]", userinfo) else conninfo_to_dict(url)
    except psycopg.Error, ValueError:
        settings = None
    if settings is None or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        fix = "Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @ / ? % & in a component percent-encoded."
        raise InputError("the PostgreSQL URL is malformed", fix)
    timeouts = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _TIMEOUT_SECONDS), "tcp_user_timeout": 30_000}
    return {**timeouts, "application_name": "model-eval-gate", **settings, "client_encoding": "UTF8"}


def _execute_query(connection: psycopg.Connection[Row], sql: str, values: Sequence[Any] = (), /) -> list[Row]:
    cursor = connection.execute(sql.replace("?", "%s"), values or None)
    return cursor.fetchall() if cursor.description else []


def _configure_session(connection: psycopg.Connection[Row]) -> None:
    # A hung writer must release its locks, and a commit must be durable regardless of the server's default.
    connection.execute("SET idle_in_transaction_session_timeout = '60s'")
    connection.execute("SET default_transaction_isolation = 'read committed'")
    connection.execute(
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    )


class Postgres(Database):
    _SCHEMA_STATEMENTS = (
        *build_table_statements(serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", compact=""),
        "CREATE OR REPLACE FUNCTION gate_immutable() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN RAISE 'trials are immutable'; END $$",
        *map(_TRIGGER.format, IMMUTABLE_TABLES),
    )
    # The cache of to_regclass can miss tables that were created while this transaction waited for its lock.
    _SCHEMA_EXISTS_SQL = (
        "SELECT 1 FROM pg_tables WHERE tablename = 'gate_format' AND schemaname = ANY(current_schemas(false))"
    )

    def __init__(self, url: str) -> None:
        self._settings = settings = _parse_url(url)
        port = f":{settings['port']}" if settings.get("port") else ""
        super().__init__(f"postgresql://{settings.get('host', '')}{port}/{settings.get('dbname', '')}")
        self._pool: ConnectionPool[psycopg.Connection[Row]] | None = None
        self._pool_lock = threading.Lock()

    def _connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(autocommit=True, **self._settings)

    def _get_pool(self) -> ConnectionPool[psycopg.Connection[Row]]:
        with self._pool_lock:
            if self._pool is None:
                # A direct connection reports the cause of a failure; the pool would only time out.
                self._connect().close()
                self._pool = ConnectionPool(
                    kwargs={"autocommit": True, **self._settings},
                    min_size=1,
                    max_size=_MAX_CONNECTIONS,
                    timeout=_TIMEOUT_SECONDS,
                    reconnect_timeout=_TIMEOUT_SECONDS,
                    configure=_configure_session,
                    check=ConnectionPool.check_connection,
                    open=True,
                )
            return self._pool

    @contextmanager
    def _translate_driver_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, UnicodeError) as error:
            cause = f"the database cannot be used ({to_single_line(str(error)).strip()})"
            fix = "Check the URL, that the server is running, and the user's permissions."
            raise DatabaseError(cause, fix, self.display_name) from None

    def _is_present(self) -> bool:
        return True

    @contextmanager
    def _open_connection(self) -> Iterator[Query]:
        with self._translate_driver_errors(), self._get_pool().connection() as connection:
            yield partial(_execute_query, connection)

    @contextmanager
    def _begin_transaction(self) -> Iterator[Query]:
        with self._translate_driver_errors(), self._get_pool().connection() as connection, connection.transaction():
            yield partial(_execute_query, connection)

    def _lock_schema(self, query: Query) -> None:
        query("SELECT pg_advisory_xact_lock(?, ?)", _SCHEMA_LOCK)

    @contextmanager
    def acquire_run_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Acquire an advisory lock, which the server releases when the connection closes."""
        with self._translate_driver_errors(), self._connect() as connection:
            if _execute_query(connection, "SELECT pg_try_advisory_lock(?, ?)", _RUN_LOCK) != [(True,)]:
                on_wait()
                _execute_query(connection, "SELECT pg_advisory_lock(?, ?)", _RUN_LOCK)
            yield

    def check_integrity(self) -> list[str]:
        return []

    def reclaim_space(self) -> None:
        """Do nothing: autovacuum reclaims the space."""

    def close(self) -> None:
        with self._pool_lock:
            if self._pool:
                self._pool.close()
            self._pool = None
