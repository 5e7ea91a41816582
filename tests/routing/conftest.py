import pytest


@pytest.fixture
def approved_project(project):
    """Return a project with one mode, whose model passed all 30 cases today."""
    return project.write_policy().write_spec().store_trials()
