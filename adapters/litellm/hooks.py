"""The two hooks that gate the LiteLLM proxy: one decides a request, and one guards each call to a provider.

Some endpoints skip the first hook, and LiteLLM resolves aliases and fallbacks after it, so the second fails closed.
"""

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from zlib import crc32

from fastapi import HTTPException

from ..common.client import MAX_CONCURRENT_REQUESTS, Decision, build_refusal
from ..common.enforcement import Action, Enforcer, build_unmapped_refusal, format_refusal
from .deployments import LiteLlmSettings, check_deployment

# The keys of a request's `metadata`, which LiteLLM passes to each attempt.
_DECISION_KEY, _NAME_KEY = "model_eval_gate_decision", "model_eval_gate_name"
_CHAT_CALL_TYPES = ("completion", "acompletion")
_PASS_THROUGH_CALL_TYPE = "pass_through_endpoint"  # has no deployment, so only the first hook runs
_TOOL_CALL_TYPES = ("call_mcp_tool", "list_mcp_tools")  # call no model
_HEALTH_CHECK_TEAM = "litellm-internal-health-check"
_CALL_ID_CACHE_SIZE = 4096
# The fields of a request that LiteLLM would prefer to the deployment's own provider, address or model.
_DESTINATION_FIELDS = (
    *("custom_llm_provider", "azure", "use_litellm_proxy", "litellm_credential_name", "user_config", "model_list"),
    *("api_base", "base_url", "api_version", "region_name", "aws_region_name", "vertex_location"),
    *("deployment_id", "model_id", "base_model", "context_window_fallback_dict"),
)
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}

Request = dict[str, Any]


def _compute_turn_seed(messages: object) -> int:
    """Hash the last user message. The requests of one tool loop share it, so every worker gives them one model."""
    turns = messages if isinstance(messages, list) else []
    prompt = next((turn for turn in reversed(turns) if isinstance(turn, dict) and turn.get("role") == "user"), {})
    return crc32(json.dumps(prompt.get("content"), sort_keys=True).encode())


class GateHooks:
    def __init__(self, settings: LiteLlmSettings, write_log_line: Callable[[str], None]) -> None:
        self._settings, self._enforcer = settings, Enforcer("litellm", settings, write_log_line)
        # The requests that are sent unchanged under `keep_host_model` or `monitor`, and already have a log line.
        self._logged_call_ids: deque[str] = deque(maxlen=_CALL_ID_CACHE_SIZE)
        # LiteLLM uses the event loop's default executor, which an unresponsive gate must not exhaust.
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, "model-eval-gate")

    async def route_request(self, request: Request, call_type: str) -> Request:
        """Return `request` for the approved model. Raise HTTPException to block it."""
        name = str(request.get("model") or f"api:{call_type}")
        if call_type == _PASS_THROUGH_CALL_TYPE and name not in self._settings.routes:
            name = f"api:{call_type}"  # the URL can select another model than the body's
        if call_type in _TOOL_CALL_TYPES or not self._enforcer.is_gated([name]):
            return request
        decision = await asyncio.get_running_loop().run_in_executor(
            self._executor, self._enforcer.request_decision, [name], _compute_turn_seed(request.get("messages"))
        )
        decision = _check_applicability(decision, call_type)
        if self._enforce_decision(decision, name, name, request) != "serve":
            if call_id := request.get("litellm_call_id"):
                self._logged_call_ids.append(call_id)
            return request
        for field in _DESTINATION_FIELDS:
            request.pop(field, None)
        request["model"] = decision.model
        request.setdefault("metadata", {}).update({_DECISION_KEY: decision, _NAME_KEY: name})
        if self._settings.on_refusal == "block":
            # A fallback can replace `metadata`, and would then reach an ungated deployment.
            request["disable_fallbacks"] = True
        return request

    def guard_deployment_call(
        self, arguments: Request, call_type: str, group_aliases: Mapping[str, Any], model_aliases: Mapping[str, str]
    ) -> Request:
        """Return `arguments`, with any pin and `params`. Raise HTTPException unless the call is approved or ungated.

        `group_aliases` is the router's `model_group_alias`, and `model_aliases` is LiteLLM's `model_alias_map`.
        """
        model = str(arguments.get("model") or f"api:{call_type}")
        model = model_aliases.get(model, model)
        # The router writes to one of these, which depends on the API, and the client can write to the other.
        sections = [item for key in ("metadata", "litellm_metadata") if isinstance(item := arguments.get(key), dict)]
        for metadata in sections:
            # A client can send the key, but no JSON value is a Decision.
            if isinstance(decision := metadata.get(_DECISION_KEY), Decision):
                name, params = metadata[_NAME_KEY], arguments | {"model": model}
                decision = check_deployment(decision, self._settings.find_name([name]) or name, params, self._settings)
                if decision.model:
                    # LiteLLM can translate an approved chat call to another API, and then runs this hook again.
                    return _apply_decision(decision, arguments) if call_type in _CHAT_CALL_TYPES else arguments
                self._enforce_decision(decision, name, model, arguments)
                return arguments
        is_exempt = call_type in _TOOL_CALL_TYPES or any(map(_is_health_check, sections))
        if not is_exempt and arguments.get("litellm_call_id") not in self._logged_call_ids:
            name_lists = [self._list_names(item, group_aliases) for item in sections if "deployment_model_name" in item]
            if names := next(filter(self._enforcer.is_gated, name_lists or [[model]]), None):
                self._refuse_undecided_call(names, model, arguments)
        return arguments

    def _list_names(self, metadata: Request, group_aliases: Mapping[str, Any]) -> list[str]:
        """Return the names of the deployment that the router selected, in order of precedence."""
        name, group = str(metadata["deployment_model_name"]), str(metadata.get("model_group"))
        routes = self._settings.routes
        if group in routes:
            return [group]
        targets = {alias: item["model"] if isinstance(item, dict) else item for alias, item in group_aliases.items()}
        return [name, *(alias for alias in routes if targets.get(alias) == name), group]

    def _refuse_undecided_call(self, names: list[str], host_model: str, arguments: Request) -> None:
        if (name := self._settings.find_name(names)) is None:
            name, refusal = names[0], build_unmapped_refusal(names[0])
        else:
            message = f"This call to a deployment of '{name}' has no decision. Request a route on /chat/completions."
            refusal = build_refusal(self._settings.routes[name].mode, "missing_decision", message)
        self._enforce_decision(refusal, name, host_model, arguments)

    def _enforce_decision(self, decision: Decision, name: str, host_model: str, request: Request) -> Action:
        turn = request.get("litellm_call_id")
        action = self._enforcer.select_action(decision, name=name, host_model=host_model, turn=turn)
        if action == "block":
            raise HTTPException(503 if decision.reason == "gate_unavailable" else 403, format_refusal(decision))
        return action


def _is_health_check(metadata: Request) -> bool:
    """A health check sends the proxy's own prompt. No JSON value from a client has the attribute `team_id`."""
    return getattr(metadata.get("user_api_key_auth"), "team_id", None) == _HEALTH_CHECK_TEAM


def _check_applicability(decision: Decision, call_type: str) -> Decision:
    """Return `decision`, or a refusal if a call of `call_type` cannot be sent as it was measured."""
    if decision.model and call_type not in _CHAT_CALL_TYPES:
        message = f"The pin and `params` cannot be applied to a call of type {call_type}. Use /chat/completions."
        return build_refusal(decision.mode, "unsupported_api", message)
    if decision.model and decision.params is None:
        message = "The lock file has version 1, which stores no `params`. Run `gate export`, and deploy the new file."
        return build_refusal(decision.mode, "missing_params", message)
    return decision


def _apply_decision(decision: Decision, arguments: Request) -> Request:
    params = decision.params or {}
    replaced_keys = params.keys() | (_TOKEN_LIMITS if params.keys() & _TOKEN_LIMITS else set())
    result = {key: value for key, value in arguments.items() if key not in replaced_keys}
    # LiteLLM forwards these two fields of OpenRouter from the top level as well as from `extra_body`.
    routing_fields = {key: result.pop(key) for key in ("provider", "models") if key in result}
    extra_body = decision.build_extra_body(routing_fields | (result.pop("extra_body", None) or {}))
    if extra_body := {key: value for key, value in extra_body.items() if key not in replaced_keys}:
        result["extra_body"] = extra_body
    if dropped_paths := result.get("additional_drop_params"):
        measured_keys = {*params, "extra_body", "provider"}
        result["additional_drop_params"] = [
            p for p in dropped_paths if re.split(r"[.\[]", str(p))[0] not in measured_keys
        ]
    return result | params
