"""The `history` input, on files that the real tools wrote."""

import pytest

from tests.samples.truth import AS_OF, NAMELESS, NO_RESULTS, SAMPLES, TRUTH, assert_true_counts
from tests.support.github import FakeGitHub
from tests.support.project import build_mode, run_gate

ALL_PASS = (SAMPLES / "ori/04-bakeoff-all-pass/run1.json").read_bytes()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One job for all the samples, whose mode has no spec and no trials."""
    github = FakeGitHub(tmp_path_factory.mktemp("github"))
    github.create_branch().write_policy(model="acme/good", verified_date=AS_OF)
    yield github.create_pull_request_job()
    github.close()


def run_with_sample(job, name, **inputs):
    job.workspace.write(name, (SAMPLES / name).read_bytes())
    return job.run("--as-of", AS_OF, history=name, **inputs)


@pytest.mark.parametrize("name", TRUTH)
def test_sample_import_gives_the_expected_counts(job, name):
    step = run_with_sample(job, name)
    assert_true_counts(step.json["modes"][0]["models"], name)
    assert step.exit_code == 1


@pytest.mark.parametrize("name", NAMELESS)
def test_results_without_model_block_until_the_model_input_is_set(job, name):
    assert "import_partial" in run_with_sample(job, name).get_codes()
    assert run_with_sample(job, name, model="acme/good").get_row("acme/good")["passed"] == NAMELESS[name]


@pytest.mark.parametrize("name", NO_RESULTS)
def test_file_without_results_is_rejected_with_its_name(job, name):
    step = run_with_sample(job, name)
    assert step.exit_code == 2
    assert name in job.github.comment


@pytest.mark.parametrize("history", ["a b/*.json\n\n c.eval \r\n", "a*/one.json, c.eval", "**/one.json c.eval"])
def test_history_accepts_multiple_files_and_globs(github, history):
    job = github.create_job("schedule", sha=github.origin.write_policy().commit())
    job.workspace.write("a b/one.json", ALL_PASS)
    job.workspace.write("c.eval", (SAMPLES / "peers/inspect-gpt-4o.eval").read_bytes())
    step = job.run("--as-of", AS_OF, history=history)
    assert step.get_row("acme/good")["trials"] == 3
    assert step.get_row("openai-api/mock/gpt-4o")["trials"] == 36


def test_mode_input_assigns_imports_and_other_modes_are_still_checked(github):
    github.origin.write("routes.json", {"modes": {"search": build_mode(), "summary": build_mode()}})
    job = github.create_job("schedule")
    job.workspace.write("results.eval", (SAMPLES / "peers/inspect-gpt-4o.eval").read_bytes())
    assert job.run("--as-of", AS_OF, history="results.eval").exit_code == 2
    step = job.run("--as-of", AS_OF, history="results.eval", mode="summary")
    trial_counts = {mode["mode"]: sum(row["trials"] for row in mode["models"]) for mode in step.json["modes"]}
    assert trial_counts == {"search": 0, "summary": 36}
    assert "search" in {finding["mode"] for finding in step.get_findings()}


def test_imported_results_approve_only_after_commit(github):
    branch = github.create_branch().write_policy(model="acme/good", minimum_quality=0.4, verified_date=AS_OF)
    job = github.create_pull_request_job()
    job.workspace.write("results.json", (SAMPLES / "ori/01-single-all-pass/run1.json").read_bytes())
    step = job.run("--as-of", AS_OF, history="results.json")
    assert step.get_codes() == ["evidence_uncommitted"]
    assert not job.workspace.list_trial_files()

    assert run_gate("db", "copy", step.new_trials, "eval/trials", "-C", branch.path).exit_code == 0
    next_job = github.create_pull_request_job()
    next_job.workspace.write("results.json", (job.workspace.path / "results.json").read_bytes())
    step = next_job.run("--as-of", AS_OF, history="results.json")
    assert step.exit_code == 0
    assert step.get_row("acme/good")["trials"] == 4
    assert list(step.new_trials.iterdir()) == []


@pytest.mark.parametrize(("policy", "exit_code"), [({}, 0), ({"watch": "agent.py"}, 1), ({"prompt_version": "v2"}, 1)])
def test_committed_results_file_needs_stored_trials_with_watch_or_prompt_version(github, policy, exit_code):
    branch = github.create_branch().write_policy(model="acme/good", minimum_quality=0.4, verified_date=AS_OF, **policy)
    branch.write("agent.py", "")
    branch.write("results.json", (SAMPLES / "ori/01-single-all-pass/run1.json").read_bytes())
    step = github.create_pull_request_job().run("--as-of", AS_OF, history="results.json")
    assert step.exit_code == exit_code
    assert step.get_codes() == ["evidence_uncommitted"] * exit_code


def test_unreadable_commit_is_an_input_error(project):
    project.write_policy().write_spec().store_trials(trials="eval/trials.db").commit()
    blob = project.run_git("rev-parse", "HEAD:eval/trials.db")
    (project.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    result = project.store_trials(trials="eval/trials.db").run_check("--trials", "eval/trials.db")
    assert result.exit_code == 2
    assert "could not determine which evidence is committed" in result.stderr


@pytest.mark.parametrize("other_path", [".one.json two.txt", "one.json two.txt/nested"])
def test_history_line_is_split_if_it_matches_only_a_file_that_an_import_skips(github, other_path):
    job = github.create_job("schedule", sha=github.origin.write_policy().commit())
    for path in ("one.json", "two.txt", other_path):
        job.workspace.write(path, ALL_PASS)
    assert job.run("--as-of", AS_OF, history="*one.json two.txt").get_row("acme/good")["trials"] == 3
