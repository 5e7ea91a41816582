import pytest

from tests.support.github import FakeGitHub


@pytest.fixture
def github(tmp_path):
    server = FakeGitHub(tmp_path / "github")
    yield server
    server.close()


@pytest.fixture
def branch(github):
    """A feature branch whose base, main, passes the gate."""
    github.origin.write_policy().write_spec().store_trials()
    return github.create_branch()
