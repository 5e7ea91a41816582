"""Request a decision from `gate route` or from the service."""

import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any

import urllib3
from pydantic import BaseModel, ConfigDict, ValidationError

from .settings import Route, Settings

MAX_CONCURRENT_REQUESTS = 32
_MAX_DETAIL_LENGTH = 500
_EXIT_REFUSED = 1


class GateError(Exception):
    """The gate cannot be reached, or its reply is not a decision."""


class Decision(BaseModel):
    """The fields of the gate's decision that an adapter reads. `model` is None for a refusal."""

    model_config = ConfigDict(frozen=True)

    mode: str | None
    model: str | None
    reason: str
    message: str
    provider: dict[str, Any] | None = None
    endpoint: str | None = None
    params: dict[str, Any] | None = None
    valid_until: str | None = None

    def build_extra_body(self, extra_body: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return `extra_body` with the pin, and without the fields that would select another model."""
        fields = {key: value for key, value in (extra_body or {}).items() if key not in ("model", "models")}
        if self.provider:
            pin = {key.replace("allowFallbacks", "allow_fallbacks"): value for key, value in self.provider.items()}
            # The host's other preferences, such as `data_collection`, can only narrow or reorder the pin's providers.
            preferences = fields.get("provider")
            fields["provider"] = preferences | pin if isinstance(preferences, dict) else pin
        return fields


def build_refusal(mode: str | None, reason: str, message: str) -> Decision:
    return Decision(mode=mode, model=None, reason=reason, message=message)


class GateClient:
    """Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # With `retries` off, urllib3 follows no redirect, so the token goes only to `settings.url`.
        self._pool = urllib3.PoolManager(maxsize=MAX_CONCURRENT_REQUESTS, retries=False)

    def request_decision(self, route: Route, seed: int | None) -> Decision:
        """Raise GateError if there is no decision within the timeout."""
        fields = route.attributes if seed is None else {"seed": seed, **route.attributes}
        if command := self._settings.command:
            content = self._run_command(command, route.mode, fields)
        else:
            content = self._post_request(route.mode, fields)
        try:
            return Decision.model_validate_json(content)
        except ValidationError:
            raise GateError("its reply is not a decision") from None

    def _run_command(self, command: list[str], mode: str, fields: Mapping[str, object]) -> bytes:
        arguments = [*command, *(_format_flag(*field) for field in fields.items()), "--format=json", "--", mode]
        try:
            process = subprocess.run(
                arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=self._settings.timeout_seconds
            )
        except subprocess.TimeoutExpired as error:
            raise GateError(f"{command[0]} did not finish in {error.timeout:g} seconds") from None
        except OSError as error:
            raise GateError(f"{command[0]} cannot be run ({error.strerror})") from None
        if process.returncode not in (0, _EXIT_REFUSED) or not process.stdout:
            raise GateError(f"{command[0]} exited {process.returncode} ({_format_detail(process.stderr)})")
        return process.stdout

    def _post_request(self, mode: str, fields: Mapping[str, object]) -> bytes:
        url, token_env = str(self._settings.url).rstrip("/"), self._settings.token_env
        if not re.fullmatch("[!-~]+", token := os.environ.get(token_env, "").strip()):
            raise GateError(f"the environment variable {token_env} does not hold a token")
        try:
            response = self._pool.request(
                "POST",
                f"{url}/v1/route",
                json={**fields, "task": mode},
                headers={"Authorization": f"Bearer {token}"},
                timeout=urllib3.Timeout(total=self._settings.timeout_seconds),
            )
        except urllib3.exceptions.HTTPError as error:
            raise GateError(f"the request to {url} failed ({error})") from None
        if response.status != 200:
            raise GateError(f"{url} answered {response.status} ({_format_detail(response.data)})")
        return response.data


def _format_flag(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag}={value}"


def _format_detail(content: bytes) -> str:
    return content.decode(errors="replace").strip()[-_MAX_DETAIL_LENGTH:]
