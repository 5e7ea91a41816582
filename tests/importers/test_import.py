"""The proposals and files of `gate import`, and the return value of `read_imports`."""

import json
from datetime import date

import pytest

from gate.app.imports import read_imports
from gate.core.errors import InputError
from gate.workspace import Workspace
from tests.importers.conftest import build_rows, to_jsonl
from tests.importers.test_ori import build_history_entry
from tests.samples.truth import AS_OF, SAMPLES
from tests.support.project import MODE, MODEL, build_mode, get_day


def test_passing_import_needs_no_policy_and_writes_nothing(project, run_import):
    result = run_import(to_jsonl(build_rows(30)))
    [report] = result.json["modes"]
    assert result.exit_code == 0
    assert result.json["verdict"] == "pass"
    assert result.proposal["action"] == "adopt"
    assert report["model"] is None
    assert report["stub"]["model"] == MODEL
    assert all(report["stub"][key].startswith("TODO") for key in ("purpose", "use_when", "do_not_use_when"))
    assert all(
        limitation in " ".join(report["not_established"]) for limitation in ("pass^k", "provider pin", "subscription")
    )
    assert [path.name for path in project.path.iterdir()] == ["results.out"]


def test_single_passing_case_is_insufficient_evidence(run_import):
    result = run_import(to_jsonl(build_rows(1)))
    assert result.exit_code == 1
    assert result.get_codes() == ["insufficient_evidence", "no_eligible_candidate"]
    assert result.get_row()["lower_bound"] == pytest.approx(0.2065, abs=1e-4)
    assert result.get_row()["cases_needed"] == 21
    assert result.json["modes"][0]["stub"]["model"].startswith("TODO")


def test_selection_bound_applies_to_multiple_candidates(run_import):
    result = run_import(to_jsonl(row for i in range(5) for row in build_rows(22, f"acme/m{i}")))
    assert result.exit_code == 1
    assert result.proposal["action"] == "refuse"
    assert "selection_bound" in result.get_findings(code="insufficient_evidence")[0]["message"]


def test_expired_results_report_stale_evidence(run_import):
    assert "stale_evidence" in run_import(to_jsonl(build_rows(30, date="2020-01-01"))).get_codes()


def test_failing_current_model_does_not_block_swap(project, run_import):
    original_policy = (project.write_policy().path / "routes.json").read_bytes()
    result = run_import(
        to_jsonl([*build_rows(40, failure_count=20), *build_rows(40, "acme/new")]), "--record", "--write", as_of=""
    )
    assert result.exit_code == 0
    assert result.proposal["action"] == "swap"
    assert result.proposal["model"] == "acme/new"
    assert "below_floor" in result.get_codes("warning")
    assert result.json["modes"][0]["stub"]["replaced"][0]["model"] == MODEL
    assert (project.path / "routes.json").read_bytes() == original_policy


def test_mode_with_spec_gets_measure_proposal(project, run_import):
    project.write_policy().write_spec()
    result = run_import(to_jsonl(build_rows(40, "acme/new")))
    assert result.exit_code == 1
    assert result.proposal["action"] == "measure"
    assert result.proposal["model"] == "acme/new"
    assert "gate run" in result.get_findings(code="no_eligible_candidate")[0]["remedy"]


def test_new_mode_uses_policy_defaults(project, run_import):
    project.write("routes.json", {"defaults": {"minimum_quality": 0.5}, "modes": {"other": build_mode()}})
    assert run_import(to_jsonl(build_rows(5))).exit_code == 0


@pytest.mark.parametrize("name", ["cheap", "../up", "old"])
def test_generic_invalid_or_retired_mode_name_is_rejected(project, run_import, name):
    project.write_policy({"retired": {"old": {"retired_date": "2026-01-01", "reason": "gone"}}})
    result = run_import(to_jsonl(build_rows(30)), "--mode", name)
    assert result.exit_code == 2
    assert name in result.stderr


def test_recorded_results_approve_until_the_prompt_changes(project, run_import):
    project.write("prompt.txt", "one")
    project.write_policy(watch=["prompt.txt"], prompt_version="v1")
    assert run_import(to_jsonl(build_rows(30)), "--record", as_of="").exit_code == 0
    assert project.run_check().exit_code == 0
    project.write("prompt.txt", "two")
    assert "stale_evidence" in run_import(to_jsonl(build_rows(30)), "--record", as_of="").get_codes()
    assert project.run_check().get_codes() == ["stale_evidence"]


def test_reimport_keeps_timestamp_of_undated_results(run_import):
    assert run_import(to_jsonl(build_rows(30)), "--record", as_of="").exit_code == 0
    assert "stale_evidence" in run_import(to_jsonl(build_rows(30)), as_of=get_day(150)).get_codes()


def test_partial_import_is_not_recorded(project, run_import):
    result = run_import(to_jsonl(build_rows(30)) + '{"case_id": "c31", "pas', "--record", as_of="")
    assert result.exit_code == 1
    assert "Nothing was recorded" in result.stderr
    assert project.list_trial_files() == []


def test_write_does_not_overwrite_edited_stub(project, run_import):
    proposals_directory = project.path / "eval/proposals"
    run_import(to_jsonl(build_rows(30)), "--write")
    project.write(f"eval/proposals/{MODE}.mode.json", "my edits")
    for _ in range(2):
        run_import(to_jsonl(build_rows(30)), "--write")
    assert (proposals_directory / f"{MODE}.mode.json").read_text() == "my edits"
    assert sorted(path.name for path in proposals_directory.iterdir()) == [
        f"{MODE}.{suffix}.json" for suffix in ("mode.2", "mode", "spec")
    ]


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("peers/promptfoo-results.json", 9),
        ("peers/inspect-gpt-4o.eval", 12),
        ("peers/pydantic-evals-gpt-4o.json", 12),
        ("ori/01-single-all-pass/history.jsonl", 1),
    ],
)
def test_completed_stubs_load(project, run_import, name, cases):
    project.write("routes.json", {"defaults": {"minimum_quality": 0.4}, "modes": {"other": build_mode()}})
    assert run_import(SAMPLES / name, "--write").exit_code == 0
    stub, spec = (
        json.loads((project.path / f"eval/proposals/{MODE}.{kind}.json").read_text()) for kind in ("mode", "spec")
    )
    project.write("routes.json", {"modes": {MODE: stub}})
    assert "mode_incomplete" in project.run_check().get_codes()
    project.write("routes.json", {"modes": {MODE: stub | build_mode(model=stub["model"])}})
    project.write("eval/regression/spec.json", spec | {"graders": [{"kind": "mentions", "substrings": ["true"]}]})
    assert project.run_check().get_codes() == ["no_evidence"]
    with Workspace(project.path) as workspace:
        prompts = [case.prompt for case in workspace.project.modes[MODE].spec.cases.values()]
    assert len(prompts) == cases
    assert cases == 1 or any(prompt.endswith("#3 invoice please") for prompt in prompts)


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_report_includes_stub_and_limitations(run_import, output_format):
    stdout = run_import(to_jsonl(build_rows(30)), "--format", output_format).stdout
    assert all(part in stdout for part in ("Adopt", "do_not_use_when", "provider pin"))


def read_patterns(project, *patterns, **options):
    with Workspace(project.path, as_of=date.fromisoformat(AS_OF)) as workspace:
        return read_imports(workspace, patterns, **options)


def count_trials_by_mode(imports):
    return {batch.mode: len(batch.trials) for batch in imports.batches}


def test_mode_is_inferred_from_directory_task_or_single_mode(project):
    project.write("history", to_jsonl([build_history_entry(3, 3), build_history_entry(5, 5, directory="other")]))
    project.write("rows", to_jsonl([*build_rows(2, task=MODE), *build_rows(4, task="other")]))
    project.write("plain", to_jsonl(build_rows(7)))
    project.write_policy()
    assert count_trials_by_mode(read_patterns(project, "plain")) == {MODE: 7}
    project.write("routes.json", {"modes": {MODE: build_mode(), "other": build_mode()}})
    assert count_trials_by_mode(read_patterns(project, "history")) == {MODE: 3, "other": 5}
    assert count_trials_by_mode(read_patterns(project, "rows")) == {MODE: 2, "other": 4}
    assert count_trials_by_mode(read_patterns(project, "plain", mode="other")) == {"other": 7}
    with pytest.raises(InputError, match=r"plain.*mode of these results is ambiguous"):
        read_patterns(project, "plain")
    with pytest.raises(InputError, match="Did you mean 'other'"):
        read_patterns(project, "plain", mode="othr")


def test_history_entry_with_two_modes_blocks_and_imports_nothing(project):
    project.write("routes.json", {"modes": {MODE: build_mode(), "other": build_mode()}})
    project.write(
        "history", to_jsonl([build_history_entry(30, 30, files=[f"evals/{MODE}/a.eval.ts", "evals/other/b.eval.ts"])])
    )
    imports = read_patterns(project, "history", mode=MODE)
    assert imports.batches == []
    assert [(finding.code, finding.level) for finding in imports.findings] == [("import_partial", "blocker")]


def test_only_unmodified_dated_file_counts_as_committed(project):
    for name, fields in (("dated", {"date": AS_OF}), ("edited", {"date": AS_OF}), ("undated", {})):
        project.write(name, to_jsonl(build_rows(1, f"acme/{name}", **fields)))
    project.write(".gitignore", "ignored")
    project.write_policy().commit()
    for name in ("edited", "new", "ignored"):
        project.write(name, to_jsonl(build_rows(2, f"acme/{name}", date=AS_OF)))
    imports = read_patterns(project, "new", "undated", "edited", "ignored", "dated")
    assert [batch.trials[0].model for batch in imports.batches if batch.is_committed] == ["acme/dated"]


def test_confined_patterns_cannot_leave_repository(project, tmp_path, monkeypatch):
    project.write_policy().write("out/deep/a[1].jsonl", to_jsonl(build_rows(3)))
    (tmp_path / "outside").write_text(to_jsonl(build_rows(2)))
    (project.path / "link").symlink_to(tmp_path / "outside")
    for pattern in ("out/**/*.jsonl", "out/deep", "out/deep/a[1].jsonl"):
        assert count_trials_by_mode(read_patterns(project, pattern, confined=True)) == {MODE: 3}
    with pytest.raises(InputError, match=r"nothing/\*.json: no file matches"):
        read_patterns(project, "out/deep", "nothing/*.json")
    monkeypatch.chdir(tmp_path)
    assert count_trials_by_mode(read_patterns(project, "outside")) == {MODE: 2}
    for pattern in ("../outside", str(tmp_path / "outside"), "link", "li*"):
        with pytest.raises(InputError, match="out of the repository"):
            read_patterns(project, pattern, confined=True)
