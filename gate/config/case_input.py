"""Render the case-specific part of a request, and compute the hash that identifies the case."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from gate.config.spec import Spec
from gate.config.turns import (
    ATTACHMENT_TYPE,
    Message,
    format_content,
    get_media_url,
    is_media_part,
    is_message_list,
    is_part_list,
    list_parts,
    validate_messages,
    validate_tool_turns,
)
from gate.core.errors import InvalidValueError
from gate.core.templates import get_sole_placeholder, get_variable, list_placeholders, render_template
from gate.core.text import compute_hash, to_text
from gate.files.attachments import Attachment
lazy from gate.formats.conversations import parse_conversation

_INPUT_VARIABLES = ("prompt", "input")
_AS_TEXT_FIX = "To send the list as JSON text, give its variable another name, and use that in `input_template`."


class InputFields(Protocol):
    @property
    def vars(self) -> Mapping[str, Any]: ...
    @property
    def tool_results(self) -> Mapping[str, Any] | None: ...
    @property
    def history(self) -> Sequence[Message]: ...
    @property
    def attachments(self) -> Sequence[Attachment]: ...


class RenderedTask(InputFields, Protocol):
    @property
    def turns(self) -> Sequence[Any]: ...


class InputRenderer:
    """Renders the tasks of `spec`. A list that cannot be sent as turns is an error if `is_strict`, and else text."""

    def __init__(self, spec: Spec, system_variables: Sequence[str], *, is_strict: bool = False) -> None:
        self._spec, self._system_variables = spec, system_variables
        self._shared_variables = (*system_variables, *spec.few_shot_variables)
        self._template, self._is_external = spec.input_template, spec.runner == "external"
        # A program receives its variables unchanged, in any format.
        self._is_strict = is_strict and not self._is_external

    def render_input(self, task: InputFields) -> tuple[str, str, Sequence[Message]]:
        """Return the text of the last turn, `Case.input`, and the turns unless that text is the whole input.

        Raise KeyError for a variable that `task` lacks, and InvalidValueError for an input that cannot be sent.
        """
        variables, input_turns = task.vars, None
        values = [get_variable(variables, name) for name in self._shared_variables] if self._shared_variables else ()
        for value in variables.values():
            if value.lstrip().startswith(("[", "{")) if type(value) is str else isinstance(value, list | dict):
                input_turns = self._read_turns(task)
                break
        if input_turns:
            prompt = format_content(input_turns[-1])
        elif "prompt" in variables or (default_prompt := self._get_default_prompt(task)) is None:
            prompt = render_template(self._template, variables)
        else:
            prompt = default_prompt
        has_own_turns = task.history or task.attachments
        turns = _join_turns(task, prompt, input_turns) if input_turns or has_own_turns else ()
        if (turns or "history" in variables) and self._is_strict:
            validate_tool_turns(turns)
            _reject_unsent_history(self._spec, self._system_variables, task)
        # Stored trials depend on these layouts. A list of turns never has the hash of its JSON text.
        if not self._is_external:
            identity: Any = (turns or prompt, values, task.tool_results or None)
        else:
            identity = (variables, task.history, _list_references(task)) if has_own_turns else variables
        return prompt, compute_hash(identity), turns

    def _read_turns(self, task: InputFields) -> list[Message] | None:
        try:
            return _read_input_turns(self._spec, task)
        except InvalidValueError:
            if self._is_strict:
                raise
            return None

    def _get_default_prompt(self, task: InputFields) -> str | None:
        """Return the prompt of a task that has no variable `prompt`, if it needs no template."""
        if "input_template" in self._spec.model_fields_set:
            return None
        return "" if task.attachments and not task.vars else to_text(task.vars) if self._is_external else None

    def hash_without_file_names(self, task: RenderedTask) -> str | None:
        """Return a hash of the request of `task` without the names of its inline files, or None if it has none."""
        if self._is_external or not any(part["type"] == "file" for turn in task.turns for part in list_parts(turn)):
            return None
        turns = [
            turn | {"content": [get_media_url(part) if part["type"] == "file" else part for part in list_parts(turn)]}
            for turn in task.turns
        ]
        values = [get_variable(task.vars, name) for name in self._shared_variables]
        return compute_hash((turns, values, task.tool_results or None))


def _reject_unsent_history(spec: Spec, system_variables: Sequence[str], task: InputFields) -> None:
    if not task.history and is_message_list(task.vars.get("history")):
        names = [*list_placeholders(spec.input_template), *system_variables, *spec.few_shot_variables]
        if not any(name.partition(".")[0] == "history" for name in names):
            fix = "Move it from `vars` to the task's `history`, or add {{history}} to `input_template`."
            raise InvalidValueError("no template uses its variable 'history', which contains messages", fix)


def _list_references(task: InputFields) -> list[dict[str, str]]:
    return [{"type": ATTACHMENT_TYPE, "sha256": attachment.sha256} for attachment in task.attachments]


def _join_turns(task: InputFields, prompt: str, input_turns: list[Message] | None) -> Sequence[Message]:
    plain_turns: list[Message] = [{"role": "user", "content": prompt}]
    *earlier_turns, last_turn = *task.history, *(input_turns or plain_turns)
    if references := _list_references(task):
        last_turn = last_turn | {"content": [*(list_parts(last_turn) if prompt.strip() else ()), *references]}
    return () if (turns := [*earlier_turns, last_turn]) == plain_turns else turns


def _read_input_turns(spec: Spec, task: InputFields) -> list[Message] | None:
    """Return the turns of an input that is a list of messages or of content parts, and None for any other input."""
    name = get_sole_placeholder(spec.input_template.strip())
    if name not in _INPUT_VARIABLES:
        _reject_media_in_template(spec.input_template, task.vars)
        return None
    value, is_external = task.vars.get(name), spec.runner == "external"
    if value == [] and not task.attachments:
        raise InvalidValueError("it is an empty list", f"Add a message. {_AS_TEXT_FIX}")
    if not (turns := (None if is_external else parse_conversation(value)) or _convert_to_turns(value)):
        return None
    last_role = validate_messages(turns)[-1]["role"]
    if last_role == "assistant" or (task.attachments and last_role != "user"):
        fix = f"End it in a user turn. An expected answer belongs in `gold`. {_AS_TEXT_FIX}"
        raise InvalidValueError(f"its last message has the role {last_role}", fix)
    return turns


def _convert_to_turns(value: Any) -> list[Any]:
    return value if is_message_list(value) else [{"role": "user", "content": value}] if is_part_list(value) else []


def _reject_media_in_template(template: str, variables: Mapping[str, Any]) -> None:
    for name in (name for name, value in variables.items() if isinstance(value, list)):
        parts = (
            part for turn in _convert_to_turns(variables[name]) if isinstance(turn, dict) for part in list_parts(turn)
        )
        if any(map(is_media_part, parts)) and name in list_placeholders(template):
            fix = "Move it to `attachments`, or write the list as `input` and remove `input_template`."
            raise InvalidValueError(f"`input_template` would send an image or a file in '{name}' as JSON text", fix)
