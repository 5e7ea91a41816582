"""Shared settings and helpers for the tests of scoring and checks."""

import json
import re
import uuid
from datetime import timedelta

from gate.core.trial import ToolCall, Trial, get_timestamp, get_today
from gate.workspace import Workspace
from tests.support.project import CORRECT, MODE, MODEL, get_day

FIELD_GRADER = {"kind": "fieldAgreement", "fields": ["queue"]}
GUARDED_SPEC = {"graders": [FIELD_GRADER, {"kind": "toolNotCalled", "tools": ["wipe"]}], "tools": [{"name": "wipe"}]}
SWAP = {"model": "new", "replaced": [{"model": MODEL, "date": get_day(), "reason": "cheaper"}]}

_VERDICTS = {"P": "pass", "F": "fail", "U": "undecided", "?": "unsettled"}


def build_ids(count):
    return [f"t{index}" for index in range(count)]


def call_wipe_on(case_id):
    """Return an `answer` callback for `store_trials` that calls `wipe` in the first trial of `case_id`."""
    return lambda task_id, repeat: {
        "output": CORRECT,
        "trajectory": (ToolCall("wipe"),) if (task_id, repeat) == (case_id, 0) else (),
    }


def check_against_base(project, *flags, base="HEAD"):
    return project.run_check("--base", base, *flags)


def list_weakened_subjects(result):
    return [finding["subject"] for finding in result.get_findings(code="gate_weakened")]


def parse_remedy_snippet(finding):
    """Return the JSON object that the remedy of `finding` tells the user to paste."""
    return json.loads(re.search("`({.*})`", finding["remedy"])[1])


def append_trials(project, trials):
    with Workspace(project.path) as workspace:
        workspace.store.append(MODE, trials)
    return project


def store_imported(project, verdicts, model=MODEL, *, source="tool:suite", has_case_ids=True, age=0, **fields):
    """Store one imported invocation, dated `age` days ago.

    `verdicts` has one character per case: P (pass), F (fail), U (undecided) or ? (unsettled).
    """
    invocation_id = uuid.uuid4().hex
    shared_fields = {
        "model": model,
        "source": source,
        "at": get_timestamp(get_today() - timedelta(age)),
        "invocation": invocation_id,
        **fields,
    }
    trials = [
        Trial(
            id=f"{invocation_id}-{index}",
            case=f"t{index}" if has_case_ids else None,
            verdict=_VERDICTS[symbol],
            **shared_fields,
        )
        for index, symbol in enumerate(verdicts)
    ]
    return append_trials(project, trials)
