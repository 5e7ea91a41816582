"""Draw the trials of simulated models, and decide on them with the gate's own rules."""

import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gate.core.statistics import compute_selection_bound, compute_wilson_interval, is_at_least
from gate.core.trial import Trial
from gate.scoring.audit import find_failed_audit
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.early_refusal import find_early_refusal
from gate.scoring.eligibility import Eligibility, Thresholds, evaluate_eligibility
from gate.scoring.grading import GradedTrial, GradeResult
from gate.scoring.sample import CaseCounts, CaseResult, Sample, SliceResult, aggregate_trials
from gate.scoring.slices import SliceIndex
from gate.workspace import Workspace

FLOOR, K = 0.85, 3
THRESHOLDS = Thresholds(FLOOR, k=K, consistency_floor=FLOOR - 0.05)  # the defaults

type Results = list[tuple[bool, ...]]  # for each case, its trials, oldest first


class _LiveSample(Sample, frozen=True):
    """A sample of counts alone, whose trials a run made."""

    @property
    def has_live_trials(self) -> bool:
        return True


def evaluate_results(
    results: Results, calibration: JudgeCalibration | None = None, slices: SliceIndex | None = None
) -> Eligibility:
    """Evaluate every eligibility rule. `slices` is of a spec with one case for each result."""
    histogram = Counter[CaseCounts]()
    for trials, count in Counter(results).items():
        histogram[aggregate_trials(trials, K)] += count
    minorities = []
    if slices:
        cases = {
            key: CaseResult(key, key, (), aggregate_trials(trials, K))
            for key, trials in zip(list_case_keys(slices), results, strict=True)
        }
        minorities = [SliceResult.from_cases(item, cases) for item in slices.list_minorities(list(cases.values()))]
    sample = _LiveSample(histogram=histogram, calibration=calibration, minorities=minorities)
    return evaluate_eligibility(sample, THRESHOLDS)


def build_slice_index(tasks: Sequence[dict[str, Any]]) -> SliceIndex:
    """Load a classifier's spec that has `tasks`, each with a `gold` and optional `tags`, and declares no slice."""
    mode = {"model": "model", "use_when": "-", "do_not_use_when": "-", "verified_date": "2020-01-01"}
    spec = {
        "mode": "classify",
        "graders": [{"kind": "fieldAgreement", "fields": ["label"]}],
        "tasks": [{"id": f"t{index}", "input": f"case {index}", **task} for index, task in enumerate(tasks)],
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "eval/regression").mkdir(parents=True)
        Path(directory, "routes.json").write_text(json.dumps({"modes": {"classify": mode}}), encoding="utf-8")
        Path(directory, "eval/regression/classify.json").write_text(json.dumps(spec), encoding="utf-8")
        with Workspace(directory) as workspace:
            return SliceIndex(workspace.project.modes["classify"].spec, FLOOR)


@cache
def list_case_keys(slices: SliceIndex) -> list[str]:
    """Return each `Case.input`, in the order of the tasks."""
    return list(slices._spec.cases)


def join_results(measurements: Sequence[Results]) -> Results:
    return [sum(trials, ()) for trials in zip(*measurements, strict=True)]


class Simulator(NamedTuple):
    rng: random.Random
    case_count: int
    correlation: float
    window_size: int  # the number of unexpired measurements

    def draw_probabilities(self, rate: float, case_count: int | None = None) -> list[float]:
        """Return each case's pass probability, from a Beta with mean `rate` and intra-case `correlation`."""
        cases = range(case_count or self.case_count)
        if self.correlation == 0:
            return [rate] * len(cases)
        if self.correlation == 1:
            return [float(self.rng.random() < rate) for _ in cases]
        weight = (1 - self.correlation) / self.correlation
        return [self.rng.betavariate(rate * weight, (1 - rate) * weight) for _ in cases]

    def draw_trials(self, probabilities: Sequence[float]) -> Results:
        draws = iter([self.rng.random() < probability for probability in probabilities for _ in range(K)])
        return list(zip(*[draws] * K, strict=True))


class Model:
    """The current trials of one simulated model. A subclass is a rule that decides on them."""

    def __init__(
        self,
        simulator: Simulator,
        candidate_count: int = 1,
        calibration: JudgeCalibration | None = None,
        slices: SliceIndex | None = None,
    ) -> None:
        self.simulator, self.candidate_count = simulator, candidate_count
        self.calibration, self.slices = calibration, slices
        self.results: Results = [()] * simulator.case_count
        self._trial_counts: list[int] = []  # of a case in each unexpired measurement

    def measure(self, probabilities: Sequence[float]) -> bool:
        """Drop the expired trials, run k more of each case, and return whether the model is approved."""
        if len(self._trial_counts) == self.simulator.window_size:
            expired_count = self._trial_counts.pop(0)
            self.results = [trials[expired_count:] for trials in self.results]
        self._trial_counts.append(0)

        def run_round() -> None:
            self.results = join_results([self.results, self.simulator.draw_trials(probabilities)])
            self._trial_counts[-1] += K

        run_round()
        return self.decide(run_round)

    def decide(self, run_round: Callable[[], None]) -> bool:
        raise NotImplementedError


class GateModel(Model):
    def decide(self, run_round: Callable[[], None]) -> bool:
        case_count = len(self.results)
        if len(self.results[0]) == K and find_early_refusal([not t[0] for t in self.results], case_count, FLOOR):
            return False
        while (eligibility := evaluate_results(self.results, self.calibration, self.slices)).needs_extra_round:
            run_round()
        bound = compute_selection_bound(eligibility.statistics.successes, case_count, self.candidate_count)
        return not eligibility.reasons and is_at_least(bound, FLOOR)


class PassRateModel(Model):
    def decide(self, run_round: Callable[[], None]) -> bool:
        return is_at_least(sum(map(sum, self.results)) / sum(map(len, self.results)), FLOOR)


class TrialWilsonModel(Model):
    def decide(self, run_round: Callable[[], None]) -> bool:
        bound, _ = compute_wilson_interval(sum(map(sum, self.results)), sum(map(len, self.results)))
        return is_at_least(bound, FLOOR)


@cache
def _build_graded_trial(passed: bool, audit_id: str | None = None) -> GradedTrial:
    trial = Trial(id="", at="2020-01-02" if audit_id else "2020-01-01", model="model", audit_id=audit_id)
    return GradedTrial(trial, GradeResult("pass" if passed else "fail"), None)


def is_blocked_by_audit(simulator: Simulator, stored: Results, probabilities: Sequence[float], count: int) -> bool:
    """Run one new trial on `count` random cases, and test them against `stored`."""
    cases = []
    for index in simulator.rng.sample(range(len(stored)), count):
        new_trial = _build_graded_trial(simulator.rng.random() < probabilities[index], "audit")
        trials = [*map(_build_graded_trial, stored[index]), new_trial]
        cases.append(CaseResult(str(index), str(index), trials, aggregate_trials(stored[index], K)))
    return find_failed_audit(cases) is not None
