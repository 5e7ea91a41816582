"""Call each adapter as its host does, without the host. tests/hosts has the tests with the real ones."""

import asyncio
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

from adapters.hermes.middleware import GateMiddleware, HermesSettings
from adapters.litellm.deployments import LiteLlmSettings
from adapters.litellm.hooks import GateHooks
from tests.support.adapters import HOST_MODEL, PIN, PROMPT, parse_decision_log
from tests.support.programs import require_program
from tests.support.project import MODEL

BASE_URL = "http://127.0.0.1/v1"  # only compared, never called


@dataclass
class CallResult:
    model: str | None = None  # None if the call was blocked
    refusal: str = ""
    request: dict | None = None


class Driver:
    """`run_calls(name, turns)` makes one model call for each turn id. The route's name is also the host's model."""

    def __init__(self, **settings):
        self.settings, self.lines = settings, []

    @property
    def decisions(self):
        return parse_decision_log("\n".join(self.lines))

    def run_call(self, name=HOST_MODEL, **options):
        (result,) = self.run_calls(name, ["turn"], **options)
        return result


class HermesDriver(Driver):
    def run_calls(self, name, turns, request=frozendict(), **overrides):
        middleware = GateMiddleware(HermesSettings(base_url=BASE_URL, **self.settings), self.lines.append)
        context = {"session_id": "s", "platform": name, "model": HOST_MODEL, "base_url": f"{BASE_URL}/"}
        context |= {"api_mode": "chat_completions", **overrides}
        request = {"model": HOST_MODEL, "messages": [{"role": "user", "content": PROMPT}], **request}
        results = [middleware.execute_request(request, dict, turn_id=turn, **context) for turn in turns]
        return [
            CallResult(result["model"], request=result)
            if isinstance(result, dict)
            else CallResult(refusal=result.choices[0].message.content)
            for result in results
        ]


class LiteLlmDriver(Driver):
    """`deployment` is the `model_name` that the router selects, and `params` overrides its `litellm_params`."""

    group_aliases = model_aliases = frozendict()

    def run_calls(
        self, name, turns, request=frozendict(), call_type="acompletion", deployment=None, params=(), is_queued=False
    ):
        hooks = GateHooks(LiteLlmSettings(**self.settings), self.lines.append)

        async def run_call(index, turn):
            messages = [{"role": "user", "content": f"{PROMPT} {turn}"}, {"role": "tool", "content": str(index)}]
            data = {"model": name, "messages": messages, "litellm_call_id": str(index), **request}
            try:
                if not is_queued:  # /queue/chat/completions runs no pre-call hook
                    data = await hooks.route_request(data, call_type)
                group = data.pop("model")
                if model := deployment or group:
                    data.setdefault("metadata", {}).update(model_group=group, deployment_model_name=model)
                    data = {"model": f"openrouter/{model}", **dict(params), **data}
                sent = hooks.guard_deployment_call(data, call_type, self.group_aliases, self.model_aliases)
                return CallResult(model, request=sent)
            except HTTPException as error:
                return CallResult(refusal=f"{error.detail} HTTP {error.status_code}")

        with asyncio.Runner() as runner:
            return [runner.run(run_call(*pair)) for pair in enumerate(turns)]


class OpenClawDriver(Driver):
    def __init__(self, **settings):
        routes = {name: route | {"provider": "measured"} for name, route in settings.pop("routes", {}).items()}
        super().__init__(routes=routes, **settings)
        self.config = {
            "models": {"providers": {"measured": {"api": "openai-completions"}}},
            "agents": {"defaults": {"models": {f"measured/{MODEL}": {"params": {"extra_body": {"provider": PIN}}}}}},
            "plugins": {"entries": {"model-eval-gate": {"hooks": {"allowConversationAccess": True}}}},
        }

    def run_calls(self, name, turns, **context):
        runs = [
            {"agentId": name, "runId": turn, "modelProviderId": "measured", "modelId": HOST_MODEL} for turn in turns
        ]
        scenario = {"config": self.config, "settings": self.settings, "runs": [run | context for run in runs]}
        command = [require_program("node"), Path(__file__).with_name("openclaw_runs.mjs")]
        process = subprocess.run(command, input=json.dumps(scenario), capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        self.output = json.loads(process.stdout)
        self.lines += self.output["lines"]
        return [
            CallResult(result["model"]) if result["outcome"] == "pass" else CallResult(refusal=result["message"])
            for result in self.output["results"]
        ]
