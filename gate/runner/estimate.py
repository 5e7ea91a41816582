"""Estimate the call count and the cost of a run without running any trial."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from msgspec import Struct

from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.core.json_values import sum_if_known
from gate.core.statistics import compute_mean, count_required_passes
from gate.core.text import to_text
from gate.runner.attachments import AttachmentReader, map_media_parts
from gate.runner.model_target import build_judge_messages
from gate.runner.options import RunOptions
from gate.runner.plan import ModelPlan
from gate.runner.queues import MAX_AUDIT_JUDGE_CALLS
from gate.runner.rounds import count_possible_round_trials
from gate.runner.targets import TargetFactory, list_judges
from gate.scoring.grading import get_trial_cost

_CHARACTERS_PER_TOKEN = 4
_ANSWER_TOKENS = 200
_JUDGE_TOKENS = 150  # the approximate size of a judge's instructions, and also of its reply


class Estimate(Struct, kw_only=True):
    mode: str
    model: str
    cases: int
    must_pass: int | None  # None if there are too few cases to clear the floor
    trials: int
    calls: int  # one per trial, and one per judge request if all answers are distinct
    most_calls: int  # if every tool loop reaches `max_turns`, and every possible extra round and judge call runs
    extra_round_calls: int  # the part of `most_calls` for extra rounds that are not due yet
    cost_usd: float | None  # of `calls`


class DryRun(Struct, kw_only=True):
    schema: int = 1
    calls: int
    most_calls: int
    extra_round_calls: int
    cost_usd: float | None
    models: list[Estimate]

    @classmethod
    def from_estimates(cls, models: list[Estimate]) -> Self:
        calls, max_calls = sum(model.calls for model in models), sum(model.most_calls for model in models)
        cost_usd = sum_if_known([model.cost_usd for model in models])
        round_calls = sum(model.extra_round_calls for model in models)
        return cls(calls=calls, most_calls=max_calls, extra_round_calls=round_calls, cost_usd=cost_usd, models=models)


def estimate_model(
    plan: ModelPlan, runnable: Sequence[ModelPlan], targets: TargetFactory, options: RunOptions
) -> Estimate:
    """Estimate those of the `runnable` plans that are for the mode and the model of `plan`."""
    plans = [other for other in runnable if other.key == plan.key]
    for other in plans:
        targets.validate_requests(other)
    case_count, trial_count = len(plan.series.counted_cases), sum(other.trial_count for other in plans)
    judge_costs = _estimate_judge_costs(plan.mode, plans, targets)
    answer_costs = [_estimate_answer_cost(other, targets) for other in plans if other.trial_count]
    round_trial_count = count_possible_round_trials(plan.series, [p for p in plans if p.purpose != "labels"], options)
    round_calls = 0
    if round_trial_count and not plan.is_partial:
        cases = plan.spec.cases.values()
        calls_per_pass = sum(plan.max_calls_per_trial + len(list_judges(case)) for case in cases)
        round_calls = round_trial_count // len(cases) * calls_per_pass
    audited_cases = (other.spec.cases[key] for other in plans if other.purpose == "audit" for key in other.trial_counts)
    confirmation_calls = (MAX_AUDIT_JUDGE_CALLS - 1) * sum(len(list_judges(case)) for case in audited_cases)
    return Estimate(
        mode=plan.mode.name,
        model=plan.model,
        cases=case_count,
        must_pass=count_required_passes(case_count, plan.mode.settings.minimum_quality),
        trials=trial_count,
        calls=trial_count + len(judge_costs),
        most_calls=trial_count * plan.max_calls_per_trial + len(judge_costs) + confirmation_calls + round_calls,
        extra_round_calls=round_calls,
        cost_usd=sum_if_known([0.0, *judge_costs, *answer_costs]),
    )


def _get_cost_function(
    mode: LoadedMode, model: str, targets: TargetFactory, endpoint_name: str = ""
) -> Callable[[int, int], float | None]:
    """Return the function that prices input and output tokens of `model`: the policy's, or else the catalog's."""
    candidate = mode.settings.get_candidate(model)
    if candidate.price_in is None or candidate.price_out is None:
        with suppress(InputError):  # a dry run does not require an endpoint
            return partial(targets.open_model(mode, candidate, endpoint_name).catalog.estimate_cost, model)
    return candidate.compute_cost


def _estimate_tokens(
    messages: Sequence[Mapping[str, Any]], attachments: AttachmentReader, extra_length: int = 0
) -> int:
    """Count `messages` and `extra_length` characters. An image or a file counts by its kind, not by its base64."""
    media_tokens: list[int] = []
    text = to_text(map_media_parts(messages, lambda part: media_tokens.append(attachments.estimate_tokens(part))))
    return (len(text) + extra_length) // _CHARACTERS_PER_TOKEN + sum(media_tokens)


def _estimate_answer_cost(plan: ModelPlan, targets: TargetFactory) -> float | None:
    """Prefer the mean cost of the model's stored trials, even stale ones, to an estimate from token counts."""
    costs = [get_trial_cost(t, plan.candidate) for t in plan.source.trials_by_model.get(plan.model, ()) if not t.fault]
    mean_cost = compute_mean([cost for cost in costs if cost is not None])
    if mean_cost is not None or plan.is_external:
        return None if mean_cost is None else mean_cost * plan.trial_count
    settings, compute_cost = plan.spec.settings, _get_cost_function(plan.mode, plan.model, targets)
    limit = settings.params.get("max_completion_tokens", settings.params.get("max_tokens"))
    tokens_out = min(limit, _ANSWER_TOKENS) if isinstance(limit, int) else _ANSWER_TOKENS
    tools_length = sum(len(tool.model_dump_json()) for tool in settings.tools)
    attachments = targets.open_attachments(plan.mode)
    requests = map(plan.spec.build_messages, plan.interleave_cases())
    return sum_if_known([compute_cost(_estimate_tokens(r, attachments, tools_length), tokens_out) for r in requests])


def _estimate_judge_costs(mode: LoadedMode, plans: Sequence[ModelPlan], targets: TargetFactory) -> list[float | None]:
    """Return one cost for each judge call."""
    pending = {*graded.result.pending_requests for plan in plans for _, graded in plan.unjudged_trials}
    attachments = targets.open_attachments(mode)
    calls = [((r.model, r.endpoint), _estimate_tokens(build_judge_messages(r), attachments)) for r in pending]
    for plan in plans:
        for case in plan.interleave_cases():
            for judge in list_judges(case):
                tokens_in = _estimate_tokens(plan.spec.build_messages(case), attachments, len(judge.rubric))
                calls.append(((judge.model, judge.endpoint), tokens_in + _ANSWER_TOKENS + _JUDGE_TOKENS))
    functions = {(model, name): _get_cost_function(mode, model, targets, name) for model, name in dict(calls)}
    return [functions[key](tokens_in, _JUDGE_TOKENS) for key, tokens_in in calls]
