"""Attribute a queue's timeouts and rejections to their cases or to an outage, before they are stored."""

from math import inf

from msgspec.structs import replace

from gate.config.project import Case
from gate.core.trial import Trial
from gate.runner.plan import ModelPlan
from gate.runner.repeats import has_counted_errors


class OutageDetector:
    """Defers each error that an outage could explain, until the target is known to answer. Not thread-safe.

    A repeat consists of cases that have had errors, so its own results cannot distinguish those cases from an outage.
    A probe can: one call for a case that has no errors.
    """

    def __init__(self, plan: ModelPlan) -> None:
        self._pending_keys = {key for key in plan.trial_counts if plan.series.cases[key].repeat_trial_count}
        self.probe_case = _select_probe_case(plan) if self._pending_keys else None
        self.probe_trial: Trial | None = None  # set while the probe is in flight
        self._deferred: list[tuple[Trial, int]] = []  # each with the call index that an answer must exceed

    @property
    def needs_probe(self) -> bool:
        return bool(self.probe_case) and not self.probe_trial and any(trial.is_repeat for trial, _ in self._deferred)

    def is_probe_possible(self, case: Case) -> bool:
        """Return whether an error of `case` would start a probe."""
        return bool(self.probe_case) and case.input in self._pending_keys

    def defer_error(self, trial: Trial, call_count: int, *, has_answered: bool) -> bool:
        """Return whether the failed `trial` was deferred. `call_count` is the number of calls sent so far."""
        if trial.input in self._pending_keys:
            # An answer to an earlier call does not show that the target is still available.
            self._deferred.append((trial, call_count))
        elif not (trial.is_repeat or has_answered or trial.trajectory):
            self._deferred.append((trial, 0))
        else:
            return False
        return True

    def confirm_errors(self, call_index: int) -> list[Trial]:
        """Remove and return the errors that the answer to the call at `call_index`, from 1, shows to be no outage."""
        confirmed = [trial for trial, index in self._deferred if index < call_index]
        self._deferred = [(trial, index) for trial, index in self._deferred if index >= call_index]
        self._pending_keys -= {trial.input for trial in confirmed}
        return confirmed

    def flush_errors(self, *, is_aborted: bool, has_answered: bool) -> list[Trial]:
        """Remove and return the remaining errors. Those of an outage become `provider_error`, which lowers no bound.

        A case has only one repeat, so its error also counts as an outage if the run stopped before the probe.
        """
        is_repeat_unconfirmed = bool(self.probe_case) or not has_answered
        trials, self._deferred = [trial for trial, _ in self._deferred], []
        return [
            replace(trial, fault="provider_error")
            if is_aborted or (trial.is_repeat and is_repeat_unconfirmed)
            else trial
            for trial in trials
        ]


def _select_probe_case(plan: ModelPlan) -> Case | None:
    """Return the case with the lowest latency among those that the model has answered and that have no errors."""
    latencies = (
        (inf if graded.trial.latency_ms is None else graded.trial.latency_ms, key)
        for key, case in plan.series.cases.items()
        if not has_counted_errors(case)
        for graded in case.trials
        if not (graded.trial.fault or graded.is_recording)
    )
    return plan.spec.cases[fastest[1]] if (fastest := min(latencies, default=None)) else None
