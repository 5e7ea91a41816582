"""Estimate the error rates of the gate's rules, all combined, and of two simpler rules, on simulated models.

python -m benchmarks.calibration [--runs 2000] [--seed 1]
"""

import argparse
import random
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from benchmarks.simulation import (
    GateModel,
    K,
    Model,
    PassRateModel,
    Simulator,
    TrialWilsonModel,
    build_slice_index,
    is_blocked_by_audit,
    list_case_keys,
)
from gate.checks.slice_findings import find_regressed_slices
from gate.config.spec import Spec
from gate.scoring.calibration import JudgeCalibration
from gate.scoring.sample import aggregate_trials
from gate.scoring.slices import SliceIndex

CORRELATIONS = (0.0, 0.3, 0.7, 1.0)
CASE_COUNTS = (30, 50, 100, 300)
# The number of unexpired measurements for each refresh interval, with a `max_age_days` of 90.
CADENCES = {"weekly": 13, "monthly": 3, "only on expiry": 1}
RULES: dict[str, type[Model]] = {
    "gate": GateModel,
    "plain pass rate": PassRateModel,
    "Wilson over trials": TrialWilsonModel,
}
LABEL_COUNT = AUDIT_COUNT = 50

# A scenario simulates one run under a rule, and returns whether its event occurred. None excludes the run.
type Scenario = Callable[[Simulator, type[Model]], bool | None]


def simulate_attempts(simulator: Simulator, rule: type[Model], rate: float, attempt_count: int = 1) -> bool:
    """An edit of the prompt that changes nothing discards the trials, and draws new ones."""
    probabilities = simulator.draw_probabilities(rate)
    return any(rule(simulator).measure(probabilities) for _ in range(attempt_count))


def simulate_best_of_ten(simulator: Simulator, rule: type[Model]) -> bool:
    return any(rule(simulator, candidate_count=10).measure(simulator.draw_probabilities(0.84)) for _ in range(10))


def simulate_reruns(simulator: Simulator, rule: type[Model]) -> bool:
    model, probabilities = rule(simulator), simulator.draw_probabilities(0.84)
    return any(model.measure(probabilities) for _ in range(1 + 13))


def simulate_flakes(simulator: Simulator, rule: type[Model]) -> bool | None:
    model, probabilities = rule(simulator), simulator.draw_probabilities(0.95)
    return not all(model.measure(probabilities) for _ in range(12)) if model.measure(probabilities) else None


def simulate_quality_drop(simulator: Simulator, rule: type[Model]) -> bool | None:
    model, probabilities = rule(simulator), simulator.draw_probabilities(0.97)
    *_, is_approved = (model.measure(probabilities) for _ in range(simulator.window_size))
    return not model.measure(simulator.draw_probabilities(0.84)) if is_approved else None


def simulate_judge(simulator: Simulator, rule: type[Model], false_pass_rate: float) -> bool:
    """The judge's errors have the same correlation within a case as the model's."""
    pairs = zip(simulator.draw_probabilities(0.84), simulator.draw_probabilities(false_pass_rate), strict=True)
    calibration = JudgeCalibration(LABEL_COUNT, simulator.rng.binomialvariate(LABEL_COUNT, 1 - false_pass_rate))
    return rule(simulator, calibration=calibration).measure([good + (1 - good) * missed for good, missed in pairs])


@cache
def build_imbalanced_index(case_count: int) -> SliceIndex:
    """The first 3% of the cases are fraud."""
    labels = ["fraud" if index < 0.03 * case_count else "legit" for index in range(case_count)]
    return build_slice_index([{"gold": {"label": label}} for label in labels])


@cache
def build_tagged_index(case_count: int) -> SliceIndex:
    """There are 20 automatic slices: 10 labels, and 10 languages that are independent of them."""
    return build_slice_index(
        [{"gold": {"label": f"c{i % 10}"}, "tags": {"language": f"l{i // 10 % 10}"}} for i in range(case_count)]
    )


def has_slice_regression(slices: SliceIndex, base: Model, head: Model) -> bool:
    old, new = (
        {key: aggregate_trials(trials, K) for key, trials in zip(list_case_keys(slices), model.results, strict=True)}
        for model in (base, head)
    )
    return any(find_regressed_slices(slices.automatic, new, old, Spec.model_fields["drift_tolerance"].default))


def simulate_constant_answer(simulator: Simulator, rule: type[Model]) -> bool:
    count = simulator.case_count
    probabilities = [float(index >= 0.03 * count) for index in range(count)]
    return rule(simulator, slices=build_imbalanced_index(count)).measure(probabilities)


def simulate_recall_drop(simulator: Simulator, rule: type[Model]) -> bool:
    slices, legit = build_imbalanced_index(1000), simulator.draw_probabilities(0.98, 970)
    base, head = rule(simulator, slices=slices), rule(simulator, slices=slices)
    base.measure(simulator.draw_probabilities(0.93, 30) + legit)
    is_approved = head.measure(simulator.draw_probabilities(0.33, 30) + legit)
    return not is_approved or (rule is GateModel and has_slice_regression(slices, base, head))


def simulate_unchanged_slices(simulator: Simulator, rule: type[Model]) -> bool:
    slices, probabilities = build_tagged_index(simulator.case_count), simulator.draw_probabilities(0.92)
    base, head = rule(simulator), rule(simulator)
    base.measure(probabilities)
    head.measure(probabilities)
    return has_slice_regression(slices, base, head)


def simulate_forged_audit(simulator: Simulator, rule: type[Model]) -> bool:
    forged = [(True,) * K] * simulator.case_count
    return is_blocked_by_audit(simulator, forged, simulator.draw_probabilities(0.84), AUDIT_COUNT)


def simulate_honest_audit(simulator: Simulator, rule: type[Model]) -> bool | None:
    model, probabilities = rule(simulator), simulator.draw_probabilities(0.95)
    is_approved = model.measure(probabilities)
    return is_blocked_by_audit(simulator, model.results, probabilities, AUDIT_COUNT) if is_approved else None


class Claim(NamedTuple):
    title: str  # also part of the random seed
    scenario: Scenario
    case_counts: tuple[int, ...]
    select_worst: Callable[..., float]  # max where the rate must stay low, min where it must stay high
    goal: float
    is_compared: bool = True  # with the simpler rules
    cadence: str = ""


def repeat_for_cadences(*fields: Any, is_compared: bool = False) -> list[Claim]:
    return [Claim(*fields, is_compared, cadence) for cadence in CADENCES]


CLAIMS = (
    Claim("0.84: approved", partial(simulate_attempts, rate=0.84), (*CASE_COUNTS, 1000), max, 0.025),
    Claim("the best of ten 0.84 models: approved", simulate_best_of_ten, CASE_COUNTS, max, 0.025),
    Claim(
        "0.84, 20 prompt edits: ever approved",
        partial(simulate_attempts, rate=0.84, attempt_count=20),
        (*CASE_COUNTS, 1000),
        max,
        0.025,
    ),
    *repeat_for_cadences("0.84, 13 refreshes: ever approved", simulate_reruns, CASE_COUNTS, max, 0.025),
    Claim("0.95, 100 cases: approved", partial(simulate_attempts, rate=0.95), (100,), min, 0.90),
    *repeat_for_cadences("0.95, 100 cases, green at first, 12 refreshes: ever red", simulate_flakes, (100,), max, 0.05),
    *repeat_for_cadences(
        "0.97 dropping to 0.84, 100 cases: caught at once", simulate_quality_drop, (100,), min, 0.95, is_compared=True
    ),
    *(
        Claim(
            f"0.84, a judge that passes {rate:.0%} of bad answers, {LABEL_COUNT} failing labels: approved",
            partial(simulate_judge, false_pass_rate=rate),
            (100, 300, 1000),
            max,
            0.025,
        )
        for rate in (0.3, 0.5)
    ),
    Claim("a constant answer on a 97% / 3% set: approved", simulate_constant_answer, (100, 300), max, 0),
    Claim("recall falls from 0.93 to 0.33 on 30 of 1,000 cases: blocked", simulate_recall_drop, (1000,), min, 0.99),
    Claim(
        "an unchanged 0.92, 20 slices: `slice_regression`",
        simulate_unchanged_slices,
        (100, 300, 1000),
        max,
        0.025,
        False,
    ),
    Claim(
        "all-pass trials forged for 0.84, 100 cases, audit of 50: caught",
        simulate_forged_audit,
        (100,),
        min,
        0.85,
        False,
    ),
    Claim("honest trials of 0.95, 100 cases, audit of 50: blocked", simulate_honest_audit, (100,), max, 0.002, False),
)


def estimate_rate(claim: Claim, rule_name: str, case_count: int, correlation: float, runs: int, seed: int) -> float:
    """Return the fraction of `runs` simulations in which the event of `claim` occurs."""
    rng = random.Random(f"{seed} {claim.title} {case_count} {correlation}")
    simulator = Simulator(rng, case_count, correlation, CADENCES.get(claim.cadence, 1))
    events = [event for _ in range(runs) if (event := claim.scenario(simulator, RULES[rule_name])) is not None]
    return sum(events) / len(events)


def render_row(claim: Claim, runs: int, seed: int) -> str:
    cells = [(case_count, correlation) for case_count in claim.case_counts for correlation in CORRELATIONS]
    names = RULES if claim.is_compared else ["gate"]
    rates = {name: [estimate_rate(claim, name, *cell, runs, seed) for cell in cells] for name in names}
    ranges = {name: " to ".join(dict.fromkeys(f"{f(rates[name]):.1%}" for f in (min, max))) for name in names}
    missed = [
        f"{rate:.2%} at {case_count:,} cases and correlation {correlation}"
        for (case_count, correlation), rate in zip(cells, rates["gate"], strict=True)
        if claim.select_worst(rate, claim.goal) != claim.goal
    ]
    ranges["gate"] += f" (**missed**: {'; '.join(missed)})" if missed else ""
    goal = f"{'at most' if claim.select_worst is max else 'at least'} {claim.goal:.1%}"
    title = f"{claim.title} ({claim.cadence})" if claim.cadence else claim.title
    return f"| {' | '.join([title, goal, *(ranges.get(name, '') for name in RULES)])} |"


def render_table(runs: int, seed: int) -> Iterator[str]:
    yield f"| true pass rate and event | goal | {' | '.join(RULES)} |"
    yield "|---" * (len(RULES) + 2) + "|"
    for claim in CLAIMS:
        yield render_row(claim, runs, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="simulated runs for each case count and correlation")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for line in render_table(arguments.runs, arguments.seed):
        print(line, flush=True)
