"""The comment, the text and the JSON report of representative projects. `--snapshot-update` rewrites the snapshots."""

import re
from datetime import date

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from gate.core.trial import get_today
from tests.report.scenarios import create_classifier, create_judged_mode, store_failed_audit
from tests.support.evidence import FIELD_GRADER, GUARDED_SPEC, SWAP, build_ids, call_wipe_on, store_imported
from tests.support.project import CORRECT, MODE, MODEL, ROOT, WRONG, build_mode, build_tasks, get_day

CHECK = ("check",)
CHECK_AGAINST_BASE = ("check", "--base", "HEAD")


def set_up_passing(project):
    project.write_policy(monthly_calls=100_000).write_spec(40).store_trials(wrong=["t0"], cost_usd=0.0004)
    return CHECK


def set_up_unmeasured(project):
    project.write_policy(purpose="TODO").write_spec()
    return CHECK


def set_up_below_floor(project):
    project.write_policy().write_spec().store_trials(wrong=build_ids(6))
    return CHECK


def set_up_inconsistent(project):
    project.write_policy().write_spec(consistency_floor=0.8).store_trials(
        answer=lambda task, repeat: WRONG if task in build_ids(9) and repeat == 0 else CORRECT
    )
    return CHECK


def set_up_stale_prompt(project):
    project.write_policy().write_spec().store_trials().write_spec(system="Be brief.")
    return CHECK


def set_up_cheaper_challenger(project):
    project.write_policy(challengers=["acme/tiny", "acme/bad"], prefer="cost", monthly_calls=50_000).write_spec(40)
    project.store_trials(cost_usd=0.002, age=80).store_trials("acme/tiny", cost_usd=0.0001).store_trials(
        "acme/bad", wrong=build_ids(20)
    )
    return CHECK


def set_up_forbidden_tool(project):
    project.write_policy(max_cost_usd=0.001).write_spec(**GUARDED_SPEC).store_trials(
        answer=call_wipe_on("t3"), cost_usd=0.002
    )
    return CHECK


def set_up_undecided(project):
    project.write_policy(alternates=["acme/slow"]).write_spec(
        graders=[FIELD_GRADER, {"kind": "llmJudge", "model": "j", "rubric": "Ok"}]
    )
    project.store_trials().store_trials("acme/slow", answer=lambda task, repeat: {"fault": "timeout"})
    return CHECK


def set_up_weakened(project):
    project.write_policy().write_spec(40).store_trials(wrong=["t0"]).commit()
    project.write_policy(minimum_quality=0.7).write_spec(tasks=build_tasks(40, start=1), k=2)
    return CHECK_AGAINST_BASE


def set_up_regressing_swap(project):
    project.write_policy(minimum_quality=0.6).write_spec(40).store_trials(cost_usd=0.002).commit()
    project.write_policy(minimum_quality=0.6, **SWAP, max_regression=0.05)
    project.store_trials("new", wrong=build_ids(6), cost_usd=0.001, routed=True, provider="deepinfra")
    return CHECK_AGAINST_BASE


def set_up_waived_and_inherited(project):
    waiver = {"mode": "summary", "code": "no_evidence", "reason": "Measured next week", "expires": get_day(7)}
    project.write("routes.json", {"modes": {MODE: build_mode(), "summary": build_mode()}, "waivers": [waiver]})
    project.write_spec().write_spec(mode="summary").store_trials(age=100).commit()
    return CHECK_AGAINST_BASE


def set_up_many_unmeasured_modes(project):
    names = ["extract", "summary", "translate"]
    project.write("routes.json", {"modes": {name: build_mode() for name in names}})
    for name in names:
        project.write_spec(5, mode=name)
    return CHECK


def set_up_vetoed_by_import(project):
    store_imported(project.write_policy().write_spec().store_trials(), "P" * 10 + "F" * 20)
    store_imported(project, "P" * 40, "acme/other")
    return CHECK


def set_up_ori_import(project):
    history = ROOT / "tests/samples/ori/03-bakeoff-mixed/history.jsonl"
    project.write("history.jsonl", history.read_bytes())
    return "import", "history.jsonl", "--mode", MODE, "--as-of", "2027-01-04"


def set_up_recorded_agent(project):
    recorded = [task | {"output": CORRECT, "trajectory": ["lookup"], "model": MODEL} for task in build_tasks(30)]
    project.write_policy().write_spec(
        tasks=recorded, k=1, graders=[FIELD_GRADER, {"kind": "toolCalled", "tools": ["lookup"]}]
    )
    return CHECK


def set_up_slices(project):
    slices = [{"group_by": "gold.label", "values": ["fraud"], "minimum_quality": 0.7}]
    precision = [{"field": "label", "class": "fraud", "minimum": 0.6}]
    create_classifier(project, wrong=[*range(6), 30, *range(290, 300)], slices=slices, precision=precision)
    return CHECK


def set_up_calibrated_judge(project):
    create_judged_mode(project, wrong_count=16, missed_count=15, detected_count=35)
    return CHECK


def set_up_failed_audit(project):
    store_failed_audit(project)
    return CHECK


SCENARIOS = {name.removeprefix("set_up_"): value for name, value in globals().items() if name.startswith("set_up_")}


class TextSnapshot(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


def normalize_output(output, project):
    """Replace the values that differ between test runs: the commit hash, and dates relative to today."""
    if (project.path / ".git").exists():
        output = re.sub(project.run_git("rev-parse", "HEAD")[:7] + "[0-9a-f]*", "COMMIT", output)
    return re.sub(r"\d{4}-\d\d-\d\d", lambda match: f"DAY{(date.fromisoformat(match[0]) - get_today()).days:+}", output)


@pytest.mark.parametrize("output_format", ["markdown", "text", "json"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_report(project, snapshot, name, output_format):
    arguments = SCENARIOS[name](project)
    output = project.run_gate(*arguments, "--format", output_format).stdout
    assert output
    normalized = output if "--as-of" in arguments else normalize_output(output, project)
    assert normalized == snapshot(extension_class=TextSnapshot)
