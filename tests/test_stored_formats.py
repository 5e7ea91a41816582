"""Data stored by each released format version loads completely. Add a directory per version; never regenerate one."""

import json
import shutil
from datetime import date

import pytest

from gate import InputError, Router
from tests.support.project import MODE, MODEL, ROOT, UserProject

CREATION_DATE = "2027-01-04"


@pytest.fixture(params=sorted(path.name for path in (ROOT / "tests/stored").iterdir()))
def stored_project(request, tmp_path):
    return UserProject(shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "copy"))


@pytest.mark.parametrize("trials", ["eval/trials", "trials.db"])
def test_stored_trials_remain_current(stored_project, trials):
    """The spec has a system message and tools, which its stored scores did not see, so only the judge runs again."""
    flags = "--as-of", CREATION_DATE, "--trials", trials
    assert stored_project.run_check(*flags).get_codes() == ["grader_failure"]
    [estimate] = stored_project.run_gate("run", "--dry-run", "--format", "json", *flags).json["models"]
    assert estimate["trials"] == 0
    assert estimate["calls"] == 4
    spec = json.loads((spec_path := stored_project.path / "eval/regression/triage.json").read_text())
    spec_path.write_text(json.dumps(spec | {"graders": spec["graders"][:2]}))
    result = stored_project.run_check(*flags)
    assert result.exit_code == 0
    assert result.get_row(source="spec")["passed"] == 4
    assert result.get_row(source="rows")["trials"] == 2


def test_stored_lock_file_routes(stored_project):
    router = Router.load(stored_project.path / "routes.lock.json", as_of=date.fromisoformat(CREATION_DATE))
    decision = router.route(MODE)
    assert decision.request_fields() == {"model": MODEL, "provider": {"only": ["deepinfra"]}}
    if json.loads((stored_project.path / "routes.lock.json").read_text())["version"] == 1:
        with pytest.raises(InputError, match="gate export"):
            decision.openai_arguments()
