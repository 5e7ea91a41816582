"""Warn about labels that are probably mistakes, or that weaken the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from gate.config.policy import Defaults
from gate.core.statistics import count_required_passes, is_at_least
from gate.core.text import format_count, to_text
from gate.formats.datasets import parse_cell
from gate.graders.categories import normalize_label
from gate.scaffold.label_inference import find_categories

# Labels are imbalanced if the most frequent value is this many times as frequent as the rarest.
_IMBALANCE_RATIO = 4


def find_label_warnings(label: str, values: Sequence[Any], *, has_prompt: bool) -> Iterator[str]:
    """Yield the warnings for the gold `values` of the column `label`, if they are classes."""
    categories = find_categories(values)
    if not categories or any(isinstance(parse_cell(value), dict | list) for value in values):
        return
    yield from _find_typos(values)
    yield from _describe_imbalance(label, values)
    if not has_prompt and all(category.lstrip("-").isdecimal() for category in categories):
        yield f"Check: if the numbers in {label} are classes, a model needs their names. Pass --classes NAME,NAME."


def _find_typos(values: Sequence[Any]) -> Iterator[str]:
    counts = Counter(to_text(value).casefold() for value in values)
    repeated_values = [value for value, count in counts.items() if count > 1]
    for value in sorted(counts.keys() - repeated_values):
        if matches := get_close_matches(value[:200], repeated_values, n=1, cutoff=0.8):
            yield f"Check: the label '{value}' is used once. Is it a typo for '{matches[0]}'?"


def _describe_imbalance(label: str, values: Sequence[Any]) -> Iterator[str]:
    floor = Defaults().minimum_quality
    counts = Counter(filter(None, map(normalize_label, values)))
    (majority, majority_count), (rarest, rarest_count) = counts.most_common()[0], counts.most_common()[-1]
    share, other_count = majority_count / counts.total(), counts.total() - majority_count
    summary = f"Check: {label} is imbalanced: {share:.0%} of the rows are '{majority}'"
    if not other_count:
        yield f"Check: {label} is always '{majority}', so a constant answer passes. Add rows with other labels."
    elif is_at_least(share, floor):
        pass_count, others = count_required_passes(other_count, 0.5), format_count(other_count, "other row")
        rule = f"a model must also pass about {pass_count} of the {others}"
        rule = rule if pass_count else f"the {others} must be shown to work, which takes more of them"
        yield f"{summary}, so a constant answer reaches the floor. To rule that out, {rule} (majority_baseline)."
    elif majority_count >= _IMBALANCE_RATIO * rarest_count and is_at_least(1 - rarest_count / len(values), floor):
        yield (
            f"{summary}. A model could fail '{rarest}' ({format_count(rarest_count, 'row')}) and still reach the "
            "floor. Add rows of that class, and give it its own floor under `slices`."
        )
