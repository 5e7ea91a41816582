"""Find every way in which a change weakens the rules that evaluate it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from gate.checks.comparison import Comparison
from gate.checks.weakened_settings import WeakenedSetting, compare_settings, find_weakened_graders
from gate.config.project import Case, GradedTask, LoadedSpec
from gate.core.codes import CODES
from gate.core.errors import Source
from gate.core.json_values import is_json_equal
from gate.core.text import compute_hash, format_list
from gate.core.trial import INCONCLUSIVE_FAULTS, REPEATED_FAULTS, SPEC_SOURCE, Trial
from gate.graders.base import CodeRequest
from gate.scoring.grading import is_recording
from gate.scoring.labelled_answers import has_failing_label
from gate.scoring.recordings import get_recordings_date, hash_observation, list_recorded_trials
from gate.scoring.sample import Slice
from gate.scoring.slices import SliceIndex


class Weakening(NamedTuple):
    subject: str
    message: str
    source: Source | None  # the file of the finding
    path: tuple[str, ...] = ()  # its key path in that file
    pending_code: tuple[CodeRequest, ...] = ()  # the missing scores that would show whether it is a weakening


def find_weakenings(comparison: Comparison) -> Iterator[Weakening]:
    if comparison.has_same_definition:
        return
    head, base = comparison.head.mode, comparison.base_mode
    source, mode_path = head.policy_source, ("modes", head.name)
    for setting in (*compare_settings(base.settings, head.settings), *_compare_model_settings(comparison)):
        yield Weakening(f"key:{setting.key}", f"{setting}.", source, (*mode_path, *setting.key.split(".")))
    discards_evidence = {
        "prompt_version": head.settings.prompt_version != base.settings.prompt_version,
        "max_age_days": head.settings.max_age_days < base.settings.max_age_days and _expires_failures(comparison),
    }
    for key, is_discarding in discards_evidence.items():
        if is_discarding and _has_same_request(comparison) and _has_failing_base(comparison):
            message = f"{key} changed, and nothing else in the request did. That drops evidence that was failing."
            yield Weakening(f"key:{key}", message, source, (*mode_path, key))
    if base.spec and head.spec:
        yield from _SpecComparison(comparison, base.spec, head.spec).find_weakenings()
    elif base.spec:
        yield Weakening("key:spec", f"The spec {base.spec.source.file} was removed.", source, mode_path)


def _compare_model_settings(comparison: Comparison) -> Iterator[WeakenedSetting]:
    """Compare the pin and prices of each model that both sides approve."""
    spec, head, base = comparison.head.mode.spec, comparison.head.mode.settings, comparison.base_mode.settings
    base_candidates = {candidate.model: candidate for candidate in base.approved}
    graders = (grader for _, task in spec.tasks_by_id.values() for grader in task.graders) if spec else ()
    has_cost_cap = head.max_cost_usd is not None or any(grader.required_field == "cost_usd" for grader in graders)
    for new in head.approved:
        prefix, old = "" if new is head else f"alternates.{new.model}.", base_candidates.get(new.model)
        predecessor = old or (base if new is head else None)
        if predecessor and predecessor.provider and new.provider is None:
            yield WeakenedSetting(f"{prefix}provider", predecessor.provider, None)
        elif old:
            # `order` weakens nothing while no other host may serve.
            old_hosts, new_hosts = (set(side.provider.hosts if side.provider else ()) for side in (old, new))
            has_no_new_host = not old_hosts or (new_hosts and new_hosts <= old_hosts)
            for setting in compare_settings(old.provider, new.provider):
                if setting.key != "order" or not has_no_new_host:
                    yield setting._replace(key=f"{prefix}provider.{setting.key}")
        if old and has_cost_cap:
            for key, was, now in (("priceIn", old.price_in, new.price_in), ("priceOut", old.price_out, new.price_out)):
                if was and now is not None and now < was:
                    yield WeakenedSetting(prefix + key, was, now)


def _has_same_request(comparison: Comparison) -> bool:
    """Ignore `prompt_version`."""
    head, base = comparison.head.mode, comparison.base_mode
    if head.spec and base.spec:
        return not comparison.has_new_template and head.list_setup_changes(base.setup) in ([], ["prompt_version"])
    return comparison.has_same_watched_files


def _expires_failures(comparison: Comparison) -> bool:
    return any(
        graded.result.verdict == "fail" and not comparison.head.window.contains(graded.trial.at)
        for candidate in comparison.head.mode.settings.approved
        for series in comparison.base_with_all_trials.build_series(candidate.model, comparison.window)
        for case in series.cases.values()
        for graded in case.trials
    )


def _has_failing_base(comparison: Comparison) -> bool:
    approved = comparison.head.mode.settings.approved
    return any(
        CODES[code].is_model_failure or (code == "insufficient_evidence" and (series.statistics.pass_rate or 1.0) < 1)
        for series in (comparison.base_with_all_trials.get_deciding_series(candidate.model) for candidate in approved)
        for code in series.reasons
    )


def _preserves_gold(old: Any, new: Any) -> bool:
    """A field that is added for a new grader rewrites nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_json_equal(value, new[key]) for key, value in old.items())
    return is_json_equal(old, new)


def _has_same_expectation(old: GradedTask, new: GradedTask) -> bool:
    references = ((grader.get_reference(old), grader.get_reference(new)) for grader in old.graders)
    return _preserves_gold(old.gold, new.gold) and all(is_json_equal(*pair) for pair in references)


class _SpecComparison:
    def __init__(self, comparison: Comparison, base: LoadedSpec, head: LoadedSpec) -> None:
        self._comparison, self._base, self._head = comparison, base, head
        self._head_mode, self._base_mode = comparison.head.mode, comparison.base_mode
        self._pending_code: dict[str, list[CodeRequest]] = {}  # by task id; `_list_failures` adds to it

    def find_weakenings(self) -> Iterator[Weakening]:
        base, head, source = self._base.settings, self._head.settings, self._head.source
        for setting in (*compare_settings(base, head), *self._compare_derived_settings()):
            yield Weakening(f"key:{setting.key}", f"{setting}.", source, tuple(setting.key.split(".")))
        weakened_graders = list(find_weakened_graders(base.graders, head.graders, base.threshold, head.threshold))
        for grader, description in weakened_graders:
            yield Weakening(f"grader:{grader.label}", f"In the spec, {description}.", source, ("graders",))
        yield from self._compare_grader_code({grader.label for grader, _ in weakened_graders})
        if base.threshold <= head.threshold < 1 and not weakened_graders and self._passes_failed_answers():
            message = "The threshold is under 1, and with the new graders in the mean, answers that failed now pass."
            yield Weakening("key:graders", message, source, ("graders",))
        yield from self._compare_recordings_date()
        yield from self._compare_slices()
        yield from self._compare_labels()
        yield from self._compare_alternatives()
        for case, task in self._base.tasks_by_id.values():
            if change := self._describe_weakened_task(case, task):
                yield Weakening(f"task:{task.id}", f"Task {task.id} {change}.", source, ("tasks",))
        if self._pending_code:
            message = (
                f"The change edits or drops {format_list([*self._pending_code])}, with trials that may be failing: "
                "the base's Python grader has not scored them."
            )
            yield Weakening("key:tasks", message, source, ("tasks",), tuple(*r for r in self._pending_code.values()))

    def _compare_grader_code(self, reported_labels: set[str]) -> Iterator[Weakening]:
        """No edit of a Python grader can be shown to be stricter. A removed one has its own finding."""
        head_codes = defaultdict(set)
        for grader in self._head.python_graders:
            head_codes[grader.function].add(grader.code)
        changed = {
            grader.label: grader.function
            for grader in self._base.python_graders
            if grader.code not in head_codes.get(grader.function, {grader.code}) and grader.label not in reported_labels
        }
        for label, function in changed.items():
            message = f"The source or the `watch` files of the grader {label} ({function}) changed."
            yield Weakening(f"grader:{label}", message, self._head.source, ("graders",))

    def _compare_derived_settings(self) -> Iterator[WeakenedSetting]:
        old_floor, new_floor = self._base_mode.consistency_floor or 0.0, self._head_mode.consistency_floor or 0.0
        # A default floor follows minimum_quality, which has its own finding.
        if new_floor < old_floor and any(
            spec.settings.consistency_floor is not None for spec in (self._base, self._head)
        ):
            yield WeakenedSetting("consistency_floor", old_floor, new_floor)
        elif self._head.settings.consistency_floor is None and 0 < new_floor == self._base.settings.consistency_floor:
            # The default floor is tested for significance, so it is weaker than the same explicit value.
            yield WeakenedSetting("consistency_floor", old_floor, None)
        old_trials, new_trials = ([item.trial for item in spec.recordings] for spec in (self._base, self._head))
        old_model = self._base_mode.get_recordings_model()
        new_model = self._head_mode.get_recordings_model(self._base_mode)
        if old_model != new_model and {t.id for t in old_trials if not t.model} & {t.id for t in new_trials}:
            yield WeakenedSetting("recordings.model", old_model, new_model)
        newly_undated = {t.case for t in new_trials if not t.at} - {t.case for t in old_trials if not t.at}
        if dates := [trial.day for trial in old_trials if trial.case in newly_undated]:
            yield WeakenedSetting("recorded_at", dates[0], None)

    def _compare_recordings_date(self) -> Iterator[Weakening]:
        """The date of the undated recordings may move only with them, or backward without expiring them."""
        (_, old_date), (key, new_date) = get_recordings_date(self._base_mode), get_recordings_date(self._head_mode)
        if new_date == old_date or not (new_date > old_date or new_date < self._comparison.window.oldest <= old_date):
            return
        old, new = (
            {hash_observation(r.trial) for r in spec.recordings if not r.trial.at} for spec in (self._base, self._head)
        )
        if old & new:
            message = (
                f"{key} went from {old_date} to {new_date}. That changes the age of recordings that have no "
                "`recorded_at` and were not made again."
            )
            in_policy = self._head_mode.policy_source, ("modes", self._head_mode.name, key)
            yield Weakening(
                f"key:{key}", message, *(in_policy if key == "verified_date" else (self._head.source, ("baseline",)))
            )

    def _compare_slices(self) -> Iterator[Weakening]:
        base, head = self._comparison.base_with_all_trials.spec_source, self._comparison.head.spec_source
        assert base and head
        for old in (item for item in base.slices.floored if item.keys or item.value != "*"):
            matches = [new for new in head.slices.floored if new.key == old.key]
            new_floor = max((new.floor or 0.0 for new in matches), default=None)
            # A floor that follows minimum_quality has that key's finding.
            follows_mode = (old.floor, new_floor) == (
                self._base_mode.settings.minimum_quality,
                self._head_mode.settings.minimum_quality,
            )
            if new_floor is None:
                change = "was removed"
            elif new_floor < (old.floor or 0.0) and not follows_mode:
                change = f"has its floor lowered from {old.floor} to {new_floor}"
            elif moved_ids := self._list_moved_failures(old, matches[0]):
                change = f"no longer contains {format_list(moved_ids)}, which has failing trials"
            else:
                continue
            key = "precision" if old.group_by.startswith("precision.") else "slices"
            yield Weakening(old.subject, f"The slice {old.name} {change}.", self._head.source, (key,))
        yield from self._compare_majority_guards(base.slices, head.slices)

    def _compare_majority_guards(self, base: SliceIndex, head: SliceIndex) -> Iterator[Weakening]:
        """Declared slices that replace a guard of the base must not have a lower floor than the guard."""
        if not head.declared:
            return
        base_series, head_series = (
            side.get_deciding_series(side.mode.settings.model)
            for side in (self._comparison.base_with_all_trials, self._comparison.head)
        )
        lost_paths = {guard.group_by for guard in base.list_minorities(base_series.counted_cases)}
        lost_paths -= {result.definition.group_by for result in head_series.minorities}
        # Of the declarations of one slice, the highest floor applies.
        declared = {item.key: item for item in sorted(head.declared, key=lambda item: item.floor or 0.0)}
        for guard in head.list_minorities(head_series.counted_cases, includes_replaced=True):
            for item in declared.values() if guard.group_by in lost_paths else ():
                is_lower = item.group_by == guard.group_by and (item.floor or 0.0) < (guard.floor or 0.0)
                if is_lower and not set(item.keys).isdisjoint(guard.keys):
                    message = (
                        f"The slice {item.name}, with a floor of {item.floor:g}, replaces the majority guard, "
                        f"whose floor is {guard.floor:g}."
                    )
                    yield Weakening(item.subject, message, self._head.source, ("slices",))

    def _list_moved_failures(self, old: Slice, new: Slice) -> list[str]:
        """Return the failing cases that left the slice by a new tag. A rewritten gold has its own finding."""
        cases = (self._base.cases[key] for key in old.keys) if old.group_by.startswith("tags.") else ()
        pairs = ((case, self._comparison.matched_cases.get(case.id)) for case in cases)
        return [c.id for c, match in pairs if match and match.input not in new.keys and self._list_failures(c, c.task)]

    def _compare_labels(self) -> Iterator[Weakening]:
        """Only a passing label may disappear, with its case. One with no `input_hash` must not move to a new input."""
        lost_ids, moved_ids = [], []
        for case in (case for case in self._base.cases.values() if case.task.labels):
            match, same_id_case = (
                self._comparison.matched_cases.get(case.id),
                self._head.tasks_by_id.get(case.id, [None])[0],
            )
            old, new = (
                {
                    compute_hash([label.output, label.trajectory, label.context, label.passed])
                    for label in side.task.labels
                }
                if side
                else set()
                for side in (case, match or same_id_case)
            )
            if match:
                # A new input_template detaches every label, which matters only for the failing ones.
                matters = match.input == case.input or not all(label.passed for label in case.task.labels)
                lost_ids += [case.id] * bool((matters and old - new) or self._detaches_failing_label(case, match))
            elif old & new:
                moved_ids.append(case.id)
            elif not all(label.passed for label in case.task.labels):
                lost_ids.append(case.id)
        if lost_ids:
            message = f"Labels were removed, flipped or detached from their input on {format_list(lost_ids)}."
            yield Weakening("key:labels", message, self._head.source, ("labels",))
        elif moved_ids:
            message = f"The input of {format_list(moved_ids)} changed, and its labels were not made again."
            yield Weakening("key:labels", message, self._head.source, ("labels",))

    def _detaches_failing_label(self, case: Case, match: Case) -> bool:
        """A row that gains an `input_hash` no longer applies to trials with calls or context that it omits."""
        base, head = self._comparison.base_with_all_trials.spec_source, self._comparison.head.spec_source
        assert base and head
        return case.task.labels != match.task.labels and any(
            has_failing_label(case, base.grader, trial, trial.trajectory)
            and not has_failing_label(match, head.grader, trial, trial.trajectory)
            for trial in self._trials_by_input.get(case.input, ())
        )

    def _passes_failed_answers(self) -> bool:
        for candidate in self._base_mode.settings.approved:
            series = self._comparison.base_with_all_trials.get_deciding_series(candidate.model)
            regraded_rates = self._comparison.compute_base_rates(candidate.model, SPEC_SOURCE)
            for key, rate in series.pass_rates.items():
                case = self._base.cases[key]
                match = self._comparison.matched_cases.get(case.id)
                if (
                    match
                    and _preserves_gold(case.task.gold, match.task.gold)
                    and regraded_rates.get(match.input, 0) > rate
                ):
                    return True
        return False

    @cached_property
    def _widened_tasks(self) -> dict[str, tuple[Case, GradedTask]]:
        """The base's tasks whose gold accepts more alternatives on the head, by id."""
        widened_tasks = {}
        for case, task in self._base.tasks_by_id.values():
            head_case = self._comparison.matched_cases.get(task.id) or self._head.tasks_by_id.get(task.id, [None])[0]
            head_tasks = head_case.tasks if head_case else []
            head_tasks = [other for other in head_tasks if other.id == task.id] or head_tasks
            if all(other.gold != task.gold for other in head_tasks) and any(
                grader.is_widened(task, other) for other in head_tasks for grader in task.graders
            ):
                widened_tasks[task.id] = case, task
        return widened_tasks

    def _compare_alternatives(self) -> Iterator[Weakening]:
        """A case that passes counts too: with more alternatives, it may not detect a later regression."""
        if tasks := self._widened_tasks:
            message = (
                f"The gold of {format_list([*tasks])} accepts more answers, with other alternatives or fewer fields."
            )
            if failing_ids := [task.id for case, task in tasks.values() if self._list_failures(case, task)]:
                message += f" There are failing trials of {format_list(failing_ids)}."
            yield Weakening("key:gold", message, self._head.source, ("tasks",))

    def _describe_weakened_task(self, case: Case, task: GradedTask) -> str | None:
        match, same_id_case = (
            self._comparison.matched_cases.get(task.id),
            self._head.tasks_by_id.get(task.id, [None])[0],
        )
        has_matching_task = match and any(_has_same_expectation(task, other) for other in match.tasks)
        is_reported = match and task.id in self._widened_tasks
        if not (has_matching_task or is_reported) and self._list_failures(case, task):
            change = (
                "its gold was rewritten" if match else "its input was rewritten" if same_id_case else "it was dropped"
            )
            return f"has failing trials, and {change}"
        if match and self._base.recordings and self._loses_failing_recording(case, task, match):
            return "had a failing recording, which was deleted and not made again"
        if (head_case := match or same_id_case) is None:
            return None
        head_graders = [*other.graders for other in head_case.tasks]
        thresholds = self._base.settings.threshold, self._head.settings.threshold
        for _, description in find_weakened_graders(task.own_graders, head_graders, *thresholds):
            return f"is checked less: {description}"
        day, mark = self._comparison.head.day, head_case.task.known_failing
        if mark and head_case.is_known_failing(day) and not case.is_known_failing(max(day, mark.expires)):
            return f"is on the base, and was marked known_failing until {mark.expires}"
        return None

    @cached_property
    def _trials_by_input(self) -> dict[str, list[Trial]]:
        """Every model's unexpired trials under either request, and every trial that the change adds."""
        comparison, setups = self._comparison, self._base_mode.accepted_setups | self._head_mode.accepted_setups
        trials_by_input = defaultdict(list)
        for trial in (*list_recorded_trials(self._base_mode), *comparison.all_evidence.trials):
            is_relevant = trial.setup in setups or trial.id not in comparison.base_ids
            if trial.source == SPEC_SOURCE and is_relevant and comparison.window.contains(trial.at):
                trials_by_input[trial.input].append(trial)
        return trials_by_input

    def _list_failures(self, case: Case, task: GradedTask) -> list[Trial]:
        """Return the trials that fail the base's `task`. Include the faults that count against the bound."""
        source, get_prices = self._comparison.base_with_all_trials.spec_source, self._base_mode.settings.get_candidate
        head_source = self._comparison.head.spec_source
        assert source and head_source
        # A judge's scores are stored under the system message and the tool results of the trial's own setup.
        graders = dict.fromkeys(self._head_mode.accepted_setups - self._base_mode.accepted_setups, head_source.grader)
        case = Case(case.input, [task])
        results = [
            (trial, grader.grade_trial(case, trial, get_prices(trial.model)).result)
            for key in {case.input, self._comparison.compute_head_input(task) or ""}
            for trial in self._trials_by_input.get(key, ())
            for grader in {source.grader, graders.get(trial.setup, source.grader)}
        ]
        faults = *REPEATED_FAULTS, *INCONCLUSIVE_FAULTS
        failures = [trial for trial, result in results if result.verdict == "fail" or trial.fault in faults]
        if not failures and (pending_code := [*result.pending_code for _, result in results]):
            self._pending_code[task.id] = pending_code
        return failures

    @cached_property
    def _head_recording_ids(self) -> dict[tuple[str, str], set[str]]:
        """By model and input."""
        recording_ids = defaultdict(set)
        for trial in list_recorded_trials(self._head_mode, self._base_mode):
            recording_ids[trial.model, trial.input].add(trial.id)
        return recording_ids

    def _loses_failing_recording(self, case: Case, task: GradedTask, match: Case) -> bool:
        """Recording a case again replaces its recordings, but deleting only some of them selects the good ones."""
        recordings = [trial for trial in self._trials_by_input.get(case.input, ()) if is_recording(trial)]
        for candidate in self._head_mode.settings.approved:
            base_ids = {trial.id for trial in recordings if trial.model == candidate.model}
            head_ids = self._head_recording_ids[candidate.model, match.input]
            if len(head_ids) < len(base_ids) and any(
                t.id in base_ids - head_ids for t in self._list_failures(case, task)
            ):
                return True
        return False
