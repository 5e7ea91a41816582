import pytest

from tests.support.adapters import TOKEN, gated_project, service_url

__all__ = ["gated_project", "service_url"]


@pytest.fixture(autouse=True)
def _set_token(_no_ambient_settings, monkeypatch):
    monkeypatch.setenv("GATE_TOKEN", TOKEN)
