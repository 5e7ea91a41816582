"""A real PostgreSQL server: the one at TEST_POSTGRES_URL, or else a temporary cluster on a loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.programs import require_program

PASSWORD = "s3cret-for-tests"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _find_bin_directory():
    """Return the directory of the server's executables, which Debian does not add to PATH."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (debian_paths[-1] if debian_paths else Path(require_program("initdb")).resolve()).parent


@contextmanager
def start_temporary_cluster():
    bin_directory, port = _find_bin_directory(), find_free_port()
    # PostgreSQL does not run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="gate-postgres-") as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=log)

        Path(directory, "password").write_text(PASSWORD)
        with Path(directory, "log").open("w") as log:
            auth_options = "-U", "gate", "--pwfile=password", "-A", "password"
            run_program("initdb", *auth_options, "-E", "UTF8", "--no-locale", "--no-sync")
            run_program("pg_ctl", "start", "-w", "-o", f"-h 127.0.0.1 -p {port} -k ''")
            try:
                yield f"postgresql://gate:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                run_program("pg_ctl", "stop", "-m", "immediate")


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="session")
def postgres_server():
    if url := os.environ.get("TEST_POSTGRES_URL"):
        yield url
    else:
        with start_temporary_cluster() as url:
            yield url


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty schema, which is much faster to create than a database."""
    schema = f"test_{uuid.uuid4().hex}"
    execute(postgres_server, f"CREATE SCHEMA {schema}")
    parts = urlsplit(postgres_server)
    query = "&".join(filter(None, [parts.query, f"options=-csearch_path%3D{schema}&application_name={schema}"]))
    yield parts._replace(query=query).geturl()
    execute(postgres_server, f"DROP SCHEMA {schema} CASCADE")
