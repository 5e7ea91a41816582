"""Run a trial of the user's program behind the proxy, and record what its model calls were and used."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from gate.config.project import Case
from gate.core.json_values import sum_if_known
from gate.core.redaction import SecretMask
from gate.core.text import format_list
from gate.core.trial import MODEL_FAULTS, StoredText, Trial, get_timestamp
from gate.providers.base import CallError, ErrorKind, RequestListener
from gate.providers.endpoints import is_endpoint_variable
from gate.runner.program_target import ProgramRunner
from gate.runner.replay.draw_pool import DrawPool
from gate.runner.replay.notices import Notices
from gate.runner.replay.server import ProxyAccess, ProxyServer
from gate.runner.replay.stored_calls import encode_calls
from gate.runner.replay.trial_session import ReorderingError, ServedCall, TrialSession
from gate.runner.replay.upstream import Upstream
from gate.scoring.draws import is_answered

_SDK_PREFIXES = ("OPENAI", "ANTHROPIC")


def remove_credentials(env: Mapping[str, str], mask: SecretMask) -> dict[str, str]:
    """Return `env` without the endpoints' variables, and without any other that contains a secret of `mask`."""
    return {
        name: value
        for name, value in env.items()
        if not (is_endpoint_variable(name) or name == "ANTHROPIC_AUTH_TOKEN" or mask(value) != value)
    }


def _build_environment(env: Mapping[str, str], access: ProxyAccess) -> dict[str, str]:
    variables = {f"{sdk}_{key.upper()}": value for sdk in _SDK_PREFIXES for key, value in access._asdict().items()}
    # An HTTP proxy could not reach the loopback address, and would see the token.
    hosts = env.get("no_proxy") or env.get("NO_PROXY") or ""
    no_proxy = hosts if hosts == "*" else f"{hosts},127.0.0.1".lstrip(",")
    return {**env, **variables, "no_proxy": no_proxy, "NO_PROXY": no_proxy}


@dataclass
class ReplayRunner:
    program_runner: ProgramRunner
    env: Mapping[str, str]  # without credentials
    server: ProxyServer
    upstream: Upstream
    pool: DrawPool
    notices: Notices

    def run_trial(self, case: Case, trial: Trial, listener: RequestListener) -> None:
        if pin := self.upstream.candidate.provider:
            trial.pinned_hosts, trial.pinned_quantizations = pin.hosts, tuple(pin.quantizations or ())
        # A probe's responses are discarded, so a draw that it continued could be continued again with other responses.
        draws, blank_trial = [] if listener.is_probe else self.pool.load_draws(case), replace(trial)
        session = TrialSession(trial, draws, self.pool, self.upstream, listener)
        error = self._run_program(case, trial, session)
        if session.is_reordered and not self._is_reordering_harmless(case, trial, session, error):
            for field in Trial.__struct_fields__:
                setattr(trial, field, getattr(blank_trial, field))
            session = TrialSession(trial, draws, self.pool, self.upstream, listener, session.selection)
            session.has_race = True
            error = self._run_program(case, trial, session)
        self.notices.record_trial(case, session)
        if not session.requests:
            trial.pinned_hosts = trial.pinned_quantizations = ()
            if not session.error:
                listener.notify_start()  # it may have called a model directly
            if failure := session.error or error:
                raise failure
            trial.first_requests = ()
            return
        calls = list(session.served_calls)
        _record_calls(trial, session, calls)
        if failure := _find_failure(trial, session, calls, error):
            trial.output = trial.fault = trial.cost_usd = trial.latency_ms = None
            raise failure
        if error:
            # A crash that follows a refusal or a truncated reply is the model's failure.
            fault = calls[-1].call.fault if calls[-1].request.model == trial.model else None
            trial.fault, trial.detail = fault if fault in MODEL_FAULTS else "crashed_on_response", error.message
        elif not trial.fault and any(served.call.is_masked for served in calls):
            trial.fault = "masked"
        _record_usage(trial, calls)
        if session.selection:
            original = session.selection.loaded.draw.original
            trial.at, trial.fresh_id, trial.audit_id = original.at, original.fresh_id, original.audit_id

    def _run_program(self, case: Case, trial: Trial, session: TrialSession) -> CallError | None:
        error = None
        with self.server.grant_access(session.handle_request) as access:
            try:
                self.program_runner.run_program(case, trial, _build_environment(self.env, access), access._asdict())
            except CallError as program_error:
                error = program_error
        session.close(should_wait=error is None or error.kind is not ErrorKind.TIMEOUT)
        return error

    def _is_reordering_harmless(self, case: Case, trial: Trial, session: TrialSession, error: CallError | None) -> bool:
        """Return False if reordering may have failed `trial`: a response can refer to a position in its request."""
        assert session.selection
        if isinstance(session.error, ReorderingError):
            return False
        stored_trials = [stored for stored in session.selection.loaded.draw.trials if is_answered(stored)]
        if error:
            return any(stored.detail == error.message for stored in stored_trials)
        if any((stored.output, stored.trajectory) == (trial.output, trial.trajectory) for stored in stored_trials):
            return True
        defining_trials = session.selection.loaded.draw.list_defining_trials()
        has_failed = any(self.pool.grade_trial(case, stored).result.verdict == "fail" for stored in defining_trials)
        return has_failed or self.pool.grade_trial(case, trial).result.verdict == "pass"


def _find_failure(
    trial: Trial, session: TrialSession, calls: Sequence[ServedCall], error: CallError | None
) -> Exception | None:
    """Return why `trial` has no answer, if it has none. `error` is the program's own."""
    if error and error.kind is ErrorKind.SECRET_IN_OUTPUT:
        return error
    if session.error or (error and error.kind is ErrorKind.TIMEOUT):
        return session.error or error
    has_own_call = any(served.request.model == trial.model for served in calls)
    if session.rejection and (error or not has_own_call):
        return session.rejection
    if error and not has_own_call:
        return error
    if not has_own_call:
        models = format_list(sorted({request.model for request in session.requests}))
        cause = f"it got no response from {trial.model}, and requested {models}. Request the `model` of its input"
        return CallError(ErrorKind.CRASHED, session.upstream.redactor.redact_error(cause))
    return None


def _record_calls(trial: Trial, session: TrialSession, calls: Sequence[ServedCall]) -> None:
    """Record these even if the trial fails, so that the next attempt cannot draw its responses again."""
    trial.first_requests, trial.has_race = tuple(sorted(session.first_requests)), session.has_race
    if live_calls := [served.call for served in calls if served.source_id is None]:
        trial.model_calls = StoredText(encode_calls(live_calls))
    if selection := session.selection:
        trial.first_requests, trial.replay_of = selection.first_requests, selection.loaded.draw.id
        trial.replayed_at, trial.live_requests = get_timestamp(), tuple(sorted({call.request for call in live_calls}))
        trial.response_sources = selection.loaded.list_source_ids({served.call.request for served in calls})
    for call in (served.call for served in calls if served.request.model == trial.model):
        trial.served_model, trial.provider = call.served_model or trial.served_model, call.provider or trial.provider
        trial.routed |= call.routed


def _record_usage(trial: Trial, calls: Sequence[ServedCall]) -> None:
    """Combine the usage of `calls` with what the program reported, which may include its tools."""
    cost_usd = sum_if_known([served.cost_usd for served in calls])
    has_one_model = all(served.request.model == trial.model for served in calls)
    if cost_usd is not None and (trial.cost_usd or 0) <= cost_usd:
        # The policy's prices apply at grading, so that a change of price needs no run.
        trial.cost_usd = None if has_one_model and all(served.call.cost_usd is None for served in calls) else cost_usd
    if has_one_model or trial.cost_usd is not None:
        trial.tokens_in = sum_if_known([served.call.tokens_in for served in calls])
        trial.tokens_out = sum_if_known([served.call.tokens_out for served in calls])
    else:
        trial.tokens_in = trial.tokens_out = None  # grading would price them all as those of `trial.model`
    intervals_by_source = defaultdict(list)
    # A program's duration includes its live calls, but one that crashed has none.
    for call, _, source_id, _ in (served for served in calls if served.source_id or trial.latency_ms is None):
        intervals_by_source[source_id].append((call.start_ms, call.start_ms + call.duration_ms))
    trial.latency_ms = round((trial.latency_ms or 0) + sum(map(measure_union, intervals_by_source.values())), 1)


def measure_union(intervals: Iterable[tuple[float, float]]) -> float:
    """Return the total length of `intervals`, with each overlap counted once."""
    length, covered_end = 0.0, -inf
    for start, end in sorted(intervals):
        length, covered_end = length + max(0.0, end - max(start, covered_end)), max(covered_end, end)
    return length
