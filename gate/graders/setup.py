"""The part of a request that all cases of a spec share, as a judge or a person reads it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gate.core.templates import map_templates, render_template
from gate.core.text import to_text
from gate.core.trial import ToolCall


class RequestSetup(NamedTuple):
    system: str = ""  # a template
    few_shot_turns: Sequence[dict[str, Any]] = ()  # each string is a template
    tool_results: Mapping[str, Any] = frozendict()  # the scripted result of each tool, by name

    def render_preamble(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Return `system` and `history`, where not empty. They stay templates if `variables` lacks a name.

        Only a task from another revision of the spec can lack one.
        """
        parts = {"system": self.system, "history": list(self.few_shot_turns)}
        templates = {name: template for name, template in parts.items() if template}
        try:
            return dict(map_templates(templates, lambda template: render_template(template, variables)))
        except KeyError:
            return templates

    def get_tool_result(self, call: ToolCall, overrides: Mapping[str, Any] | None) -> str:
        """Return what a live trial receives for `call`. `overrides` is the task's `tool_results`."""
        if call.result is not None:  # the server ran the tool
            return call.result
        if call.name not in self.tool_results:
            return to_text({"error": f"There is no tool named {call.name}."})
        if not isinstance(call.args, dict | None):
            return to_text({"error": "The arguments are not a valid JSON object."})
        result = (overrides or {}).get(call.name, self.tool_results[call.name])
        return "ok" if result is None else to_text(result)
