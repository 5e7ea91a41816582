"""Select the stored answers of a mode that need a person's verdict, and write each verdict to the labels file."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gate.config.labels import append_label
from gate.config.project import Case, LoadedSpec
from gate.core.errors import InputError
from gate.core.text import compute_hash, format_snippet
from gate.core.trial import SPEC_SOURCE
from gate.files import resolve_relative
from gate.graders.base import Label, Observation, get_label_output
from gate.graders.judge import Human
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradedTrial, index_judgements
from gate.scoring.labelled_answers import build_unjudged_grader, depends_on_judge, has_judge
from gate.workspace import Workspace

_UNREADABLE_LABELS = ("empty", "unparseable", "truncated")


class PendingAnswer(NamedTuple):
    """An answer to label. It has no grade, so that a judge's verdict cannot influence the label."""

    case: Case
    output: str
    observation: Observation
    model: str
    is_blocking: bool = False  # a `human` grader needs it to decide on an approved model
    is_for_calibration: bool = False  # its label is compared with a judge's verdict
    is_additional: bool = False  # its case has a label, or an earlier answer in the session


class LabelSession:
    def __init__(self, workspace: Workspace, mode_name: str) -> None:
        (mode,) = workspace.select_modes([mode_name])
        if mode.spec is None:
            raise InputError(f"the mode '{mode.name}' has no spec, so it has no answers to label", "Write its spec.")
        self.spec, self._tree = mode.spec, workspace.tree
        self.path = _get_labels_path(mode.spec)
        assessment = workspace.assess(mode)
        self.has_answers = any(_iter_answered_trials(assessment, mode.spec))
        self.pending_answers = _select_answers(assessment, mode.spec)
        source = assessment.spec_source
        # The cases whose failing label counts toward a judge's correction, or None if no judge decides a case.
        self._failing_keys = (
            frozenset(answer.case.input for answer in source.labelled_answers if not answer.label.passed)
            if source and source.calibration
            else None
        )
        # The file's content before and after each verdict, and `_failing_keys` before it.
        self._history: list[tuple[bytes, bytes, frozenset[str] | None]] = []

    @property
    def failing_count(self) -> int | None:
        return None if self._failing_keys is None else len(self._failing_keys)

    def add_verdict(self, answer: PendingAnswer, *, passed: bool) -> None:
        case, (trajectory, context) = answer.case, answer.observation
        label = Label(case.id, case.input, answer.output, passed, trajectory, answer.model, context=context)
        old_content = self._read_content()
        new_content = append_label(old_content, self.path, label)
        self._tree.write_bytes(self.path, new_content)
        self._history.append((old_content, new_content, self._failing_keys))
        if self._failing_keys is not None and answer.is_for_calibration and not passed:
            self._failing_keys |= {case.input}

    def undo_verdict(self) -> None:
        """Remove the last verdict of this session from the file."""
        old_content, new_content, self._failing_keys = self._history.pop()
        if self._read_content() != new_content:
            raise InputError("another program changed the file", "Delete the label's row by hand.", self.path)
        self._tree.write_bytes(self.path, old_content)

    def _read_content(self) -> bytes:
        return self._tree.read_bytes(self.path) if self._tree.is_file(self.path) else b""


def _has_human(case: Case) -> bool:
    return any(isinstance(grader, Human) for task in case.tasks for grader in task.graders)


def _get_labels_path(spec: LoadedSpec) -> str:
    if not any(_has_human(case) or has_judge(case) for case in spec.cases.values()):
        cause = "the spec has no `human` or `llmJudge` grader, so nothing would read the labels"
        raise InputError(cause, "Add one to `graders`.", spec.source.file)
    if not spec.settings.labels:
        snippet = format_snippet({"labels": f"{spec.settings.mode}.labels.jsonl"})
        fix = f"Add the key {snippet} to it, and run this command again: it creates the file."
        raise InputError("the spec has no `labels` key", fix, spec.source.file)
    return resolve_relative(spec.source.file, spec.settings.labels)


def _iter_answered_trials(assessment: Assessment, spec: LoadedSpec) -> Iterator[tuple[Case, GradedTrial]]:
    """Yield each model's current trials that have an answer for the graders."""
    for series in (*all_series for all_series in assessment.series_by_model.values()):
        for key, result in series.cases.items() if series.source == SPEC_SOURCE else ():
            for graded in result.trials:
                if not graded.trial.fault and graded.result.label not in _UNREADABLE_LABELS:
                    yield spec.cases[key], graded


def _select_answers(assessment: Assessment, spec: LoadedSpec) -> list[PendingAnswer]:
    """Return the answers to label in random order: those that block, the others of `human`, then a judge's sample."""
    approved_models = {series.model for series in assessment.approved_series}
    grader = build_unjudged_grader(spec, index_judgements(assessment.evidence.trials))
    human_answers: dict[str, PendingAnswer] = {}  # by case, output and observation
    judged_answers: dict[str, list[PendingAnswer]] = defaultdict(list)  # by case
    labelled_models: dict[str, set[str]] = defaultdict(set)  # by case: those with a current answer that has a label
    for case, graded in _iter_answered_trials(assessment, spec):
        trial = graded.trial
        # The sample has no score to depend on. It omits the answers that another grader fails, as the correction does.
        prices = assessment.mode.settings.get_candidate(trial.model)
        result = grader.grade_trial(case, trial, prices, graded.trajectory).result
        answer = grader.build_answer(trial, None, graded.trajectory)
        pending = PendingAnswer(case, get_label_output(answer), case.task.build_observation(answer), trial.model)
        if has_judge(case):
            if case.task.find_labels(answer):
                labelled_models[case.input].add(trial.model)
            elif depends_on_judge(result):
                judged_answers[case.input].append(pending._replace(is_for_calibration=True))
        elif _has_human(case) and result.verdict != "fail" and not case.task.find_labels(answer):
            calls = [(call.name, call.args, call.result) for call in pending.observation.trajectory or ()]
            key = compute_hash([case.input, pending.output, calls, pending.observation.context or ()])
            if trial.model in approved_models:
                human_answers[key] = pending._replace(is_blocking=True)
            else:
                human_answers.setdefault(key, pending)
    samples = (_sample_answers(own, labelled_models[key]) for key, own in judged_answers.items())
    answers = [*human_answers.values(), *(*sample for sample in samples)]
    random.shuffle(answers)
    return sorted(
        answers, key=lambda pending: (not pending.is_blocking, pending.is_for_calibration, pending.is_additional)
    )


def _sample_answers(answers: list[PendingAnswer], labelled_models: set[str]) -> Iterator[PendingAnswer]:
    """Yield a random one of a case's `answers` for each model that has no label on the case. Equal ones share it."""
    labels = answers[0].case.task.labels
    covered_models, is_additional = labelled_models | {label.model for label in labels}, bool(labels)
    for answer in random.sample(answers, len(answers)):
        if answer.model not in covered_models:
            yield answer._replace(is_additional=is_additional)
            content = answer.output, answer.observation
            covered_models |= {other.model for other in answers if (other.output, other.observation) == content}
            is_additional = True
