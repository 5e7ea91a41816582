"""Test `gate.Router` and the lock file that `gate export` writes."""

import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate import InputError, Router
from gate.routing.thompson import compute_win_probabilities
from tests.support.project import GATE, MODE, MODEL, build_mode, get_day

OTHER_MODEL = "acme/other"


def export_lock_file(project):
    assert project.run_gate("export").exit_code == 0
    return project.path / "routes.lock.json"


def test_a_project_directory_a_lock_file_and_the_cli_return_the_same_decision(approved_project):
    lock_path = export_lock_file(approved_project)
    cli_decision = approved_project.run_gate("route", MODE, "--format", "json").json
    assert Router.load(approved_project.path).route(MODE).as_dict() == cli_decision
    assert Router.load(lock_path).route(MODE).as_dict() == cli_decision
    assert approved_project.run_gate("route", MODE, "--format", "json", "--lock", lock_path.name).json == cli_decision
    assert lock_path.stat().st_size < 1000


def test_a_lock_file_expires_on_the_same_dates_as_the_project(project):
    project.write_policy(serve_grace_days=5, max_age_days=10, alternates=[OTHER_MODEL]).write_spec(60)
    project.store_trials(age=8, wrong=["t1"]).store_trials(age=4).store_trials(OTHER_MODEL, age=9)
    lock_path, observed_reasons = export_lock_file(project), set()
    for offset in range(14):
        as_of = date.fromisoformat(get_day(offset))
        for request in ({"seed": offset}, {"minimum_quality": 0.93, "seed": offset}):
            lock_decision = Router.load(lock_path, as_of=as_of).route(MODE, **request)
            project_decision = Router.load(project.path, as_of=as_of).route(MODE, **request)
            # Only the lock file knows when a refused model last served.
            ignored = {} if lock_decision else {"message": ""}
            assert lock_decision.as_dict() | ignored == project_decision.as_dict() | ignored
            observed_reasons.add(lock_decision.reason)
    assert observed_reasons == {"eligible", "grace", "no_eligible_candidate"}


def test_a_lock_file_rejects_a_date_before_its_export(approved_project):
    with pytest.raises(InputError, match="exported on"):
        Router.load(export_lock_file(approved_project), as_of=date.fromisoformat(get_day(-1)))


def test_a_long_lived_router_detects_expiry(project):
    project.write_policy(serve_grace_days=2).write_spec().store_trials(age=89)
    timestamp = time.time()
    router, reasons = Router.load(project.path, clock=lambda: timestamp), []
    for _ in range(5):
        reasons.append(router.route(MODE).reason)
        timestamp += 86_400
    assert reasons == ["eligible", "eligible", "grace", "grace", "no_eligible_candidate"]


def test_seeded_routing_is_deterministic_across_threads_and_favors_the_better_model(project):
    project.write_policy(alternates=[OTHER_MODEL]).write_spec(100)
    project.store_trials(wrong=["t1", "t2"]).store_trials(OTHER_MODEL, wrong=["t1"])
    router, lock_router = Router.load(project.path), Router.load(export_lock_file(project))
    with ThreadPoolExecutor(8) as executor:
        selected_models = list(executor.map(lambda seed: router.route(MODE, seed=seed).model, range(2000)))
    assert selected_models == [lock_router.route(MODE, seed=seed).model for seed in range(2000)]
    assert Counter(selected_models)[OTHER_MODEL] / 2000 == pytest.approx(0.69, abs=0.03)
    assert {router.route(MODE).model for _ in range(200)} == {MODEL, OTHER_MODEL}


sample_counts = st.builds(
    lambda case_count, pass_rate: (round(case_count * pass_rate * 3) / 3, case_count),
    st.sampled_from([1, 22, 100, 5000, 10**7]),
    st.sampled_from([0.0, 0.5, 0.9, 0.99, 1.0]) | st.floats(0.85, 1),
)


@settings(max_examples=40)
@given(st.lists(sample_counts, min_size=2, max_size=6))
def test_win_probabilities_match_monte_carlo_beta_sampling(samples):
    numpy = pytest.importorskip("numpy")
    rng = numpy.random.default_rng(0)
    draws = [rng.beta(successes + 1, case_count - successes + 1, 100_000) for successes, case_count in samples]
    expected_probabilities = numpy.bincount(numpy.argmax(draws, axis=0), minlength=len(samples)) / 100_000
    assert compute_win_probabilities(tuple(samples)) == pytest.approx(expected_probabilities, abs=0.007)


def test_mutating_a_decision_does_not_affect_later_decisions(project):
    project.write_policy(provider={"only": ["a"], "allowFallbacks": False}).write_spec().store_trials(provider="a")
    router = Router.load(project.path)
    router.route(MODE).provider["only"].append("b")
    assert router.route(MODE).request_fields() == {
        "model": MODEL,
        "provider": {"only": ["a"], "allow_fallbacks": False},
    }


def test_a_refusal_is_falsy_and_request_fields_raises(approved_project):
    refusal = Router.load(approved_project.path).route("nothing")
    assert not refusal
    with pytest.raises(LookupError, match="no mode 'nothing'"):
        refusal.request_fields()


@pytest.mark.parametrize(
    "arguments",
    [{"stakes": "huge"}, {"human_reviewed": "no"}, {"rows": "9"}, {"input_type": ["text"]}, {"max_cost_usd": -1}],
)
def test_an_invalid_request_argument_raises_input_error(approved_project, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Router.load(approved_project.path).route(MODE, **arguments)


def test_routing_from_a_lock_file_imports_no_heavy_modules(approved_project):
    program = (
        "import sys; from gate import Router;"
        f"assert Router.load(sys.argv[1]).route('{MODE}', minimum_quality=0.86).model; print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", program, export_lock_file(approved_project)], capture_output=True, text=True, check=True
    )
    heavy_modules = {"click", "requests", "http", "fastapi", "uvicorn", "pydantic", "ruamel", "sqlite3"}
    assert not heavy_modules & set(process.stdout.split())


def test_the_route_command_on_a_lock_file_imports_nothing_that_reads_projects(approved_project):
    command = [sys.executable, "-X", "importtime", GATE, "route", MODE, "--format", "json"]
    process = subprocess.run([*command, "--lock", export_lock_file(approved_project)], capture_output=True, text=True)
    assert json.loads(process.stdout)["model"] == MODEL
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "gate.routing.table" in modules
    assert not {"pydantic", "requests", "gate.workspace"} & modules


def test_a_lock_file_accepts_reformatting_and_rejects_edits(approved_project):
    lock_path = export_lock_file(approved_project)
    text = lock_path.read_text()
    lock_path.write_bytes(
        json.dumps(json.loads(text), indent=4, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert Router.load(lock_path).route(MODE).model == MODEL
    for content, expected_message in {
        text.replace(get_day(90), get_day(900)): "was changed",
        text.replace('"version": 2', '"version": 3'): "format version 3",
        text[:100]: "not a lock file",
        json.dumps({"modes": {MODE: build_mode()}}): "not a lock file",
    }.items():
        lock_path.write_text(content)
        with pytest.raises(InputError, match=expected_message):
            Router.load(lock_path)


def test_export_is_deterministic_and_overwrites_only_a_lock_file(approved_project):
    assert export_lock_file(approved_project).read_bytes() == export_lock_file(approved_project).read_bytes()
    for output_path in ("routes.json", "eval", "routes.json/below", "x" * 300):
        assert approved_project.run_gate("export", "--out", output_path).exit_code == 2
    assert approved_project.run_check().exit_code == 0


def test_export_writes_a_refusal_unless_strict(project):
    project.write_policy().write_spec()
    assert project.run_gate("export", "--strict").exit_code == 1
    assert not (project.path / "routes.lock.json").exists()
    assert Router.load(export_lock_file(project)).route(MODE).rejected[0].reasons == ("no_evidence",)
