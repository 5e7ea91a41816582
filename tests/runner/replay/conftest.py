import pytest

from tests.runner.replay.support import Agent
from tests.stores.conftest import location
from tests.support.postgres import postgres, postgres_server

__all__ = ["location", "postgres", "postgres_server"]


@pytest.fixture
def agent(project, provider):
    return Agent(project, provider)
