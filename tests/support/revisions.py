"""A provider script whose answers depend on the system prompt, for the tests of prompt revisions."""

import re

from tests.support.project import CORRECT, WRONG
from tests.support.provider import build_completion
from tests.support.runs import parse_case_number

JUDGE = {"kind": "llmJudge", "model": "judge", "rubric": "Is it right?"}


def build_system(*failing_numbers, name="Route."):
    """Return a system prompt under which `answer_by_system` fails the cases with `failing_numbers`."""
    return f"{name} Fail: {' '.join(map(str, failing_numbers))}"


def answer_by_system(request):
    if request.model == "judge":
        is_wrong = "other" in request.prompt
        return build_completion(f'{{"score": {int(not is_wrong)}, "reason": "{"wrong queue" if is_wrong else "ok"}"}}')
    failing_numbers = re.findall(r"\d+", request.messages[0]["content"].partition("Fail:")[2])
    return WRONG if str(parse_case_number(request)) in failing_numbers else CORRECT


def run_diff(project, *flags, columns=80, **env):
    return project.run_gate("diff", "triage", *flags, env={"COLUMNS": str(columns), **env})


def read_diff(project, *flags):
    result = run_diff(project, "--format", "json", *flags)
    assert result.exit_code == 0, result.stderr
    return result.json
