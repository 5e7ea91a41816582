"""Test the findings for evidence that is not committed."""

import pytest

from gate.app.check import CheckOptions, run_check
from gate.workspace import Workspace
from tests.support.evidence import SWAP, build_ids
from tests.support.project import CORRECT, WRONG


def list_uncommitted_levels(project, base=None):
    """Return the levels of the `evidence_uncommitted` findings with `require_committed`, as the action sets it."""
    with Workspace(project.path) as workspace:
        report = run_check(workspace, CheckOptions(base=base, require_committed=True)).report
    return [finding.level for finding in report.findings if finding.code == "evidence_uncommitted"]


def test_uncommitted_evidence_warns(project):
    project.write_policy().write_spec().commit()
    assert "evidence_uncommitted" in project.store_trials().run_check().get_codes("warning")
    project.commit()
    assert "evidence_uncommitted" not in project.run_check().get_codes("warning")


@pytest.mark.parametrize(
    ("committed_trial_count", "failure_count", "expected_level"),
    [(1, 0, "blocker"), (3, 0, "warning"), (1, 30, "warning"), (3, 30, "warning")],
)
def test_uncommitted_evidence_blocks_only_if_approval_depends_on_it(
    project, committed_trial_count, failure_count, expected_level
):
    project.write_policy().write_spec().store_trials(k=committed_trial_count).commit()
    assert list_uncommitted_levels(project.store_trials(wrong=build_ids(failure_count))) == [expected_level]


def test_committed_evidence_must_pass_the_regression_check(project):
    project.write_policy(minimum_quality=0.5).write_spec(100).store_trials().commit()
    project.write_policy(minimum_quality=0.5, **SWAP).store_trials("new", wrong=build_ids(11), age=1).commit()
    assert list_uncommitted_levels(project.store_trials("new"), "HEAD~") == ["blocker"]


def test_committed_evidence_must_meet_the_selection_bound(project):
    project.write_policy().write_spec(30).commit()
    one_failure = {"answer": lambda *key: WRONG if key == ("t0", 0) else CORRECT}
    project.write_policy(**SWAP).store_trials("new", **one_failure, age=1).store_trials("failing", wrong=build_ids(30))
    project.commit()
    assert list_uncommitted_levels(project.store_trials("new", k=30), "HEAD~") == ["blocker"]
