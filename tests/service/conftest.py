import pytest

from tests.stores.conftest import database, postgres, postgres_server
from tests.support.service import run_service

__all__ = ["database", "postgres", "postgres_server"]


@pytest.fixture
def service(project):
    """A client of a service that has no policy and uses SQLite."""
    with run_service(project.path) as client:
        yield client
