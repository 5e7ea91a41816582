"""JSON value utilities. An external cost or count that cannot be parsed is None, never zero."""

import pytest

from gate.core.json_values import get_by_path, parse_amount, sum_if_known
from gate.core.text import format_value


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (0.5, 0.5), ("0.002", 0.002), (10**14, 1e14)])
def test_parse_amount_accepts_non_negative_numbers(value, expected):
    assert parse_amount(value) == expected


@pytest.mark.parametrize("value", [None, True, -1, "-0.1", "free", "nan", 1e15, 10**400, [1]], ids=lambda v: str(v)[:9])
def test_parse_amount_returns_none_for_invalid_values(value):
    assert parse_amount(value) is None


@pytest.mark.parametrize(("values", "expected"), [([1, 2], 3), ([0.0], 0), ([1, None], None), ([None], None)])
def test_sum_is_none_if_any_value_is_none(values, expected):
    assert sum_if_known(values) == expected


def test_missing_value_is_formatted_differently_from_null():
    assert format_value(get_by_path({"a": None}, "a")) == "null"
    assert format_value(get_by_path({"a": None}, "b")) == '"(nothing)"'
