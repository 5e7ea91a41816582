"""Read Ori's two result formats, which identify a suite, a mode and an invocation in the same way.

A line of history.jsonl summarizes one invocation: runs and crashes per model, but tests only in total.
The output of `ori eval --json` lists the runs and the tests, with no key that links them.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from msgspec import Struct

from gate.core.text import compute_hash, format_count, format_value
from gate.core.trial import Trial, Verdict
from gate.importers.base import Amount, Count, ImportResult, Item, Record, normalize_name, normalize_timestamp
from gate.importers.ori_tasks import build_task, read_tool_calls

HISTORY_PREFIX, _JSON_PREFIX = "ori-history:", "ori:"  # of `Record.source`
_UNKNOWN_MODEL = "unknown"
_MAX_SUITE_NAME_LENGTH = 80
_MAX_HISTORY_DELAY = timedelta(hours=1)  # Ori writes a line when the invocation ends, which test timeouts can delay
_CLOCK_TOLERANCE_MS = 50
_EVAL_COMMAND = re.compile(r'"command"\s*:\s*"eval"')
_DOCUMENT_START = re.compile(r'^\{\s*"(?:ok|command|data)"\s*:', re.MULTILINE)
_MODEL_ID = re.compile(r"[\w~][\w~./:@+-]*\w|\w")


# The fields of _Model, _Usage, _Payload, _Terminal and _Run are hashed into stored ids. Do not change them.
class _Model(Struct, rename="camel"):
    runs: Count
    model: str | None = None
    failed_runs: Count = 0  # crashes, not incorrect answers
    cost_usd: Amount | None = None


class _Usage(Struct, rename="camel"):
    cost_usd: Amount | None = None
    model: str | None = None


class _Payload(Struct):
    usage: _Usage | None = None


class _Terminal(Struct, rename="camel"):
    type: str = ""
    model: str | None = None
    created_at: str | None = None
    payload: _Payload | None = None


class _Run(Struct, rename="camel"):
    model: str | None = None
    run_key: str | None = None
    role: str | None = None
    outcome: str | None = None
    score: float | None = None
    cut_off: bool = False
    duration_ms: Amount | None = None
    terminal: _Terminal | None = None

    @property
    def usage(self) -> _Usage:
        return (self.terminal and self.terminal.payload and self.terminal.payload.usage) or _Usage()

    @property
    def history_model(self) -> str:
        """The model name that history.jsonl has for this run."""
        return (self.terminal and self.terminal.model) or self.model or _UNKNOWN_MODEL

    @property
    def model_id(self) -> str | None:
        names = (self.model, self.history_model, self.usage.model)
        return next((name for name in names if name and name != _UNKNOWN_MODEL), None)

    @property
    def is_aborted(self) -> bool:
        return self.cut_off or bool(self.terminal and self.terminal.type.endswith(".failed"))

    @property
    def verdict(self) -> Verdict:
        outcome = None if self.is_aborted else self.outcome
        return "pass" if outcome == "passed" else "fail" if outcome == "failed" else "undecided"


class _Test(Struct, rename="camel"):
    status: str
    name: str = ""
    duration_ms: Amount | None = None
    file: str | None = None


class _EvalOutput(Struct, rename="camel"):
    results: list[Any]
    tests: list[_Test] = []
    files: list[str] = []
    exit_code: Count | None = None


class _TestCounts(Struct):
    passed: Count
    failed: Count


class _HistoryEntry(Struct, rename="camel"):
    models: list[_Model]
    tests: _TestCounts | None = None
    runs: Count | None = None
    failed_runs: Count | None = None
    exit_code: int | None = None
    recorded_at: str | None = None
    files: list[str] = []


def _strip_evals_prefix(path: str) -> str:
    """Return `path` relative to `evals/`, so that both formats agree and no absolute path is stored."""
    _, separator, suffix = ("/" + path.replace("\\", "/")).rpartition("/evals/")
    return suffix if separator else suffix.rpartition("/")[2]


def _build_suite_name(files: Iterable[str]) -> str:
    names = sorted({_strip_evals_prefix(file).removesuffix(".eval.ts") for file in files})
    suite = "+".join(names) or "eval"
    return suite if len(suite) <= _MAX_SUITE_NAME_LENGTH else f"{len(names)}-files-{compute_hash(names, 8)}"


def _get_mode_names(files: Iterable[str]) -> tuple[str, ...]:
    """Return the `<mode>` of each `evals/<mode>/` in `files`."""
    return tuple(sorted({path.partition("/")[0] for path in map(_strip_evals_prefix, files) if "/" in path}))


def _build_invocation_id(suite: str, run_counts: Mapping[str, int], tests: _TestCounts, details: object) -> str:
    """Return a hash of the totals, which is equal in both formats for one invocation, and a hash of `details`."""
    return f"{compute_hash([suite, dict(run_counts), tests.passed, tests.failed], 12)}-{compute_hash(details, 12)}"


def _compute_case_cap(test_count: int, model_run_count: int, total_run_count: int) -> int:
    """Return a model's proportional share of `test_count`. Further runs in one test may be repeats, not cases."""
    return max(1, test_count * model_run_count // max(1, total_run_count))


def find_superseded_invocations(trials: Iterable[Trial]) -> set[str]:
    """Return, for each `ori eval --json` invocation in `trials`, the next history invocation with the same totals."""
    history_by_totals: dict[str, set[tuple[str, str]]] = defaultdict(set)
    end_times: dict[str, str] = {}
    for trial in trials:
        if trial.invocation and trial.source.startswith(HISTORY_PREFIX):
            history_by_totals[trial.invocation.partition("-")[0]].add((trial.at, trial.invocation))
        elif trial.invocation and trial.source.startswith(_JSON_PREFIX):
            end_times.setdefault(trial.invocation, trial.at)
    sorted_history, superseded = {totals: sorted(entries) for totals, entries in history_by_totals.items()}, set()
    for invocation, end_time in end_times.items():
        entries = sorted_history.get(invocation.partition("-")[0], [])
        for timestamp, history_invocation in entries[(index := bisect_left(entries, (end_time, ""))) : index + 1]:
            if datetime.fromisoformat(timestamp) - datetime.fromisoformat(end_time) <= _MAX_HISTORY_DELAY:
                superseded.add(history_invocation)
    return superseded


def is_history(data: dict[str, Any]) -> bool:
    return "models" in data and not data.keys().isdisjoint(("tests", "recordedAt", "failedRuns", "exitCode"))


def read_history(items: list[Item], result: ImportResult) -> None:
    runless_lines = []
    entries = list(result.convert_items(_HistoryEntry, items))
    result.check_record_limit(sum(model.runs for _, entry in entries for model in entry.models))
    for line, entry in entries:
        try:
            _validate_totals(entry)
            timestamp = normalize_timestamp(entry.recorded_at)
        except ValueError as error:
            result.invalid_records.append((line, str(error)))
            continue
        if any(model.runs for model in entry.models):
            _read_history_entry(entry, timestamp, line, result)
        else:
            runless_lines.append(line)
    if runless_lines:
        message = f"Excluded: {format_count(len(runless_lines), 'invocation')} in which no model responded."
        result.add_warning(message, "Check that the eval loads: `ori eval --dry-run`.", runless_lines[-1])


def _validate_totals(entry: _HistoryEntry) -> None:
    if entry.runs not in (None, run_count := sum(model.runs for model in entry.models)):
        raise ValueError(f"`runs` is {entry.runs}, but `models[].runs` sums to {run_count}")
    if entry.failed_runs not in (None, crash_count := sum(model.failed_runs for model in entry.models)):
        raise ValueError(f"`failedRuns` is {entry.failed_runs}, but `models[].failedRuns` sums to {crash_count}")
    if invalid := next((model for model in entry.models if model.failed_runs > model.runs), None):
        raise ValueError(f"a model's `failedRuns` is {invalid.failed_runs}, but its `runs` is {invalid.runs}")


def _read_history_entry(entry: _HistoryEntry, timestamp: str | None, line: int | None, result: ImportResult) -> None:
    suite, modes, tests = _build_suite_name(entry.files), _get_mode_names(entry.files), entry.tests or _TestCounts(0, 0)
    run_counts = {model.model or _UNKNOWN_MODEL: model.runs for model in entry.models}
    total_run_count = sum(model.runs for model in entry.models)
    invocation = _build_invocation_id(suite, run_counts, tests, [timestamp, entry.models, entry.exit_code])
    for model_index, model in enumerate(entry.models):
        completed_count = model.runs - model.failed_runs
        cost_usd = model.cost_usd / completed_count if model.cost_usd is not None and completed_count else None
        case_cap = _compute_case_cap(tests.passed + tests.failed, model.runs, total_run_count)
        result.records += [
            Record(
                key=f"{invocation}-{model_index}-{verdict}-{index}",
                source=HISTORY_PREFIX + suite,
                model=None if model.model == _UNKNOWN_MODEL else model.model,
                verdict=verdict,
                invocation=invocation,
                case_cap=case_cap,
                timestamp=timestamp,
                cost_usd=None if verdict == "undecided" else cost_usd,
                modes=modes,
                line=line,
            )
            for verdict, count in _count_verdicts(model, tests, total_run_count, entry.exit_code).items()
            for index in range(count)
        ]


def _count_verdicts(model: _Model, tests: _TestCounts, total_runs: int, exit_code: int | None) -> dict[Verdict, int]:
    """Return the run count of `model` per verdict. Runs whose verdict the totals do not determine are "unsettled"."""
    crashed, completed, test_count = model.failed_runs, model.runs - model.failed_runs, tests.passed + tests.failed
    if not tests.failed:
        # A non-zero exit code with no failed test means that the runner stopped before it had reported.
        min_passes, max_passes = (completed if tests.passed and not exit_code else 0), completed
    elif total_runs <= test_count:
        # Every failed test may belong to this model, and the test of a crashed run may have passed.
        min_passes, max_passes = max(0, completed - tests.failed), min(completed, tests.passed)
    elif model.runs == total_runs:
        # Each test has several runs, all of this model. Only tests have a verdict, so count tests.
        crashed = min(crashed, test_count)
        completed = test_count - crashed
        min_passes, max_passes = max(0, tests.passed - crashed), min(completed, tests.passed)
    else:
        # One failed test may contain all the surplus runs, or may have failed because of another model.
        min_passes, max_passes = max(0, completed - (total_runs - tests.passed)), completed
    unsettled = max_passes - min_passes
    return {"pass": min_passes, "unsettled": unsettled, "fail": completed - max_passes, "undecided": crashed}


def is_json_output(data: dict[str, Any]) -> bool:
    return data.get("command") == "eval" and not data.keys().isdisjoint(("data", "error"))


def extract_documents(text: str) -> list[str]:
    """Return Ori's JSON documents in `text` without the surrounding log lines, or [] if there are none."""
    offsets = [match.start() for match in _DOCUMENT_START.finditer(text)] if _EVAL_COMMAND.search(text) else []
    return [_strip_trailing_log(text[start:end]) for start, end in pairwise([*offsets, None])]


def _strip_trailing_log(text: str) -> str:
    # Indented JSON ends with a brace at the start of a line. Minified JSON is a single line.
    if (end := text.find("\n}")) >= 0:
        return text[: end + 2]
    return first_line if (first_line := text.partition("\n")[0].rstrip()).endswith("}") else text


def _parse_output(document: dict[str, Any], result: ImportResult) -> _EvalOutput:
    data, error = document.get("data"), document.get("error")
    if not isinstance(data, dict):
        message = error.get("message") if isinstance(error, dict) else error
        raise result.build_error(f"Ori could not run the eval: {format_value(message)}", "Fix that, and run it again.")
    if "results" not in data:
        cause = "Ori ran no model: this is a listing or a dry run, or it found no eval files"
        raise result.build_error(cause, "Run `ori eval --json` without --list and --dry-run, where the *.eval.ts are.")
    return result.convert_document(_EvalOutput, data, "`ori eval --json`")


def read_json_output(document: dict[str, Any], result: ImportResult) -> None:
    output = _parse_output(document, result)
    all_runs = list(result.convert_values(_Run, output.results))
    runs = [run for run in all_runs if run.role != "judge"]
    tests = [test for test in output.tests if test.status not in ("skipped", "skip", "todo")]
    models = {run.model_id for run in runs if run.model_id}
    is_paired = _is_one_to_one(runs, tests, models)
    verdicts = _get_paired_verdicts(all_runs, tests) if is_paired else _get_unpaired_verdicts(runs, tests, models)
    suite, modes = _build_suite_name(output.files), _get_mode_names(output.files)
    failed_count = sum(test.status != "pass" for test in tests)
    history_counts = Counter(run.history_model for run in runs if not run.cut_off)
    invocation = _build_invocation_id(suite, history_counts, _TestCounts(len(tests) - failed_count, failed_count), runs)
    timestamps = [result.convert_timestamp(run.terminal.created_at) for run in runs if run.terminal]
    end_time, run_counts = max(filter(None, timestamps), default=None), Counter(run.model_id for run in runs)
    for index, (run, verdict) in enumerate(zip(runs, verdicts, strict=True)):
        test = tests[index] if is_paired else None
        record = Record(
            key=run.run_key or f"{invocation}-{index}",
            # Unnamed runs may repeat the named cases, so they form a separate series.
            source=_JSON_PREFIX + suite + ("" if test else "#unnamed"),
            model=run.model_id,
            verdict=verdict,
            invocation=invocation,
            case=_build_case_id(test.name, run.model_id) if test else None,
            case_cap=None if test else _compute_case_cap(len(tests), run_counts[run.model_id], len(runs)),
            timestamp=end_time,
            cost_usd=run.usage.cost_usd,
            latency_ms=run.duration_ms,
            modes=(test and test.file and _get_mode_names([test.file])) or modes,
        )
        result.records.append(record)
    _add_tasks(output, tests, runs, verdicts if is_paired else None, result)
    if output.exit_code and not failed_count:
        message = f"The test runner exited {output.exit_code} with no failed test, so it did not finish."
        result.add_blocker(message, "Fix the cause of the exit, and run the eval again.")
    _add_verdict_warnings(runs, verdicts, result)


def _add_tasks(
    output: _EvalOutput, tests: list[_Test], runs: list[_Run], verdicts: list[Verdict] | None, result: ImportResult
) -> None:
    """Add a task for each case in `tests`. `verdicts` is None unless `runs` and `tests` are paired by index."""
    models = {run.model_id for run in runs if run.model_id}
    tool_calls = read_tool_calls(output.results)
    calls_by_run = [tool_calls.get(run.run_key or "", []) for run in runs]
    result.tool_names.update(*calls_by_run)
    runs_by_case: dict[str, list[tuple[bool, list[str]]]] = defaultdict(list)
    for index, test in enumerate(tests):
        model = runs[index].model_id if verdicts else _find_model_in_name(test, models)
        paired_runs = [(verdicts[index] == "pass", calls_by_run[index])] if verdicts else []
        runs_by_case[_build_case_id(test.name, model)] += paired_runs
    result.tasks |= {case_id: build_task(case_id, case_runs) for case_id, case_runs in runs_by_case.items()}


def _find_model_in_name(test: _Test, models: set[str]) -> str | None:
    matches = models.intersection(_MODEL_ID.findall(test.name))
    return matches.pop() if len(matches) == 1 else None


def _build_case_id(test_name: str, model: str | None) -> str:
    """Return `test_name` without `model`, so that models share cases."""
    name = test_name.replace(f"[{model}]", "").replace(model, "") if model else test_name
    return normalize_name(name).strip(" :-") or "test"


def _is_one_to_one(runs: list[_Run], tests: list[_Test], models: set[str]) -> bool:
    """Return whether `runs[i]` is the only run of `tests[i]` for every i. Equal lengths can be a coincidence."""
    return len(runs) == len(tests) and all(
        _find_model_in_name(test, models) in (None, run.model_id)
        and (test.duration_ms is None or (run.duration_ms or 0) <= test.duration_ms + _CLOCK_TOLERANCE_MS)
        for run, test in zip(runs, tests, strict=True)
    )


def _get_paired_verdicts(all_runs: list[_Run], tests: list[_Test]) -> list[Verdict]:
    """Return the verdict of each non-judge run. A failed test overrides `outcome`, which covers only Ori's matchers."""
    verdicts: list[Verdict] = []
    for run, next_run in pairwise([*all_runs, _Run()]):
        if run.role == "judge":
            continue
        if tests[len(verdicts)].status == "pass" or run.is_aborted or run.verdict == "fail":
            verdicts.append(run.verdict)
        else:
            is_judge_error = next_run.role == "judge" and run.score is None
            verdicts.append("undecided" if is_judge_error else "fail")
    return verdicts


def _get_unpaired_verdicts(runs: list[_Run], tests: list[_Test], models: set[str]) -> list[Verdict]:
    """Return verdicts for `runs`. An unexplained failed test unsettles passes of the model it names, or of all."""
    failed_tests = Counter(_find_model_in_name(test, models) for test in tests if test.status != "pass")
    failed_runs = Counter(run.model_id for run in runs if run.outcome == "failed" or run.cut_off)
    unnamed_count = failed_tests.pop(None, 0)
    unattributed_count = max(0, unnamed_count - (failed_runs - failed_tests).total())
    surplus_run_count = max(0, len(runs) - len(tests))  # one failed test may contain all of these
    unmatched_tests = failed_tests - failed_runs
    unexplained_counts = {run.model_id: unmatched_tests[run.model_id] + unattributed_count for run in runs}
    unsettled_counts = {model: count and count + surplus_run_count for model, count in unexplained_counts.items()}
    verdicts = [run.verdict for run in runs]
    for index, run in enumerate(runs):
        if verdicts[index] == "pass" and unsettled_counts[run.model_id]:
            unsettled_counts[run.model_id] -= 1
            verdicts[index] = "unsettled"
    return verdicts


def _add_verdict_warnings(runs: list[_Run], verdicts: list[Verdict], result: ImportResult) -> None:
    undecided_runs = [run for run, verdict in zip(runs, verdicts, strict=True) if verdict == "undecided"]
    if unchecked_count := sum(not run.is_aborted and run.outcome != "passed" for run in undecided_runs):
        message = f"Ori recorded no check on {format_count(unchecked_count, 'run')}, counted as undecided."
        result.add_warning(message, "Call `run.toComplete()` in each test: Ori does not record `expect()`.")
    if "unsettled" in verdicts:
        message = "Some failed tests cannot be matched to a run, so the pass count is a range."
        result.add_warning(message, "Run the tests one at a time, with one `agent.run` in each.")
