"""A trial: one observation of one model. Verdicts on the spec's trials are derived, never stored."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

# Values of Trial.source. Any other value names an imported series, as "tool:suite".
SPEC_SOURCE = "spec"
JUDGE_SOURCE = "judge"
PRODUCTION_PREFIX = "production:"  # followed by the prompt version

# "unsettled" was a pass or a failure, but the imported file does not say which.
Verdict = Literal["pass", "fail", "undecided", "unsettled"]

ModelFault = Literal["truncated", "refused", "max_turns", "malformed_call"]
InconclusiveFault = Literal["unknown_finish", "masked", "crashed_on_response"]
RejectionFault = Literal["rejected", "empty_response"]
InterruptionFault = Literal["provider_error", "crashed", "stopped"]
Fault = Literal[ModelFault, InconclusiveFault, RejectionFault, InterruptionFault, "timeout", "judge_error"]
# The model itself caused these, so they fail the trial. The other faults leave it undecided.
MODEL_FAULTS = frozenset(get_args(ModelFault))
# The model answered, but the answer cannot be graded. The trial counts toward k, so that it is not drawn again.
INCONCLUSIVE_FAULTS = frozenset(get_args(InconclusiveFault))
# The endpoint gave no answer and no known cause, so the cause may be what the model generated.
REJECTION_FAULTS = frozenset(get_args(RejectionFault))
# These count against the bound until a repeat of their case shows that they were an outage.
REPEATED_FAULTS = REJECTION_FAULTS | {"timeout"}
# These do not count against the bound.
INTERRUPTION_FAULTS = frozenset(get_args(InterruptionFault))
UNANSWERED_FAULTS = REPEATED_FAULTS | INTERRUPTION_FAULTS


class StoredText:
    """Text that only a run reads. A store releases it after decoding, and comparing it reads nothing."""

    __slots__ = ("_digest", "_source")

    def __init__(self, text: str) -> None:
        self._digest = hash(text)
        self._source: str | Callable[[], str] = text

    def offload_text(self, read_text: Callable[[], str]) -> None:
        self._source = read_text

    def read_text(self) -> str:
        return self._source if isinstance(self._source, str) else self._source()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredText) and self._digest == other._digest

    def __hash__(self) -> int:
        return self._digest


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    args: Any = None  # None is unknown; arguments that are not JSON stay a string
    turn: int | None = None  # calls that share a turn have no order
    result: str | None = None  # from a recording, a program or a hosted tool; a scripted one is derived from the spec
    reply: str | None = None  # the model's text before the calls of this turn, on the first of them; only displayed


def remove_replies(trajectory: tuple[ToolCall, ...] | None) -> tuple[ToolCall, ...] | None:
    """Return `trajectory` as graders read it, and as recording ids, labels and the keys of scores hash it."""
    return trajectory and tuple(replace(call, reply=None) if call.reply else call for call in trajectory)


class Trial(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: str  # trials are deduplicated by id
    model: str
    at: str  # see format_timestamp(); empty on a loaded recording with no `recorded_at`
    source: str = SPEC_SOURCE
    case: str | None = None

    # The request: LoadedMode.setup for what all cases share, and Case.input for this case.
    # A judge's trial has its request's hash in `input`, and the setup under which it was requested. An import may have
    # the hash of the watched files in `setup`, and that of its generation settings in `input`.
    setup: str = ""
    input: str = ""
    template: str | None = None  # the hash of the spec's `input_template`, if it has one; `input` also depends on it

    output: str | None = None
    trajectory: tuple[ToolCall, ...] | None = None  # None is unknown; () is no tool called
    context: tuple[str, ...] | None = None  # the passages that a program retrieved; None is unknown
    fault: Fault | None = None
    detail: str | None = None  # the error message; on an import whose `case` is a hash, the case's name
    cost_usd: float | None = None
    latency_ms: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None

    served_model: str | None = None  # where it differs from `model`
    api_format: str | None = None  # the endpoint's, unless it is openai-chat
    routed: bool = False  # whether a multi-provider router served it
    provider: str | None = None  # the serving provider's slug if known, else the display name
    pinned_hosts: tuple[str, ...] = ()  # the pin that was sent
    pinned_quantizations: tuple[str, ...] = ()

    score: float | None = None  # a judge's, with its reason in `output`
    answer_key: str | None = None  # finds a judge's score after the prompt is edited; see compute_answer_key()

    # Imports and production outcomes store a verdict and hashes, not text.
    verdict: Verdict | None = None
    prompt_version: str | None = None
    tenant: str | None = None  # the service's tenant; set only while the trial is in a trials directory
    invocation: str | None = None  # groups records that have no case id
    case_cap: int | None = None  # the maximum number of distinct cases that those records can cover
    fresh_id: str | None = None  # shared by the trials of one `--fresh` measurement or extra round, across runs
    audit_id: str | None = None  # shared by the trials of one audit
    is_repeat: bool = False  # one of the k trials that test whether a case's timeouts or rejections recur
    is_partial_repeat: bool = False  # from `--case` or `--failing`, and not the first trial of its case
    timeout_seconds: float | None = None  # the run's `--timeout`, on a trial of a repeat

    # Set by `--replay`. The hashes of the requests before the first response or, on a replay, those that it matched.
    first_requests: tuple[str, ...] | None = None  # None if it ran without the proxy; () if it made no call
    model_calls: StoredText | None = None  # the responses to its live calls
    replay_of: str | None = None  # the id of the trial that it replays, whose `at` it has unless it is unanswered
    replayed_at: str | None = None
    live_requests: tuple[str, ...] = ()  # on a replay, the hashes of the requests in `model_calls`
    response_sources: tuple[str, ...] = ()  # the ids of the other replays that have responses to its requests
    has_race: bool = False  # it sent equal requests in parallel, so their responses have no reproducible order

    @property
    def day(self) -> str:
        return self.at[:10]

    @property
    def run_at(self) -> str:
        return self.replayed_at or self.at


class DailyCounts(NamedTuple):
    """The production outcomes of one model and prompt version on one day, aggregated."""

    model: str
    prompt_version: str
    day: str
    case_count: int
    pass_count: int
    latency_count: int
    latency_sum_ms: float
    cost_count: int
    cost_sum_usd: float


def format_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` as fixed-width UTC, so that timestamps sort as text. A naive `timestamp` is UTC."""
    utc = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
    return utc.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def get_timestamp(day: date | None = None) -> str:
    """Return the current timestamp, with its date replaced by `day` (from --as-of) if given."""
    now = datetime.now(UTC)
    return format_timestamp(datetime.combine(day, now.timetz()) if day else now)


def get_today() -> date:
    return datetime.now(UTC).date()


class Evidence(Struct, frozen=True):
    """The result of reading one mode from a store."""

    trials: Sequence[Trial] = ()  # unique by id
    tampered_paths: Sequence[str] = ()  # files or rows that failed verification and were excluded
    has_older_trials: bool = False  # whether trials dated before `since` were skipped

    def with_trials(self, trials: Sequence[Trial]) -> Evidence:
        """Add those of `trials` whose id is new. The stored trial takes precedence, so a reimport renews no date."""
        stored_ids = {trial.id for trial in self.trials} if trials else set()
        added = {trial.id: trial for trial in trials if trial.id not in stored_ids}
        return Evidence([*self.trials, *added.values()], self.tampered_paths, self.has_older_trials) if added else self
