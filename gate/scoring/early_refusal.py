"""Refuse a model from the first trials of some cases, if they are far under the rate that the bound requires."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from gate.core.statistics import TOLERANCE, Z_99, compute_required_rate, compute_wilson_interval
from gate.scoring.sample import Sample

MIN_CASE_COUNT = 40


class EarlyRefusal(NamedTuple):
    pass_count: int
    case_count: int  # the length of the prefix that was tested
    required_rate: float


def _iter_prefix_lengths(case_count: int) -> Iterator[int]:
    length = MIN_CASE_COUNT
    while length < case_count:
        yield length
        length *= 2
    if case_count >= MIN_CASE_COUNT:
        yield case_count


def find_early_refusal(failures: Sequence[bool], case_count: int, floor: float) -> EarlyRefusal | None:
    """Test each prefix that `failures` covers. It says whether each case's first trial failed, in hash order."""
    for length in _iter_prefix_lengths(case_count):
        if length > len(failures):
            break
        pass_count, required_rate = length - sum(failures[:length]), compute_required_rate(floor, case_count)
        upper_bound = compute_wilson_interval(pass_count, length, Z_99)[1]
        if pass_count / length <= floor + TOLERANCE and upper_bound < required_rate < 1:
            return EarlyRefusal(pass_count, length, required_rate)
    return None


class FirstTrials:
    """Whether each case's first trial failed. An undecided trial counts as a pass.

    Cases are ordered by `Case.input`, a hash of their input alone, so that no edit of the prompt draws a new order.
    """

    def __init__(self, keys: Iterable[str], floor: float) -> None:
        self._keys, self._floor = sorted(keys), floor
        self._has_failed: dict[str, bool] = {}
        self._prefix: list[bool] = []  # for the leading cases that all have a trial
        self._indexes = {key: index for index, key in enumerate(self._keys)}
        self.refusal: EarlyRefusal | None = None

    @classmethod
    def from_sample(cls, sample: Sample, floor: float) -> Self | None:
        """Return None if `sample` has too few cases, a second decided trial of one, or only an audit's trials.

        The repeats of a partial run are ignored, so that the choice of its cases does not affect the test.
        """
        cases = sample.counted_cases
        if len(cases) < MIN_CASE_COUNT or sample.failed_audit:
            return None
        first_trials = cls([case.key for case in cases], floor)
        for case in cases:
            repeats = [graded.result.verdict for graded in case.trials if graded.trial.is_partial_repeat]
            decided_count = case.counts.decided_count - len(repeats) + repeats.count("undecided")
            if decided_count > 1:
                return None
            if case.trials:
                pass_count = case.counts.pass_count - repeats.count("pass")
                first_trials.record_trial(case.key, has_failed=pass_count < decided_count)
        return first_trials

    def __contains__(self, key: str) -> bool:
        return key in self._indexes

    def record_trial(self, key: str, *, has_failed: bool) -> None:
        """Record the first trial of the case `key`, or its verdict if it was undecided."""
        self._has_failed[key], old_length = has_failed, len(self._prefix)
        if is_changed := has_failed and self._indexes[key] < old_length:
            self._prefix[self._indexes[key]] = True
        while len(self._prefix) < len(self._keys) and (next_key := self._keys[len(self._prefix)]) in self._has_failed:
            self._prefix.append(self._has_failed[next_key])
        if is_changed or any(old_length < n <= len(self._prefix) for n in _iter_prefix_lengths(len(self._keys))):
            self.refusal = find_early_refusal(self._prefix, len(self._keys), self._floor)

    def can_refuse(self) -> bool:
        """Return whether the model would be refused if every case that has no trial yet failed."""
        failures = [self._has_failed.get(key, True) for key in self._keys]
        return find_early_refusal(failures, len(self._keys), self._floor) is not None
