"""Read Inspect logs, as JSON or as a `.eval` zip archive. A log covers one task on one model."""

import io
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZIP_ZSTANDARD, BadZipFile, ZipFile

from msgspec import Struct, field

from gate.core.json_values import get_by_path
from gate.core.limits import MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, MB
from gate.core.text import compute_hash, format_count, to_text, truncate_text
from gate.core.trial import Verdict
from gate.formats.documents import decode_text, parse_export
from gate.importers.base import Amount, Count, ImportResult, Record, combine_verdicts, normalize_name
from gate.importers.serving import (
    Serving,
    build_serving,
    find_known_vendor,
    hash_configuration,
    infer_provider,
    parse_provider,
)

_ZIP_ERRORS = (BadZipFile, zlib.error, ZstdError, EOFError, OSError, OverflowError, RuntimeError, ValueError)
_CHUNK_BYTES = 4096  # small, because zipfile decompresses all that it has read before it checks the declared size
# Inspect's own conversions. The letters mean correct, incorrect, partial and no answer.
_SCORE_VALUES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_GRADER_FAILURE_REASONS = ("grader_failed", "scoring_failed")
_GRADER_FAILURE_EXPLANATION = "Grade not found in model output"  # versions without `reason` score this as incorrect
# These settings affect only how requests are sent. Runs with different seeds are repeats.
_OPERATIONAL_SETTINGS = frozenset({
    "max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections",
    "adaptive_connections", "batch", "cache", "cache_prompt", "seed",
})  # fmt: skip
_SAMPLE_DIRECTORY_ENTRY = re.compile(rb"PK\x01\x02.{42}samples/", re.DOTALL)  # in the archive's central directory
_PLACEHOLDER = re.compile(r"\{(\w+)")

type _ScoresByScorer = dict[str, dict[str, float | None]]


class _Scorer(Struct):
    name: str = ""


class _Eval(Struct):
    task: str
    model: str | None = None
    created: str | None = None
    eval_id: str | None = None
    run_id: str | None = None
    task_version: Any = None
    task_args: Any = None
    scorers: list[_Scorer] | None = None
    model_base_url: str | None = None
    model_args: dict[str, Any] | None = None
    model_generate_config: dict[str, Any] | None = None


# The fields of _Step, _Plan and _Message are hashed into stored series names and case ids. Do not change them.
class _Step(Struct):
    solver: str = ""
    params: Any = None


class _Plan(Struct):
    steps: list[_Step] = []


class _Message(Struct):
    role: str = ""
    content: Any = None


class _ConfiguredPlan(_Plan):
    config: dict[str, Any] | None = None


class _Results(Struct):
    total_samples: Count = 0
    early_stopping: Any = None


class _Log(Struct):
    eval: _Eval
    status: str = "started"
    plan: _ConfiguredPlan = field(default_factory=_ConfiguredPlan)
    results: _Results | None = None
    samples: list[Any] | None = None


class _Score(Struct):
    value: Any = None
    reason: Any = None
    explanation: Any = None


class _Usage(Struct):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    input_tokens_cache_read: Count | None = None
    input_tokens_cache_write: Count | None = None
    total_tokens: Count | None = None
    total_cost: Amount | None = None

    def count_tokens(self) -> tuple[int | None, int | None]:
        """Return the input tokens with the cached ones, and the output tokens with the reasoning ones."""
        if self.input_tokens is None or self.output_tokens is None:
            return self.input_tokens, self.output_tokens
        input_count = self.input_tokens + (self.input_tokens_cache_read or 0) + (self.input_tokens_cache_write or 0)
        if not self.total_tokens:
            return input_count, self.output_tokens
        # Some providers and versions already count cached tokens as input, or leave reasoning out of the output.
        input_count = max(self.input_tokens, min(input_count, self.total_tokens - self.output_tokens))
        return input_count, max(self.output_tokens, self.total_tokens - input_count)


class _Sample(Struct):
    id: int | str
    epoch: int = 1
    uuid: str | None = None
    input: str | list[_Message] = ""
    choices: list[str] | None = None
    target: Any = None
    files: Any = None
    setup: Any = None
    sandbox: Any = None
    scores: dict[str, _Score] | None = None
    error: Any = None
    invalidation: Any = None
    model_fallbacks: Any = None
    model_usage: dict[str, _Usage] = {}
    events: list[dict[str, Any]] = []
    completed_at: str | None = None
    metadata: dict[str, Any] | None = None
    messages: list[dict[str, Any]] = []


class _ParsedSample(NamedTuple):
    record: Record
    scores: _ScoresByScorer
    metadata_hash: str  # of the metadata that the prompt contains, or "" if it contains none
    task: dict[str, Any] | None


def is_log(data: dict[str, Any]) -> bool:
    return isinstance(data.get("eval"), dict) and "task" in data["eval"]


def read_log(document: dict[str, Any], result: ImportResult) -> None:
    log = result.convert_document(_Log, document, "an Inspect log")
    _read_samples(log, log.samples or (), result)


def read_archive(content: bytes, result: ImportResult) -> None:
    """Read the `.eval` archive `content` in memory, within the size limits."""
    result.check_item_limit(_SAMPLE_DIRECTORY_ENTRY.finditer(content))
    with _translate_zip_errors(result):
        archive = ZipFile(io.BytesIO(content))
    sizes = [member.file_size for member in archive.infolist()]
    if sum(sizes) > MAX_ARCHIVE_BYTES or max(sizes, default=0) > MAX_FILE_BYTES:
        limits = f"{MAX_ARCHIVE_BYTES // MB} MB in total, or {MAX_FILE_BYTES // MB} MB in one member"
        raise result.build_error(f"the archive decompresses to over {limits}", "Run smaller evaluations.")
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED, ZIP_ZSTANDARD) for member in archive.infolist()):
        raise result.build_error("the archive's compression method is not supported", "Import the unmodified log.")
    names = dict.fromkeys(archive.namelist())  # A rewritten member is listed twice. ZipFile opens the last entry.
    if "_journal/start.json" in names and "header.json" not in names:
        raise result.build_error("the Inspect log is unfinished", "Wait for it, or run `inspect eval-retry`.")
    if "header.json" not in names:
        fix = "Extract it and import the result files. Save a workbook as CSV UTF-8."
        raise result.build_error("the archive is not an Inspect log", fix)
    log = result.convert_document(_Log, _read_member(archive, "header.json", result), "an Inspect log")
    sample_names = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    _read_samples(log, (_read_member(archive, name, result) for name in sample_names), result)


def _read_member(archive: ZipFile, name: str, result: ImportResult) -> Any:
    with _translate_zip_errors(result), archive.open(name) as member:
        shutil.copyfileobj(member, buffer := io.BytesIO(), _CHUNK_BYTES)
    return parse_export(decode_text(buffer.getvalue(), result.file), result.file)


@contextmanager
def _translate_zip_errors(result: ImportResult) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        cause = f"the archive is truncated or corrupt ({truncate_text(str(error))})"
        raise result.build_error(cause, "Copy or export it again.") from None


def _read_samples(log: _Log, values: Iterable[Any], result: ImportResult) -> None:
    header, totals = log.eval, log.results or _Results()
    # The task's arguments and the solvers' parameters contain the prompt.
    prompt_hash = compute_hash([header.task_version, header.task_args, _Plan(log.plan.steps)], 8)
    source = f"inspect:{normalize_name(header.task)}/{prompt_hash}"
    invocation = compute_hash([header.eval_id, header.run_id, header.created, header.model])
    settings = {**(header.model_args or {}), **(header.model_generate_config or {}), **(log.plan.config or {})}
    configuration = hash_configuration(settings, _OPERATIONAL_SETTINGS)
    placeholders, samples = set(_PLACEHOLDER.findall(to_text([step.params for step in log.plan.steps]))), []
    for sample in result.convert_values(_Sample, values):
        record = _build_record(sample, header, source, invocation, result)
        record.configuration, record.serving = configuration, _get_serving(sample, header, settings)
        metadata = _select_prompt_metadata(sample, placeholders)
        task = _build_task(sample, has_prompt_metadata=bool(metadata))
        samples.append(_ParsedSample(record, _get_scores(sample), compute_hash(metadata) if metadata else "", task))
    _separate_cases(samples)
    for record, _, _, task in samples:
        if task and record.case:
            result.tasks.setdefault(record.case, task)
    scored = [(sample.record, sample.scores) for sample in samples]
    if not scored and not result.invalid_records:
        raise result.build_error("the Inspect log has no samples", "Run the evaluation without --no-log-samples.")
    _add_scored_records(scored, len(header.scorers or ()), result)
    missing_count = (
        0 if totals.early_stopping else max(0, totals.total_samples - len(scored) - len(result.invalid_records))
    )
    if log.status != "success" or missing_count:
        status = f"has the status '{normalize_name(log.status)}'"
        detail = f"lacks {format_count(missing_count, 'sample')}" if missing_count else status
        remedy = "Run `inspect eval-retry` on it, and import the new log."
        result.add_blocker(f"The evaluation did not finish: its log {detail}.", remedy)


def _build_record(sample: _Sample, header: _Eval, source: str, invocation: str, result: ImportResult) -> Record:
    # `sample.id` may be only an index, so the model's input identifies the case.
    case = compute_hash([sample.input, sorted(sample.choices or ()), sample.files, sample.setup, sample.sandbox])
    case_name, model = normalize_name(str(sample.id)), header.model or ""
    calls, usage = _list_calls(sample, model), sample.model_usage.get(model, _Usage())
    tokens_in, tokens_out = usage.count_tokens()
    return Record(
        key=sample.uuid or compute_hash([invocation, sample.id, sample.epoch], 24),
        source=source,
        model=None if model in ("", "none/none") else model,
        aliases=(model.partition("/")[2], model.split("/", 2)[-1] if model.startswith("openai-api/") else ""),
        verdict="undecided",
        invocation=invocation,
        case=case,
        case_name=case_name,
        timestamp=result.convert_timestamp(sample.completed_at or header.created),
        cost_usd=usage.total_cost,
        latency_ms=_compute_latency_ms(calls),
        tokens_in=tokens_in,
        tokens_out=tokens_out,
        is_cached=bool(calls) and calls[0].get("cache") == "read",  # later calls may be a judge on the same model
    )


def _list_calls(sample: _Sample, model: str) -> list[dict[str, Any]]:
    calls = (event for event in sample.events if event.get("event") == "model" and not event.get("role"))
    return [call for call in calls if call.get("model", model) == model]


def _get_serving(sample: _Sample, header: _Eval, settings: dict[str, Any]) -> Serving:
    vendor, _, name = (header.model or "").partition("/")
    service = name.partition("/")[0] if "/" in name else ""
    provider = infer_provider(vendor, name, header.model_base_url)
    if vendor == "openai-api":
        provider = provider or find_known_vendor(service)
    elif vendor != "openrouter" and service in ("azure", "bedrock", "vertex"):
        provider = service
    calls = _list_calls(sample, header.model or "")
    served_by = parse_provider(get_by_path(calls[0], "call.response.provider")) if calls else None
    return build_serving(
        served_by or provider, settings.get("provider") or get_by_path(settings, "extra_body.provider")
    )


def _list_prompt_texts(sample: _Sample) -> list[str]:
    """Return the text of each message before the first generated one."""
    messages = takewhile(lambda message: message.get("source") != "generate", sample.messages)
    return ["\n".join(_iter_strings(message.get("content"))) for message in messages]


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _select_prompt_metadata(sample: _Sample, placeholders: set[str]) -> dict[str, Any]:
    """Return the metadata of `sample` that one of `placeholders` names, or that a solver copied into the prompt."""
    # A solver may add its own results to `sample.metadata`. The first event has the data set's values.
    initial = next((event.get("sample") for event in sample.events if event.get("event") == "sample_init"), None)
    metadata = initial.get("metadata") if isinstance(initial, dict) else sample.metadata
    if not metadata or not isinstance(metadata, dict):
        return {}
    prompt = "\n".join(_list_prompt_texts(sample))
    prompt = prompt.replace(sample.input, "") if isinstance(sample.input, str) else prompt
    return {
        key: value
        for key, value in metadata.items()
        if key in placeholders or any(text and text in prompt for text in _iter_strings(value))
    }


def _build_task(sample: _Sample, *, has_prompt_metadata: bool) -> dict[str, Any] | None:
    if not isinstance(sample.input, str):
        return None
    texts = (has_prompt_metadata and _list_prompt_texts(sample)) or [sample.input, *(sample.choices or ())]
    return {"id": normalize_name(str(sample.id)), "vars": {"prompt": "\n".join(texts)}, "gold": sample.target or {}}


def _separate_cases(samples: list[_ParsedSample]) -> None:
    """Give `samples` that have the same input, but different metadata in their prompts, different case ids.

    One of each group keeps the id of the input alone. Otherwise a run of a subset would add a case to the series.
    """
    hashes_by_case: dict[str | None, set[str]] = defaultdict(set)
    for sample in samples:
        hashes_by_case[sample.record.case].add(sample.metadata_hash)
    first_hashes = {case: min(hashes) for case, hashes in hashes_by_case.items()}
    for record, _, metadata_hash, _ in samples:
        if metadata_hash != first_hashes[record.case]:
            record.case = compute_hash([record.case, metadata_hash])


def _compute_latency_ms(calls: list[dict[str, Any]]) -> float | None:
    """Sum the durations of `calls`. A sample's own duration includes connection waits, tools and scorers."""
    times = [call["output"].get("time") for call in calls if isinstance(call.get("output"), dict)]
    valid_times = [time for time in times if isinstance(time, int | float) and 0 <= time < 1e12]
    return 1000 * sum(valid_times) if valid_times else None


def _get_scores(sample: _Sample) -> _ScoresByScorer:
    """Return the scores of `sample`, or {} if it is no evidence about the model."""
    if sample.error or sample.invalidation or sample.model_fallbacks:
        return {}
    scores = (sample.scores or {}).items()
    return {scorer: {} if _is_grader_failure(score) else dict(_parse_score(score.value)) for scorer, score in scores}


def _is_grader_failure(score: _Score) -> bool:
    return score.reason in _GRADER_FAILURE_REASONS or str(score.explanation).startswith(_GRADER_FAILURE_EXPLANATION)


def _parse_score(value: Any) -> Iterator[tuple[str, float | None]]:
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else [("", value)]
    for key, part in parts:
        number = _SCORE_VALUES.get(part, _SCORE_VALUES.get(part.lower(), part)) if isinstance(part, str) else part
        try:
            yield str(key), float(number)
        except TypeError, ValueError, OverflowError:
            yield str(key), None


def _add_scored_records(scored: list[tuple[Record, _ScoresByScorer]], min_scorers: int, result: ImportResult) -> None:
    """Add the records of `scored` to `result`. A record passes only with a score of 1 from every scorer in the log."""
    scorer_count = max(min_scorers, len({scorer for _, scores in scored for scorer in scores}))
    # On a scale of 1 to 5, a score of 1 is not a pass.
    out_of_range = {
        (scorer, key)
        for _, scores in scored
        for scorer, parts in scores.items()
        for key, score in parts.items()
        if score is not None and not 0 <= score <= 1
    }
    for record, scores in scored:
        verdicts: list[Verdict] = [
            "undecided" if score is None or (scorer, key) in out_of_range else "pass" if score == 1 else "fail"
            for scorer, parts in scores.items()
            for key, score in (parts or {"": None}).items()
        ]
        record.verdict = combine_verdicts([*verdicts, "undecided"] if len(scores) < scorer_count else verdicts)
        result.records.append(record)
    if out_of_range:
        message = f"The scorer '{normalize_name(min(out_of_range)[0])}' has scores outside 0 to 1, so none is a pass."
        result.add_warning(message, "Make it return CORRECT or INCORRECT.")
