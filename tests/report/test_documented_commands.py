import re
import shlex
import shutil

import pytest

from tests.support.project import ROOT, run_gate


def extract_commands(doc_name):
    commands = re.findall(r"(?m)^\$ gate ([^>\n]+)", (ROOT / "docs" / doc_name).read_text(encoding="utf-8"))
    assert commands
    return map(shlex.split, commands)


@pytest.mark.parametrize("arguments", list(extract_commands("reports.md")), ids=" ".join)
def test_commands_in_reports_doc_succeed(monkeypatch, arguments):
    monkeypatch.chdir(ROOT)
    result = run_gate(*arguments, "--as-of", "2027-06-01")
    assert result.exit_code == 0
    assert result.stderr == ""


def test_commands_in_init_doc_succeed(monkeypatch, project):
    for name in ("app.py", "eval/tickets.csv"):
        shutil.copy(ROOT / "examples/ticket-routing" / name, project.path)
    monkeypatch.chdir(project.path)
    assert {run_gate(*arguments).exit_code for arguments in extract_commands("init.md")} == {0}
    assert project.run_check().get_codes() == ["mode_incomplete", "no_evidence"]
