"""Import of Mocha's JUnit. Mocha 12.0.3's xunit reporter and mocha-junit-reporter 2.2.1 wrote data/mocha-*.xml."""

import pytest

from gate.importers import read_results
from tests.importers.conftest import get_counts
from tests.importers.test_series import DATA


@pytest.mark.parametrize("reporter", ["xunit", "junit-reporter"])
def test_report_separates_wrong_answers_from_errors_and_hooks(run_import, reporter):
    result = run_import(DATA / f"mocha-{reporter}.xml", "--model", "m", as_of="2027-01-08")
    assert get_counts(result.get_row("m")) == (1, 2, 3, 3)
    (finding,) = result.get_findings(code="import_partial")
    assert "Mocha hook" in finding["message"]


@pytest.mark.parametrize("timestamp", ["Tue, 05 Jan 2027 10:00:00 GMT", "Tue, 5 Jan 2027 11:00:00 +0100"])
def test_http_date_is_the_timestamp(timestamp):
    report = f'<testsuite timestamp="{timestamp}"><testcase name="a"/></testsuite>'
    assert read_results(report.encode(), "junit.xml").records[0].timestamp == "2027-01-05T10:00:00.000000Z"


def test_invalid_http_date_is_rejected(run_import):
    result = run_import('<testsuite timestamp="Tue, 35 Jan 2027 10:00:00 GMT"><testcase name="a"/></testsuite>')
    assert result.exit_code == 2
    assert "35 Jan" in result.stderr


@pytest.mark.parametrize(
    ("attributes", "is_partial"),
    [
        ('tests="5" skipped="1"', True),  # mocha-junit-reporter under --bail
        ('tests="2" errors="1"', True),
        ('tests="3" skipped="1"', False),
        ('tests="5" name="pytest"', False),  # subtests
        ('tests="5" name="pytest" failures="1"', True),
    ],
)
def test_totals_that_exceed_the_listed_tests_block(run_import, attributes, is_partial):
    report = f'<testsuites><testsuite {attributes}><testcase name="a"/><testcase name="b"/></testsuite></testsuites>'
    assert bool(run_import(report, "--model", "m").get_findings(code="import_partial")) == is_partial
