"""Load one spec: read its task files and recordings, validate every task, and group the tasks into cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import batched, starmap
from typing import Any

from msgspec.json import encode as encode_json

from gate.config.case_input import InputRenderer
from gate.config.project import Case, GradedTask, LoadedSpec, RecordedTrial
from gate.config.spec import BasicTask, Recorded, Recording, Spec, Task
from gate.config.turns import remove_history
from gate.config.validation import validate_model
from gate.core.errors import InputError, InvalidValueError, KeyPath, Problem, ProblemList, Source, suggest_name
from gate.core.fields import parse_timestamp
from gate.core.limits import MAX_EXEMPTION_DAYS
from gate.core.templates import list_placeholders, list_templates, validate_template
from gate.core.text import compute_hash, format_value
from gate.core.trial import Trial, remove_replies
from gate.files import FileSource, resolve_relative
from gate.files.attachments import Attachment, AttachmentIndex
from gate.formats.documents import Document, parse_json_lines, read_document
from gate.graders.base import Grader, Label
lazy from gate.config.case_tables import ExpectedNames, read_tasks
lazy from gate.config.labels import LABELS_SUFFIXES, build_gold_label, read_labels
lazy from gate.config.recorded_messages import validate_recorded_messages
lazy from gate.formats.prompt_file import read_prompt
lazy from gate.formats.reply_metadata import read_reply_metadata
lazy from gate.formats.transcripts import read_transcript

# Each reserved param with its replacement. The gate sets these, and cannot parse a streamed or multi-choice response.
_RESERVED_PARAMS = {
    "model": "the policy's `model`",
    "messages": "`system`, `messages` and `input_template`",
    "tools": "the spec's `tools`",
    "provider": "the policy's `provider`",
    "models": "the policy's `alternates`",
    "stream": "its default",
    "n": "`k`",
}
_BASIC_TASK_KEYS = frozenset({*BasicTask.model_fields, "input", "required"})
_NO_TAGS = frozendict[str, str]()
_BATCH_SIZE = 128

type _RawTask = tuple[Any, Source, KeyPath]


def _parse_task(data: Any, source: Source, key_path: KeyPath) -> BasicTask | InputError:
    model = BasicTask if type(data) is dict and _BASIC_TASK_KEYS.issuperset(data) else Task
    try:
        return validate_model(model, data, source, key_path)
    except InputError as error:
        return error


def validate_expiry(expires: date, today: date | None) -> str | None:
    """Return the fix if `expires` is too long after `today`, or else None."""
    if today is None or (expires - today).days <= MAX_EXEMPTION_DAYS:
        return None
    return f"It may last {MAX_EXEMPTION_DAYS} days at most: choose {today + timedelta(MAX_EXEMPTION_DAYS)} or earlier."


class SpecLoader:
    """`today` is None for a past commit, which can no longer be corrected.

    There, expiry dates, missing recordings, unsupported template syntax, history in `messages`, an invalid list of
    messages as `input` and a list as the gold of one value are not errors.
    """

    def __init__(self, files: FileSource, file: str, today: date | None) -> None:
        self._files, self._today = files, today
        data, self._source = read_document(files, file)
        self._settings = validate_model(Spec, data, self._source)
        self._problems = ProblemList()
        self._cases: dict[str, Case] = {}
        self._task_ids: set[str] = set()
        self._inputs_by_content: dict[str, tuple[str, str]] = {}  # the first `Case.input` and task id
        self._has_task_turns = False  # whether a task has `history` or `attachments`
        # A classifier's tasks repeat a few golds, each of which is validated once.
        self._valid_golds: set[bytes] = set()
        self._graders_read_only_gold = not any(grader.placeholders for grader in self._settings.graders)
        self._missing_variables: set[str] = set()
        self._recordings: dict[str, RecordedTrial] = {}  # keyed by trial id
        self._labels: list[Label] = []
        self._attachment_index = AttachmentIndex(files)
        self._system_prompt: str | None = None
        with self._problems.collect_errors():
            self._system_prompt = self._read_system_prompt()
        self._system_variables = list_placeholders(self._system_prompt or "")
        self._renderer = InputRenderer(self._settings, self._system_variables, is_strict=bool(today))
        self._graders = self._settings.graders

    @property
    def task_files(self) -> list[str]:
        return [resolve_relative(self._source.file, entry) for entry in self._settings.tasks if isinstance(entry, str)]

    @property
    def _variables(self) -> list[str]:
        shared_variables = [*self._system_variables, *self._settings.few_shot_variables]
        return [*list_placeholders(self._settings.input_template), *shared_variables]

    def load(self) -> LoadedSpec:
        has_valid_templates = self._validate_templates()
        self._validate_settings()
        for raw_tasks in batched(self._iter_raw_tasks(), _BATCH_SIZE, strict=False):
            self._add_tasks(raw_tasks)
            if self._problems.is_full:
                break
        if not self._cases and not self._problems:
            self._add_problem("the spec has no tasks", "Add cases to the file that `tasks` names.", "tasks")
        if has_valid_templates:
            self._validate_input_varies()
        self._problems.raise_if_any()
        # The cases contain the validated tasks, so the raw tasks can be freed.
        settings = self._settings.model_copy(update={"tasks": []})
        spec = LoadedSpec(settings, self._source, self._system_prompt, self._cases)
        for pattern in self._settings.recordings:
            self._load_recordings(pattern, spec)
        with self._problems.collect_errors():
            self._load_labels(spec)
        self._problems.raise_if_any()
        return replace(spec, recordings=list(self._recordings.values()))

    def _add_problem(self, cause: str, fix: str, *key_path: str | int) -> None:
        self._problems.append(Problem(cause, fix, self._source.file, self._source.find_line(*key_path)))

    def _read_system_prompt(self) -> str | None:
        if not self._settings.prompt_file:
            return self._settings.system
        prompt = read_prompt(self._files, resolve_relative(self._source.file, self._settings.prompt_file))
        return f"{prompt}\n\n{self._settings.system}" if self._settings.system else prompt

    def _validate_settings(self) -> None:
        for key, replacement in _RESERVED_PARAMS.items():
            if key in self._settings.params:
                fix = f"Remove it, and use {replacement}."
                self._add_problem(f"params.{key} cannot be set here", fix, "params", key)
        self._settings.graders[:] = self._load_graders(self._settings.graders, self._source, ())
        if self._settings.extract and self._settings.output_format == "json":
            self._add_problem("`extract` reads a text reply, but output_format is json", "Remove one.", "extract")
        names = [tool.name for tool in self._settings.tools]
        if len(set(names)) < len(names):
            self._add_problem(f"`tools` has duplicate names: {', '.join(names)}", "Rename or remove one.", "tools")

    def _validate_input_varies(self) -> None:
        if self._settings.runner == "model" and not self._variables and not self._has_task_turns:
            cause = "input_template has no {{variable}}, so every task would have the same prompt"
            self._add_problem(cause, "Write a variable between double braces, as in {{prompt}}.", "input_template")

    def _validate_templates(self) -> bool:
        """Add a problem for each template of the spec that has unsupported syntax. Return whether there is none."""
        settings, problem_count = self._settings, len(self._problems)
        file_prompt = (self._system_prompt or "").removesuffix(settings.system or "")
        templates: dict[KeyPath, list[str]] = {
            ("input_template",): [settings.input_template],
            ("system",): [settings.system or ""],
            ("prompt_file",): [file_prompt],
            **{("messages", index): list_templates(turn) for index, turn in enumerate(settings.dump_few_shot_turns())},
        }
        for key_path, texts in templates.items():
            self._add_syntax_problems(f"`{key_path[0]}`", texts, self._source, key_path)
        return len(self._problems) == problem_count

    def _load_graders(self, graders: Sequence[Grader], source: Source, key_path: KeyPath) -> Iterator[Grader]:
        """Add the problems of each of `graders`, and yield it without the escapes in its literal options."""
        for index, grader in enumerate(graders):
            grader_path = (*key_path, "graders", index)
            resolved_grader, placeholders = grader.resolve_literals()
            for placeholder in placeholders if self._today else ():
                cause = f"the grader {grader.label} has {format_value(placeholder)} where it is not rendered"
                fix = "Write the value, in the task's own `graders` if it varies. A literal {{ is written \\{{."
                self._problems.append(Problem(cause, fix, source.file, source.find_line(*grader_path)))
            self._add_syntax_problems(f"the grader {grader.label}", grader.list_templates(), source, grader_path)
            judge_params = grader.judge_settings.params if grader.judge_settings else {}
            for key in filter(judge_params.__contains__, _RESERVED_PARAMS):
                cause = f"params.{key} cannot be set for the grader {grader.label}"
                line = source.find_line(*grader_path, "params", key)
                self._problems.append(Problem(cause, "Remove it.", source.file, line))
            yield resolved_grader

    def _add_syntax_problems(self, subject: str, templates: list[str], source: Source, key_path: KeyPath) -> None:
        for cause, fix in filter(None, map(validate_template, templates if self._today else ())):
            self._problems.append(Problem(f"{subject} {cause}", fix, source.file, source.find_line(*key_path)))

    def _iter_raw_tasks(self) -> Iterator[_RawTask]:
        for index, entry in enumerate(self._settings.tasks):
            if not isinstance(entry, str):
                yield entry, self._source, ("tasks", index)
                continue
            with self._problems.collect_errors():
                rows, source = self._read_tasks(resolve_relative(self._source.file, entry))
                yield from ((row, source, (row_index,)) for row_index, row in enumerate(rows))

    def _read_tasks(self, path: str) -> Document:
        gold_fields = [field for grader in self._settings.graders for field in grader.gold_fields]
        placeholders = (name for grader in self._settings.graders for name in grader.placeholders)
        grader_variables = [name for name in placeholders if name.partition(".")[0] not in ("gold", "input")]
        is_external = self._settings.runner == "external"
        expected_names = ExpectedNames([*self._variables, *grader_variables], gold_fields, is_external)
        return read_tasks(self._files, path, self._settings.columns, expected_names, is_strict=bool(self._today))

    def _identify_attachments(self, task: Task, source: Source, key_path: KeyPath) -> list[Attachment]:
        attachments = []
        for index, path in enumerate(task.attachments or ()):
            try:
                attachments.append(self._attachment_index.identify_file(source.file, path))
            except InputError as error:
                cause = f"task '{task.id}' cannot attach {format_value(path)}: {error.problems[0].cause}"
                line = source.find_line(*key_path, "attachments", index)
                raise InputError(cause, error.problems[0].fix, source.file, line) from None
        return attachments

    def _add_tasks(self, raw_tasks: Sequence[_RawTask]) -> None:
        """Two loops are an eighth faster than one, because the code of each fits the CPU's instruction cache."""
        for entry, (_, source, key_path) in zip([*starmap(_parse_task, raw_tasks)], raw_tasks, strict=True):
            try:
                if isinstance(entry, InputError):
                    raise entry
                self._add_task(entry, source, key_path)
            except InputError as error:
                self._problems.extend(error.problems)
                if self._problems.is_full:
                    return

    def _add_task(self, entry: BasicTask, source: Source, key_path: KeyPath) -> None:
        task = GradedTask("", entry.vars, entry.gold, id=entry.id, graders=self._graders, tags=entry.tags or _NO_TAGS)
        if type(entry) is Task:
            self._set_optional_fields(task, entry, source, key_path)
        try:
            task.prompt, input_hash, task.turns = self._renderer.render_input(task)
        except InvalidValueError as error:
            cause = f"the input of task '{task.id}' cannot be sent: {error.cause}"
            raise InputError(cause, error.fix, source.file, source.find_line(*key_path)) from None
        except KeyError as error:
            if (name := error.args[0]) in self._missing_variables:
                return  # report it once: the error is as likely in the template as in every task
            self._missing_variables.add(name)
            cause = f"task '{task.id}' has no variable {error} for the prompt in {self._source.file}"
            fix = suggest_name(name, task.vars, "variables") + " A literal {{ is written \\{{."
            raise InputError(cause, fix, source.file, source.find_line(*key_path)) from None
        if cause_and_fix := self._validate_task(task) or (task.turns and self._validate_file_names(task, input_hash)):
            cause, fix = cause_and_fix
            raise InputError(f"task '{task.id}' {cause}", fix, source.file, source.find_line(*key_path))
        self._task_ids.add(task.id)
        if case := self._cases.get(input_hash):
            case.tasks.append(task)
        else:
            case = self._cases[input_hash] = Case(input_hash, [task])
        if type(entry) is Task:
            self._add_own_recording(entry, case, task, source, key_path)

    def _set_optional_fields(self, task: GradedTask, entry: Task, source: Source, key_path: KeyPath) -> None:
        self._has_task_turns |= bool(entry.history or entry.attachments)
        task.attachments = self._identify_attachments(entry, source, key_path) if entry.attachments else ()
        task.history, task.tool_results, task.known_failing = (
            entry.history or (),
            entry.tool_results,
            entry.known_failing,
        )
        if entry.graders:
            task.own_graders = tuple(self._load_graders(entry.graders, source, key_path))
            task.graders = [*task.graders, *task.own_graders]

    def _add_own_recording(self, entry: Task, case: Case, task: GradedTask, source: Source, key_path: KeyPath) -> None:
        if entry.trajectory is not None or entry.output is not None or entry.messages is not None:
            self._add_recording(entry, case, task, source, key_path, {})
        elif entry.context is not None:
            cause = f"task '{task.id}' has `context`, which is part of a recording, but no recorded `output`"
            fix = "To send it to the model, move it to `vars`, and add {{context}} to `input_template`."
            raise InputError(cause, fix, source.file, source.find_line(*key_path, "context"))

    def _validate_task(self, task: GradedTask) -> tuple[str, str] | None:
        """Return the cause and the fix of the first problem in `task`, or None."""
        if task.id in self._task_ids:
            return "has the id of an earlier task", "Give each task its own id."
        if task.vars.get("prompt", "") is None or not (task.prompt.strip() or task.attachments):
            return "has an empty prompt", "Fill it in, or remove the task."
        if not task.graders:
            return "has no graders, so nothing would be checked", "Add `graders` to the spec."
        gold_key = encode_json(task.gold) if self._graders_read_only_gold and not task.own_graders else None
        if gold_key not in self._valid_golds:
            for grader in task.graders:
                if reason := grader.validate_case(task) or (self._today and grader.find_ambiguous_gold(task)):
                    return f"cannot be checked by {grader.label}: {reason}", "Correct the task or the grader."
            if gold_key:
                self._valid_golds.add(gold_key)
        if task.known_failing and (fix := validate_expiry(task.known_failing.expires, self._today)):
            return f"is marked known_failing until {task.known_failing.expires}", fix
        for name in task.tool_results or ():
            if name not in (names := [tool.name for tool in self._settings.tools]):
                return f"has a result for the unknown tool '{name}'", suggest_name(name, names, "tools")
        return None

    def _validate_file_names(self, task: GradedTask, input_hash: str) -> tuple[str, str] | None:
        """Return a cause and a fix if `task` would be a distinct case only because of an inline file's name."""
        if self._today and (content_hash := self._renderer.hash_without_file_names(task)):
            first_hash, first_id = self._inputs_by_content.setdefault(content_hash, (input_hash, task.id))
            if first_hash != input_hash:
                cause = f"differs from task '{first_id}' only in a `filename`, so it is not a distinct case"
                return cause, "Give both the same `filename`, or remove one task."
        return None

    def _load_labels(self, spec: LoadedSpec) -> None:
        """Give each task the labels of its case. The file need not exist: `gate label` creates it."""
        if file := self._settings.labels:
            path = resolve_relative(self._source.file, file)
            if not path.lower().endswith(LABELS_SUFFIXES):
                self._add_problem(f"the labels file '{file}' has an unknown format", "Use .jsonl or .csv.", "labels")
            elif self._files.is_file(path):
                self._labels += read_labels(self._files.read_bytes(path), path, spec, is_strict=bool(self._today))
        labels_by_input = defaultdict(list)
        for label in self._labels:
            labels_by_input[label.input].append(label)
        for input_hash, labels in labels_by_input.items():
            for task in self._cases[input_hash].tasks:
                task.labels = tuple(labels)

    def _load_recordings(self, pattern: str, spec: LoadedSpec) -> None:
        paths = self._files.find_matches(resolve_relative(self._source.file, pattern))
        if not paths and self._today:
            fix = "Record the agent first, or correct the pattern, which is relative to the spec."
            self._add_problem(f"no file matches the recordings '{pattern}'", fix, "recordings")
        for path in paths:
            with self._problems.collect_errors():
                self._load_recordings_file(path, spec)

    def _load_recordings_file(self, path: str, spec: LoadedSpec) -> None:
        lines, source = parse_json_lines(self._files.read_bytes(path), path)
        if not lines:
            raise InputError("the file contains no recordings", "Record them again, or delete it.", path)
        problems, hash_counts = ProblemList(), dict[str, int]()
        for index, line in enumerate(lines):
            try:
                recording = validate_model(Recording, line, source, (index,))
                if recording.task not in spec.tasks_by_id:
                    fix = suggest_name(recording.task, spec.tasks_by_id, "tasks")
                    raise InputError(f"the spec has no task '{recording.task}'", fix, path, source.find_line(index))
                self._add_recording(recording, *spec.tasks_by_id[recording.task], source, (index,), hash_counts)
            except InputError as error:
                problems.extend(error.problems)
            if problems.is_full:
                break
        problems.raise_if_any()

    def _add_recording(
        self, entry: Recorded, case: Case, task: GradedTask, source: Source, path: KeyPath, counts: dict[str, int]
    ) -> None:
        """Equal recordings that share `counts` are repeats, and each is a trial. Others are copies of one trial."""
        try:
            if entry.messages is not None and self._today:
                validate_recorded_messages(entry, task, self._settings)
            messages = remove_history(entry.messages, task.turns[:-1])
            transcript = read_transcript(
                output=entry.output, trajectory=entry.trajectory, messages=messages, context=entry.context
            )
            metadata = read_reply_metadata(trajectory=entry.trajectory, messages=messages)
            timestamp = parse_timestamp(entry.recorded_at) if entry.recorded_at else ""
            if isinstance(entry, Task) and (label := build_gold_label(entry, case.input, transcript)):
                self._labels.append(label)
        except ValueError as error:
            raise InputError(*Problem.from_error(error, source.file, source.find_line(*path))) from None
        output, trajectory, context = transcript
        calls = remove_replies(trajectory)
        content = [entry.model, case.input, output, calls, entry.cost_usd, entry.latency_ms, timestamp]
        content_hash = compute_hash([*content, *(value for value in (context, metadata.fault) if value is not None)])
        counts[content_hash] = repeat_number = counts.get(content_hash, 0) + 1
        trial = Trial(
            id=f"{content_hash}-{repeat_number}",
            model=entry.model or "",
            at=timestamp,
            case=case.id,
            input=case.input,
            output=output,
            trajectory=trajectory,
            context=context,
            fault=metadata.fault,
            detail=metadata.detail,
            cost_usd=entry.cost_usd,
            tokens_in=entry.tokens_in,
            tokens_out=entry.tokens_out,
            latency_ms=entry.latency_ms,
        )
        line = source.find_line(*path) if metadata.models else None
        self._recordings[trial.id] = RecordedTrial(trial, source.file, metadata.models, line)
