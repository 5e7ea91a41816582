"""Draft a spec's tasks from `ori eval --json`, which has test names and tool names, but no prompts or answers."""

from collections.abc import Sequence
from typing import Any


def read_tool_calls(results: Sequence[Any]) -> dict[str, list[str]]:
    """Return the names of the tools that each of `results` called, in order, by `runKey`."""
    return {
        run["runKey"]: [name for name in run["toolCalls"] if isinstance(name, str) and name.strip()]
        for run in results
        if isinstance(run, dict) and isinstance(run.get("runKey"), str) and isinstance(run.get("toolCalls"), list)
    }


def build_task(case_id: str, runs: Sequence[tuple[bool, list[str]]]) -> dict[str, Any]:
    """`runs` has, for each run of the case, whether it passed and its tool calls.

    The calls do not become a `trajectory`: that is evidence, and Ori recorded it under another prompt.
    """
    task: dict[str, Any] = {"id": case_id, "vars": {"prompt": f"TODO: the prompt of {case_id}"}, "gold": "TODO"}
    if any(calls for _, calls in runs):
        descriptions = (
            f"{', '.join(calls) or 'none'} ({'passed' if has_passed else 'did not pass'})" for has_passed, calls in runs
        )
        task["note"] = f"Tool calls in Ori: {'; '.join(dict.fromkeys(descriptions))}."
    passing_calls = [calls for has_passed, calls in runs if has_passed]
    names = dict.fromkeys(passing_calls[0] if passing_calls else ())
    if common_names := [name for name in names if all(name in calls for calls in passing_calls)]:
        task["graders"] = [{"kind": "toolCalled", "tools": [{"name": name} for name in common_names]}]
    return task
