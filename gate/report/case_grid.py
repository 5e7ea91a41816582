"""Build the HTML page's grids of cases by model. Their size is bounded, whatever the number of stored trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote
from typing import NamedTuple

import msgspec
from markupsafe import Markup
from msgspec import Struct
from msgspec.structs import replace

from gate.config.project import Case, LoadedSpec
from gate.core.report import ModeReport, Report
from gate.core.text import to_text, truncate_text
from gate.core.trial import SPEC_SOURCE
from gate.report.formatting import format_model_label
from gate.report.previews import build_input_previews, shorten_name
from gate.report.slices import format_slice_label
from gate.report.trial_details import Block, format_metadata, list_trial_blocks
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradedTrial
from gate.scoring.sample import CaseResult, Slice

# The limits of a page, which its grids share in proportion to their cells.
_MAX_ROW_BYTES = 6_000_000  # ids, input previews and counts
_MAX_DETAIL_BYTES = 8_000_000  # inputs, gold values and trials
_MAX_DETAILED_TRIALS = 10_000
# Texts are truncated to a length in this range: shorter if that lets more cells have a trial.
_MIN_TEXT_LENGTH, _MAX_TEXT_LENGTH = 1000, 4000
_MAX_FULL_BLOCKS = 4  # a trial with more blocks divides their length among its own
_MAX_ID_LENGTH = _MIN_BLOCK_LENGTH = 120
_FAILING_STATES = ("forbidden", "fail", "mixed")
# The value of the grid's `state` filter that selects the cases behind a finding.
_STATE_BY_CODE = {
    "forbidden_tool": "forbidden",
    "inconsistent": "mixed",
    **dict.fromkeys(("regression", "slice_regression"), "newly_failing"),
    **dict.fromkeys(("below_floor", "insufficient_evidence", "quality_drift", "majority_baseline"), "failing"),
    **dict.fromkeys(("slice_below_floor", "weak_slice"), "failing"),
    **dict.fromkeys(("incomplete_evidence", "stale_evidence", "missing_trajectory", "inconclusive"), "undecided"),
    **dict.fromkeys(("provider_unavailable", "grader_failure", "label_missing"), "undecided"),
}


class _TrialSummary(Struct, omit_defaults=True):
    """The trials of one cell that are displayed identically."""

    verdict: str
    label: str = ""
    reason: str = ""
    blocks: Sequence[Block] = ()
    metadata: str = ""


class _Cell(Struct, omit_defaults=True):
    state: str  # pass, mixed, fail, forbidden or undecided
    label: str
    omitted_trial_count: int = 0
    failure_labels: Sequence[str] = ()
    is_incomplete: bool = False  # it lacks trials, or has undecided ones
    summaries: Sequence[_TrialSummary] = ()


class _Row(Struct, omit_defaults=True):
    id: str
    cells: list[_Cell | None]  # by column; None if the model has no current trial
    argument: str = ""  # of `gate explain --case`, if it differs from `id`
    preview: str = ""
    blocks: Sequence[Block] = ()  # the input and the gold, unless they are omitted
    is_known_failing: bool = False
    is_newly_failing: bool = False
    slices: Sequence[int] = ()  # indexes into `Grid.slices`


class Column(NamedTuple):
    marker_index: int  # in ModeReport.models
    model: str
    label: str
    is_deciding: bool
    cases: Mapping[str, CaseResult]


@dataclass
class Grid:
    """The cases of one source. Cases of different sources never match, so they share no grid."""

    id: str
    title: str
    columns: list[Column]
    keys: list[str]  # of all its cases
    spec: LoadedSpec | None = None
    slices: Sequence[Slice] = ()
    rows: Sequence[_Row] = ()
    command: str = ""  # prints a case, given its id
    trial_count: int = 0
    omitted_trial_count: int = 0

    @property
    def has_inputs(self) -> bool:
        return self.spec is not None

    @property
    def cell_count(self) -> int:
        """The input counts as a cell."""
        return len(self.keys) * (len(self.columns) + 1)

    @property
    def omitted_case_count(self) -> int:
        return len(self.keys) - len(self.rows)

    def list_short_labels(self) -> list[str]:
        """Return the labels of `columns` for a select, which cannot wrap them."""
        names = [column.model for column in self.columns]
        return [shorten_name(item.model, names) + item.label.removeprefix(item.model) for item in self.columns]

    @cached_property
    def _slice_indexes(self) -> dict[str, str]:
        return {item.name.casefold(): str(index) for index, item in enumerate(self.slices)}

    def find_slice(self, name: str) -> str:
        """Return the index of the slice `name` as a value of the grid's filter, or "" if it has none."""
        return self._slice_indexes.get(name.casefold(), "")

    def iter_json(self) -> Iterator[Markup]:
        """Yield the data for the page's script in chunks, so that no step copies all of it."""
        slices = [format_slice_label(item.group_by, item.value) for item in self.slices]
        yield Markup("[" + _encode_json({"slices": slices, "command": self.command}).decode())
        yield from (Markup("," + _encode_json(row).decode()) for row in self.rows)
        yield Markup("]")


class CaseFilter(NamedTuple):
    """Values of a grid's controls. An empty value selects any."""

    grid_id: str
    state: str
    column: str
    slice: str


def find_case_filter(
    grids: Sequence[Grid], code: str, model: str | None, subject: str | None = None
) -> CaseFilter | None:
    """Return the filter that selects the cases behind a finding, if `code` concerns particular cases."""
    for grid in grids if code in _STATE_BY_CODE else ():
        for index, column in enumerate(grid.columns):
            if column.model == model and column.is_deciding:
                # The subject of `majority_baseline` is the majority's slice, which is not the one that fails.
                name = "" if code == "majority_baseline" else (subject or "").removeprefix("slice:")
                return CaseFilter(grid.id, _STATE_BY_CODE[code], str(index), grid.find_slice(name))
    return None


def _encode_json(data: object) -> bytes:
    """Return `data` as JSON that cannot close its <script> element."""
    return msgspec.json.encode(data).replace(b"<", b"\\u003c")


def build_grids(report: Report, assessments: Mapping[str, Assessment]) -> dict[str, list[Grid]]:
    """Return the grids of each mode that has an assessment. That of its spec is the first."""
    modes = [mode for mode in report.modes if mode.mode in assessments]
    grids_by_mode = {mode.mode: list(_create_grids(mode, assessments[mode.mode])) for mode in modes}
    cell_count = sum(grid.cell_count for grids in grids_by_mode.values() for grid in grids) or 1
    text_length = min(max(_MAX_DETAIL_BYTES // cell_count, _MIN_TEXT_LENGTH), _MAX_TEXT_LENGTH)
    for mode in modes:
        for grid in grids_by_mode[mode.mode]:
            share = grid.cell_count / cell_count
            rows = _build_rows(grid, mode, assessments[mode.mode], share * _MAX_ROW_BYTES)
            _DetailWriter(grid, share, text_length).add_details(rows)
            grid.rows = list(rows.values())
    return grids_by_mode


def _create_grids(mode: ModeReport, assessment: Assessment) -> Iterator[Grid]:
    """Yield a grid without rows for each source. A model that has no trial in a source has no column there."""
    columns_by_source: dict[str, list[Column]] = defaultdict(list)
    for index, row in enumerate(mode.models):
        series = next(series for series in assessment.series_by_model[row.model] if series.source == row.source)
        if any(case.trials for case in series.cases.values()):
            label = format_model_label(replace(row, source=SPEC_SOURCE))  # the grid's title names the source
            columns_by_source[row.source].append(Column(index, row.model, label, row.deciding, series.cases))
    spec_columns = columns_by_source.pop(SPEC_SOURCE, [])
    if source := assessment.spec_source:
        # The cases of a precision differ by model, so it is no filter.
        slices = [*source.slices.declared, *source.slices.automatic]
        grid = Grid(f"cases-0-{mode.mode}", "Cases", spec_columns, list(source.spec.cases), source.spec, slices)
        grid.command = f"gate explain {mode.mode} --case"
        yield grid
    for number, (name, columns) in enumerate(columns_by_source.items(), 1):
        keys = list(dict.fromkeys(*column.cases for column in columns))
        yield Grid(f"cases-{number}-{mode.mode}", f"Cases from {name}", columns, keys)


def _build_rows(grid: Grid, mode: ModeReport, assessment: Assessment, max_bytes: float) -> dict[str, _Row]:
    """Return the rows that fit in `max_bytes`, by key and most severe first, without their details."""
    has_base = mode.change and any(column.model == mode.model and column.is_deciding for column in grid.columns)
    newly_failing_ids = set(mode.change.newly_failing if mode.change and has_base else ())
    rows: dict[str, _Row] = {}
    for key in grid.keys:
        results, case = [column.cases.get(key) for column in grid.columns], grid.spec and grid.spec.cases[key]
        case_id = case.id if case else next(filter(None, results)).id
        cells = [_build_cell(result) if result and result.trials else None for result in results]
        row = rows[key] = _Row(truncate_text(case_id, _MAX_ID_LENGTH), cells)
        row.is_newly_failing = case_id in newly_failing_ids
        grid.trial_count += sum(cell.omitted_trial_count for cell in cells if cell)
        if case:
            row.is_known_failing = case.is_known_failing(assessment.day)
            row.argument = "" if (argument := quote(case_id)) == row.id else argument
    grid.omitted_trial_count = grid.trial_count
    for index, item in enumerate(grid.slices):
        for key in item.keys:
            rows[key].slices = (*rows[key].slices, index)
    previews, selected_rows = build_input_previews(grid.spec.cases) if grid.spec else {}, {}
    for key, row in sorted(rows.items(), key=lambda item: _rank_most_severe_first(item[1])):
        if max_bytes <= 0:
            break
        row.preview, selected_rows[key] = previews.get(key, ""), row
        max_bytes -= len(_encode_json(row))
    return selected_rows


def _rank_most_severe_first(row: _Row) -> tuple[bool, ...]:
    states = [cell and cell.state for cell in row.cells]
    is_not_failing = [state not in _FAILING_STATES for state in states]
    return (
        "forbidden" not in states,
        not row.is_newly_failing,
        all(is_not_failing),
        row.is_known_failing,
        *is_not_failing,
        "undecided" not in states,
        None not in states,
    )


def _build_cell(case_result: CaseResult) -> _Cell:
    counts, trials = case_result.counts, case_result.trials
    labels: Sequence[str] = ()
    if counts.pass_count != len(trials):
        labels = tuple(sorted({graded.result.label for graded in trials} - {""}))
    max_pass_count = counts.pass_count + counts.unsettled_count
    if "forbidden_tool" in labels:
        state = "forbidden"
    elif max_pass_count != counts.decided_count:
        state = "mixed" if counts.pass_count else "fail"
    else:
        state = "pass" if counts.pass_count and not counts.unsettled_count else "undecided"
    passes = f"{counts.pass_count} to {max_pass_count}" if counts.unsettled_count else counts.pass_count
    label = f"{passes}/{counts.decided_count}" if counts.decided_count else "undecided"
    return _Cell(state, label, len(trials), labels, case_result.is_incomplete or bool(counts.error_count))


class _DetailWriter:
    """Adds inputs and trials to the rows of `grid`, until it has used its `share` of the page's limits."""

    def __init__(self, grid: Grid, share: float, text_length: int) -> None:
        self._grid, self._text_length = grid, text_length
        self._remaining_bytes, self._remaining_trials = share * _MAX_DETAIL_BYTES, share * _MAX_DETAILED_TRIALS
        # By case key and column index, then by the encoded summary.
        self._groups = defaultdict[tuple[str, int], dict[bytes, tuple[_TrialSummary, list[GradedTrial]]]](dict)

    @property
    def _is_full(self) -> bool:
        return self._remaining_bytes <= 0 or self._remaining_trials <= 0

    def add_details(self, rows: Mapping[str, _Row]) -> None:
        for key, index, graded in _iter_trials_by_priority(self._grid, rows):
            if self._is_full:
                break
            self._add_input(key, rows[key])
            self._add_trial(key, index, graded)
        for (key, index), groups in self._groups.items():
            cell = rows[key].cells[index]
            assert cell
            for summary, trials in groups.values():
                summary.metadata = format_metadata(trials)
                cell.omitted_trial_count -= len(trials)
                self._grid.omitted_trial_count -= len(trials)
            cell.summaries = sorted((summary for summary, _ in groups.values()), key=lambda s: s.verdict == "pass")
        for key, row in rows.items():
            if not self._is_full:
                self._add_input(key, row)

    def _find_case(self, key: str) -> Case | None:
        return self._grid.spec.cases[key] if self._grid.spec else None

    def _add_input(self, key: str, row: _Row) -> None:
        if not row.blocks and (case := self._find_case(key)):
            golds = [("gold", to_text(task.gold)) for task in case.tasks if task.gold != {}]
            row.blocks = self._truncate_blocks([("input", case.task.format_input()), *golds])
            self._remaining_bytes -= len(_encode_json(row.blocks))

    def _add_trial(self, key: str, index: int, graded: GradedTrial) -> None:
        blocks = self._truncate_blocks(list_trial_blocks(graded, self._grid.spec, self._find_case(key)))
        result, groups = graded.result, self._groups[key, index]
        summary = _TrialSummary(result.verdict, result.label, truncate_text(result.reason, self._text_length), blocks)
        if (content := _encode_json(summary)) not in groups:
            groups[content] = summary, []
            self._remaining_bytes -= len(content)
        groups[content][1].append(graded)
        self._remaining_trials -= 1

    def _truncate_blocks(self, blocks: Sequence[Block]) -> list[Block]:
        long_count = sum(len(text or "") > _MIN_BLOCK_LENGTH for _, text in blocks)
        length = max(self._text_length * _MAX_FULL_BLOCKS // max(long_count, _MAX_FULL_BLOCKS), _MIN_BLOCK_LENGTH)
        return [(title, text and truncate_text(text, length)) for title, text in blocks]


def _iter_trials_by_priority(grid: Grid, rows: Mapping[str, _Row]) -> Iterator[tuple[str, int, GradedTrial]]:
    """Yield each trial of `rows` once, with its case key and column index.

    First come one failure of each cell, one trial of the other cells of those rows, and the remaining failures. Then
    come one trial of each other cell, and the rest. Within a cell, forbidden calls come first, then the newest.
    """
    failing: list[tuple[str, int, list[GradedTrial]]] = []  # the trials of a cell that do not pass
    passing: list[tuple[str, int, Sequence[GradedTrial], bool]] = []  # all trials of the other cells
    for key, row in rows.items():
        has_failure = any(cell and cell.failure_labels for cell in row.cells)
        for index, cell in enumerate(row.cells):
            if cell and cell.failure_labels:
                trials = [g for g in reversed(grid.columns[index].cases[key].trials) if g.result.verdict != "pass"]
                trials.sort(key=lambda g: (g.result.label != "forbidden_tool", g.result.verdict != "fail"))
                failing.append((key, index, trials))
            elif cell:
                passing.append((key, index, grid.columns[index].cases[key].trials, has_failure))
    yield from ((key, index, trials[0]) for key, index, trials in failing)
    yield from ((key, index, trials[-1]) for key, index, trials, has_failure in passing if has_failure)
    yield from ((key, index, graded) for key, index, trials in failing for graded in trials[1:])
    yield from ((key, index, trials[-1]) for key, index, trials, has_failure in passing if not has_failure)
    for key, index, _ in failing:
        yield from (
            (key, index, g) for g in reversed(grid.columns[index].cases[key].trials) if g.result.verdict == "pass"
        )
    yield from ((key, index, graded) for key, index, trials, _ in passing for graded in reversed(trials[:-1]))
