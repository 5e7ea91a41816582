import pytest

from tests.support.postgres import postgres, postgres_server

__all__ = ["postgres", "postgres_server"]


@pytest.fixture(params=["directory", "sqlite", "postgres"])
def location(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return "eval/trials" if request.param == "directory" else "eval/trials.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue("postgres") if request.param == "postgres" else "eval/trials.db"
