"""The stored draws that the trials of one plan may replay, each at most once."""

import threading
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from gate.config.project import Case
from gate.core.errors import InputError
from gate.core.text import format_list
from gate.core.trial import Trial
from gate.runner.plan import ModelPlan
from gate.runner.replay.stored_calls import RESTORE_REMEDY, CallKey, StoredCall, decode_calls
from gate.scoring.draws import Draw
from gate.scoring.grading import GradedTrial, rank_worst_first


class SourcedCall(NamedTuple):
    call: StoredCall
    trial_id: str  # `call.start_ms` is relative to the start of this trial


class LoadedDraw:
    """A draw whose responses are decoded on first use."""

    def __init__(self, draw: Draw, sources: Sequence[Trial]) -> None:
        """`sources` are the trials of `draw` that have responses, in order of precedence."""
        self.draw, self._sources = draw, sources

    @cached_property
    def calls(self) -> dict[CallKey, SourcedCall]:
        return {c.key: SourcedCall(c, trial.id) for trial in reversed(self._sources) for c in decode_calls(trial)}

    def find_reordered_call(self, unordered_hash: str, occurrence: int) -> SourcedCall | None:
        matches = (s for s in self.calls.values() if s.call.unordered_request == unordered_hash)
        return next((sourced for sourced in matches if sourced.call.occurrence == occurrence), None)

    def list_source_ids(self, request_hashes: Collection[str]) -> tuple[str, ...]:
        """Return the replays that have a response to one of `request_hashes`, or to a request of those replays."""
        sources = [t for t in self._sources if any(request in request_hashes for request in t.live_requests)]
        if added_hashes := {*trial.live_requests for trial in sources}.difference(request_hashes):
            return self.list_source_ids({*request_hashes, *added_hashes})
        return tuple(trial.id for trial in sources)


class Selection(NamedTuple):
    loaded: LoadedDraw
    first_requests: tuple[str, ...]  # the request, and the first requests of every draw that it matched


class DrawPool:
    def __init__(self, plan: ModelPlan) -> None:
        self._plan, self._lock = plan, threading.Lock()
        self._taken_ids: set[str] = set()

    def load_draws(self, case: Case) -> list[LoadedDraw]:
        """Return the draws of `case` that no earlier run or batch has used, in the order in which they replay."""
        return [LoadedDraw(d, self._list_sources(case, d)) for d in self._plan.unused_draws.get(case.input, ())]

    def grade_trial(self, case: Case, trial: Trial) -> GradedTrial:
        return self._plan.source.grader.grade_trial(case, trial, self._plan.candidate)

    def _list_sources(self, case: Case, draw: Draw) -> list[Trial]:
        """Two branches can each have a response to one request. The worse trial counted, so its responses replay."""
        original, *replays = draw.trials
        replays = [trial for trial in replays if trial.model_calls]
        if len(replays) > 1:
            replays.sort(key=lambda trial: (rank_worst_first(self.grade_trial(case, trial).result), trial.id))
        return [original, *replays]

    def take_draw(self, draws: Sequence[LoadedDraw], request_hash: str) -> Selection | None:
        """Take the next of `draws` that began like one that has this request: parallel requests arrive in any order.

        Raise InputError if a matching draw lacks responses, which live calls would draw again.
        """
        matches = [d.draw for d in draws if request_hash in d.draw.first_requests or (request_hash, 0) in d.calls]
        first_requests = {request_hash, *(*draw.first_requests for draw in matches)}
        candidates = [loaded for loaded in draws if not first_requests.isdisjoint(loaded.draw.first_requests)]
        if missing_ids := [*loaded.draw.missing_ids for loaded in candidates]:
            case_id, ids = candidates[0].draw.original.case, format_list(missing_ids)
            raise InputError(f"the trials that store responses for {case_id} are missing ({ids})", RESTORE_REMEDY)
        with self._lock:
            for loaded in candidates:
                if loaded.draw.id not in self._taken_ids:
                    self._taken_ids.add(loaded.draw.id)
                    return Selection(loaded, tuple(sorted(first_requests)))
        return None
