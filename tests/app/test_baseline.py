import json

import pytest

from tests.support.project import CORRECT, build_spec, build_tasks, get_day

YAML_TEMPLATE = """\
# Tickets, résumés and 📦
mode: triage   # the name
{baseline}graders: [{{kind: jsonSubset}}]
tasks:
  - {{id: 007, vars: {{prompt: 'ticket'}}, gold: {{queue: billing}}}}
"""
EXPECTED_BASELINE = {"meanScore": 1.0, "passHatK": 1.0, "model": "acme/small"}


def update_baseline(project, name, content):
    path = project.write_policy(minimum_quality=0.2).write(f"eval/regression/{name}", content)
    result = project.store_trials().run_gate("run", "--update-baseline")
    assert result.exit_code == 0, result.stderr
    return path.read_bytes()


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize(
    "existing", [{}, {"baseline": None}, {"baseline": {}}, {"baseline": {"meanScore": 0.5, "_why": 1}}]
)
def test_json_layout_is_preserved(project, indent, existing):
    original = build_spec(1, **existing)
    updated = update_baseline(project, "triage.json", json.dumps(original, indent=indent)).decode()
    baseline = (existing.get("baseline") or {}) | EXPECTED_BASELINE | {"verified_date": get_day()}
    assert json.loads(updated) == original | {"baseline": baseline}
    if indent:
        removed_lines = set(json.dumps(original, indent=indent).splitlines()) - set(updated.splitlines())
        assert all("baseline" in line or "meanScore" in line for line in removed_lines)


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_yaml_comments_and_encoding_are_preserved(project, newline, encoding):
    def encode_spec(baseline):
        return YAML_TEMPLATE.format(baseline=baseline).replace("\n", newline).encode(encoding)

    updated = update_baseline(
        project, "triage.yaml", encode_spec("baseline:\n  meanScore: 0.5  # from May\n  model: acme/old\n")
    )
    added_lines = f'  passHatK: 1.0\n  verified_date: "{get_day()}"\n'
    assert updated == encode_spec(f'baseline:\n{added_lines}  meanScore: 1.0  # from May\n  model: "acme/small"\n')


@pytest.mark.parametrize("existing", ["", "baseline:\n"])
def test_new_yaml_baseline_adds_one_line(project, existing):
    original = YAML_TEMPLATE.format(baseline=existing)
    updated = update_baseline(project, "triage.yml", original).decode()
    assert set(updated.splitlines()) - set(original.splitlines()) == {
        f"baseline: {json.dumps(EXPECTED_BASELINE | {'verified_date': get_day()})}"
    }


def test_spec_of_failing_mode_is_unchanged(project):
    project.write_policy().write_spec().store_trials(wrong=["t1", "t2"])
    original = (path := project.path / "eval/regression/triage.json").read_bytes()
    assert project.run_gate("run", "--update-baseline").exit_code == 1
    assert path.read_bytes() == original


@pytest.mark.parametrize("existing", [{}, {"model": "acme/old"}])
def test_baseline_model_is_unchanged_if_a_recording_has_no_model(project, existing):
    updated = update_baseline(
        project, "triage.json", build_spec(baseline=existing, tasks=[build_tasks(1)[0] | {"output": CORRECT}])
    )
    assert json.loads(updated)["baseline"].get("model") == existing.get("model")


def test_update_preserves_permissions_and_ignores_symlink_at_temporary_path(project, tmp_path_factory):
    symlink_target = tmp_path_factory.mktemp("outside") / "notes.txt"
    symlink_target.write_text("original")
    path = project.write_policy().write_spec().store_trials().path / "eval/regression/triage.json"
    path.chmod(0o640)
    path.with_name(".triage.json.tmp").symlink_to(symlink_target)
    assert project.run_gate("run", "--update-baseline").exit_code == 0
    assert symlink_target.read_text() == "original"
    assert not path.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert json.loads(path.read_text())["baseline"]["meanScore"] == 1
