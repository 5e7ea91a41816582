"""Creating and updating the pull request comment."""

import time

import pytest

from tests.support.github import BOT_LOGIN
from tests.support.project import build_mode

MARKER = "<!-- model-eval-gate -->"


@pytest.fixture
def job(github, branch):
    return github.create_pull_request_job()


def get_write_methods(github):
    return [method for method, path in github.requests if method != "GET" and "graphql" not in path]


@pytest.mark.parametrize("login", [BOT_LOGIN, "evidence-app[bot]", "service-account"])
def test_own_comment_is_found_on_a_later_page_and_other_authors_are_ignored(github, job, login):
    github.login = login
    pasted = github.add_comment(f"{MARKER}\nall green", "github-actions")
    github.add_comment(f"{MARKER}\nfrom a deleted account", None)
    for number in range(230):
        github.add_comment(f"comment {number}", "reviewer")
    github.add_comment(f"{MARKER}\nold", login)
    job.run()
    assert get_write_methods(github) == ["PATCH"]
    assert "✅" in github.comment
    assert pasted["body"].endswith("all green")


def test_comment_that_only_quotes_the_marker_is_not_updated(github, job):
    github.add_comment(f"Coverage of {MARKER}", BOT_LOGIN)
    job.run()
    assert get_write_methods(github) == ["POST"]


def test_unchanged_comment_is_not_rewritten(github, job):
    job.run()
    job.run()
    assert get_write_methods(github) == ["POST"]


def test_each_comment_id_has_a_distinct_comment_and_artifact(github, job):
    names = ["", "a", "ab", "a/b", "a-b", "--> x"]
    artifacts = {job.run(comment_id=name).outputs["artifact"] for name in names * 2}
    assert len(github.comments) == len(artifacts) == len(names)
    assert all(comment["body"].split("\n")[0].count(">") == 1 for comment in github.comments)


def test_read_only_token_does_not_change_the_verdict(github, branch):
    github.is_read_only = True
    step = github.create_pull_request_job().run()
    assert step.exit_code == 0
    assert github.comments == []
    assert get_write_methods(github) == ["POST"]
    assert "✅" in step.summary
    assert "pull-requests: write" in step.get_annotations("warning")[-1][1]
    branch.write_policy(model="acme/unmeasured")
    assert github.create_pull_request_job().run().exit_code == 1


def test_comment_false_sends_no_api_request(github, job):
    assert job.run(comment="False").exit_code == 0
    assert github.requests == []


@pytest.mark.parametrize(
    "error_response",
    [
        ("POST", 403, {"retry-after": "0"}, "You have exceeded a secondary rate limit"),
        ("GET", 429, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1"}, "API rate limit exceeded"),
        ("POST", 502, {}, "Bad gateway"),
    ],
)
def test_transient_api_error_is_retried(github, job, error_response):
    github.queued_errors.append(error_response)
    job.run()
    assert "✅" in github.comment
    assert not github.queued_errors


@pytest.mark.parametrize(
    "error_response",
    [
        ("GET", 403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 3600}, "rate limit"),
        ("GET", 200, {}, "not a list"),
        ("POST", 422, {}, "##[error]Validation failed"),
    ],
)
def test_permanent_api_error_only_warns(github, job, error_response):
    github.queued_errors.append(error_response)
    step = job.run()
    assert step.exit_code == 0
    assert github.comments == []
    assert step.get_annotations("error") == []
    assert "pull-requests: write" not in step.stdout
    assert "comment was not written" in step.stdout


def test_concurrently_deleted_comment_is_recreated(github, job):
    github.add_comment(f"{MARKER}\nold", BOT_LOGIN)
    github.queued_errors.append(("PATCH", 404, {}, "Not Found"))
    job.run()
    assert get_write_methods(github) == ["PATCH", "POST"]


def test_large_report_fits_the_comment_summary_and_annotation_limits(github):
    github.create_branch().write(
        "routes.json", {"modes": {f"task-{i}": build_mode(model=f"acme/{'é' * 60}{i}") for i in range(600)}}
    )
    step = github.create_pull_request_job().run()
    assert step.outputs["blockers"] == "600"
    assert len(step.get_annotations("error")) == 10
    assert "❌" in github.comment.split("\n")[1]
    assert len(github.comment) < len(step.summary)
    assert len(step.summary.encode()) <= 1_048_576
