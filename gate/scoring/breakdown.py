"""Figures that explain a series and decide nothing: confusion matrices, failing cases, graders' counts and history.

They read the text of no trial that passes every grader, since a large store keeps that text on disk.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from gate.config.project import Case
from gate.core.statistics import compute_wilson_interval, is_at_least
from gate.graders.alternatives import list_alternatives
from gate.graders.base import Grader
from gate.graders.categories import get_gold_value, normalize_prediction
from gate.scoring.grading import GradedTrial, GradeResult, TrialGrader, get_trial_fields
from gate.scoring.sample import CaseResult
from gate.scoring.series import Series
from gate.scoring.slices import MAX_AUTOMATIC_VALUES
from gate.scoring.spec_series import SpecSource

MAX_MATRIX_CLASSES = 20
_MAX_IMPERFECT_TRIALS = 1000  # of one series; with more, its tables count only each case's newest k trials
# The labels of the results whose answer the graders read. Every other label is a fault or an unreadable answer.
_GRADED_LABELS = ("", "wrong", "forbidden_tool", "grader_failure", "unlabelled")


class ConfusionMatrix(Struct, kw_only=True, frozen=True):
    """Counts of decided trials. Each list of counts has one item for each gold class in `classes`."""

    group_by: str  # gold.FIELD, or gold
    classes: list[str]  # at most MAX_MATRIX_CLASSES
    counts: list[list[int]]  # by gold class, then by answered class
    omitted_class_counts: list[int]  # answers that name a class which is not in `classes`
    no_class_counts: list[int]  # answers that name no gold class, or cannot be read
    omitted_classes: int


class GraderCounts(Struct):
    """The trials of the cases that one grader applies to."""

    grader: str
    passed: int = 0
    failed: int = 0
    not_graded: int = 0


class CaseTrials(NamedTuple):
    perfect_count: int  # trials that pass every grader, whose answer is therefore the gold
    imperfect: list[GradedTrial]


class TrialSelection(NamedTuple):
    """The trials that the tables of one series count."""

    by_case: dict[str, CaseTrials]  # by key, without `known_failing` cases
    newest_count: int | None = None  # the limit for each case, if it omits any trial


def select_trials(source: SpecSource, series: Series) -> TrialSelection:
    cases, k = series.counted_cases, source.spec.settings.k
    by_case = {case.key: _partition_trials(case.trials) for case in cases}
    imperfect_count = sum(len(trials.imperfect) for trials in by_case.values())
    if imperfect_count <= _MAX_IMPERFECT_TRIALS or all(len(case.trials) <= k for case in cases):
        return TrialSelection(by_case)
    return TrialSelection({case.key: _partition_trials(case.trials[-k:]) for case in cases}, k)


def _partition_trials(trials: Sequence[GradedTrial]) -> CaseTrials:
    imperfect = [graded for graded in trials if graded.result.verdict != "pass" or graded.result.failed_grades]
    return CaseTrials(len(trials) - len(imperfect), imperfect)


def _is_graded(result: GradeResult) -> bool:
    if result.label == "forbidden_tool" and not result.score:
        # Only guards grade an unusable answer, which scores 0.
        return not all(grader.is_guard for grader, _ in result.failed_grades)
    return result.label in _GRADED_LABELS or bool(result.missing_fields)


def build_confusion_matrices(source: SpecSource, selection: TrialSelection) -> list[ConfusionMatrix]:
    """Return a matrix for each categorical gold field."""
    return [
        _build_matrix(source, selection, path) for path in source.slices.gold_paths if _is_categorical(source, path)
    ]


def _is_categorical(source: SpecSource, path: str) -> bool:
    """Return whether the gold values at `path` are scalars that repeat, unlike names or amounts."""
    groups, field = source.slices.get_groups(path).values(), path.partition(".")[2]
    case_count = sum(len(group.keys) for group in groups)
    if not 2 <= len(groups) <= min(case_count - 1, max(MAX_AUTOMATIC_VALUES, case_count // 2)):
        return False
    golds = (task.gold for case in source.spec.cases.values() for task in case.tasks if task.gold != {})
    values = (*list_alternatives(get_gold_value(gold, field)) for gold in golds)
    return not any(isinstance(value, list | dict) for value in values)


def _build_matrix(source: SpecSource, selection: TrialSelection, path: str) -> ConfusionMatrix:
    groups = [group for _, group in sorted(source.slices.get_groups(path).items())]
    labels = [normalize_prediction(group.display_value) for group in groups]
    index_by_label: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
    rows = [Counter[int | None]() for _ in groups]  # by the index of the answered class, or None
    for index, group in enumerate(groups):
        cases = [selection.by_case[key] for key in group.keys if key in selection.by_case]
        rows[index][index] = sum(case.perfect_count for case in cases)
        accepted = {*map(normalize_prediction, group.classes)}
        decided = [graded for case in cases for graded in case.imperfect if graded.result.verdict != "undecided"]
        predictions = source.grader.list_predictions(decided, path.partition(".")[2])
        for graded, prediction in zip(decided, predictions, strict=True):
            if graded.result.label in ("unparseable", "truncated"):
                rows[index][None] += 1
            elif prediction in accepted:
                rows[index][index] += 1
            else:
                rows[index][index_by_label.get(prediction)] += 1
    ranked_indexes = sorted(range(len(rows)), key=lambda index: rows[index][index] - rows[index].total())
    shown, omitted = sorted(ranked_indexes[:MAX_MATRIX_CLASSES]), ranked_indexes[MAX_MATRIX_CLASSES:]
    return ConfusionMatrix(
        group_by=path,
        classes=[groups[index].display_value for index in shown],
        counts=[[rows[index][column] for column in shown] for index in shown],
        omitted_class_counts=[sum(rows[index][column] for column in omitted) for index in shown],
        no_class_counts=[rows[index][None] for index in shown],
        omitted_classes=len(omitted),
    )


def find_failing_cases(source: SpecSource, series: Series) -> dict[tuple[str, str], list[CaseResult]]:
    """Return each slice's failing cases by `group_by` and value. Those of a precision are its false positives."""
    failing = [case for case in series.counted_cases if case.counts.pass_count < case.counts.decided_count]
    failing.sort(key=lambda case: case.pass_rate or 0.0)
    cases_by_slice = {
        (item.group_by, item.value): [case for case in failing if case.key in item.keys]
        for item in (*source.slices.declared, *source.slices.automatic)
    }
    for item in source.slices.precisions:
        field, label = item.group_by.partition(".")[2], normalize_prediction(item.value)
        others = (case for case in series.counted_cases if case.key not in item.keys)
        cases_by_slice[item.group_by, item.value] = [
            case
            for case in others
            if label in source.grader.list_predictions(_partition_trials(case.trials).imperfect, field)
        ]
    return cases_by_slice


def count_grader_results(source: SpecSource, selection: TrialSelection) -> list[GraderCounts]:
    """Count each grader's own results. The tasks' own graders are pooled by label."""
    settings, counts_by_name = source.spec.settings, dict[str, GraderCounts]()
    spec_names = _list_distinct_names(settings.graders)
    for key, (perfect_count, imperfect) in selection.by_case.items():
        case = source.spec.cases[key]
        graders = [*task.graders for task in case.tasks]
        names = [*(*spec_names, *(f"{g.label} (per task)" for g in task.own_graders)) for task in case.tasks]
        for name in dict.fromkeys(names) if perfect_count or imperfect else ():
            if name not in counts_by_name:
                counts_by_name[name] = GraderCounts(name)
            counts_by_name[name].passed += perfect_count
        for graded in imperfect:
            outcomes: dict[str, list[bool | None]] = {}
            for name, grader, score in zip(names, graders, _list_scores(source.grader, case, graded), strict=True):
                minimum = grader.minimum_score or settings.threshold
                outcomes.setdefault(name, []).append(None if score is None else is_at_least(score, minimum))
            for name, passes in outcomes.items():
                counts = counts_by_name[name]
                if False in passes:
                    counts.failed += 1
                elif None in passes:
                    counts.not_graded += 1
                else:
                    counts.passed += 1
    return list(counts_by_name.values())


def _list_distinct_names(graders: Sequence[Grader]) -> list[str]:
    """Append the position in `graders` to each label that occurs more than once."""
    labels = [grader.label for grader in graders]
    return [label if labels.count(label) == 1 else f"{label} #{index}" for index, label in enumerate(labels, 1)]


def _list_scores(trial_grader: TrialGrader, case: Case, graded: GradedTrial) -> Iterator[float | None]:
    """Yield the score of each grader of each task of `case`: None if it has none, and 1 for an omitted pass.

    `graded` is an imperfect trial. A `GradeResult` keeps the imperfect grades of the worst task, or none if a missing
    field leaves it undecided. On a failure it omits the grades that await a judge or a label. Only grades that may be
    omitted are computed again.
    """
    result, answer, is_graded = graded.result, None, _is_graded(graded.result)
    is_ambiguous = result.label.startswith("missing_") or len(case.tasks) > 1
    missing_fields: Collection[str] = result.missing_fields
    if is_graded and len(case.tasks) > 1:
        fields = get_trial_fields(graded.trial, graded.cost_usd, graded.trajectory)
        missing_fields = [name for name, value in fields.items() if value is None]
    for task in case.tasks:
        for grader in task.graders:
            stored = [grade.score for other, grade in result.failed_grades if other == grader]
            may_be_pending = result.verdict == "fail" and (grader.judge_settings or grader.kind in ("human", "python"))
            if stored and not (is_ambiguous and is_graded):
                yield stored[0]
            elif not is_graded or grader.required_field in missing_fields:
                yield None
            elif is_ambiguous or may_be_pending:
                answer = answer or trial_grader.build_answer(graded.trial, graded.cost_usd, graded.trajectory)
                yield grader.grade(answer, task).score
            else:
                yield 1.0


def compute_bound_history(series: Series) -> dict[str, float]:
    """Return, by ISO date of a decided trial, the lower bound of the trials of `series` up to that date.

    Each case of `series` must be one case, and not a pool of imported records.
    """
    new_case_counts, success_deltas = Counter[str](), defaultdict[str, float](float)
    for case in series.counted_cases:
        pass_count, decided_count, pass_rate = 0, 0, 0.0
        for graded in case.trials:
            if (verdict := graded.result.verdict) != "undecided":
                day = graded.trial.at[:10]
                if not decided_count:
                    new_case_counts[day] += 1
                pass_count += verdict == "pass"
                decided_count += 1
                success_deltas[day] += pass_count / decided_count - pass_rate
                pass_rate = pass_count / decided_count
    bounds, case_count, successes = {}, 0, 0.0
    for day in sorted(success_deltas):
        case_count, successes = case_count + new_case_counts[day], successes + success_deltas[day]
        bounds[day] = compute_wilson_interval(min(max(successes, 0), case_count), case_count)[0]
    return bounds
