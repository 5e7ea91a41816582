"""Finding and fetching the base commit, for each kind of checkout that workflows make."""

import os
import shutil

import pytest

from tests.runner.test_inputs import build_png, write_scans
from tests.support.github import TOKEN

NULL_SHA = "0" * 40


def advance_main(origin, commit_count=1):
    """Commit trials to main that the branch lacks, and return main's tip."""
    origin.commit()
    origin.run_git("checkout", "-q", "main")
    origin.store_trials()
    tips = [origin.commit(f"later {number}") for number in range(commit_count)]
    origin.run_git("checkout", "-q", "change")
    return tips[-1]


@pytest.mark.parametrize(
    "checkout",
    [{}, {"persist_credentials": True}, {"depth": 2}, {"depth": 0}, {"is_blobless": True}, {"checkout": "head"}],
    ids=str,
)
def test_lowered_floor_is_blocked(github, branch, checkout):
    branch.write_policy(minimum_quality=0.5)
    step = github.create_pull_request_job(**checkout).run()
    assert step.exit_code == 1
    assert step.get_codes() == ["gate_weakened"]
    assert step.json["base"] == branch.run_git("rev-parse", "main")


def test_base_is_test_merge_parent_when_event_base_is_stale(github, branch):
    stale_base = branch.run_git("rev-parse", "main")
    tip = advance_main(branch)
    job = github.create_pull_request_job()
    job.payload["pull_request"]["base"]["sha"] = stale_base
    assert job.run().json["base"] == tip


def test_branch_checkout_uses_fork_point_as_base(github, branch):
    fork_point = branch.run_git("rev-parse", "main")
    advance_main(branch, commit_count=52)
    step = github.create_pull_request_job(checkout="head").run()
    assert step.exit_code == 0
    assert step.json["base"] == fork_point


def test_merge_commit_on_branch_is_not_treated_as_test_merge(github, branch):
    branch.write_policy(minimum_quality=0.5)
    advance_main(branch)
    branch.run_git("merge", "-q", "main")
    head = branch.run_git("rev-parse", "HEAD")
    pull = {"number": 7, "base": {"sha": branch.run_git("rev-parse", "main")}, "head": {"sha": head}}
    assert github.create_job("pull_request", {"pull_request": pull}, head).run().get_codes() == ["gate_weakened"]


def test_base_is_found_after_an_earlier_step_commits(github, branch):
    branch.write_policy(minimum_quality=0.5)
    job = github.create_pull_request_job()
    job.workspace.commit("Format the code")
    assert job.run().get_codes() == ["gate_weakened"]


def test_base_without_policy_passes(github):
    github.create_branch().write_policy().write_spec().store_trials()
    assert github.create_pull_request_job().run().exit_code == 0


@pytest.mark.parametrize("event", ["pull_request_target", "pull_request"])
def test_checkout_without_pull_request_head_is_rejected(github, branch, event):
    branch.write_policy(model="acme/unmeasured")
    step = github.create_pull_request_job(event=event, checkout="base").run()
    assert step.exit_code == 2
    assert step.outputs["verdict"] == "blocked"
    assert "does not contain the pull request" in github.comment


@pytest.mark.parametrize("checkout", ["head", "merge"])
def test_pull_request_target_checks_the_checked_out_change(github, branch, checkout):
    branch.write_policy(minimum_quality=0.5)
    assert github.create_pull_request_job(event="pull_request_target", checkout=checkout).run().get_codes() == [
        "gate_weakened"
    ]


def test_merge_group_uses_its_parent_as_base_and_posts_no_comment(github, branch):
    branch.write_policy(minimum_quality=0.5)
    step = github.create_job("merge_group", {"merge_group": {"base_sha": branch.run_git("rev-parse", "main")}}).run()
    assert step.get_codes() == ["gate_weakened"]
    assert github.requests == []
    assert "gate_weakened" in step.summary


def test_push_uses_previous_tip_as_base(github, branch):
    branch.write_policy(minimum_quality=0.5).commit()
    job = github.create_job("push", {"before": branch.run_git("rev-parse", "main"), "ref": "refs/heads/change"})
    assert job.run().get_codes() == ["gate_weakened"]


def test_new_branch_push_uses_fork_point_as_base(github, branch):
    branch.write_policy(minimum_quality=0.5)
    advance_main(branch)
    job = github.create_job("push", {"before": NULL_SHA, "ref": "refs/heads/change"})
    assert job.run().get_codes() == ["gate_weakened"]


@pytest.mark.parametrize(
    ("event", "payload"),
    [
        ("schedule", {}),
        ("workflow_dispatch", {"ref": "refs/heads/main"}),
        ("push", {"before": NULL_SHA, "ref": "refs/heads/main"}),
        ("push", {"before": NULL_SHA, "ref": "refs/tags/v1"}),
    ],
)
def test_event_without_base_warns(github, branch, event, payload):
    step = github.create_job(event, payload).run()
    assert step.exit_code == 0
    assert step.get_codes("warning") == ["majority_baseline", "no_base"]


def test_fetch_falls_back_to_persisted_credentials(github, branch):
    assert (
        github.create_pull_request_job(persist_credentials=True)
        .run(github_token="ghs_for_another_repository")
        .exit_code
        == 0
    )


def test_ssh_remote_is_fetched_over_http_with_the_token(github, branch):
    job = github.create_pull_request_job()
    job.workspace.run_git("remote", "set-url", "origin", "git@127.0.0.1:acme/shop")
    assert job.run().exit_code == 0


def test_fetch_persists_no_token_and_keeps_a_full_clone_unshallow(github, branch):
    job = github.create_job("push", {"ref": "refs/heads/change"}, depth=0)
    job.payload["before"] = advance_main(branch)
    assert job.run().json["base"] == job.payload["before"]
    assert job.workspace.run_git("rev-parse", "--is-shallow-repository") == "false"
    config = (job.workspace.path / ".git/config").read_text()
    assert TOKEN not in config
    assert "extraheader" not in config


@pytest.mark.parametrize("advisory", [False, True])
def test_unfetchable_base_is_an_input_error_with_a_fix(github, branch, advisory):
    job = github.create_pull_request_job()
    job.workspace.run_git("remote", "set-url", "origin", f"{github.url}/acme/gone")
    step = job.run(advisory=advisory)
    assert step.exit_code == 2
    assert step.outputs["verdict"] == "blocked"
    assert "fetch-depth: 0" in github.comment
    assert "fetch-depth: 0" in step.get_annotations("error")[0][1]


def test_workspace_without_git_repository_is_an_input_error(github, branch):
    job = github.create_pull_request_job()
    shutil.rmtree(job.workspace.path / ".git")
    assert job.run().exit_code == 2
    assert "actions/checkout" in github.comment


@pytest.mark.parametrize(
    ("event", "payload"),
    [
        ("pull_request", {}),
        ("pull_request", {"pull_request": []}),
        ("pull_request", {"pull_request": {"number": 7}}),
        ("merge_group", {"merge_group": {"base_sha": "--all"}}),
        ("push", {}),
    ],
)
def test_event_without_valid_base_is_an_input_error(github, branch, event, payload):
    assert github.create_job(event, payload).run().exit_code == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="chown requires root")
def test_workspace_of_another_user_keeps_its_owner(github, branch):
    branch.write_policy(minimum_quality=0.5)
    job = github.create_pull_request_job()
    job.chown_workspace(1001)
    assert job.run().get_codes() == ["gate_weakened"]
    assert {path.lstat().st_uid for path in job.workspace.path.rglob("*")} == {1001}


SPARSE_PATTERNS = ("/routes.json", "/eval/", "/src/")


@pytest.mark.parametrize("persist_credentials", [False, True])
@pytest.mark.parametrize(("depth", "expected_fetch_count"), [(1, 2), (2, 1), (0, 1)])
def test_sparse_checkout_reads_the_base_in_few_fetches(github, depth, expected_fetch_count, persist_credentials):
    origin = github.origin
    for index in range(10):
        origin.write(f"src/module{index}.py", f"x = {index}\n")
    origin.write("assets/video", "old")
    origin.write_policy(watch="src").write_spec().store_trials().store_trials()
    github.create_branch()
    for index in range(10):
        origin.write(f"src/module{index}.py", f"y = {index}\n")
    origin.write("assets/video", "new")
    origin.list_trial_files()[0].unlink()
    origin.write_policy(watch="src", minimum_quality=0.5).store_trials()
    job = github.create_pull_request_job(
        depth=depth, sparse_patterns=SPARSE_PATTERNS, persist_credentials=persist_credentials
    )
    github.fetch_count = 0
    assert job.run().get_codes() == ["evidence_removed", "gate_weakened"]
    assert github.fetch_count == expected_fetch_count
    missing_objects = job.workspace.run_git("rev-list", "--objects", "--missing=print", "--quiet", "--all")
    assert origin.run_git("rev-parse", "change:assets/video") in missing_objects
    assert TOKEN not in (job.workspace.path / ".git/config").read_text()


def test_sparse_checkout_reads_the_attachments_of_the_base(github):
    write_scans(github.origin, 10).store_trials(wrong={"t1"})
    github.create_branch().write("eval/regression/scan1.png", build_png(99))
    github.origin.store_trials(only={"t1"})
    [finding] = github.create_pull_request_job(sparse_patterns=SPARSE_PATTERNS).run().get_findings()
    assert "its input was rewritten" in finding["message"]


def test_sparse_checkout_reads_a_base_file_outside_the_checkout(github):
    github.origin.write("prompts/old.txt", "Be brief")
    github.origin.write(".gitignore", "*.log\n")
    github.origin.write_policy().write_spec(prompt_file="../../prompts/old.txt").store_trials()
    github.create_branch().write_spec(system="Be short").store_trials()
    step = github.create_pull_request_job(depth=2, sparse_patterns=SPARSE_PATTERNS).run()
    assert step.exit_code == 0
    assert step.json["modes"][0]["change"] is not None


def test_sparse_checkout_falls_back_to_persisted_credentials(github, branch):
    branch.write_policy(minimum_quality=0.5)
    job = github.create_pull_request_job(depth=2, sparse_patterns=SPARSE_PATTERNS, persist_credentials=True)
    assert job.run(github_token="ghs_for_another_repository").get_codes() == ["gate_weakened"]


def test_sparse_checkout_without_credentials_is_an_input_error_with_a_fix(github, branch):
    branch.write_policy(minimum_quality=0.5)
    job = github.create_pull_request_job(depth=2, sparse_patterns=SPARSE_PATTERNS)
    step = job.run(github_token="ghs_for_another_repository")
    assert step.exit_code == 2
    assert "contents: read" in step.summary
