"""The callback that the proxy loads as `gate_adapters.litellm.callback.handler`. Invalid settings stop the proxy."""

import sys
from typing import Any

import litellm
from fastapi import APIRouter
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server

from ..common.enforcement import format_status
from ..common.settings import SettingsError
from .deployments import LiteLlmSettings, validate_deployments
from .hooks import GateHooks, Request

_SETTINGS_KEY = "model_eval_gate"


def _write_log_line(line: str) -> None:
    sys.stderr.write(f"{line}\n")


class GateCallback(CustomLogger):
    def __init__(self, settings: LiteLlmSettings) -> None:
        super().__init__()
        self._settings, self._hooks = settings, GateHooks(settings, _write_log_line)

    async def async_setup_proxy(self) -> APIRouter:
        """Validate the proxy's configuration, and return the status endpoint. An exception stops the proxy."""
        if self not in litellm.callbacks:
            raise SettingsError(
                f"List {__name__}.handler under litellm_settings.callbacks. "
                "Under `success_callback` or `failure_callback`, LiteLLM runs none of its hooks."
            )
        validate_deployments(getattr(proxy_server.llm_router, "model_list", []), self._settings)
        router = APIRouter()
        router.add_api_route("/model-eval-gate", lambda: format_status(self._settings))
        return router

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Request, call_type: str) -> Request:
        return await self._hooks.route_request(data, call_type)

    async def async_pre_call_deployment_hook(self, kwargs: Request, call_type: Any) -> Request:
        # Both maps can change while the proxy runs.
        group_aliases = getattr(proxy_server.llm_router, "model_group_alias", None) or {}
        call_type = getattr(call_type, "value", "unknown")
        return self._hooks.guard_deployment_call(kwargs, call_type, group_aliases, litellm.model_alias_map)


_section = litellm.callback_settings.get(_SETTINGS_KEY)
handler = GateCallback(LiteLlmSettings.parse_section(_section, f"callback_settings.{_SETTINGS_KEY}"))
