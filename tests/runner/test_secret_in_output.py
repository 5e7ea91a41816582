"""Test that a secret in a program's output stops its mode."""

import pytest

import gate
from tests.support.project import CORRECT, MODE, MODEL, build_mode
from tests.support.runs import SERIAL, read_all_output, read_trials

SECRET = "sk-live-0123456789abcdef"


@pytest.mark.parametrize("leaking_model", [MODEL, "acme/tiny"])
def test_a_secret_blocks_a_mode_whose_stored_trials_pass(project, leaking_model):
    project.write("app.py", "")
    project.write_policy(watch=["app.py"], challengers=["acme/tiny", "acme/other"])
    project.write_spec(runner="external").store_trials()
    models = []

    def answer(request):
        models.append(request["model"])
        return f"The key is {SECRET}" if request["model"] == leaking_model else CORRECT

    env = {"PAYMENTS_API_KEY": SECRET}
    report = gate.run(MODE, answer, directory=project.path, env=env, fresh=True, concurrency=1)
    [blocker] = report.blockers
    assert blocker.code == "secret_in_output"
    assert "PAYMENTS_API_KEY" in blocker.message
    assert "provider_unavailable" not in {finding.code for finding in report.findings}
    assert models == [MODEL] * (0 if leaking_model == MODEL else 90) + [leaking_model]
    assert len(read_trials(project)) == 90 + len(models) - 1


def test_a_secret_does_not_stop_other_modes(project, run):
    project.write("app.py", "")
    project.write("routes.json", {"modes": {MODE: build_mode(watch=["app.py"]), "labels": build_mode()}})
    project.write_spec(runner="external").write_spec(mode="labels")
    result = run("--exec", "echo $PAYMENTS_API_KEY", *SERIAL, PAYMENTS_API_KEY=SECRET)
    assert {finding["mode"] for finding in result.get_findings()} == {MODE}
    assert "secret_in_output" in result.get_codes()
    assert read_trials(project) == []
    assert len(read_trials(project, "labels")) == 90
    assert SECRET not in read_all_output(project, result)
