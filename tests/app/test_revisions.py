"""Test the loading of the base and work tree revisions of a project."""

import pytest

from tests.support.evidence import check_against_base, list_weakened_subjects, parse_remedy_snippet
from tests.support.project import MODE, MODEL, UserProject, build_mode, build_tasks, get_day


def test_moved_project_is_compared_with_the_base(project):
    project.write_policy().write_spec().store_trials(wrong=["t0"]).commit()
    moved_project = UserProject(project.path / "service")
    project.run_git("mv", "eval", "routes.json", "service")
    assert moved_project.run_check("--base", "HEAD").json["modes"][0]["change"] is None
    moved_project.list_trial_files()[0].unlink()
    result = moved_project.write_policy(minimum_quality=0.5).store_trials().run_check("--base", "HEAD")
    assert result.get_codes() == ["evidence_removed", "gate_weakened"]


@pytest.mark.parametrize("is_other_retained", [True, False])
def test_new_project_next_to_another_is_an_initial_setup_and_warns(project, is_other_retained):
    other_policy_path = project.write(
        "other/routes.json", {"modes": {MODE if is_other_retained else "other": build_mode(minimum_quality=0.99)}}
    )
    project.commit()
    if not is_other_retained:
        other_policy_path.unlink()
    result = project.write_policy().write_spec().store_trials().run_check("--base", "HEAD")
    assert result.exit_code == 0
    assert "The base has no policy" in result.get_findings("warning", "no_base")[0]["message"]


def test_base_without_a_policy_is_an_initial_setup(project):
    project.commit()
    assert check_against_base(project.write_policy().write_spec().store_trials()).exit_code == 0


def test_moved_policy_is_compared_with_the_base(project):
    project.write_policy().write_spec().store_trials().commit()
    project.write_policy(minimum_quality=0.5)
    (project.path / "routes.json").rename(project.path / "moved.yaml")
    assert list_weakened_subjects(check_against_base(project, "--policy", "moved.yaml")) == ["key:minimum_quality"]


@pytest.mark.parametrize("ref", ["missing-branch", "0123456789" * 4, "--output=x"])
def test_unknown_base_ref_exits_with_a_remedy(project, ref):
    project.write_policy().write_spec().store_trials().commit()
    result = project.run_check(f"--base={ref}")
    assert result.exit_code == 2
    assert "git fetch" in result.stderr


def test_unreadable_base_policy_can_be_waived(project):
    project.write("routes.json", "{")
    project.commit()
    (finding,) = check_against_base(project.write_policy().write_spec().store_trials()).get_findings()
    assert finding["code"] == "base_unreadable"
    assert check_against_base(project.write_policy({"waivers": [parse_remedy_snippet(finding)]})).exit_code == 0


def test_base_loads_from_a_subdirectory_with_symlinks(project):
    project.commit()
    nested_project = UserProject(project.path / "services/desk")
    project.write("prompts/real.txt", "Be brief")
    project.write("services/desk/src/a.py", "")
    (nested_project.path / "prompts").symlink_to("../../prompts")
    nested_project.write_policy(watch="src/*.py").write_spec(prompt_file="../../prompts/real.txt").store_trials(age=91)
    project.commit()
    assert check_against_base(nested_project).get_codes("inherited") == ["stale_evidence"]


def build_results_csv(verdicts, day_offset=-1):
    lines = (f"c{i},{MODEL},{passed},{get_day(day_offset)}\n" for i, passed in enumerate(verdicts))
    return "case_id,model,passed,date\n" + "".join(lines)


@pytest.mark.parametrize(
    ("base_csv", "head_csv", "expected_codes"),
    [
        (build_results_csv([True] * 45 + [False] * 15), build_results_csv([True] * 45), ["evidence_removed"]),
        (build_results_csv([True] * 45 + [False] * 15), build_results_csv([True] * 60), ["evidence_removed"]),
        (build_results_csv([True] * 45), build_results_csv([True] * 45, day_offset=0), []),
        (build_results_csv([True] * 45 + [False] * 15, day_offset=-91), build_results_csv([True] * 60), []),
    ],
    ids=["deleted", "flipped", "a newer run", "expired"],
)
def test_failures_in_a_committed_results_file_cannot_be_removed(project, base_csv, head_csv, expected_codes):
    project.write_policy().write("results/a.csv", base_csv)
    project.commit()
    project.write("results/a.csv", head_csv)
    assert project.run_check("--base", "HEAD", "--import", "results/*.csv").get_codes() == expected_codes


def test_duplicate_tasks_with_different_gold_warn(project):
    project.write_policy()
    project.write_spec(tasks=[*build_tasks(30), {**build_tasks(1)[0], "id": "duplicate", "gold": {"queue": "bug"}}])
    warnings = project.run_check().get_findings("warning", "copied_cases")
    assert "The gold differs for t0 = duplicate" in warnings[0]["message"]


@pytest.mark.parametrize(
    ("policy", "spec", "expected_message"),
    [
        ({}, {"input_template": "{prompt}"}, "double braces"),
        ({}, {"input_template": "{{promt}}"}, "Did you mean 'prompt'?"),
        ({}, {"temperature": 0}, "under `params`"),
        ({"minimum_quality": 85}, {}, "write 0.85"),
    ],
)
def test_common_configuration_error_prints_one_line_with_its_fix(project, policy, spec, expected_message):
    (line,) = project.write_policy(**policy).write_spec(**spec).run_check().stderr.splitlines()
    assert expected_message in line
