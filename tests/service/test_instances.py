"""Several service instances that share one PostgreSQL database."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import requests

from gate.workspace import Workspace
from tests.support.postgres import execute
from tests.support.project import MODE
from tests.support.service import ServiceClient, build_outcome, run_service, run_service_process

CLIENT_COUNT, STEP_COUNT = 8, 40


def test_killing_an_instance_under_load_loses_no_acknowledged_outcome(project, postgres):
    acknowledged, failovers = [], []

    def post_outcomes(client_index):
        client = ServiceClient((killed_instance if client_index % 2 else surviving_instance).url)
        for step in range(STEP_COUNT):
            # Two clients post the first case through different instances. No other client posts the second.
            for case in (f"{client_index // 2}-{step}", f"own-{client_index}-{step}"):
                try:
                    status = client.post("/v1/outcomes", json=build_outcome(case)).status_code
                except requests.RequestException:
                    failovers.append(client := ServiceClient(surviving_instance.url))
                    continue
                assert status in (201, 409)
                if status == 201:
                    acknowledged.append(f"c{case}")
            if client_index == 1 and step == STEP_COUNT // 2:
                killed_instance.kill()

    flags = (project.path, "--trials", postgres)
    with (
        run_service_process(*flags) as killed_instance,
        run_service_process(*flags) as surviving_instance,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):
        list(pool.map(post_outcomes, range(CLIENT_COUNT)))
        decision = ServiceClient(surviving_instance.url).get_route()
    with Workspace(project.path, trials=postgres) as workspace:
        evidence = workspace.store.read(MODE)
    assert failovers
    assert len(set(acknowledged)) == len(acknowledged) >= CLIENT_COUNT * STEP_COUNT
    assert set(acknowledged) <= {trial.case for trial in evidence.trials}
    assert decision["cases"] == len(evidence.trials)
    assert evidence.tampered_paths == []


def test_terminated_database_connections_are_reopened(project, postgres, postgres_server):
    application_name = urlsplit(postgres).query.rpartition("=")[2]
    with run_service(project.path, trials=postgres) as service:
        service.post_outcomes([1])
        from_clause = f"FROM pg_stat_activity WHERE application_name = '{application_name}'"
        assert execute(postgres_server, f"SELECT pg_terminate_backend(pid, 5000) {from_clause}")
        assert service.post_outcomes([2])["recorded"] == 1


def test_database_failure_keeps_healthz_ok_and_fails_readyz_and_writes(project, postgres):
    tables = ("gate_format", "gate_tallies")
    with run_service(project.path, trials=postgres) as service:
        for table in tables:
            execute(postgres, f"ALTER TABLE {table} RENAME TO renamed_{table}")
        responses = [
            service.get("/healthz"),
            service.get("/readyz"),
            service.post("/v1/outcomes", json=build_outcome(1)),
        ]
        assert [response.status_code for response in responses] == [200, 503, 503]
        for table in tables:
            execute(postgres, f"ALTER TABLE renamed_{table} RENAME TO {table}")
        assert service.get("/readyz").ok
        assert service.post("/v1/outcomes", json=build_outcome(1)).status_code == 201
