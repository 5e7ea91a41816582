"""A draw is a trial whose model calls were live, together with the later trials that replay its responses."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from gate.config.pins import is_served_inside_pin
from gate.config.policy import Pin
from gate.core.trial import INTERRUPTION_FAULTS, REPEATED_FAULTS, UNANSWERED_FAULTS, Trial
from gate.scoring.grading import GradedTrial, is_recording, rank_worst_first
from gate.scoring.series import DateWindow


def get_draw_id(trial: Trial) -> str:
    return trial.replay_of or trial.id


def is_answered(trial: Trial) -> bool:
    """Return whether the model answered. The program may then have crashed on the response."""
    return trial.fault not in UNANSWERED_FAULTS


def has_crashed(trial: Trial) -> bool:
    return trial.fault == "crashed_on_response"


def list_dependency_ids(trial: Trial) -> tuple[str, ...]:
    """Return the ids of the other trials that store responses to the requests of `trial`."""
    return (trial.replay_of, *trial.response_sources) if trial.replay_of else ()


def add_dependencies(trial_ids: Iterable[str], trials: Iterable[Trial]) -> set[str]:
    """Return `trial_ids` with the transitive closure of their dependencies."""
    dependencies = {trial.id: list_dependency_ids(trial) for trial in trials if trial.replay_of}
    closure, added_ids = set[str](), set(trial_ids)
    while added_ids:
        closure |= added_ids
        added_ids = {*dependencies.get(trial_id, ()) for trial_id in added_ids} - closure
    return closure


class Draw(NamedTuple):
    id: str
    trials: list[Trial]  # the original trial, unless it is missing, and then its replays
    missing_ids: Sequence[str] = ()  # dependencies of `trials` that the store lacks

    @property
    def original(self) -> Trial:
        return self.trials[0]

    @property
    def first_requests(self) -> tuple[str, ...]:
        return self.original.first_requests or ()

    @property
    def is_answered(self) -> bool:
        return any(map(is_answered, self.trials))

    def list_defining_trials(self) -> list[Trial]:
        """Return the trials that store the responses, and the first one that has a result from them."""
        answers = filter(is_answered, self.trials)
        first_answer = min(answers, key=lambda trial: (has_crashed(trial), trial.run_at), default=None)
        return [trial for trial in self.trials if trial.model_calls or trial is first_answer]

    def is_pending(self, current_trials: Sequence[Trial], *, has_cleared_errors: bool) -> bool:
        """Return whether this draw has responses that `current_trials` omit.

        Two merged branches can each have a response to one request, of which a current trial has seen only one.
        A draw with no answer is pending until a replay of it fails too, other than by an outage or a limit. A timeout
        or a rejection then stands for its result, unless the case `has_cleared_errors`.
        """
        answers = [trial for trial in current_trials if get_draw_id(trial) == self.id and is_answered(trial)]
        if not answers:
            final_faults = {"crashed", *(() if has_cleared_errors else REPEATED_FAULTS)}
            faults = (trial.fault for trial in current_trials if trial.replay_of == self.id)
            return self.is_answered or final_faults.isdisjoint(faults)
        newest = max(answers, key=attrgetter("run_at"))
        source_ids = {newest.id, *newest.response_sources}
        requests = {*trial.live_requests for trial in self.trials if trial.id in source_ids}
        seen_ids = source_ids | {trial.id for trial in answers}
        return any(not requests.isdisjoint(trial.live_requests) for trial in self.trials if trial.id not in seen_ids)


def group_draws(trials: Iterable[Trial], stored_ids: Collection[str]) -> list[Draw]:
    """Return the draws that have responses in `trials`, or whose original trial is not among `stored_ids`."""
    groups = defaultdict[str, list[Trial]](list)
    for trial in trials:
        if trial.replay_of or trial.model_calls:
            groups[get_draw_id(trial)].append(trial)
    draws = []
    for draw_id, group in groups.items():
        # An unanswered replay has its own date, so it can outlast an expired original.
        group.sort(key=lambda trial: (trial.replay_of is not None, not is_answered(trial)))
        if group[0].id == draw_id or (draw_id not in stored_ids and is_answered(group[0])):
            missing_ids = {i for trial in group for i in list_dependency_ids(trial) if i not in stored_ids}
            draws.append(Draw(draw_id, group, sorted(missing_ids)))
    return draws


def index_draws(trials: Sequence[Trial], pin: Pin | None, window: DateWindow, since: str = "") -> dict[str, list[Draw]]:
    """Return the draws in one model's `trials` that may replay, by Case.input. Both are ordered oldest first.

    A trial that ran without the proxy cannot replay, so neither do the draws before it: that would discard only the
    newer evidence. An audit tests every case, so one without the proxy excludes the earlier draws of all of them.
    """
    since_by_input, proxied_trials = dict[str, str](), list[Trial]()
    for trial in trials:
        if trial.first_requests is None:
            if is_answered(trial) and not is_recording(trial) and window.contains(trial.at):
                since_by_input[trial.input] = trial.at
                since = max(since, trial.at) if trial.audit_id else since
        elif is_served_inside_pin(pin, trial):
            proxied_trials.append(trial)
    draws = defaultdict(list)
    for draw in group_draws(proxied_trials, {trial.id for trial in trials}):
        trial = draw.original
        if window.contains(trial.at) and trial.at >= max(since, since_by_input.get(trial.input, "")):
            draws[trial.input].append(draw)
    return dict(draws)


def count_pending_draws(draws: Iterable[Draw], current_trials: Sequence[Trial], *, has_cleared_errors: bool) -> int:
    """Count the pending `draws` of one case that begin with a first request of its newest current trial."""
    proxied_trials = [trial for trial in current_trials if trial.first_requests is not None]
    if not proxied_trials:
        return 0
    first_requests = set(max(proxied_trials, key=attrgetter("run_at")).first_requests or ())
    matches = (draw for draw in draws if not first_requests.isdisjoint(draw.first_requests))
    return sum(draw.is_pending(current_trials, has_cleared_errors=has_cleared_errors) for draw in matches)


def find_crashed_draw_ids(current_trials: Iterable[Trial]) -> set[str]:
    """Return the ids of the draws on which the program crashed in its newest attempt."""
    answers = sorted(filter(is_answered, current_trials), key=attrgetter("run_at"))
    return {draw_id for draw_id, trial in {get_draw_id(t): t for t in answers}.items() if has_crashed(trial)}


def count_new_crashes(draws: Iterable[Draw], current_trials: Sequence[Trial]) -> int:
    """Count the `draws` that had a result before the program crashed on them. No crash may replace that result."""
    crashed_ids = find_crashed_draw_ids(current_trials) if any(map(has_crashed, current_trials)) else ()
    crashed_draws = (draw for draw in draws if draw.id in crashed_ids)
    return sum(any(is_answered(trial) and not has_crashed(trial) for trial in d.trials) for d in crashed_draws)


def add_raced_trials(draws: Iterable[Draw], current_trials: Sequence[Trial]) -> Sequence[Trial]:
    """Add the earlier results of each draw whose replay had a race, since another order can change the result."""
    if not (raced_ids := {trial.replay_of for trial in current_trials if trial.has_race}):
        return current_trials
    earlier = [*draw.list_defining_trials() for draw in draws if draw.id in raced_ids]
    trials = [*(trial for trial in earlier if is_answered(trial) and not has_crashed(trial)), *current_trials]
    return sorted({trial.id: trial for trial in trials}.values(), key=attrgetter("at"))


def deduplicate_draws(graded_trials: list[GradedTrial]) -> list[GradedTrial]:
    """Retain only the worst answer of each draw, and of equal ones the newest.

    A later answer supersedes a crash, and an interruption such as a budget limit.
    """
    if len({get_draw_id(graded.trial) for graded in graded_trials}) == len(graded_trials):
        return graded_trials
    crashed_ids = find_crashed_draw_ids(graded.trial for graded in graded_trials)
    answers = [
        graded
        for graded in graded_trials
        if is_answered(graded.trial) and (not has_crashed(graded.trial) or get_draw_id(graded.trial) in crashed_ids)
    ]
    answers.sort(key=lambda graded: (graded.trial.run_at, graded.trial.id))
    answers.sort(key=lambda graded: rank_worst_first(graded.result), reverse=True)
    worst = {get_draw_id(graded.trial): graded for graded in answers}

    def is_superseded(graded: GradedTrial) -> bool:
        trial, answer = graded.trial, worst.get(get_draw_id(graded.trial))
        if is_answered(trial):
            return graded is not answer
        is_interrupted = trial.fault in INTERRUPTION_FAULTS and graded.result.verdict == "undecided"
        return is_interrupted and answer is not None and answer.trial.run_at > trial.run_at

    return [graded for graded in graded_trials if not is_superseded(graded)]
