"""Which database `gate serve` stores outcomes in."""

import pytest

from tests.support.service import TOKENS, run_service


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_a_postgres_database_url_is_the_default(project, postgres, scheme):
    with run_service(project.path, env={"DATABASE_URL": f"{scheme}://{postgres.partition('://')[2]}"}) as service:
        service.post_outcomes(range(30))
    assert not (project.path / "outcomes.db").exists()
    with run_service(project.path, database=postgres) as service:
        assert service.get_route()["cases"] == 30


@pytest.mark.parametrize(
    ("database_url", "flags", "expected_file"),
    [
        ("mysql://127.0.0.1/app", {}, "outcomes.db"),
        ("", {}, "outcomes.db"),
        ("postgresql://127.0.0.1/app", {"database": "named.db"}, "named.db"),
        ("postgresql://127.0.0.1/app", {"trials": "trials.db"}, "trials.db"),
    ],
)
def test_database_url_yields_to_a_named_database_and_must_be_postgres(project, database_url, flags, expected_file):
    with run_service(project.path, env={"DATABASE_URL": database_url}, **flags) as service:
        service.post_outcomes([1])
    assert [path.name for path in project.path.glob("*.db")] == [expected_file]


def test_database_url_beside_an_outcomes_file_is_an_error(project):
    project.write("outcomes.db", b"")
    env = {"GATE_TOKENS": TOKENS, "DATABASE_URL": "postgresql://app:secret@127.0.0.1/app"}
    result = project.run_gate("serve", "--port", "0", env=env)
    assert result.exit_code == 2
    assert "--database outcomes.db" in result.stderr
    assert "secret" not in result.stderr
