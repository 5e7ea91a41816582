"""Read a pydantic-evals report from `EvaluationReportAdapter.dump_json`. It has no timestamp and no model field."""

import re
from typing import Any

from msgspec import Struct, field

from gate.core.text import compute_hash, format_count
from gate.core.trial import Verdict
from gate.importers.base import Amount, ImportResult, KeyGenerator, Record, combine_verdicts, normalize_name
from gate.importers.row_settings import compute_configurations
from gate.importers.rows import RowFields

_REPEAT_SUFFIX = re.compile(r" \[\d+/\d+\]$")
# A report's default name is the name of the task function, which cannot match this.
_MODEL_ID = re.compile(r"[\w~]+([-./:@]+\w+)+")


class _Assertion(Struct):
    value: bool


class _Metrics(Struct):
    cost: Amount | None = None
    input_tokens: Amount | None = None
    output_tokens: Amount | None = None


class _Case(Struct):
    name: str
    inputs: Any = None
    expected_output: Any = None
    source_case_name: str | None = None
    assertions: dict[str, _Assertion] = {}
    evaluator_failures: list[Any] = []
    error_message: str | None = None
    attributes: dict[str, Any] = {}
    metrics: _Metrics = field(default_factory=_Metrics)
    task_duration: Amount | None = None


class _Report(Struct):
    cases: list[Any]
    name: str = ""
    dataset_name: str | None = None
    failures: list[Any] = []  # cases whose task raised an exception
    experiment_metadata: dict[str, Any] | None = None


def is_report(data: dict[str, Any]) -> bool:
    return isinstance(cases := data.get("cases"), list) and (
        "failures" in data or any(isinstance(case, dict) and "assertions" in case for case in cases[:1])
    )


def read_report(document: dict[str, Any], result: ImportResult) -> None:
    report = result.convert_document(_Report, document, "a pydantic-evals report")
    cases = list(result.convert_values(_Case, [*report.cases, *report.failures]))
    metadata, keys = report.experiment_metadata or {}, KeyGenerator()
    version = None if metadata.get("prompt_version") is None else normalize_name(str(metadata["prompt_version"]))
    source = f"pydantic-evals:{normalize_name(report.dataset_name or 'report')}{f'@{version}' if version else ''}"
    invocation = compute_hash(sorted((case.name, case.task_duration or 0) for case in cases))
    attributes = [metadata | case.attributes for case in cases]
    models, inputs = [str(values.get("model")) for values in attributes], [compute_hash(case.inputs) for case in cases]
    for case, configuration in zip(cases, compute_configurations(attributes, models, inputs), strict=True):
        case_id = case_name = normalize_name(case.source_case_name or _REPEAT_SUFFIX.sub("", case.name))
        if case.inputs is not None:
            case_id = compute_hash(case.inputs)  # the name may be only an index
            variables = case.inputs if isinstance(case.inputs, dict) else {"prompt": case.inputs}
            gold = {} if case.expected_output is None else case.expected_output
            result.tasks.setdefault(case_id, {"id": case_name, "vars": variables, "gold": gold})
        model, metrics = case.attributes.get("model") or metadata.get("model"), case.metrics
        record = Record(
            key=keys.generate_key(invocation, case.name, verdict := _get_verdict(case)),
            source=source,
            model=model if isinstance(model, str) else None,
            fallback_model=report.name if _MODEL_ID.fullmatch(report.name[:200]) else None,
            verdict=verdict,
            invocation=invocation,
            case=case_id,
            case_name=case_name,
            cost_usd=metrics.cost or None,
            latency_ms=None if case.task_duration is None else 1000 * case.task_duration,
            tokens_in=None if metrics.input_tokens is None else round(metrics.input_tokens),
            tokens_out=None if metrics.output_tokens is None else round(metrics.output_tokens),
            prompt_version=version,
            configuration=configuration,
            serving=RowFields(metadata | case.attributes).serving,
        )
        result.records.append(record)
    if unchecked_count := sum(not (case.assertions or case.evaluator_failures or case.error_message) for case in cases):
        message = f"No assertion was made on {format_count(unchecked_count, 'result')}, counted as undecided."
        result.add_warning(message, "Add an evaluator that returns True or False: a score has no pass threshold.")


def _get_verdict(case: _Case) -> Verdict:
    verdicts: list[Verdict] = ["pass" if assertion.value else "fail" for assertion in case.assertions.values()]
    return combine_verdicts([*verdicts, "undecided"] if case.evaluator_failures else verdicts)
