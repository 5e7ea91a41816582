"""A loaded project: its policy and, for each mode, the cases and the request setup that trials must match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import product, takewhile
from typing import Any

from msgspec import Struct

from gate.config.policy import Mode, Policy
from gate.config.spec import KnownFailing, Spec
from gate.config.turns import SYSTEM_ROLES, Message, format_turns
from gate.core.errors import Source
from gate.core.templates import (
    canonicalize_system_template,
    canonicalize_turn_template,
    map_templates,
    render_template,
)
from gate.core.text import compute_hash
from gate.core.trial import Trial
from gate.files import resolve_relative
from gate.files.attachments import Attachment
from gate.graders.base import CaseInput, Grader, Label
from gate.graders.setup import RequestSetup
lazy from gate.graders.python import PythonGrader

# `LoadedMode.setup` joins one hash per part, so that a report can name the part that made a trial stale.
_SETUP_PARTS = ("the prompt", "params", "the tools", "prompt_version", "the watched files")


class GradedTask(CaseInput, kw_only=True, gc=False):
    """A validated task with its rendered prompt. Its recording, if it has one, is in `LoadedSpec.recordings`."""

    id: str
    graders: Sequence[Grader]  # the spec's graders, then `own_graders`
    own_graders: Sequence[Grader] = ()
    known_failing: KnownFailing | None = None
    tags: Mapping[str, str] = frozendict()
    history: Sequence[Message] = ()  # as written; `turns` starts with it
    attachments: Sequence[Attachment] = ()

    @property
    def attachment_paths(self) -> dict[str, str]:
        """The path of each attachment, by its SHA-256."""
        return {attachment.sha256: attachment.path for attachment in self.attachments}

    def list_turns(self) -> Sequence[Message]:
        return self.turns or [{"role": "user", "content": self.prompt}]

    def format_input(self) -> str:
        """Return the history, the input and the paths of the attachments, as text for a person."""
        return format_turns(self.list_turns(), self.attachment_paths)


class Case(Struct, gc=False):
    """One distinct input. Tasks with equal input form one case, which must pass the graders of all of them."""

    input: str  # the hash of the case-specific part of the request
    tasks: list[GradedTask]

    @property
    def task(self) -> GradedTask:
        return self.tasks[0]

    @property
    def id(self) -> str:
        return self.tasks[0].id

    @property
    def prompt(self) -> str:
        return self.tasks[0].prompt

    @property
    def needs_trajectory(self) -> bool:
        return any(grader.required_field == "trajectory" for task in self.tasks for grader in task.graders)

    def is_known_failing(self, day: date) -> bool:
        for task in self.tasks:
            exemption = task.known_failing
            if exemption is None or exemption.expires < day:
                return False
        return True


class RecordedTrial(Struct, frozen=True):
    trial: Trial  # `trial.model` is empty if the recording names no model
    file: str
    transcript_models: tuple[str, ...] = ()  # the models that its transcript names
    line: int | None = None  # set if there are `transcript_models`


@dataclass(frozen=True)
class LoadedSpec:
    """A spec with the contents of the files that it references."""

    settings: Spec
    source: Source
    system: str | None
    cases: Mapping[str, Case]  # keyed by `Case.input`
    recordings: Sequence[RecordedTrial] = ()

    def build_messages(self, case: Case) -> list[dict[str, Any]]:
        """Return the system prompt, the few-shot turns and the turns of `case`, with references to its attachments."""
        system = [{"role": "system", "content": render_template(self.system, case.task.vars)}] if self.system else []
        few_shot = map_templates(
            self.settings.dump_few_shot_turns(), lambda text: render_template(text, case.task.vars)
        )
        turns = case.task.list_turns()
        # Some API formats accept system messages only at the start.
        case_system = list(takewhile(lambda turn: turn["role"] in SYSTEM_ROLES, turns[:-1]))
        return [*system, *case_system, *few_shot, *turns[len(case_system) :]]

    def list_equivalent_systems(self) -> list[str | None]:
        """Return `system`, then its variants with and without a final newline in the `prompt_file`."""
        if not self.settings.prompt_file or self.system is None:
            return [self.system]
        suffix = f"\n\n{self.settings.system}" if self.settings.system else ""
        prompt = self.system.removesuffix(suffix).rstrip("\n")
        return [self.system, *(prompt + newlines + suffix for newlines in ("", "\n", "\n\n"))]

    @cached_property
    def request_setup(self) -> RequestSetup:
        """It is equal for all of `list_equivalent_systems()`, so that trials that stay current keep their scores."""
        system = min(self.list_equivalent_systems(), key=lambda text: len(text or "")) or ""
        tool_results = {tool.name: tool.result for tool in self.settings.tools}
        return RequestSetup(system, self.settings.dump_few_shot_turns(), tool_results)

    @cached_property
    def tasks_by_id(self) -> dict[str, tuple[Case, GradedTask]]:
        return {task.id: (case, task) for case in self.cases.values() for task in case.tasks}

    @cached_property
    def attachments(self) -> dict[str, Attachment]:
        """One file for each distinct content, by its SHA-256."""
        return {item.sha256: item for case in self.cases.values() for item in case.tasks[0].attachments}

    @cached_property
    def tasks(self) -> list[GradedTask]:
        return [task for case in self.cases.values() for task in case.tasks]

    @cached_property
    def marked_tasks(self) -> list[GradedTask]:
        """The tasks that have a `known_failing` mark, expired or not."""
        return [task for task in self.tasks if task.known_failing]

    def find_known_failing(self, day: date) -> set[str]:
        """Return the `Case.input` of each case that is known failing on `day`."""
        return {key for key, case in self.cases.items() if case.is_known_failing(day)} if self.marked_tasks else set()

    @cached_property
    def all_graders(self) -> list[Grader]:
        """The spec's graders, then each task's own."""
        return [*self.settings.graders, *(*task.own_graders for task in self.tasks if task.own_graders)]

    @cached_property
    def has_guard(self) -> bool:
        return any(grader.is_guard for grader in self.all_graders)

    @cached_property
    def python_graders(self) -> list[PythonGrader]:
        return [grader for grader in self.all_graders if grader.runs_code and isinstance(grader, PythonGrader)]

    @property
    def labels_path(self) -> str | None:
        return resolve_relative(self.source.file, self.settings.labels) if self.settings.labels else None

    @cached_property
    def labels(self) -> list[Label]:
        """The labels of every case, from the `labels` file and from `gold.human_verdict`."""
        return [*case.task.labels for case in self.cases.values()]

    @cached_property
    def inputs_with_trajectory(self) -> set[str]:
        """The `Case.input` hashes that have a recorded trajectory, from any model."""
        return {recording.trial.input for recording in self.recordings if recording.trial.trajectory is not None}

    @property
    def has_scripted_tools(self) -> bool:
        """Whether a live trial receives its tool results from the spec. Its trajectory then omits them."""
        return bool(self.settings.tools) and self.settings.runner == "model"

    @property
    def observes_tools(self) -> bool:
        """Whether a live trial records its own trajectory. If not, a recorded trajectory is the fallback."""
        return bool(self.settings.tools) or self.settings.runner == "external"


@dataclass(frozen=True)
class LoadedMode:
    """A mode's policy entry with its spec and the hash of its watched files."""

    name: str
    settings: Mode
    spec: LoadedSpec | None = None
    watch_hash: str = ""  # a hash of the files that `watch` matches
    is_adopted: bool = True  # False for a proposed mode, whose `settings.model` is a placeholder
    policy_source: Source | None = None
    equivalent_watch_hashes: Sequence[str] = ()  # other hashes under which trials of these files may be stored

    def get_recordings_model(self, base_mode: LoadedMode | None = None) -> str:
        """Return the model of the recordings that name none. A replacement model must not inherit them."""
        baseline = self.spec.settings.baseline if self.spec else None
        if baseline and baseline.model:
            return baseline.model
        if self.settings.replaced:
            return min(self.settings.replaced, key=lambda entry: entry.date).model
        return (base_mode or self).settings.model

    @cached_property
    def _setup_hashes(self) -> list[list[str]]:
        """Each part's hash, then those of equivalent values. Stored trials depend on this layout."""
        if self.spec is None:
            return [[""]]
        spec = self.spec.settings
        few_shot = map_templates(spec.dump_few_shot_turns(), canonicalize_turn_template)
        systems = [text and canonicalize_system_template(text) for text in self.spec.list_equivalent_systems()]
        parts: list[list[Any]] = [
            [[system, few_shot, spec.runner] for system in systems],
            [spec.params],
            [[[tool.name, tool.description, tool.parameters, tool.result, spec.max_turns] for tool in spec.tools]],
            [self.settings.prompt_version],
            [self.watch_hash, *self.equivalent_watch_hashes],
        ]
        return [[compute_hash(value, 8) for value in values] for values in parts]

    @cached_property
    def setup(self) -> str:
        """The hash of the part of the request that all cases share."""
        return "-".join(hashes[0] for hashes in self._setup_hashes)

    @cached_property
    def template_hash(self) -> str | None:
        """Tells an edit of `input_template` from an edit of the tasks. Both change `Case.input`."""
        if self.spec is None or (settings := self.spec.settings).runner != "model":
            return None
        return compute_hash(settings.input_template, 8) if "input_template" in settings.model_fields_set else None

    @cached_property
    def accepted_setups(self) -> frozenset[str]:
        """`setup`, and the setups that differ from it only in ways that cannot change an answer."""
        return frozenset(map("-".join, product(*self._setup_hashes)))

    def accepts_watch_hash(self, watch_hash: str) -> bool:
        return watch_hash == self.watch_hash or watch_hash in self.equivalent_watch_hashes

    def list_setup_changes(self, setup: str) -> list[str]:
        """Return the names of the request parts whose hashes differ from those in the earlier `setup`."""
        parts = zip(_SETUP_PARTS, self._setup_hashes, setup.split("-"), strict=False)
        return [part for part, accepted_hashes, earlier_hash in parts if earlier_hash not in accepted_hashes]

    @property
    def has_python_graders(self) -> bool:
        return bool(self.spec and self.spec.python_graders)

    @property
    def consistency_floor(self) -> float | None:
        if self.spec is None:
            return None
        floor = self.spec.settings.consistency_floor
        return max(0.0, round(self.settings.minimum_quality - 0.05, 9)) if floor is None else floor


@dataclass(frozen=True)
class Project:
    policy: Policy
    source: Source
    modes: Mapping[str, LoadedMode]
    orphan_specs: Sequence[LoadedSpec] = ()  # specs for no active mode
