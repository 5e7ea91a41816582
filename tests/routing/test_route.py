"""Test `gate route` and the action's `routes` output."""

import json

import pytest

from gate.app.check import CheckOptions, run_check
from gate.app.export import build_routes_output
from gate.workspace import Workspace
from tests.support.project import MODE, MODEL, get_day

OTHER_MODEL = "acme/other"
CONSTRAINTS = {
    "min_rows": 50,
    "forbid_single_row_decision": True,
    "requires_human_review": True,
    "allowed_input_types": ["text"],
    "max_stakes": "medium",
}
# For each constraint: a flag that satisfies it, and a flag that violates it.
ATTRIBUTE_FLAGS = {
    "min_rows": ("--rows=50", "--rows=49"),
    "forbid_single_row_decision": ("--no-single-row", "--single-row"),
    "requires_human_review": ("--human-reviewed", "--no-human-reviewed"),
    "allowed_input_types": ("--input-type=Text", "--input-type=image"),
    "max_stakes": ("--stakes=medium", "--stakes=high"),
}


def run_route(project, *flags, mode=MODE):
    result = project.run_gate("route", mode, "--format", "json", *flags)
    assert result.exit_code == (0 if result.json["model"] else 1)
    return result.json


def get_rejection_reasons(decision):
    return {rejection["model"]: rejection["reasons"] for rejection in decision["rejected"]}


def get_routes_output(project, **options):
    with Workspace(project.path) as workspace:
        return json.loads(json.dumps(build_routes_output(run_check(workspace, CheckOptions(**options)))))[MODE]


def test_route_selects_the_eligible_model_with_the_same_statistics_as_check(project):
    pin = {"only": ["deepinfra"], "allowFallbacks": False}
    project.write_policy(provider=pin).write_spec(100).store_trials(wrong=["t1"], age=10, provider="deepinfra")
    row, decision = project.run_check().get_row(), run_route(project)
    assert decision["model"] == MODEL
    assert decision["reason"] == "eligible"
    assert decision["provider"] == pin
    assert decision["cases"] == 100
    assert decision["successes"] == 99
    assert decision["quality_lower_bound"] == row["lower_bound"]
    assert decision["valid_until"] == get_day(80)


def test_a_refusal_has_the_reasons_from_check_and_never_falls_back_to_a_challenger(project):
    project.write_policy(alternates=[OTHER_MODEL], challengers=["acme/tiny"]).write_spec()
    project.store_trials(wrong=[f"t{i}" for i in range(10)]).store_trials("acme/tiny")
    decision, check_result = run_route(project), project.run_check()
    assert decision["reason"] == "no_eligible_candidate"
    assert decision["quality_lower_bound"] is None
    assert get_rejection_reasons(decision) == {MODEL: check_result.get_row()["reasons"], OTHER_MODEL: ["no_evidence"]}


def test_an_alternate_is_selected_when_the_primary_model_is_ineligible(project):
    project.write_policy(alternates=[OTHER_MODEL]).write_spec().store_trials(OTHER_MODEL)
    assert run_route(project)["model"] == OTHER_MODEL


def test_unknown_and_retired_modes_are_refused(approved_project):
    approved_project.write_policy({"retired": {"old": {"retired_date": "2020-01-01", "reason": "Merged"}}})
    assert run_route(approved_project, mode="old")["reason"] == "retired"
    unknown = run_route(approved_project, mode="triag")
    assert unknown["reason"] == "unknown_mode"
    assert "Did you mean 'triage'?" in unknown["message"]


@pytest.mark.parametrize("constraint", ATTRIBUTE_FLAGS)
def test_a_constraint_requires_a_request_attribute_that_satisfies_it(approved_project, constraint):
    approved_project.write_policy(constraints=CONSTRAINTS)
    other_flags = [valid_flag for name, (valid_flag, _) in ATTRIBUTE_FLAGS.items() if name != constraint]
    assert run_route(approved_project, *other_flags, ATTRIBUTE_FLAGS[constraint][0])["constraints"] == CONSTRAINTS
    for flags in (other_flags, [*other_flags, ATTRIBUTE_FLAGS[constraint][1]]):
        decision = run_route(approved_project, *flags)
        assert decision["model"] is None
        assert decision["reason"] == "constraint_violation"
        assert decision["violations"] == [constraint]


def test_request_limits_can_only_tighten_the_policy(project):
    project.write_policy().write_spec().store_trials(cost_usd=0.002)
    satisfied_limits = ("--minimum-quality=0.88", "--max-latency-ms=100", "--max-cost-usd=0.002")
    assert run_route(project, *satisfied_limits)["model"] == MODEL
    assert get_rejection_reasons(run_route(project, "--minimum-quality=0.9")) == {MODEL: ["insufficient_evidence"]}
    assert get_rejection_reasons(run_route(project, "--max-latency-ms=99")) == {MODEL: ["over_budget"]}
    assert get_rejection_reasons(run_route(project, "--max-cost-usd=0.001")) == {MODEL: ["over_budget"]}
    project.write_policy(minimum_quality=0.9)
    assert run_route(project, "--minimum-quality=0.1")["model"] is None


def test_an_unknown_cost_fails_max_cost_usd(approved_project):
    assert get_rejection_reasons(run_route(approved_project, "--max-cost-usd=100")) == {MODEL: ["usage_missing"]}


@pytest.mark.parametrize("flag", ["--minimum-quality=nan", "--minimum-quality=85", "--max-cost-usd=-1", "--rows=-1"])
def test_an_out_of_range_flag_exits_2(approved_project, flag):
    assert approved_project.run_gate("route", MODE, flag).exit_code == 2


def test_a_waiver_passes_the_check_but_does_not_make_a_model_routable(project):
    waiver = {"mode": MODE, "code": "no_evidence", "reason": "Next week", "expires": get_day(5)}
    project.write_policy({"waivers": [waiver]}).write_spec()
    assert project.run_check().exit_code == 0
    assert run_route(project)["model"] is None
    assert get_routes_output(project)["model"] is None


def test_a_mode_level_blocker_rejects_every_model(approved_project):
    approved_project.write_policy(purpose="TODO")
    assert get_rejection_reasons(run_route(approved_project)) == {MODEL: ["mode_incomplete"]}
    approved_project.write_policy().store_trials()
    trials_file = approved_project.list_trial_files()[0]
    trials_file.write_bytes(trials_file.read_bytes().replace(b"billing", b"Billing"))
    assert get_rejection_reasons(run_route(approved_project)) == {MODEL: ["evidence_tampered"]}


@pytest.mark.parametrize(
    ("age", "expected_reason"), [(90, "eligible"), (91, "grace"), (97, "grace"), (98, "no_eligible_candidate")]
)
def test_grace_ends_serve_grace_days_after_expiry(project, age, expected_reason):
    project.write_policy(serve_grace_days=7).write_spec().store_trials(age=age)
    decision = run_route(project)
    assert decision["reason"] == expected_reason
    assert decision["valid_until"] == (get_day(90 - age) if decision["model"] else None)


def test_grace_applies_only_if_expiry_is_the_sole_blocker(project):
    project.write_policy(serve_grace_days=7).write_spec().store_trials(age=92)
    assert run_route(project)["reason"] == "grace"
    project.write_spec(system="A new prompt")
    assert run_route(project)["model"] is None
    project.write_spec().store_trials(only=["t1", "t2", "t3"], wrong=["t1", "t2", "t3"])
    assert run_route(project)["model"] is None
    project.write_policy(serve_grace_days=7, model=OTHER_MODEL).store_trials(OTHER_MODEL, age=92, wrong=["t1", "t2"])
    assert run_route(project)["model"] is None


def test_current_evidence_is_preferred_to_grace(project):
    project.write_policy(serve_grace_days=7, alternates=[OTHER_MODEL]).write_spec().store_trials(age=92).store_trials(
        OTHER_MODEL
    )
    decision = run_route(project)
    assert decision["model"] == OTHER_MODEL
    assert get_rejection_reasons(decision) == {MODEL: ["stale_evidence"]}


def test_text_and_markdown_output_escape_the_mode_name(approved_project):
    assert approved_project.run_gate("route", MODE).stdout.startswith(f"{MODE}: {MODEL} (eligible)\n")
    markdown = approved_project.run_gate("route", "x\n::error::\x1b[2J```", "--format", "markdown").stdout
    assert markdown.startswith("````\n")
    assert "\n::" not in markdown
    assert "\x1b" not in markdown


def test_the_routes_output_has_the_first_routable_model_and_its_constraints(project):
    project.write_policy(alternates=[OTHER_MODEL], constraints=CONSTRAINTS).write_spec().store_trials().store_trials(
        OTHER_MODEL
    )
    valid_flags = [valid_flag for valid_flag, _ in ATTRIBUTE_FLAGS.values()]
    decision = get_routes_output(project)
    assert decision == run_route(project, *valid_flags, "--seed=1")
    assert decision["model"] == MODEL
    assert decision["constraints"] == CONSTRAINTS


def test_the_routes_output_rejects_a_blocked_change_until_it_is_waived(approved_project):
    base = approved_project.commit()
    approved_project.write_policy(minimum_quality=0.5)
    assert get_rejection_reasons(get_routes_output(approved_project, base=base)) == {MODEL: ["gate_weakened"]}
    waiver = {
        "mode": MODE,
        "code": "gate_weakened",
        "subject": "key:minimum_quality",
        "reason": "x",
        "expires": get_day(5),
    }
    approved_project.write_policy({"waivers": [waiver]}, minimum_quality=0.5)
    assert get_routes_output(approved_project, base=base)["model"] == MODEL


def test_the_routes_output_rejects_an_inherited_mode(project):
    base = project.write_policy(serve_grace_days=7).write_spec().store_trials(age=92).commit()
    assert project.run_check("--base", base).exit_code == 0
    assert get_rejection_reasons(get_routes_output(project, base=base)) == {MODEL: ["stale_evidence"]}


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, "an unrecorded date"), ({"retired_date": "2020-01-01"}, "2020-01-01")]
)
def test_retired_date_is_optional(approved_project, fields, expected):
    approved_project.write_policy({"retired": {"old": {"reason": "Merged", **fields}}}).run_gate("export")
    for flags in ([], ["--lock", approved_project.path / "routes.lock.json"]):
        decision = approved_project.run_gate("route", "old", "--format", "json", *flags).json
        assert decision["message"].startswith(f"The mode was retired on {expected}: Merged. ")
