"""Read JUnit XML from pytest (including DeepEval), promptfoo, Jest, Mocha and Surefire."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
lazy from email.utils import parsedate_to_datetime
lazy from xml.etree.ElementTree import Element

lazy from defusedxml import DefusedXmlException, ElementTree

from gate.core.limits import MAX_NESTING_DEPTH
from gate.core.text import compute_hash, format_count
from gate.core.trial import Verdict
from gate.formats.documents import build_nesting_error
from gate.importers import promptfoo
from gate.importers.base import ImportResult, KeyGenerator, Record, normalize_name
from gate.importers.row_settings import compute_configurations, find_setting_name
from gate.importers.rows import RowFields, is_known_field, parse_amount

_PROMPTFOO_SUITE = re.compile(r"\[(.+)\] prompt (\d+)(?: \((\w{16})\))?")  # the hash identifies a configuration
_PROMPTFOO_TEST_PREFIX = re.compile(r"test \d+(?:: |$)")
_REPEATED_TEST = re.compile(r"(.*?)(?:\[|-)(\d{1,4})-(\d{1,4})\]")  # pytest-repeat appends "2-3" to a test's id
# pytest reports any exception in a test as a failure. These exceptions mean that the model did not respond.
_PROVIDER_ERROR = re.compile(
    r"([\w.]{0,100}RetryError: [^\n]{0,200} raised )?[\w.]{0,100}"
    r"(Timeout|Connect|RateLimit|API|InternalServer|HTTP|ServiceUnavailable|Overloaded|Authentication)\w*([:>]|$)"
)
# JavaScript's errors are mostly named "Error", so only the message identifies them: Mocha's, fetch's and the SDKs'.
_JAVASCRIPT_ERROR = re.compile(
    r"Timeout of \d+ms exceeded|(fetch failed|Connection error\.|Request timed out\.)$|(40[1238]|429|5\d\d) [A-Z{s]"
)
_ASSERTION_STACK = re.compile(r"^AssertionError\b", re.MULTILINE)
_MOCHA_HOOK = re.compile(r'"(before|after) (all|each)" hook\b')
_DEEPEVAL_CRASH = re.compile(
    r"deepeval\.errors\.(?!MissingTestCaseParams)|ValueError: Evaluation LLM outputted an invalid"
)
_DEEPEVAL_ASSERTION = re.compile(r"(AssertionError: )?(Metrics|Classifiers)\b")
_TEST_START_TAG = re.compile(r"<testcase[\s/>]")
_RETRY_TAG = re.compile(r"(flaky|rerun)(Failure|Error)")  # Surefire's element for an earlier attempt


class _Test(NamedTuple):
    element: Element
    suite: str
    timestamp: str | None
    properties: dict[str, str]  # its own, merged over those of the enclosing suites

    @property
    def name(self) -> str:
        return "::".join(filter(None, [self.element.get("classname") or self.suite, self.element.get("name")]))


def read_report(text: str, result: ImportResult) -> None:
    result.check_item_limit(_TEST_START_TAG.finditer(text))
    if (root := _parse_xml(text, result)).tag not in ("testsuites", "testsuite"):
        raise result.build_error("this XML is not a JUnit report", "Export the results as JUnit XML.")
    tests = list(_iter_tests(root, _Test(root, "", None, {}), 0, result.file))
    suites = {test.suite for test in tests}
    source = "junit:" + normalize_name((suites.pop() if len(suites) == 1 else root.get("name")) or "tests")
    invocation = compute_hash([(test.name, test.timestamp, test.element.get("time")) for test in tests])
    base_names, keys, skipped_count = _find_repeats({test.name for test in tests}), KeyGenerator(), 0
    hook_count = 0
    properties = [test.properties for test in tests]
    models = [RowFields(values).model for values in properties]
    configurations = compute_configurations(properties, models, [base_names.get(t.name, t.name) for t in tests])
    for test, next_test, configuration in zip(tests, [*tests[1:], None], configurations, strict=False):
        if _MOCHA_HOOK.search(test.name) and test.element.find("failure") is not None:
            hook_count += 1
            continue
        verdicts = _get_verdicts(test, next_test)
        skipped_count += not verdicts
        try:
            for verdict in verdicts:
                key = keys.generate_key(invocation, test.name, verdict)
                record = Record(key=key, source=source, model=None, verdict=verdict, invocation=invocation)
                record.timestamp = result.convert_timestamp(_convert_http_date(test.timestamp))
                record.configuration = configuration
                _populate_record(record, test, base_names.get(test.name, test.name))
                result.records.append(record)
        except ValueError as error:
            result.invalid_records.append((None, str(error)))
    if hook_count:
        message = (
            f"{format_count(hook_count, 'Mocha hook')} failed, and the report omits the tests after a failed hook."
        )
        result.add_blocker(message, "Fix the hook, and run the tests again.")
    elif omitted_count := _count_omitted_tests(root):
        message = f"The report's totals include {format_count(omitted_count, 'test')} that it does not list."
        result.add_blocker(message, "Run every test, without --bail. With Mocha's --grep, use its xunit reporter.")
    if retry_count := sum(_is_retried(test, next_test) for test, next_test in pairwise(tests)):
        message = f"pytest reran the same test directly after {format_count(retry_count, 'result')}, counted as failed."
        result.add_warning(message, "For repeats that are not retries, use pytest-repeat.")
    if skipped_count:
        message = f"Excluded: {format_count(skipped_count, 'skipped test')}."
        result.add_warning(message, "Make sure that no test skips itself when the model fails.")


def _count_omitted_tests(suite: Element, is_pytest: bool = False) -> int:
    """Return how many more tests, or else failures, the outermost totals in `suite` count than it lists."""
    is_pytest |= suite.get("name") in ("pytest", "pytest tests")  # it counts each subtest, and lists only their test
    if suite.get("tests") is None:
        return sum(
            _count_omitted_tests(child, is_pytest) for child in suite if child.tag in ("testsuites", "testsuite")
        )

    def get_total(name: str) -> int:
        return int(value) if re.fullmatch(r"\d{1,12}", value := suite.get(name, "")) else 0

    counts = Counter(element.tag for element in suite.iter())
    # mocha-junit-reporter counts skipped tests without listing them.
    omitted_count = get_total("tests") - counts["testcase"] - max(get_total("skipped") - counts["skipped"], 0)
    failure_count = sum(n for tag, n in counts.items() if tag in ("failure", "error") or _RETRY_TAG.fullmatch(tag))
    failure_count += sum(test.get("status", "").lower() in ("fail", "failed") for test in suite.iter("testcase"))
    omitted_failure_count = max(get_total("failures"), get_total("errors")) - failure_count
    return max(0 if is_pytest else omitted_count, omitted_failure_count, 0)


def _convert_http_date(timestamp: str | None) -> str | None:
    """Return `timestamp` in ISO 8601 if it is in Mocha's format, `Tue, 05 Jan 2027 10:00:00 GMT`, else unchanged."""
    if timestamp and timestamp[3:4] == ",":
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(timestamp).isoformat()
    return timestamp


def _parse_xml(text: str, result: ImportResult) -> Element:
    try:
        return ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise result.build_error("the XML declares entities, which are not supported", "Remove its DOCTYPE.") from None
    except ElementTree.ParseError as error:
        fix = "If the file is truncated, export it again."
        raise result.build_error(f"this is not valid XML ({error})", fix, error.position[0]) from None


def _iter_tests(element: Element, parent: _Test, depth: int, file: str) -> Iterator[_Test]:
    if depth > MAX_NESTING_DEPTH:
        raise build_nesting_error(file)
    values = {tag.get("name", ""): tag.get("value", tag.text or "") for tag in element.iterfind("properties/property")}
    suite = element.get("name", "") if element.tag == "testsuite" else parent.suite
    properties = parent.properties | {
        name: value for name, value in values.items() if is_known_field(name) or find_setting_name(name)
    }
    node = _Test(element, suite, element.get("timestamp", parent.timestamp), properties)
    if element.tag == "testcase":
        yield node
    for child in element:
        if child.tag in ("testsuites", "testsuite", "testcase"):
            yield from _iter_tests(child, node, depth + 1, file)


def _find_repeats(names: set[str]) -> dict[str, str]:
    """Map each repeat in `names` to its name without the suffix, if all suffixes from "1-N" to "N-N" are present."""
    groups: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_REPEATED_TEST.fullmatch, names)):
        groups[match[1], int(match[3])][int(match[2])] = match[0]
    return {
        name: stem + "]" * ("[" in stem)
        for (stem, repeat_count), names_by_index in groups.items()
        if len(names_by_index) == repeat_count and names_by_index.keys() == set(range(1, repeat_count + 1))
        for name in names_by_index.values()
    }


def _get_verdicts(test: _Test, next_test: _Test | None) -> list[Verdict]:
    """Return one verdict for each attempt of `test`, or [] if it did not run."""
    children = {child.tag: child for child in test.element}
    retry_tags = [child.tag for child in test.element if _RETRY_TAG.fullmatch(child.tag)]
    retries: list[Verdict] = ["fail" if tag.endswith("Failure") else "undecided" for tag in retry_tags]
    if (failure := children.get("failure")) is not None:
        return [*retries, "undecided" if _is_error(failure) else "fail"]
    if "error" in children:
        return [*retries, "undecided"]
    if (skipped := children.get("skipped")) is not None:
        return ["fail"] if skipped.get("type") == "pytest.xfail" else []
    if (status := test.element.get("status", "").lower()) in ("notrun", "skipped", "disabled"):
        return []
    return [*retries, "fail" if _is_retried(test, next_test) or status in ("fail", "failed") else "pass"]


def _is_error(failure: Element) -> bool:
    """Return whether the `<failure>` element reports that the model or a grader did not respond."""
    message, error_type, text = failure.get("message"), failure.get("type", ""), (failure.text or "").strip()
    is_assertion = error_type == "AssertionError" or _ASSERTION_STACK.search(text)
    if message is None:  # Mocha's xunit reporter writes the message, then the stack
        message = "" if is_assertion else text.partition("\n")[0].rstrip()
    if is_assertion and not _DEEPEVAL_ASSERTION.match(message):
        return False
    return any(map(_is_provider_or_grader_error, (message, error_type))) or bool(_JAVASCRIPT_ERROR.match(message))


def _is_provider_or_grader_error(message: str) -> bool:
    if _DEEPEVAL_ASSERTION.match(message):
        # DeepEval lists each metric that did not pass. One that ran and failed the answer has no error.
        return ", error: " in message and ", error: None, reason: " not in message
    return bool(_PROVIDER_ERROR.match(message) or _DEEPEVAL_CRASH.match(message))


def _is_retried(test: _Test, next_test: _Test | None) -> bool:
    # pytest-rerunfailures writes an empty element for each failed attempt, directly before the last attempt.
    return test.suite == "pytest" and next_test is not None and next_test.name == test.name


def _populate_record(record: Record, test: _Test, test_name: str) -> None:
    fields = RowFields(test.properties)
    record.cost_usd, record.latency_ms = fields.cost_usd, fields.latency_ms
    if record.latency_ms is None and (seconds := parse_amount(test.element.get("time"), "time")) is not None:
        record.latency_ms = 1000 * seconds
    if match := _PROMPTFOO_SUITE.fullmatch(test.suite):
        record.source, record.model = f"junit:promptfoo/prompt-{match[2]}", promptfoo.parse_model(match[1])
        record.source += f"/{match[3][:8]}" if match[3] else ""
        record.aliases, record.serving = promptfoo.get_aliases(record.model), promptfoo.get_serving(record.model, {})
        record.case = normalize_name(_PROMPTFOO_TEST_PREFIX.sub("", test.element.get("name", ""), count=1)) or None
    else:
        record.model, record.prompt_version = fields.model, fields.get_text("prompt_version")
        record.serving = fields.serving
        record.source += f"@{record.prompt_version}" if record.prompt_version else ""
        record.case = fields.get_text("case_id") or _build_case_id(test_name, record.model)


def _build_case_id(test_name: str, model: str | None) -> str:
    """Return `test_name` without `model`, so that models share cases. Hash text parameters, which may be a prompt."""
    function, _, parameters = test_name.partition("[")
    parameters = parameters.removesuffix("]").replace(model or "", "").strip("-")
    if re.search(r"[\s\\]", parameters):
        parameters = compute_hash(parameters, 12)
    return normalize_name(f"{function}[{parameters}]" if parameters else function)
