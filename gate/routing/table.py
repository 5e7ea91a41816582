"""The routing table, which says what each mode may serve on each date, and the lock file that stores it."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from gate.core.errors import InputError, build_version_error
from gate.core.text import compute_hash
from gate.core.trial import PRODUCTION_PREFIX
from gate.files.worktree import read_file
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.sample import CaseCounts, CaseHistogram, Sample, Usage

EXPIRY_WARNING_DAYS = 14
LOCK_FORMAT = "model-eval-gate/routes"
LOCK_VERSION = 2
_READABLE_VERSIONS = (1, LOCK_VERSION)


def _encode_histogram(histogram: CaseHistogram) -> dict[str, int]:
    return {" ".join(map(str, counts)): count for counts, count in sorted(histogram.items())}


def _decode_histogram(histogram: dict[str, int]) -> CaseHistogram:
    return {CaseCounts(*map(int, counts.split())): count for counts, count in histogram.items()}


class SampleSummary(Struct, frozen=True, omit_defaults=True):
    """The part of a sample that is needed to evaluate it against a request's limits."""

    histogram: dict[str, int] = msgspec.field(name="shapes")
    mean_cost_usd: float | None = None
    mean_latency_ms: float | None = None
    is_production: bool = False
    judge_counts: tuple[int, ...] = ()  # the answers labelled as failing, and those of them that the judge fails
    own_judge_counts: tuple[int, ...] = ()  # the same, among the model's own answers
    labelled_histogram: dict[str, int] = {}  # with the trials that are labelled as failing counted as failures

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        calibration, labelled = sample.calibration or JudgeCalibration(), sample.with_labels_applied
        return cls(
            _encode_histogram(sample.histogram),
            sample.usage.complete_cost_usd,
            sample.usage.complete_latency_ms,
            sample.is_production,
            calibration[:2] if calibration.failing_count else (),
            (calibration.own_failing_count, calibration.own_detected_count) if calibration.own_failing_count else (),
            _encode_histogram(labelled.histogram) if labelled else {},
        )

    def to_sample(self, others: Iterable[SampleSummary] = ()) -> Sample:
        calibration = JudgeCalibration(self.judge_counts[0], self.judge_counts[1]) if self.judge_counts else None
        if calibration and (own_counts := self.own_judge_counts):
            calibration = calibration._replace(own_failing_count=own_counts[0], own_detected_count=own_counts[1])
        labelled = _decode_histogram(self.labelled_histogram)
        return Sample(
            histogram=_decode_histogram(self.histogram),
            source=PRODUCTION_PREFIX if self.is_production else "",
            calibration=calibration,
            with_labels_applied=Sample(histogram=labelled) if labelled else None,
            usage=Usage(self.mean_cost_usd, self.mean_latency_ms),
            other_samples=[other.to_sample() for other in others],
        )


class Period(Struct, frozen=True, omit_defaults=True):
    """The dates on which a model may be served on the same evidence. They start after the previous period."""

    until: date | None  # the last day; None if nothing in the evidence expires
    deciding: SampleSummary
    others: tuple[SampleSummary, ...] = ()  # the series that can veto


class ModelRoute(Struct, frozen=True, omit_defaults=True, kw_only=True):
    model: str
    provider: dict[str, Any] | None = None
    valid_until: date | None = None  # a period that continues after it is a grace period
    periods: tuple[Period, ...] = ()
    refused_for: tuple[str, ...] = ()  # once the periods are over

    def find_period(self, day: date) -> Period | None:
        return next((period for period in self.periods if period.until is None or day <= period.until), None)

    def with_refusal(self, reasons: Iterable[str]) -> Self:
        """Return a route that never serves the model."""
        current = () if self.periods else self.refused_for
        return type(self)(model=self.model, refused_for=tuple(dict.fromkeys((*current, *reasons))))


class ModeRoutes(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Every period satisfies all of the mode's thresholds, so only those that a request can raise are stored."""

    minimum_quality: float
    k: int | None = None
    constraints: dict[str, Any] = {}
    endpoint: str | None = None
    params: dict[str, Any] | None = None  # the spec's; None in a lock file of version 1, which does not store them
    prefer: Literal["quality", "cost"] = "quality"
    models: tuple[ModelRoute, ...]  # the mode's model, then its alternates


class RoutingTable(Struct, frozen=True, kw_only=True):
    as_of: date
    modes: dict[str, ModeRoutes]
    retired: dict[str, str] = {}  # the date and reason, by mode


def get_last_serving_date(*routes: ModelRoute) -> date:
    """Return the last date on which one of `routes` serves: `date.max` for no expiry, `date.min` for none."""
    return max((route.periods[-1].until or date.max for route in routes if route.periods), default=date.min)


def require_exported_by(table: RoutingTable, day: date) -> None:
    """Raise InputError if `day` precedes the export: `table` describes only later dates."""
    if day < table.as_of:
        raise InputError(f"the routes were exported on {table.as_of}, after {day}", "Export them as of that day.")


class _LockHeader(msgspec.Struct):
    format: str
    version: int
    hash: str = ""


def encode_lock(table: RoutingTable) -> bytes:
    content = msgspec.to_builtins(_LockHeader(LOCK_FORMAT, LOCK_VERSION, compute_hash(table))) | msgspec.to_builtins(
        table
    )
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def read_lock(path: Path) -> RoutingTable:
    content, display_path = read_file(path, str(path)), str(path)
    try:
        text = content.decode("utf-8-sig")
        header = msgspec.json.decode(text, type=_LockHeader)
        if header.format != LOCK_FORMAT:
            raise ValueError(f"its format is not {LOCK_FORMAT}")
        if header.version not in _READABLE_VERSIONS:
            raise build_version_error("file", header.version, LOCK_VERSION, display_path)
        table = msgspec.json.decode(text, type=RoutingTable)
    except (ValueError, RecursionError) as error:
        fix = "Name the file that `gate export` writes, or the project's directory."
        raise InputError(f"this is not a lock file ({error})", fix, display_path) from None
    if compute_hash(table) != header.hash:
        raise InputError("the file was changed after it was exported", "Run `gate export` again.", display_path)
    return table
