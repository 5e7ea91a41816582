"""The settings that describe the proxy's deployments, and the model and address that a call to one really has."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..common.client import Decision, build_refusal
from ..common.settings import Route, Settings, SettingsError


class LiteLlmRoute(Route):
    api_base: str | None = None  # of the endpoint that was measured; None for a deployment that sets none


class LiteLlmSettings(Settings):
    routes: dict[str, LiteLlmRoute] = {}  # type: ignore[assignment]  # the model is frozen, so the field is covariant
    deployment_models: dict[str, str] = {}  # from a `litellm_params.model` to the policy's name for that model


def resolve_model(params: Mapping[str, Any], settings: LiteLlmSettings) -> str:
    """Return the policy's name for the model that LiteLLM calls with `params`, a deployment's `litellm_params`."""
    model = str(params.get("deployment_id") or params.get("model_id") or params.get("model"))
    provider = params.get("custom_llm_provider") or model.partition("/")[0]
    return settings.deployment_models.get(model, model.removeprefix(f"{provider}/"))


def check_deployment(decision: Decision, name: str, params: Mapping[str, Any], settings: LiteLlmSettings) -> Decision:
    """Return `decision`, made for the route `name`, or a refusal if `params` have another model or address."""
    if (model := resolve_model(params, settings)) != decision.model:
        message = (
            f"LiteLLM would call {model} in place of {decision.model}. Correct the deployment or its alias, or list "
            "it under `deployment_models` if it is that model. If this is a fallback, try again later."
        )
        return build_refusal(decision.mode, "unapproved_model", message)
    api_base = str(params.get("base_url") or params.get("api_base") or "")
    if api_base.rstrip("/") != (settings.routes[name].api_base or "").rstrip("/"):
        # The message goes to the client, and an address can hold a credential.
        message = f"A deployment of {model} has another `api_base` than the route. Set both to the measured endpoint."
        return build_refusal(decision.mode, "endpoint_mismatch", message)
    return decision


def validate_deployments(deployments: Iterable[Mapping[str, Any]], settings: LiteLlmSettings) -> None:
    """Raise SettingsError if only some deployments of a gated `model_name` call the model of that name."""
    models_by_name = defaultdict(set)
    for deployment in deployments:
        models_by_name[deployment["model_name"]].add(resolve_model(deployment["litellm_params"], settings))
    for name, models in models_by_name.items():
        is_gated = settings.find_name([name]) not in settings.ungated
        if settings.on_refusal == "block" and is_gated and name in models and len(models) > 1:
            raise SettingsError(
                f"model_list: a deployment with the `model_name` {name} calls {min(models - {name})}. "
                "Rename it, or list it under `deployment_models` if it is that model."
            )
