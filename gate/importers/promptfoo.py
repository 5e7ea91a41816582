"""Read promptfoo results: the document from `--output results.json`, or its rows as JSONL."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from msgspec import Struct, ValidationError, convert, field
from msgspec.structs import replace

from gate.core.json_values import get_by_path
from gate.core.text import compute_hash, format_count
from gate.core.trial import Verdict
from gate.importers.base import (
    Amount,
    Count,
    ImportResult,
    Item,
    KeyGenerator,
    Record,
    combine_verdicts,
    normalize_name,
)
from gate.importers.serving import Serving, build_serving, hash_configuration, infer_provider

_FAILURE_REASON_ERROR = 2  # 1 is a failed assertion
# These providers are the user's own program or server. Their id is a path or URL, which may contain an API key.
_CUSTOM_PROVIDER = re.compile(r"(https?|wss?|file|exec|python|golang|ruby|webhook|package|echo|browser)(:|$)|.*://")
_API_TYPES = ("chat", "completion", "responses", "messages")
_ASSERTION_CRASH = re.compile(
    r"Custom function threw error|(Python|Ruby) code execution failed|Webhook error|Invalid regex pattern"
)
# An assertion that raises one of these has rejected the answer: it is not JSON, or an `assert` statement failed.
_REJECTED_ANSWER = re.compile(
    r"is not valid JSON|JSON at position|end of JSON input|JSONDecodeError|JSON::ParserError|AssertionError"
)
# These settings affect only how requests are sent and priced. Runs with different seeds are repeats.
_OPERATIONAL_SETTINGS = frozenset({"basePath", "organization", "maxRetries", "timeout", "timeoutMs", "cost", "seed"})
_VERDICT_RANKS = {"fail": 0, "undecided": 1, "pass": 2}


class _Provider(Struct):
    id: str | None = None
    label: str | None = None
    config: Any = None


class _Prompt(Struct):
    id: str | None = None
    raw: Any = None
    label: str | None = None
    display: str | None = None  # the name of `label` in older versions
    config: Any = None


class _Response(Struct):
    cached: bool | None = None
    cost: Amount | None = None
    error: Any = None


class _GradingResult(Struct, rename="camel"):
    passed: bool | None = field(default=None, name="pass")
    reason: Any = None
    metadata: dict[str, Any] | None = None
    component_results: list[_GradingResult | None] | None = None


class _TokenUsage(Struct):
    prompt: Count | None = None
    completion: Count | None = None


class _TestCase(Struct):
    description: Any = None
    vars: dict[str, Any] | None = None
    assertions: Any = field(default=None, name="assert")
    threshold: Any = None


class _Row(Struct, rename="camel"):
    success: bool
    id: str | None = None
    provider: _Provider | str | None = None
    prompt: _Prompt = field(default_factory=_Prompt)
    prompt_id: str | None = None
    prompt_idx: int | None = None  # the column: one for each pair of a provider and a prompt
    test_idx: int | None = None
    vars: dict[str, Any] | None = None
    test_case: _TestCase = field(default_factory=_TestCase)
    response: _Response | None = None
    grading_result: _GradingResult | None = None
    failure_reason: int | None = None
    error: Any = None
    cost: Amount | None = None
    latency_ms: Amount | None = None
    token_usage: _TokenUsage | None = None

    @property
    def target(self) -> _Provider:
        return self.provider if isinstance(self.provider, _Provider) else _Provider(self.provider)

    @property
    def model(self) -> str | None:
        return parse_model(self.target.id) or parse_model(self.target.label)


class _Stats(Struct):
    successes: Count = 0
    failures: Count = 0
    errors: Count = 0


class _Summary(Struct):
    results: list[Any]
    timestamp: str | None = None
    prompts: list[_Prompt] = []
    stats: _Stats = field(default_factory=_Stats)


def _get_summary(document: dict[str, Any]) -> Any:
    # The CLI nests the summary under `results`. The Node API returns it at the top level.
    return document["results"] if isinstance(document.get("results"), dict) else document


def is_document(data: dict[str, Any]) -> bool:
    summary = _get_summary(data)
    return isinstance(summary.get("results"), list) and ("evalId" in data or "version" in summary)


def is_row(data: dict[str, Any]) -> bool:
    return "success" in data and not data.keys().isdisjoint(("promptIdx", "promptId", "gradingResult", "testCase"))


def read_document(document: dict[str, Any], result: ImportResult) -> None:
    summary = result.convert_document(_Summary, _get_summary(document), "promptfoo's JSON")
    description, providers = get_by_path(document, "config.description"), get_by_path(document, "config.providers")
    source_prefix, stats = f"{normalize_name(description)}/" if isinstance(description, str) else "", summary.stats
    _add_records([(None, row) for row in summary.results], summary, source_prefix, _parse_providers(providers), result)
    if (missing_count := stats.successes + stats.failures + stats.errors - len(summary.results)) > 0:
        message = f"The file lacks {format_count(missing_count, 'result')} that its `stats` count."
        result.add_blocker(message, "Export the whole evaluation again.")


def read_rows(items: list[Item], result: ImportResult) -> None:
    _add_records(items, _Summary([]), "", [], result)


def _parse_providers(entries: Any) -> list[_Provider]:
    """Return the configuration's `providers`. Each of `entries` is an id, an object, or an object under its id."""
    providers = []
    for entry in entries if isinstance(entries, list) else [entries]:
        fields = {"id": entry} if isinstance(entry, str) else entry
        if isinstance(entry, dict) and "id" not in entry and len(entry) == 1:
            [(provider_id, options)] = entry.items()
            fields = {"id": provider_id} | (options if isinstance(options, dict) else {})
        with suppress(ValidationError):
            providers.append(convert(fields, _Provider))
    return providers


def _find_settings(row: _Row, providers: list[_Provider], column_index: int, column_count: int) -> dict[str, Any]:
    """Return the settings of `row`, which is in one of `column_count` columns with the same provider and prompt."""
    target, names = row.target, {row.target.id, *get_aliases(row.target.id)[:1]}
    matches = [
        provider
        for provider in providers
        if (provider.label or "") == (target.label or "")
        if not names.isdisjoint([provider.id, *get_aliases(provider.id)[:1]])
    ]
    if target.config is None and len(matches) in (1, column_count):
        target = matches[column_index % len(matches)]
    return {**config for config in (target.config, row.prompt.config) if isinstance(config, dict)}


def _add_records(
    items: list[Item], summary: _Summary, source_prefix: str, providers: list[_Provider], result: ImportResult
) -> None:
    rows = list(result.convert_items(_Row, items))
    timestamp, keys = result.convert_timestamp(summary.timestamp), KeyGenerator()
    invocation = compute_hash([timestamp, sorted(row.id or "" for _, row in rows)])
    templates = {prompt.id: prompt.raw for prompt in summary.prompts if prompt.id}
    targets_by_model: dict[str | None, set[tuple[str | None, str | None]]] = defaultdict(set)
    for _, row in rows:
        targets_by_model[row.model].add((row.target.id, row.target.label))
    sources, columns = [], defaultdict[tuple[str, str | None], set[int]](set)
    for _, row in rows:
        model, label = row.model, row.prompt.label or row.prompt.display or row.prompt_id
        template = templates.get(row.prompt_id or "", label)
        source = f"promptfoo:{source_prefix}prompt-{compute_hash([label, template], 8)}"
        if len(targets_by_model[model]) > 1:  # each configuration of a model is its own series
            source += f"/{normalize_name(row.target.label or compute_hash(row.target.id, 8))}"
        if isinstance(template, str):
            result.templates[source] = template
        sources.append(source)
        columns[source, model].add(row.prompt_idx or 0)
    tests_by_case: dict[tuple[str, str | None, str], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    test_indexes: dict[str, int] = {}  # by record key
    for (line, row), source in zip(rows, sources, strict=True):
        model = row.model
        # Providers with the same id and label differ only in their column.
        column_index = (source_columns := sorted(columns[source, model])).index(row.prompt_idx or 0)
        settings = _find_settings(row, providers, column_index, len(source_columns))
        case, case_name = _register_case(row, result)
        verdict, response, tokens = _get_verdict(row), row.response or _Response(), row.token_usage or _TokenUsage()
        record = Record(
            key=row.id or keys.generate_key(timestamp, source, model, case, verdict, row.latency_ms),
            source=f"{source}/provider-{column_index + 1}" if len(source_columns) > 1 else source,
            configuration=hash_configuration(settings, _OPERATIONAL_SETTINGS),
            serving=get_serving(parse_model(row.target.id), settings),
            model=model,
            aliases=(*filter(None, [row.target.label]), *get_aliases(model)),
            verdict=verdict,
            invocation=invocation,
            case=case,
            case_name=case_name,
            timestamp=timestamp,
            cost_usd=row.cost or response.cost or None,  # promptfoo writes 0 if it has no price for the model
            latency_ms=row.latency_ms,
            tokens_in=tokens.prompt or None,
            tokens_out=tokens.completion if tokens.prompt else None,
            is_cached=bool(response.cached),
            line=line,
        )
        test_hash = compute_hash([row.test_case.assertions, row.test_case.threshold])
        tests_by_case[record.source, model, case][test_hash].append(record)
        test_indexes[record.key] = row.test_idx or 0
    for tests in tests_by_case.values():
        repeats = [sorted(records, key=lambda record: test_indexes[record.key]) for records in tests.values()]
        result.records += _merge_tests(sorted(repeats, key=lambda records: test_indexes[records[0].key]))


def _merge_tests(tests: list[list[Record]]) -> list[Record]:
    """Return one record for each repeat of a case, which must satisfy all `tests`. Each lists its repeats in order."""
    if len(tests) == 1:
        return tests[0]
    merged = []
    for index in range(max(map(len, tests))):
        # The key is that of the worst result, so that a failure which is appended to a stored file is new.
        records = [repeats[index] for repeats in tests if index < len(repeats)]
        worst = min(records, key=lambda record: _VERDICT_RANKS[record.verdict])
        measured = min([worst, *records], key=lambda record: record.is_cached)
        verdict = combine_verdicts([repeats[index % len(repeats)].verdict for repeats in tests])
        merged.append(replace(measured, key=worst.key, verdict=verdict, case_name=tests[0][0].case_name))
    return merged


def get_serving(provider_id: str | None, settings: dict[str, Any]) -> Serving:
    vendor, separator, name = (provider_id or "").partition(":")
    base_url = settings.get("apiBaseUrl") or (settings.get("apiHost") and f"https://{settings['apiHost']}")
    provider = infer_provider(vendor, name, base_url) if separator and "/" not in vendor else None
    return build_serving(provider, settings.get("provider") or get_by_path(settings, "passthrough.provider"))


def parse_model(provider_id: str | None) -> str | None:
    return None if not provider_id or _CUSTOM_PROVIDER.match(provider_id) else provider_id


def get_aliases(model: str | None) -> tuple[str, ...]:
    """Return other names of `model`: for `openai:chat:gpt-4o`, `openai:gpt-4o`, `openai/gpt-4o` and `gpt-4o`."""
    vendor, _, suffix = (model or "").partition(":")
    api_type, _, name = suffix.partition(":")
    name = name if api_type in _API_TYPES else suffix
    return (f"{vendor}:{name}", f"{vendor}/{name}", name) if name and "/" not in vendor else ()


def _register_case(row: _Row, result: ImportResult) -> tuple[str, str | None]:
    """Add the task of `row` to `result`, and return its case id and display name."""
    # Indexes shift and descriptions repeat, so the variables identify a case, without those that promptfoo adds.
    all_variables = row.vars or row.test_case.vars or {}
    variables = {name: value for name, value in all_variables.items() if name[:1] != "_" and name != "sessionId"}
    case, description = compute_hash(variables), row.test_case.description
    case_name = normalize_name(description) if isinstance(description, str) else None
    if variables:
        result.tasks.setdefault(case, {"id": case_name or case, "vars": variables})
    return case, case_name


def _flatten_assertions(grading: _GradingResult) -> list[_GradingResult]:
    components = filter(None, grading.component_results or ())
    return [assertion for component in components for assertion in _flatten_assertions(component)] or [grading]


def _is_grader_error(failure: _GradingResult) -> bool:
    reason = str(failure.reason)
    is_crash = _ASSERTION_CRASH.match(reason) and not _REJECTED_ANSWER.search(reason)
    return bool(is_crash or (failure.metadata and failure.metadata.get("graderError")))


def _get_verdict(row: _Row) -> Verdict:
    grading, response = row.grading_result, row.response
    # Older versions have no `failureReason`, and all versions also set `error` on a failed assertion.
    if row.failure_reason == _FAILURE_REASON_ERROR or (response and response.error) or (row.error and not grading):
        return "undecided"
    failures = [assertion for assertion in _flatten_assertions(grading) if assertion.passed is False] if grading else []
    grader_errors = list(map(_is_grader_error, failures))
    if not row.success:
        return "undecided" if grader_errors and all(grader_errors) else "fail"
    # A test can reach its threshold although a grader crashed, and a test with no assertion always succeeds.
    has_crash = any(grader_errors) or any(_ASSERTION_CRASH.match(str(failure.reason)) for failure in failures)
    return "undecided" if has_crash or (grading and grading.reason == "No assertions") else "pass"
