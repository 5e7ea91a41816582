"""Attachments in git and in `gate label`."""

import pytest

from tests.app.test_uncommitted import apply_remedy, find_uncommitted
from tests.runner.test_inputs import HISTORY, build_image_part, build_png, encode_base64, write_scans, write_task
from tests.support.project import MODE


@pytest.mark.parametrize("is_ignored", [False, True])
def test_evidence_of_an_uncommitted_attachment_is_uncommitted(project, is_ignored):
    project.write(".gitignore", "scan1.png" if is_ignored else "")
    write_scans(project).commit()
    project.write("eval/regression/scan1.png", build_png(9))
    project.store_trials().run_git("add", "eval/trials")
    project.run_git("commit", "-m", "trials")
    [finding] = find_uncommitted(project)
    assert finding["message"].startswith("The mode passes only because")
    assert "eval/regression/scan1.png" in finding["message"]
    apply_remedy(project, finding)
    assert find_uncommitted(project) == []


def test_label_shows_turns_and_paths_without_base64(project):
    project.write("eval/regression/a.png", build_png())
    turn = {"role": "user", "content": [build_image_part(build_png(1))]}
    task = {"history": HISTORY, "input": "This?", "attachments": "a.png"}
    write_task(project, task, messages=[turn], graders=[{"kind": "human"}], labels="labels.jsonl").store_trials()
    output = project.run_gate("label", MODE, input="q\n").stdout
    assert "assistant: Noted." in output
    assert "[attachment: eval/regression/a.png]" in output
    assert "[image: image/png, " in output
    assert encode_base64(build_png(1))[:20] not in output
