"""Compute the coordinates of the HTML page's charts."""

from collections.abc import Sequence
from datetime import date
from math import ceil, floor, log10
from typing import NamedTuple

from gate.core.report import ModelRow, ModeReport
from gate.core.text import format_percent, format_usd
from gate.report import formatting
from gate.scoring.assessment import Assessment
from gate.scoring.breakdown import compute_bound_history

_MAX_HISTORY_DATES = 12
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 425, 14, 200  # the plot area of a 460 by 230 SVG
PLOT_AREA = frozendict(left=_LEFT, right=_RIGHT, bottom=_BOTTOM)


class _Tick(NamedTuple):
    position: float
    label: str


class _LinearScale(NamedTuple):
    min_value: float
    max_value: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        extent = self.max_value - self.min_value
        fraction = (value - self.min_value) / extent if extent > 0 else 0.5
        return round(self.start + fraction * (self.end - self.start), 1)


class _Point(NamedTuple):
    x: float
    y: float
    title: str


class _Plot(NamedTuple):
    title: str
    x_ticks: list[_Tick]
    y_ticks: list[_Tick]
    floor_y: float
    lines: dict[int, list[_Point]]  # by index in ModeReport.models


def _build_percent_axis(proportions: Sequence[float], start: float, end: float) -> tuple[_LinearScale, list[_Tick]]:
    """Return an axis from a round percentage below the lowest of `proportions` to 100%."""
    min_percent = 100 * min(proportions)
    step = 5 if min_percent > 76 else 10 if min_percent > 51 else 20
    first_tick = max(0, floor((min_percent - 1) / step) * step)
    scale = _LinearScale(first_tick / 100, 1, start, end)
    return scale, [_Tick(scale(tick / 100), f"{tick}%") for tick in range(first_tick, 101, step)]


def build_interval_axis(mode: ModeReport, floor_value: float) -> tuple[_LinearScale, list[_Tick]]:
    """Return the axis of the confidence intervals, with positions in percent of the chart's width."""
    lower_bounds = [row.lower_bound or 0.0 for row in mode.models if row.cases]
    return _build_percent_axis([floor_value, *lower_bounds], 0, 100)


def build_usage_plot(mode: ModeReport, floor_value: float) -> _Plot | None:
    """Plot cost against quality, or latency if no cost is known, as with local models."""
    for title, field_name, formatter in (
        (f"{formatting.get_cost_header(mode)} per call against quality", "mean_cost_usd", format_usd),
        ("Latency against quality (cost is unknown)", "mean_latency_ms", formatting.format_duration),
    ):
        points = [
            (index, formatting.format_model_label(row), usage, row.lower_bound)
            for index, row in enumerate(mode.models)
            if (usage := getattr(row, field_name)) is not None and row.lower_bound is not None
        ]
        if points:
            max_usage = _round_up_to_one_digit(max(usage for _, _, usage, _ in points))
            x = _LinearScale(0, max_usage, _LEFT, _RIGHT)
            y, y_ticks = _build_percent_axis([floor_value, *(bound for *_, bound in points)], _BOTTOM, _TOP)
            lines = {
                index: [_Point(x(usage), y(bound), f"{label}: {formatter(usage)}, lower bound {format_percent(bound)}")]
                for index, label, usage, bound in points
            }
            x_ticks = [_Tick(x(usage), formatter(usage)) for usage in dict.fromkeys((0, max_usage / 2, max_usage))]
            return _Plot(title, x_ticks, y_ticks, y(floor_value), lines)
    return None


def _round_up_to_one_digit(value: float) -> float:
    if not 1e-300 < value < 1e300:
        return value
    unit = 10.0 ** floor(log10(value))
    return ceil(value / unit) * unit


def build_history_plot(mode: ModeReport, assessment: Assessment, floor_value: float) -> _Plot | None:
    histories = {index: _compute_history(row, assessment) for index, row in enumerate(mode.models) if row.deciding}
    if not (points := [*history.items() for history in histories.values()]):
        return None
    start, end = min(day for day, _ in points), assessment.day
    x = _LinearScale(start.toordinal(), end.toordinal(), _LEFT, _RIGHT)
    y, y_ticks = _build_percent_axis([floor_value, *(bound for _, bound in points)], _BOTTOM, _TOP)
    lines = {
        index: [
            _Point(x(day.toordinal()), y(bound), f"{mode.models[index].model}: {format_percent(bound)} on {day}")
            for day, bound in history.items()
        ]
        for index, history in histories.items()
    }
    x_ticks = [_Tick(x(day.toordinal()), str(day)) for day in dict.fromkeys((start, start + (end - start) / 2, end))]
    return _Plot("The lower bound over time", x_ticks, y_ticks, y(floor_value), lines)


def _compute_history(row: ModelRow, assessment: Assessment) -> dict[date, float]:
    """Return the lower bound of `row` on `assessment.day`, and that of its trials up to each of their latest dates."""
    series, window = assessment.get_deciding_series(row.model), assessment.window
    if row.lower_bound is None:
        return {}
    if "" in series.cases:
        # The case count of unnamed records depends on their invocations, so their series is built again.
        days = sorted({graded.trial.day for case in series.cases.values() for graded in case.trials})
        windows = (window._replace(newest=day) for day in days[-_MAX_HISTORY_DATES - 1 :])
        statistics = {item.newest: assessment.build_series(row.model, item)[0].statistics for item in windows}
        bounds = {day: item.lower_bound for day, item in statistics.items() if item.case_count}
    else:
        bounds = compute_bound_history(series)
    days = [day for day in bounds if day < window.newest][-_MAX_HISTORY_DATES:]
    return {date.fromisoformat(day): bounds[day] for day in days} | {assessment.day: row.lower_bound}
