"""Thompson sampling (Thompson, 1933), precomputed.

Drawing once from each model's Beta distribution and serving the highest selects each model with a fixed probability.
These probabilities are integrated once, so that a request needs one random number for any number of models.
"""

from functools import lru_cache
from math import exp, lgamma, log, log1p, prod, sqrt

_RANGE_DEVIATIONS = 9  # standard deviations that contain all but 0.005% of the most skewed Beta distribution
_STEPS_PER_DEVIATION = 12


class _Beta:
    def __init__(self, successes: float, case_count: int) -> None:
        self._successes, self._failures = successes, max(0.0, case_count - successes)
        self._log_scale = lgamma(case_count + 2) - lgamma(successes + 1) - lgamma(self._failures + 1)
        mean = (successes + 1) / (case_count + 2)
        self.deviation = sqrt(mean * (1 - mean) / (case_count + 3))
        self.low = max(0.0, mean - _RANGE_DEVIATIONS * self.deviation)
        self.high = min(1.0, mean + _RANGE_DEVIATIONS * self.deviation)

    def compute_density(self, rate: float) -> float:
        return exp(self._log_scale + self._successes * log(rate) + self._failures * log1p(-rate))


@lru_cache(1024)
def compute_win_probabilities(samples: tuple[tuple[float, int], ...]) -> tuple[float, ...]:
    """For each (successes, case count), return the chance that Beta(successes + 1, failures + 1) draws the highest."""
    if len(samples) == 1:
        return (1.0,)
    betas = [_Beta(*sample) for sample in samples]
    wins, cdfs = [0.0] * len(betas), [1.0] * len(betas)  # each distribution's CDF at `upper`
    upper, lower = max(beta.high for beta in betas), max(beta.low for beta in betas)
    while upper > lower:
        # A step is small enough for every distribution that it overlaps, and never skips into a narrower one.
        step = min(upper, *(max(upper - beta.high, beta.deviation / _STEPS_PER_DEVIATION) for beta in betas))
        masses = [min(cdf, step * b.compute_density(upper - step / 2)) for b, cdf in zip(betas, cdfs, strict=True)]
        midpoint_cdfs = [cdf - mass / 2 for cdf, mass in zip(cdfs, masses, strict=True)]
        if not (joint_cdf := prod(midpoint_cdfs)):
            break
        for index, mass in enumerate(masses):
            wins[index] += mass * joint_cdf / midpoint_cdfs[index]
            cdfs[index] -= mass
        upper -= step
    total = sum(wins)
    return tuple(win / total for win in wins)
