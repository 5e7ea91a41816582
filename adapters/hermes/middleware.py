"""The `llm_execution` middleware, which Hermes runs around each model call of an agent's turn."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from pydantic import Field

from ..common.client import Decision, build_refusal
from ..common.enforcement import Action, Enforcer, format_log_line, format_refusal
from ..common.settings import Settings

_TURN_CACHE_SIZE = 4096
_CRON_SESSION_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
# For each `api_mode` whose request names the model under `model`: whether its body can carry a pin.
_SUPPORTS_PIN = {"chat_completions": True, "anthropic_messages": False, "codex_responses": False}

Request = dict[str, Any]


class HermesSettings(Settings):
    base_url: str = Field(min_length=1)  # of the endpoint that was measured: middleware cannot redirect a request


class _Destination(NamedTuple):
    """Where Hermes is about to send a request. A fallback changes it within a turn."""

    model: str
    base_url: str
    api_mode: str


def build_refusal_response(decision: Decision, api_mode: str | None) -> SimpleNamespace:
    """Return a final answer that states the refusal, with the attributes that Hermes reads under `api_mode`."""
    text, common = format_refusal(decision), {"id": "model-eval-gate", "model": "model-eval-gate", "usage": None}
    if api_mode == "anthropic_messages":
        return SimpleNamespace(content=[SimpleNamespace(type="text", text=text)], stop_reason="end_turn", **common)
    if api_mode == "codex_responses":
        content = [SimpleNamespace(type="output_text", text=text)]
        item = SimpleNamespace(type="message", role="assistant", status="completed", content=content)
        return SimpleNamespace(output=[item], output_text=text, status="completed", **common)
    message = SimpleNamespace(role="assistant", content=text, tool_calls=None)
    return SimpleNamespace(choices=[SimpleNamespace(index=0, message=message, finish_reason="stop")], **common)


def block_request(refusal: Decision, write_log_line: Callable[[str], None], **context: Any) -> SimpleNamespace:
    """Log `refusal` and return its response, whatever `on_refusal` is."""
    with suppress(Exception):  # Hermes would send the request, and the log can be the cause of `refusal`
        name, model, outcome = str(context["platform"]), str(context["model"]), {"action": "block", "enforced": True}
        write_log_line(format_log_line(refusal, "hermes", name, context["turn_id"], model, outcome))
    return build_refusal_response(refusal, context.get("api_mode"))


def _list_names(session_id: str, platform: str) -> tuple[str, ...]:
    job = _CRON_SESSION_ID.fullmatch(session_id)
    return (f"job:{job[1]}", platform) if job else (platform,)


class GateMiddleware:
    def __init__(self, settings: HermesSettings, write_log_line: Callable[[str], None]) -> None:
        self._base_url, self._enforcer = settings.base_url, Enforcer("hermes", settings, write_log_line)
        self._write_log_line = write_log_line
        # One decision serves a whole turn, and is logged once for each destination.
        self._get_decision = lru_cache(_TURN_CACHE_SIZE)(lambda turn_id, names: self._enforcer.request_decision(names))
        self._get_action = lru_cache(_TURN_CACHE_SIZE)(self._select_action)

    def execute_request(self, request: Request, next_call: Callable[[Request], Any], **context: Any) -> Any:
        # If middleware raises before `next_call`, Hermes sends the original request.
        try:
            result = self._rewrite_request(request, context)
        except Exception as error:
            refusal = build_refusal(None, "adapter_error", f"The adapter failed with {error!r}.")
            return block_request(refusal, self._write_log_line, **context)
        if isinstance(result, Decision):
            return build_refusal_response(result, context.get("api_mode"))
        return next_call(result)

    def _rewrite_request(self, request: Request, context: dict[str, Any]) -> Request | Decision:
        """Return the request to send, or the refusal that blocks it."""
        names = _list_names(context["session_id"], context["platform"])
        if not self._enforcer.is_gated(names):
            return request
        destination = _Destination(*(str(context[key]) for key in _Destination._fields))
        action, decision = self._get_action(context["turn_id"], names, destination)
        if action != "serve":
            return decision if action == "block" else request
        rewritten = {**request, "model": decision.model}
        if extra_body := decision.build_extra_body(rewritten.pop("extra_body", None)):
            rewritten["extra_body"] = extra_body
        return rewritten

    def _select_action(
        self, turn_id: str, names: tuple[str, ...], destination: _Destination
    ) -> tuple[Action, Decision]:
        decision = self._get_decision(turn_id, names)
        if decision.model:
            decision = self._check_destination(decision, destination)
        action = self._enforcer.select_action(decision, name=names[0], host_model=destination.model, turn=turn_id)
        return action, decision

    def _check_destination(self, decision: Decision, destination: _Destination) -> Decision:
        """Return `decision`, or a refusal if it cannot be applied to a request for `destination`."""
        if destination.base_url.rstrip("/") != self._base_url.rstrip("/"):
            message = (
                f"Hermes would call {destination.base_url}, and the plug-in's `base_url` is {self._base_url}. "
                "If this is a fallback, try again once the approved model responds."
            )
            return build_refusal(decision.mode, "endpoint_mismatch", message)
        supports_pin = _SUPPORTS_PIN.get(destination.api_mode)
        if supports_pin is None or (decision.provider and not supports_pin):
            subject = "model" if supports_pin is None else "pin"
            message = f"The {subject} cannot be set under the `api_mode` {destination.api_mode}. Use chat_completions."
            return build_refusal(decision.mode, "unsupported_api", message)
        return decision
