"""A spec with many invalid tasks reports its first problems, in order."""

import re

import pytest

from gate.core.errors import MAX_PROBLEMS
from tests.support.project import build_tasks


@pytest.mark.parametrize("first_index", [0, 100, 250])
def test_only_the_first_problems_are_reported(project, first_index):
    tasks = build_tasks(500)
    for task in tasks[first_index:]:
        task["colour"] = "red"
    stderr = project.write_policy().write_spec(tasks=tasks).run_gate("check").stderr
    assert list(map(int, re.findall(r"tasks\[(\d+)\]", stderr))) == list(range(first_index, first_index + MAX_PROBLEMS))
