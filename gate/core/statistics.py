"""The formulas behind a verdict. docs/decision.md explains how they are used."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, comb, exp, fsum, inf, lgamma, log, log1p, sqrt
lazy from statistics import NormalDist

Z = 1.96
Z_99 = 2.576
TOLERANCE = 1e-9


def is_at_least(value: float, floor: float) -> bool:
    return value >= floor - TOLERANCE


def is_at_most(value: float, cap: float) -> bool:
    """The tolerance is relative, because a cost can be smaller than any absolute tolerance."""
    return value <= cap * (1 + TOLERANCE)


def compute_mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def compute_wilson_interval(successes: float, case_count: float, z: float = Z) -> tuple[float, float]:
    """Return the score interval (Wilson, 1927). It is conservative for fractional `successes`, which vary less."""
    if not case_count:
        return 0.0, 1.0
    rate, weight = successes / case_count, z * z / case_count
    center = rate + weight / 2
    margin = sqrt(max(0.0, weight * rate * (1 - rate)) + weight * weight / 4)
    return max(0.0, (center - margin) / (1 + weight)), min(1.0, (center + margin) / (1 + weight))


def compute_required_rate(floor: float, case_count: int) -> float:
    """Return the pass rate at which the lower bound over `case_count` cases reaches `floor`."""
    return floor + Z * sqrt(floor * (1 - floor) / case_count)


def compute_selection_z(candidate_count: int) -> float:
    """Return z for the best of `candidate_count` models, which share the one-sided 2.5% (Bonferroni)."""
    return Z if candidate_count <= 1 else NormalDist().inv_cdf(1 - 0.025 / candidate_count)


def compute_selection_bound(successes: float, case_count: int, candidate_count: int) -> float:
    """Return the lower bound for a model that was selected as the best of `candidate_count`."""
    return compute_wilson_interval(successes, case_count, compute_selection_z(candidate_count))[0]


def compute_pass_hat_k(pass_count: int, trial_count: int, k: int) -> float:
    """Return the probability that `k` trials, drawn without replacement, all pass."""
    return comb(pass_count, k) / comb(trial_count, k)


def compute_any_pass_probability(pass_count: int, trial_count: int, k: int) -> float:
    """Return the probability that at least one of `k` trials, drawn without replacement, passes."""
    return 1 - compute_pass_hat_k(trial_count - pass_count, trial_count, k)


def count_cases_needed(successes: float, case_count: float, floor: float, z: float = Z) -> int | None:
    """Return how many more cases at the observed rate would clear `floor`, or None if no number would."""
    if not case_count:
        return None
    if is_at_least(compute_wilson_interval(successes, case_count, z)[0], floor):
        return 0
    margin = successes / case_count - floor
    if margin <= TOLERANCE:
        return None
    return max(1, ceil(z * z * floor * (1 - floor) / margin**2 - case_count - TOLERANCE))


def count_required_passes(case_count: int, floor: float) -> int | None:
    """Return how many cases must pass every trial to clear `floor`, or None if `case_count` is too small."""
    counts = range(case_count + 1)
    required = bisect_left(counts, True, key=lambda n: is_at_least(compute_wilson_interval(n, case_count)[0], floor))
    return required if required <= case_count else None


def compute_paired_lower_bound(differences: Sequence[float]) -> float:
    """Return the lower 95% bound of the mean difference. Unlike a t interval, it has a width when all are zero."""
    count = len(differences)
    mean = fsum(differences) / count
    variance = fsum((difference - mean) ** 2 for difference in differences) / count
    weight = Z * Z / count
    return mean - weight / 2 - sqrt(weight * variance + weight * weight / 4)


def compute_log_bayes_factor(successes: float, case_count: int, floor: float) -> float:
    """Return the log of the evidence that the pass rate is under `floor`, with a uniform prior on the rate.

    At a rate equal to `floor` the ratio is a martingale, so it ever reaches r with probability at most 1/r (Ville).
    """
    failures = case_count - successes
    if not case_count or is_at_least(successes / case_count, floor):
        return -inf
    if floor >= 1:
        return inf
    log_beta = lgamma(successes + 1) + lgamma(failures + 1) - lgamma(case_count + 2)
    return log_beta - successes * log(floor) - failures * log1p(-floor)


def compute_binomial_cdf(count: int, trial_count: int, probability: float) -> float:
    """Return the probability of at most `count` successes in `trial_count` independent trials."""
    if count < 0 or count >= trial_count or probability in (0, 1):
        return float(count >= trial_count or (count >= 0 and probability == 0))
    log_scale, log_success, log_failure = lgamma(trial_count + 1), log(probability), log1p(-probability)
    return fsum(
        exp(log_scale - lgamma(i + 1) - lgamma(trial_count - i + 1) + i * log_success + (trial_count - i) * log_failure)
        for i in range(count + 1)
    )


@lru_cache(maxsize=4096)
def compute_sign_probabilities(old: tuple[int, int], new: tuple[int, int]) -> tuple[float, float]:
    """Return the probabilities that `new` has fewer passes than `old`, and more, at equal trial counts.

    Each is a pass count and a trial count. The one with more trials is subsampled without replacement.
    """
    if old[1] < new[1]:
        return compute_sign_probabilities(new, old)[::-1]
    (pass_count, trial_count), (new_pass_count, size) = old, new
    weights = [comb(pass_count, i) * comb(trial_count - pass_count, size - i) for i in range(size + 1)]
    return sum(weights[new_pass_count + 1 :]) / sum(weights), sum(weights[:new_pass_count]) / sum(weights)


def compute_bernoulli_sum_tail(probabilities: Sequence[float], count: int) -> float:
    """Return the exact probability that at least `count` of independent events with `probabilities` occur."""
    masses = [1.0] + [0.0] * count  # of 0 to count - 1 events, then of `count` or more
    for probability in filter(None, probabilities) if count else ():
        masses[count] += masses[count - 1] * probability
        for index in reversed(range(count)):
            masses[index] = masses[index] * (1 - probability) + (masses[index - 1] * probability if index else 0.0)
    return masses[count]
