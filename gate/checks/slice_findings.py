"""Findings about slices, other than the eligibility rules on their floors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from math import ceil, fsum
from operator import truediv

from gate.checks.model_findings import build_finding
from gate.core.report import Finding
from gate.core.statistics import TOLERANCE, compute_binomial_cdf, compute_sign_probabilities, is_at_least
from gate.core.text import format_count, format_list, format_percent
from gate.scoring.assessment import Assessment
from gate.scoring.messages import format_slice_result
from gate.scoring.sample import CaseCounts, Slice
from gate.scoring.series import Series
from gate.scoring.spec_series import SpecSource
lazy from gate.checks.comparison import Comparison

_SIGNIFICANCE = 0.05  # divided among the slices (Bonferroni)


def find_slice_warnings(assessment: Assessment) -> Iterator[Finding]:
    mode, floor = assessment.mode, assessment.mode.settings.minimum_quality
    if (source := assessment.spec_source) is None:
        return
    if source.slices.has_one_label and len(source.spec.cases) > 1:
        message = "Every case has the same gold, so a constant answer would pass."
        yield build_finding(mode, "majority_baseline", message, "Add cases with other gold values.", level="warning")
    for series in assessment.approved_series:
        results = assessment.list_automatic_slices(series)
        for result in (result for result in results if result.pass_rate < floor):
            # The exact test: with this correction, a Wilson bound raises false alarms up to 40% of the time.
            p_value = compute_binomial_cdf(ceil(result.successes - TOLERANCE), int(result.case_count), floor)
            if p_value <= _SIGNIFICANCE / len(results):
                message = (
                    f"In the slice {result.definition.name}, {series.model} passes {format_slice_result(result)}, "
                    f"significantly under the mode's floor of {format_percent(floor)}."
                )
                subject = result.definition.subject
                yield build_finding(mode, "weak_slice", message, model=series.model, subject=subject, level="warning")


def _index_slices(source: SpecSource) -> dict[tuple[str, str], Slice]:
    return {item.key: item for item in (*source.slices.declared, *source.slices.automatic)}


def find_removed_slices(comparison: Comparison) -> Iterator[Finding]:
    """Warn for each tag that formed automatic slices on the base, and no longer forms some of them."""
    head = comparison.head.spec_source
    if comparison.has_same_definition or not (head and (base := comparison.base_with_all_trials.spec_source)):
        return
    head_slices, values_by_tag = _index_slices(head), defaultdict[str, list[str]](list)
    for item in base.slices.automatic:
        if item.group_by.startswith("tags.") and item.key not in head_slices:
            values_by_tag[item.group_by].append(item.value)
    for tag, values in values_by_tag.items():
        message = f"{tag} no longer forms a slice for {format_list(values)}, so later changes are not tested on those."
        yield build_finding(comparison.head.mode, "slice_removed", message, subject=f"slice:{tag}", level="warning")


def find_regressed_slices(
    slices: Sequence[Slice],
    new: Mapping[str, CaseCounts],
    old: Mapping[str, CaseCounts],
    tolerance: float,
    slice_count: int | None = None,
) -> Iterator[tuple[Slice, int, float, float]]:
    """Yield each slice that a sign test shows to be worse, with its shared case count, old mean and new mean.

    The significance level is divided by `slice_count`, which defaults to the length of `slices`.
    """
    for item in slices:
        pairs = [(old[key][:2], new[key][:2]) for key in item.keys if key in new and key in old]
        # A rate over few trials is usually exactly 1, so comparing rates would favor the side that has fewer.
        signs = [compute_sign_probabilities(*pair) for pair in pairs]
        worse_count, better_count = (round(fsum(sign[index] for sign in signs)) for index in (0, 1))
        if worse_count <= better_count:
            continue
        old_mean, new_mean = (fsum(starmap(truediv, side)) / len(pairs) for side in zip(*pairs, strict=True))
        p_value = compute_binomial_cdf(better_count, worse_count + better_count, 0.5)
        if p_value <= _SIGNIFICANCE / (slice_count or len(slices)) and not is_at_least(new_mean - old_mean, -tolerance):
            yield item, len(pairs), old_mean, new_mean


def find_slice_regressions(comparison: Comparison, series: Series, reference: str) -> Iterator[Finding]:
    """Compare `series` with the model `reference` on the base.

    The base's slices are tested with the base's cases and slice count, so that no edit of tags hides a regression.
    """
    mode, head, base = comparison.head.mode, comparison.head.spec_source, comparison.base_with_all_trials.spec_source
    if head is None or base is None:
        return
    base_slices, head_slices = _index_slices(base), _index_slices(head)
    if not (slice_count := len(base_slices | head_slices)):
        return
    for key, item in base_slices.items():
        matches = (comparison.matched_cases.get(base.spec.cases[case_key].id) for case_key in item.keys)
        base_slices[key] = item._replace(keys={case.input for case in matches if case})
    changed = [
        new for key, new in head_slices.items() if key not in base_slices or base_slices[key].keys != {*new.keys}
    ]
    old_counts, tolerance = comparison.count_base_trials(reference, series.source), head.spec.settings.drift_tolerance
    regressions = {
        regression[0].key: regression
        for slices, count in ((changed, slice_count), ([*base_slices.values()], len(base_slices)))
        for regression in find_regressed_slices(slices, series.case_counts, old_counts, tolerance, count)
    }
    for item, count, old_mean, new_mean in regressions.values():
        message = (
            f"On the {format_count(count, 'shared case')} of the slice {item.name}, {series.model} passes "
            f"{format_percent(new_mean)}; on the base, {reference} passed {format_percent(old_mean)}."
        )
        yield build_finding(mode, "slice_regression", message, model=series.model, subject=item.subject)
