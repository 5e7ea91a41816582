import os

import pytest
from hypothesis import settings

from tests.support.project import UserProject
from tests.support.provider import MockProvider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    """No test may reach a real provider or GitHub through the developer's environment."""
    monkeypatch.delenv("DATABASE_URL", raising=False)
    for name in list(os.environ):
        if name.startswith(("GATE_", "OPENAI_", "OPENROUTER_", "ANTHROPIC_", "GEMINI_", "GITHUB_", "INPUT_")):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    return UserProject(tmp_path / "project")


@pytest.fixture
def provider():
    with MockProvider() as started:
        yield started


@pytest.fixture
def run(project, provider):
    """`gate run` on the project, against the provider."""
    return lambda *flags, **env: project.run_gate("run", "--format", "json", *flags, env=provider.env | env)
