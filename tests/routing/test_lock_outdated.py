"""The finding `lock_outdated`, and `gate export --check`."""

import json

import pytest

from gate.app.check import run_check
from gate.app.export import build_routes_output
from gate.workspace import Workspace
from tests.app.test_revisions import build_results_csv
from tests.support.evidence import SWAP, build_ids, store_imported
from tests.support.project import MODE, MODEL, UserProject, build_mode, get_day

LOCK = "routes.lock.json"


def commit_lock(project, *flags):
    assert project.run_gate("export", *flags).exit_code == 0
    project.commit()
    return project


@pytest.fixture
def locked_project(approved_project):
    return commit_lock(approved_project)


def find_outdated(project, *flags, level="blocker"):
    return project.run_check(*flags).get_findings(level, "lock_outdated")


def remove_mode(project, **top):
    (project.path / f"eval/regression/{MODE}.json").unlink()
    project.write("routes.json", {"modes": {"other": build_mode()}, **top})
    return project.write_spec(mode="other").store_trials(name="other")


RETIRED = {MODE: {"retired_date": get_day(), "reason": "Unsafe"}}
OUTDATING_CHANGES = {
    "no longer approves": lambda project: project.write_policy(**SWAP).store_trials("new"),
    "no longer approves that model": lambda project: project.write_policy(model="new", challengers=[MODEL]),
    "is retired": lambda project: remove_mode(project, retired=RETIRED),
    "is not in the policy": remove_mode,
    "below_floor": lambda project: project.store_trials(wrong=build_ids(20)),
    "insufficient_evidence": lambda project: project.write_policy(minimum_quality=0.95),
    "over_budget": lambda project: project.write_policy(max_latency_ms=1),
    "contradicted": lambda project: store_imported(project, "F" * 30),
    f"the project only until {get_day(7)}": lambda project: project.write_policy(max_age_days=7),
    "`provider`": lambda project: project.write_policy(provider={"order": ["a"]}),
    "`endpoint`": lambda project: project.write_policy(endpoint="eu"),
    "`params`": lambda project: project.write_spec(params={"temperature": 0}).store_trials(),
    "`constraints`": lambda project: project.write_policy(constraints={"max_stakes": "low"}),
}


@pytest.mark.parametrize("cause", OUTDATING_CHANGES)
def test_outdated_lock_blocks_until_it_is_exported(locked_project, cause):
    OUTDATING_CHANGES[cause](locked_project)
    (finding,) = find_outdated(locked_project)
    assert cause in finding["message"]
    assert finding["mode"] == MODE
    assert finding["model"] == MODEL
    assert finding["file"] == LOCK
    assert locked_project.run_gate("export", "--check").exit_code == 1
    assert find_outdated(commit_lock(locked_project)) == []
    assert locked_project.run_gate("export", "--check").exit_code == 0


HARMLESS_CHANGES = {
    "more trials": lambda project: project.store_trials(),
    "a raised floor that the model clears": lambda project: project.write_policy(minimum_quality=0.86),
    "a new alternate": lambda project: project.write_policy(alternates=["new"]).store_trials("new"),
    "a prompt that is not measured yet": lambda project: project.write_spec(system="Be brief"),
    "a case that is not measured yet": lambda project: project.write_spec(31),
}


@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_only_export_check_reports_a_harmless_difference(locked_project, change):
    HARMLESS_CHANGES[change](locked_project)
    assert find_outdated(locked_project) == []
    result = locked_project.run_gate("export", "--check", "--format", "json")
    assert result.exit_code == 1
    assert result.json["difference"] == f"an export would change {MODE}"


def test_equal_settings_are_not_a_finding(approved_project):
    settings = {"endpoint": "eu", "constraints": {"allowed_input_types": ["text"]}}
    commit_lock(approved_project.write_policy(provider={"order": ["a"]}, **settings))
    assert approved_project.run_gate("export", "--check").exit_code == 0
    approved_project.write_policy(provider={"order": ["a"], "allowFallbacks": True}, **settings)
    assert find_outdated(approved_project) == []


@pytest.mark.parametrize("has_spec", [True, False])
@pytest.mark.parametrize("day_offset", [-1, 0, 11, 15, 91, 200])
def test_expiry_is_not_a_finding(project, has_spec, day_offset):
    project.write_policy(serve_grace_days=5)
    if has_spec:
        project.write_spec().store_trials(age=80)
    else:
        store_imported(store_imported(project, "P" * 30, age=80), "P" * 5)
    assert find_outdated(commit_lock(project), "--as-of", get_day(day_offset)) == []
    assert find_outdated(project, "--as-of", get_day(day_offset), level="warning") == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_age_days": 30}, "the evidence has expired"),
        ({"max_age_days": 38, "serve_grace_days": 5}, f"the project only until {get_day(3)}"),
        ({"serve_grace_days": 0}, f"until {get_day(55)}, and the project only until {get_day(50)}"),
    ],
)
def test_lock_that_serves_longer_than_the_project_blocks(project, settings, cause):
    commit_lock(project.write_policy(serve_grace_days=5).write_spec().store_trials(age=40))
    (finding,) = find_outdated(project.write_policy(**settings))
    assert cause in finding["message"]
    assert find_outdated(commit_lock(project)) == []


@pytest.mark.parametrize(
    ("age", "day_offset", "expected"),
    [
        (None, 0, f"refuses {MODE}, although"),
        (88, 5, f"refuses {MODE}, although"),
        (77, 0, f"refuses {MODE} after {get_day(13)}, although the project serves it until {get_day(90)}"),
    ],
)
def test_lock_that_refuses_an_approved_mode_warns(project, age, day_offset, expected):
    project.write_policy().write_spec()
    commit_lock(project if age is None else project.store_trials(age=age))
    result = project.store_trials().run_check("--as-of", get_day(day_offset))
    assert result.exit_code == 0
    (finding,) = result.get_findings("warning", "lock_outdated")
    assert expected in finding["message"]
    assert find_outdated(commit_lock(project), "--as-of", get_day(day_offset), level="warning") == []


def test_refusal_after_more_than_14_days_does_not_warn(project):
    commit_lock(project.write_policy().write_spec().store_trials(age=76))
    assert find_outdated(project.store_trials(), level="warning") == []


def test_mode_that_the_lock_lacks_warns(locked_project):
    locked_project.write("routes.json", {"modes": {MODE: build_mode(), "other": build_mode()}})
    (finding,) = find_outdated(locked_project.write_spec(mode="other").store_trials(name="other"), level="warning")
    assert finding["mode"] == "other"


def test_refusal_of_a_mode_that_only_an_unstored_import_approves_does_not_warn(project):
    commit_lock(project.write_policy()).write("results.csv", build_results_csv([True] * 30))
    assert find_outdated(project, "--import", "results.csv", level="warning") == []


def test_replaced_model_is_a_finding_only_while_the_lock_serves_it(locked_project):
    locked_project.write_policy(**SWAP)
    assert "refuses the mode" in find_outdated(locked_project, "--as-of", get_day(90))[0]["remedy"]
    assert find_outdated(locked_project, "--as-of", get_day(91)) == []


def test_failure_in_an_unstored_import_is_not_a_finding(locked_project):
    locked_project.write("results.csv", build_results_csv([False] * 30))
    assert locked_project.run_check("--import", "results.csv").get_codes() == ["contradicted"]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: text.replace(MODEL, "other"),
        lambda text: text.replace('"version": 2', '"version": 99'),
        lambda text: f"<<<<<<< HEAD\n{text}",
        lambda text: text.encode("utf-16"),
        lambda text: "[]",
        lambda text: "",
    ],
)
def test_unreadable_lock_blocks_until_it_is_exported(locked_project, corrupt):
    locked_project.write(LOCK, corrupt((locked_project.path / LOCK).read_text()))
    assert "The router cannot load" in find_outdated(locked_project, "--mode", MODE)[0]["message"]
    assert locked_project.run_gate("export", "--check").exit_code == 1
    assert commit_lock(locked_project).run_check().exit_code == 0


def test_untracked_lock_is_not_checked(approved_project):
    approved_project.commit()
    approved_project.run_gate("export")
    assert find_outdated(approved_project.write_policy(endpoint="eu")) == []


def test_lock_outside_a_repository_is_checked(approved_project):
    approved_project.run_gate("export")
    assert len(find_outdated(approved_project.write_policy(endpoint="eu"))) == 1


def test_mode_option_selects_the_findings(approved_project):
    approved_project.write("routes.json", {"modes": {MODE: build_mode(), "other": build_mode()}})
    commit_lock(approved_project.write_spec(mode="other").store_trials(name="other"))
    approved_project.write("routes.json", {"modes": {MODE: build_mode(endpoint="eu"), "other": build_mode()}})
    assert approved_project.run_check("--mode", "other").exit_code == 0
    assert approved_project.run_check("--mode", MODE).get_codes() == ["lock_outdated"]


def test_each_project_of_a_monorepo_has_its_own_lock(locked_project):
    nested = UserProject(locked_project.path / "services/desk").write_policy().write_spec().store_trials(trials="a.db")
    nested.run_gate("export", "--trials", "a.db")
    locked_project.commit()
    (finding,) = find_outdated(nested.write_policy(endpoint="eu"), "--trials", "a.db")
    assert finding["remedy"].startswith("Run `gate export --trials a.db` in services/desk,")
    assert find_outdated(locked_project) == []


def test_second_policy_does_not_own_the_lock(locked_project):
    locked_project.write("staging.json", {"modes": {MODE: build_mode(endpoint="staging")}})
    assert find_outdated(locked_project, "--policy", "staging.json") == []
    (locked_project.path / "routes.json").unlink()
    assert "gate export --policy staging.json" in find_outdated(locked_project, "--policy", "staging.json")[0]["remedy"]
    locked_project.write("search.json", {"modes": {"search": build_mode()}})
    assert find_outdated(locked_project, "--policy", "search.json") == []


@pytest.mark.parametrize("cause", ["`endpoint`", "is retired", "unreadable"])
def test_finding_is_inherited_only_under_scope_changed_if_the_base_has_it(locked_project, cause):
    changed_scope = "--base", "HEAD", "--scope", "changed"
    OUTDATING_CHANGES.get(cause, lambda project: project.write(LOCK, "{"))(locked_project)
    assert len(find_outdated(locked_project, *changed_scope)) == 1
    locked_project.commit()
    assert len(find_outdated(locked_project, *changed_scope, level="inherited")) == 1
    assert locked_project.run_check("--base", "HEAD").get_codes() == ["lock_outdated"]


def test_restored_old_lock_blocks_an_unchanged_mode(locked_project):
    old_lock = (locked_project.path / LOCK).read_bytes()
    commit_lock(locked_project.write_policy(endpoint="eu")).write(LOCK, old_lock)
    assert locked_project.run_check("--base", "HEAD", "--scope", "changed").get_codes() == ["lock_outdated"]


def test_finding_can_be_waived(locked_project):
    waiver = {"mode": MODE, "code": "lock_outdated", "reason": "Staged rollout", "expires": get_day(1)}
    assert locked_project.write_policy({"waivers": [waiver]}, endpoint="eu").run_check().exit_code == 0


def test_finding_does_not_affect_the_routes_output(locked_project):
    with Workspace(locked_project.write_policy(endpoint="eu").path) as workspace:
        assert build_routes_output(run_check(workspace))[MODE]["model"] == MODEL


@pytest.mark.parametrize("output_format", ["text", "markdown", "junit", "html"])
def test_finding_of_a_retired_mode_is_in_every_format(locked_project, output_format):
    result = remove_mode(locked_project, retired=RETIRED).run_gate("check", "--format", output_format)
    assert result.exit_code == 1
    assert "the mode is retired" in result.stdout


def test_export_check_ignores_the_date_and_formatting_and_writes_nothing(project):
    commit_lock(project.write_policy().write_spec().store_trials(age=5), "--as-of", get_day(-3))
    content = project.write(LOCK, json.loads((project.path / LOCK).read_text())).read_bytes()
    assert project.run_gate("export", "--check").exit_code == 0
    assert project.run_gate("export", "--check", "--out", "missing.json").exit_code == 1
    assert (project.path / LOCK).read_bytes() == content
    assert not (project.path / "missing.json").exists()


def test_export_check_with_strict_fails_on_a_refusal(project):
    commit_lock(project.write_policy())
    assert project.run_gate("export", "--check").exit_code == 0
    assert project.run_gate("export", "--check", "--strict").exit_code == 1


def test_run_only_warns_so_that_an_export_can_follow(project):
    project.write_policy().write_spec().store_trials().store_trials("new").run_gate("export")
    result = project.write_policy(model="new").run_gate("run", "--format", "json")
    assert result.exit_code == 0
    assert "lock_outdated" in result.get_codes("warning")
