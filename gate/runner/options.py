"""The options and the result of a run."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from gate.core.errors import InputError
from gate.core.json_values import parse_amount
from gate.core.limits import MAX_DAYS
from gate.core.report import Finding
from gate.core.text import to_single_line
from gate.core.trial import Trial
from gate.providers.client import DEFAULT_TIMEOUT
from gate.scoring.remedies import MAX_TIMEOUT_SECONDS

type TargetFunction = Callable[[dict[str, Any]], Any]

DEFAULT_CONCURRENCY = 8
_RANGES = {
    "k": (1, 100),
    "audit": (0, inf),
    "concurrency": (1, 256),
    "max_usd": (0, inf),
    "max_calls": (0, inf),
    "expiring_within": (0, MAX_DAYS),
    "timeout": (0.001, MAX_TIMEOUT_SECONDS),
}


@dataclass(frozen=True)
class RunOptions:
    modes: Sequence[str] = ()  # empty for all modes
    models: Sequence[str] = ()  # empty for each mode's model, alternates and challengers
    cases: Sequence[str] = ()  # task ids; with `failing`, they select the cases of a partial run
    failing: bool = False  # select the cases that failed in their previous revision
    k: int | None = None  # trials per case; overrides the spec's `k`
    fresh: bool = False
    resume_fresh: bool = True  # whether stored trials may count toward a `fresh` measurement
    audit: int = 0  # the number of cases to audit for each approved model
    is_job_audit: bool = False  # discard a passing audit, and skip one whose endpoint needs a key that is not set
    concurrency: int = DEFAULT_CONCURRENCY
    max_usd: float | None = None
    max_calls: int | None = None
    early_stop: bool = True
    expiring_within: int | None = None
    command: str | None = None  # `command` or `target` is the program for `runner: external`
    target: TargetFunction | None = None
    replay: bool = False  # whether the program's model calls are recorded, and replayed after an edit
    allow_code: bool = False  # whether Python graders run
    base: str | None = None  # a git ref to compare with; the Python graders also score what that needs
    timeout: float | None = None  # seconds per call; defaults to GATE_TIMEOUT, then to DEFAULT_TIMEOUT
    log: Callable[[str], None] = lambda line: print(line, file=sys.stderr, flush=True)  # receives escaped lines
    progress_bar: bool = False

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                allowed = f"{minimum} or more" if maximum == inf else f"from {minimum} to {maximum:,}"
                raise InputError(f"--{name.replace('_', '-')} cannot be {value}", f"Pass a number {allowed}.")
        if isinstance(self.models, str):
            raise InputError(f"`models` is the string {self.models!r}", "Pass a list of model slugs.")
        if isinstance(self.cases, str):
            raise InputError(f"`cases` is the string {self.cases!r}", "Pass a list of case ids.")
        if self.is_partial and (self.fresh or self.audit or self.expiring_within is not None):
            cause = "--case and --failing cannot be combined with --fresh, --audit or --expiring-within"
            raise InputError(cause, "Those add trials beyond k, so run them on every case.")
        if not all(model.strip() for model in self.models):
            raise InputError("--model is empty", "Pass a model slug.")
        if self.command is not None and (not self.command.strip() or self.target):
            raise InputError("--exec is empty, or is combined with `target`", "Pass exactly one program.")
        if self.replay and not self.has_program:
            raise InputError("--replay is set without a program", "Pass --exec CMD, or in Python a `target`.")

    @property
    def is_partial(self) -> bool:
        return bool(self.cases or self.failing)

    @property
    def has_program(self) -> bool:
        return bool(self.command or self.target)

    def log_message(self, message: str) -> None:
        self.log(to_single_line(message))

    def resolve_timeout(self, env: Mapping[str, str]) -> float:
        timeout = self.timeout or parse_amount(env.get("GATE_TIMEOUT") or DEFAULT_TIMEOUT)
        if not timeout or timeout > MAX_TIMEOUT_SECONDS:
            fix = f"Set it to a positive number of seconds, at most {MAX_TIMEOUT_SECONDS}."
            raise InputError(f"GATE_TIMEOUT cannot be {env['GATE_TIMEOUT']!r}", fix)
        return timeout


class RunResult(NamedTuple):
    """The result of one batch of plans."""

    findings: list[Finding]  # those that a check cannot derive from the stored trials
    new_trials: dict[str, list[Trial]]  # by mode name
    cost_usd: float | None  # of all batches so far; None if an answer had neither a cost nor a price
    completed_keys: set[tuple[str, str]]  # the ModelPlan.key of each plan that may continue in a later batch
