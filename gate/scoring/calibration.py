"""How well a judge agrees with people's labels, and the floor that corrects for the bad answers that it passes."""

from typing import NamedTuple

from gate.core.statistics import compute_wilson_interval, is_at_least

MIN_FAILING_LABELS = 20


class JudgeCalibration(NamedTuple):
    """Counts of labelled answers whose verdict depends on a judge, with at most one of each verdict for a case."""

    failing_count: int = 0  # labelled as failing
    detected_count: int = 0  # of those, failed by the judge
    pending_count: int = 0  # of those, not scored yet; they count as missed
    passing_count: int = 0  # labelled as passing, and scored
    false_failure_count: int = 0  # of those, failed by the judge
    failing_models: tuple[str, ...] = ()  # the models whose answers were labelled as failing, where known
    own_failing_count: int = 0  # of `failing_count`, the answers that are in the evaluated model's stored trials
    own_detected_count: int = 0

    @property
    def can_correct(self) -> bool:
        return self.failing_count >= MIN_FAILING_LABELS

    @property
    def detection_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.detected_count, self.failing_count)

    @property
    def max_own_detection_rate(self) -> float:
        return compute_wilson_interval(self.own_detected_count, self.own_failing_count)[1]

    @property
    def false_failure_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.false_failure_count, self.passing_count)

    def correct_floor(self, floor: float) -> float:
        """Apply Rogan and Gladen (1978) at the detection rate's lower bound, with no credit for false failures."""
        return 1 - (1 - floor) * self.detection_interval[0] if self.can_correct else floor

    @staticmethod
    def compute_required_rate(lower_bound: float, floor: float) -> float:
        """Return the detection rate at which `lower_bound` proves a true pass rate of `floor`."""
        return (1 - lower_bound) / (1 - floor) if floor < 1 else 1.0

    def is_sufficient_on_own_answers(self, lower_bound: float, floor: float) -> bool:
        """Labels of other answers, which may be easier to detect, must not outweigh those of the model's own."""
        return is_at_least(self.max_own_detection_rate, self.compute_required_rate(lower_bound, floor))

    def is_sufficient(self, lower_bound: float, floor: float) -> bool:
        """With too few labels for a correction, fail only if they already exclude the required detection rate."""
        if self.can_correct:
            return is_at_least(lower_bound, self.correct_floor(floor))
        return is_at_least(self.detection_interval[1], self.compute_required_rate(lower_bound, floor))
