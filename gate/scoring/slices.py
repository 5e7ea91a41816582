"""Group a spec's cases into slices by tag and by gold value, and compute each slice's statistics."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from gate.config.project import LoadedSpec
from gate.core.json_values import ABSENT
from gate.core.statistics import is_at_least
from gate.graders.categories import (
    get_gold_value,
    list_class_names,
    list_compared_fields,
    normalize_label,
    normalize_prediction,
)
from gate.scoring.grading import TrialGrader
from gate.scoring.sample import CaseResult, Slice, SliceResult

MAX_AUTOMATIC_VALUES = 20


type _Classes = tuple[str, ...]  # several for an `any_of`


class _Group(NamedTuple):
    display_value: str
    keys: dict[str, None]  # `Case.input`, in the spec's order
    classes: _Classes = ()


class SliceIndex:
    """The slices of one spec. `floor` is the mode's `minimum_quality`."""

    def __init__(self, spec: LoadedSpec, floor: float) -> None:
        self._spec, self._floor = spec, floor
        self._tasks = spec.tasks
        self._list_classes, self._count_values = cache(self._read_classes), cache(self._count_tasks)
        self.get_groups, self._get_accepting_groups = cache(self._build_groups), cache(self._build_accepting_groups)

    def _read_classes(self, group_by: str) -> list[_Classes | None]:
        """Return each task's value of `group_by`: `tags.NAME`, `gold.FIELD`, or `gold` for a bare gold value."""
        kind, _, name = group_by.partition(".")
        if kind == "tags":
            return [None if (tag := task.tags.get(name)) is None else (tag,) for task in self._tasks]
        values = [get_gold_value(task.gold, name) for task in self._tasks]
        return [(v,) if type(v) is str else None if v is ABSENT or v == {} else (*list_class_names(v),) for v in values]

    def _count_tasks(self, group_by: str) -> Counter[str]:
        """Count the tasks that accept each normalized value."""
        counts = Counter[str]()
        for classes, count in Counter(self._list_classes(group_by)).items():
            for name in classes or ():
                counts[normalize_label(name)] += count
        return counts

    def _build_groups(self, group_by: str) -> dict[str, _Group]:
        """Return the cases by normalized value. A case belongs to the group of each of its tasks.

        An `any_of` has its own group, since a pass on it does not show that any one of its classes is recalled.
        """
        values, groups, groups_by_classes = self._list_classes(group_by), dict[str, _Group](), dict[_Classes, _Group]()
        for classes in filter(None, dict.fromkeys(values)):
            group = _Group(text := " or ".join(classes).strip(), {}, classes)
            groups_by_classes[classes] = groups.setdefault(normalize_label(text), group)
        for key, value in zip([key for key, case in self._spec.cases.items() for _ in case.tasks], values, strict=True):
            if value:
                groups_by_classes[value].keys[key] = None
        return groups

    def _build_accepting_groups(self, group_by: str) -> dict[str, _Group]:
        """Return, by normalized class, every case on which that class is a right answer."""
        accepting = dict[str, _Group]()
        for group in self.get_groups(group_by).values():
            for name in group.classes:
                accepting.setdefault(normalize_label(name), _Group(name.strip(), {}, (name,))).keys.update(group.keys)
        return accepting

    @cached_property
    def gold_paths(self) -> list[str]:
        """The `group_by` of each gold field that a grader compares."""
        fields = list_compared_fields(self._spec.settings.graders, self._tasks)
        fields += (*list_compared_fields(task.own_graders, [task]) for task in self._tasks if task.own_graders)
        return [f"gold.{field}" if field else "gold" for field in dict.fromkeys(fields)]

    @cached_property
    def declared(self) -> list[Slice]:
        slices = []
        for entry in self._spec.settings.slices:
            floor = self._floor if entry.minimum_quality is None else entry.minimum_quality
            groups = self.get_groups(entry.group_by)
            # A declaration that matches no case yields one empty slice, which fails.
            for value in entry.values or [group.display_value for group in groups.values()] or ["*"]:
                group = groups.get(normalize_label(value), _Group(value, {}))
                slices.append(Slice(entry.group_by, value, group.keys, floor))
        return slices

    @cached_property
    def automatic(self) -> list[Slice]:
        tag_names = {*task.tags for task in self._tasks if task.tags}
        declared = {(item.group_by, normalize_label(item.value)) for item in self.declared}
        return [
            Slice(group_by, group.display_value, group.keys)
            for group_by in (*(f"tags.{name}" for name in sorted(tag_names)), *self.gold_paths)
            if 2 <= len(self._count_values(group_by)) <= MAX_AUTOMATIC_VALUES
            for value, group in sorted(self.get_groups(group_by).items())
            if (group_by, value) not in declared
        ]

    @property
    def has_one_label(self) -> bool:
        """Whether one constant answer is right on every case."""
        return bool(self.gold_paths) and all(map(self._has_constant_answer, self.gold_paths))

    def _has_constant_answer(self, path: str) -> bool:
        values = self._list_classes(path)
        return len(values) - values.count(None) in self._count_values(path).values()

    def list_minorities(self, counted: Sequence[CaseResult], *, includes_replaced: bool = False) -> list[Slice]:
        """For each most frequent gold value whose share reaches the floor, return the cases that have another value.

        Declared slices that cover all of those values replace the result, unless `includes_replaced` is set.
        """
        declared = () if includes_replaced else self.declared
        minorities, minimum_count = [], self._floor * len(counted)
        for path in self.gold_paths:
            if len(counts := self._count_values(path)) < 2 or not is_at_least(max(counts.values()), minimum_count):
                continue
            groups, accepting_groups = self.get_groups(path), self._get_accepting_groups(path)
            largest_size = max(len(group.keys) for group in accepting_groups.values())
            undeclared = groups.keys() - {normalize_label(i.value) for i in declared if i.group_by == path}
            for value, group in accepting_groups.items():
                if len(group.keys) == largest_size and any(
                    value not in map(normalize_label, groups[key].classes) for key in undeclared
                ):
                    others = [case.key for case in counted if case.key not in group.keys]
                    if others and is_at_least(len(counted) - len(others), minimum_count):
                        minorities.append(Slice(path, group.display_value, others, min(0.5, self._floor)))
        return minorities

    @cached_property
    def precisions(self) -> list[Slice]:
        """For each precision floor, the cases whose gold accepts its class."""
        return [
            Slice(f"precision.{entry.field}", entry.label, group.keys, entry.minimum)
            for entry in self._spec.settings.precision
            for groups in [self._get_accepting_groups(f"gold.{entry.field}")]
            for group in [groups.get(normalize_label(entry.label), _Group("", {}))]
        ]

    @property
    def floored(self) -> list[Slice]:
        return [*self.declared, *self.precisions]

    def compute_precisions(self, cases: Sequence[CaseResult], grader: TrialGrader) -> list[SliceResult]:
        """Weight each case by the proportion of its decided trials that predict the class."""
        results = []
        for item in self.precisions:
            field, expected, weights = item.group_by.partition(".")[2], normalize_prediction(item.value), [0.0, 0.0]
            for case in cases:
                predictions = grader.list_predictions(case.trials, field)
                weights[case.key in item.keys] += predictions.count(expected) / (len(predictions) or 1)
            results.append(SliceResult(item, {}, sum(weights), weights[True]))
        return results
