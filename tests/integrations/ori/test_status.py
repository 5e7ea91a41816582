from tests.samples.truth import SAMPLES

HISTORY = ".ori/eval/history.jsonl"
COMPONENTS = ("ori", "bun", "key", "history")


def run_status(project, *arguments, **env):
    result = project.run_gate("ori", "status", *arguments, env={"PATH": str(project.path / "bin"), **env})
    assert result.exit_code == 0
    return result


def test_missing_components_are_reported(project):
    assert not any(run_status(project, "--format", "json").json[name]["found"] for name in COMPONENTS)
    assert "require neither Ori nor Bun" in run_status(project).stdout


def test_installed_components_are_reported_without_key_value(project):
    for name in ("ori", "bun"):
        project.write(f"bin/{name}", "#!/bin/sh\n").chmod(0o755)
    project.write(HISTORY, (SAMPLES / "ori/01-single-all-pass/history.jsonl").read_text() + "{")
    result = run_status(project, "--format", "json", OPENROUTER_API_KEY="sk-or-private")
    assert all(result.json[name]["found"] for name in COMPONENTS)
    assert "3 invocations of 1 model, and 1 unreadable line" in result.stdout
    assert "private" not in result.stdout


def test_invalid_policy_and_history_exit_0(project):
    project.write("routes.json", "{")
    project.write(HISTORY, "")
    assert "the file is empty" in run_status(project).stdout
