"""Select and format the slices of a model's row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gate.core.report import Finding, ModelRow, ModeReport, SliceRow
from gate.core.statistics import compute_wilson_interval, is_at_least
from gate.core.text import format_percent, truncate_text
from gate.report.formatting import format_optional, format_rule_comparison

SLICE_HEADERS = ("Slice", "Cases", "Pass rate", "Lower bound", "Finding")
MAX_FAILING_SLICES = 8
MAX_VALUE_LENGTH = 60
_MAX_WEAKEST_SLICES = 3
# The subject of `majority_baseline` is the majority's slice, which is not the one that fails.
_SLICE_CODES = ("slice_below_floor", "slice_regression", "weak_slice")


def format_slice_label(group_by: str, value: str) -> str:
    return f"{truncate_text(group_by, MAX_VALUE_LENGTH)}={truncate_text(value, MAX_VALUE_LENGTH)}"


class SliceEntry(NamedTuple):
    row: SliceRow
    codes: Sequence[str]  # of the findings about the slice

    @property
    def label(self) -> str:
        return format_slice_label(self.row.group_by, self.row.value)

    @property
    def pass_rate(self) -> float | None:
        return self.row.successes / self.row.cases if self.row.cases else None

    def format_metrics(self) -> list[str]:
        """Return the cells of `SLICE_HEADERS` between the label and the findings."""
        row, is_violated = self.row, "slice_below_floor" in self.codes
        return [
            f"{round(row.cases, 1):,}".removesuffix(".0"),
            format_optional(self.pass_rate, format_percent),
            format_rule_comparison(row.lower_bound, row.minimum_quality, is_violated=is_violated),
        ]

    def format_cells(self) -> list[str]:
        return [self.label, *self.format_metrics(), ", ".join(self.codes)]


def list_slice_entries(mode: ModeReport, row: ModelRow, findings: Iterable[Finding]) -> list[SliceEntry]:
    """Pair each slice of `row` with the codes of those `findings` that are about it."""
    codes: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in findings if row.slices else ():
        if finding.code in _SLICE_CODES and finding.mode == mode.mode and finding.model == row.model:
            codes[(finding.subject or "").casefold()][finding.code] = None
    return [SliceEntry(item, list(codes[f"slice:{item.group_by}={item.value}".casefold()])) for item in row.slices]


def select_notable_slices(
    mode: ModeReport, row: ModelRow, findings: Iterable[Finding], max_count: int = MAX_FAILING_SLICES
) -> tuple[list[SliceEntry], int]:
    """Return at most `max_count` failing and weakest slices of an approved model, and the count of omitted failures.

    A slice fails if it has a finding. It is among the weakest if its pass rate is under both its floor and the model's.
    """
    if not row.deciding or row.role not in ("model", "alternate"):
        return [], 0

    def is_weak(entry: SliceEntry) -> bool:
        floor = mode.minimum_quality if entry.row.minimum_quality is None else entry.row.minimum_quality
        return entry.pass_rate is not None and not is_at_least(entry.pass_rate, min(floor, row.pass_rate or 0.0))

    entries = sorted(list_slice_entries(mode, row, findings), key=_rank_weakest_first)
    failing = [entry for entry in entries if entry.codes]
    weakest = [entry for entry in entries if not entry.codes and is_weak(entry)][:_MAX_WEAKEST_SLICES]
    return [*failing, *weakest][:max_count], max(0, len(failing) - max_count)


def _rank_weakest_first(entry: SliceEntry) -> tuple[bool, float]:
    """Rank blockers before warnings, then by upper bound, so that one failure in a tiny slice does not rank first."""
    return entry.codes == ["weak_slice"], compute_wilson_interval(entry.row.successes, entry.row.cases)[1]
