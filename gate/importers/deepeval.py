"""Read a DeepEval test run. It has no timestamp, and names its model only in the hyperparameters."""

from collections import defaultdict
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct

from gate.core.text import compute_hash, format_count
from gate.core.trial import Verdict
from gate.importers.base import Amount, Count, ImportResult, KeyGenerator, Record, combine_verdicts, normalize_name
from gate.importers.row_settings import compute_configurations
from gate.importers.rows import RowFields, is_known_field
from gate.importers.serving import hash_configuration

_WRAPPER_KEY = "testRunData"  # .latest_test_run.json has the run under this key


class _Check(Struct):
    """A metric, a classification, or the expectations of a test case."""

    name: str = ""
    success: bool | None = None  # None for a score with no threshold
    threshold: Any = None
    error: str | None = None
    flaky: bool = False  # DeepEval excludes it from the test case's verdict

    @property
    def verdict(self) -> Verdict | None:
        if self.flaky:
            return None
        if self.error:
            # A metric raises for an empty answer, which is the model's failure.
            return "fail" if self.error.startswith("'actual_output'") else "undecided"
        if self.success is None:
            # A custom metric may not set `success`, and its score may be better when lower.
            return None if self.threshold is None else "undecided"
        return "pass" if self.success else "fail"


class _Turn(Struct):
    role: str
    content: str


class _TestCase(Struct, rename="camel"):
    name: str
    input: str | None = None
    context: list[Any] | None = None
    scenario: str | None = None
    turns: list[_Turn] = []
    expected_output: str | None = None
    success: bool | None = None
    metrics_data: list[_Check] | None = None
    classifications: list[_Check] | None = None
    expectations_data: _Check | None = None
    metadata: dict[str, Any] | None = None
    token_cost: Amount | None = None  # of the answer; `evaluationCost` is the judge's
    completion_time: Amount | None = None
    input_token_count: Count | None = None
    output_token_count: Count | None = None

    @property
    def checks(self) -> list[_Check]:
        return [*(self.metrics_data or ()), *(self.classifications or ()), *filter(None, [self.expectations_data])]

    @property
    def case_id(self) -> str:
        """A simulator writes new user turns in each run of a scenario, so the scenario takes precedence."""
        user_turns = [turn.content for turn in self.turns if turn.role == "user"]
        return compute_hash([self.input or self.scenario or user_turns, self.context or None])

    @property
    def verdict(self) -> Verdict:
        """`success` is also true if no check ran, and false if a check raised."""
        verdicts = [verdict for check in self.checks if (verdict := check.verdict)]
        if self.success is False and "undecided" not in verdicts:
            return "fail"
        return "pass" if self.success and self.metrics_data is None and not self.checks else combine_verdicts(verdicts)


class _TestRun(Struct, rename="camel"):
    test_cases: list[Any] = []
    conversational_test_cases: list[Any] = []
    test_file: str | None = None
    dataset_alias: str | None = None
    hyperparameters: dict[str, Any] | None = None
    prompts: list[Any] | None = None
    test_passed: Count | None = None  # set when the run ends
    run_duration: Amount | None = None


def is_test_run(data: dict[str, Any]) -> bool:
    return _WRAPPER_KEY in data or ("testCases" in data and not data.keys().isdisjoint(("testPassed", "metricsScores")))


def read_test_run(document: dict[str, Any], result: ImportResult) -> None:
    run = result.convert_document(_TestRun, document.get(_WRAPPER_KEY, document), "a DeepEval test run")
    tests = list(result.convert_values(_TestCase, [*run.test_cases, *run.conversational_test_cases]))
    hyperparameters, keys = run.hyperparameters or {}, KeyGenerator()
    suite = normalize_name(run.dataset_alias or PureWindowsPath(run.test_file or "").stem or "run")
    invocation = compute_hash([run.run_duration, sorted((test.name, test.case_id, test.verdict) for test in tests)])
    settings = {key: value for key, value in hyperparameters.items() if not is_known_field(key)}
    run_configuration = hash_configuration(settings | {"prompts": run.prompts or None}, {"seed"})
    metadata = [test.metadata or {} for test in tests]
    fields = [RowFields(hyperparameters | values) for values in metadata]
    configurations = compute_configurations(metadata, [row.model for row in fields], [test.case_id for test in tests])
    tests_by_case: dict[tuple[Any, ...], list[_TestCase]] = defaultdict(list)
    for test, row, configuration in zip(tests, fields, configurations, strict=True):
        tests_by_case[test.case_id, row.model, row.get_text("prompt_version"), row.serving, configuration].append(test)
    for (case_id, model, version, serving, configuration), case_tests in tests_by_case.items():
        case_name = normalize_name(case_tests[0].name)
        if case_tests[0].input is not None:
            result.tasks.setdefault(case_id, _build_task(case_name, case_tests[0]))
        for test, verdict in _list_trials(case_tests):
            record = Record(
                key=keys.generate_key(invocation, case_id, verdict),
                source=f"deepeval:{suite}{f'@{version}' if version else ''}",
                model=model,
                verdict=verdict,
                invocation=invocation,
                case=case_id,
                case_name=case_name,
                cost_usd=test.token_cost,
                latency_ms=None if test.completion_time is None else 1000 * test.completion_time,
                tokens_in=test.input_token_count,
                tokens_out=test.output_token_count,
                prompt_version=version,
                serving=serving,
                configuration="-".join(filter(None, [run_configuration, configuration])),
            )
            result.records.append(record)
    if run.test_passed is None:
        result.add_blocker("The DeepEval run did not finish: it has no `testPassed`.", "Run the evaluation again.")
    unchecked_tests = [t for t in tests if t.verdict == "undecided" and not any(check.verdict for check in t.checks)]
    if unchecked_tests:
        message = f"No metric decided {format_count(len(unchecked_tests), 'test case')}, counted as undecided."
        result.add_warning(message, "Give each test case a metric that has a threshold and is not flaky or skipped.")


def _list_trials(tests: list[_TestCase]) -> list[tuple[_TestCase, Verdict]]:
    """`tests` have one input. With equal checks they are repeats; otherwise they are one trial that must pass all."""
    if len({(test.expected_output, frozenset(check.name for check in test.checks)) for test in tests}) == 1:
        return [(test, test.verdict) for test in tests]
    return [(tests[0], combine_verdicts([test.verdict for test in tests]))]


def _build_task(task_id: str, test: _TestCase) -> dict[str, Any]:
    variables = {"prompt": test.input} | ({"context": test.context} if test.context else {})
    return {"id": task_id, "vars": variables, "gold": {} if test.expected_output is None else test.expected_output}
