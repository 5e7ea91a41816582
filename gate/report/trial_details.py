"""Describe the trials of a case for `gate explain` and the HTML page."""

from collections.abc import Iterable, Sequence

from gate.checks.case_changes import format_tool_call
from gate.config.project import Case, LoadedSpec
from gate.core.statistics import compute_mean
from gate.core.text import format_count, format_usd
from gate.report.formatting import format_duration, format_optional
from gate.scoring.grading import GradedTrial

type Block = tuple[str, str | None]  # a title and its text, which is None for an empty list


def group_identical_trials(trials: Iterable[GradedTrial]) -> list[list[GradedTrial]]:
    """Group `trials` by result and recorded text. Passing groups sort last, as the least informative."""
    groups: dict[tuple[object, ...], list[GradedTrial]] = {}
    for graded in trials:
        trial, result = graded.trial, graded.result
        key = result.verdict, result.reason, trial.output, repr(trial.trajectory), trial.context
        groups.setdefault(key, []).append(graded)
    return sorted(groups.values(), key=lambda group: group[0].result.verdict == "pass")


def list_trial_blocks(graded: GradedTrial, spec: LoadedSpec | None, case: Case | None) -> list[Block]:
    """Return the passages, intermediate replies, tool calls, results and output that `graded` recorded, in order."""
    trial, trajectory = graded.trial, graded.trajectory
    blocks: list[Block] = [(f"passage {number}", text) for number, text in enumerate(trial.context or (), 1)]
    blocks += [("tool calls", None)] if trajectory == () else []
    for number, call in enumerate(trajectory or (), 1):
        blocks += [("intermediate reply", call.reply)] if call.reply else []
        blocks.append((f"tool call {number}", format_tool_call(call)))
        if spec and case and spec.has_scripted_tools and not graded.is_recording and call.result is None:
            blocks.append(
                (f"scripted result {number}", spec.request_setup.get_tool_result(call, case.task.tool_results))
            )
        elif call.result is not None:
            blocks.append((f"result {number}", call.result))
    return blocks if (output := trial.output) is None else [*blocks, ("output", output)]


def format_metadata(group: Sequence[GradedTrial]) -> str:
    """Return the trial count, dates, mean cost, mean latency and providers of `group`."""
    days = [graded.trial.day for graded in group]
    dates = dict.fromkeys(filter(None, (min(days), max(days))))
    cost = compute_mean([graded.cost_usd for graded in group if graded.cost_usd is not None])
    latency = compute_mean([graded.trial.latency_ms for graded in group if graded.trial.latency_ms is not None])
    providers = dict.fromkeys(graded.trial.provider for graded in group if graded.trial.provider)
    parts = [format_count(len(group), "trial"), " to ".join(dates) or "undated"]
    parts += [f"cost {format_optional(cost, format_usd)}", f"latency {format_optional(latency, format_duration)}"]
    return ", ".join([*parts, *(f"served by {provider}" for provider in providers)])
