/** No hook can change a request's body, so the pin must be in OpenClaw's configuration. Verify that it is. */

import { isDeepStrictEqual } from "node:util";

import { buildRefusal, type Decision } from "./client.ts";
import type { HostConfig } from "./host.ts";

const PIN_API = "openai-completions"; // OpenClaw sends `extra_body` under no other API

/** Return `decision`, or a refusal if `config` would not send its model and pin for `agentId` through `provider`. */
export function checkPin(decision: Decision, config: HostConfig, provider: string, agentId = ""): Decision {
  const { mode, model } = decision;
  if (!model) return decision;
  const modelKey = model.startsWith(`${provider}/`) ? model : `${provider}/${model}`;
  const extraBody = resolveExtraBody(config, modelKey, agentId);
  if (extraBody.model !== undefined || extraBody.models !== undefined) {
    return buildRefusal(mode, "unapproved_model", `The extra_body of ${modelKey} selects a model. Remove that field.`);
  }
  const pin = Object.entries(decision.provider ?? {}).map(
    ([key, value]) => [key.replace("allowFallbacks", "allow_fallbacks"), value] as const,
  );
  if (!pin.every(([key, value]) => isDeepStrictEqual(extraBody.provider?.[key], value))) {
    const path = `agents.defaults.models["${modelKey}"].params.extra_body.provider`;
    const remedy = `Set ${path} to ${JSON.stringify(Object.fromEntries(pin))}, and let no agent override it.`;
    return buildRefusal(mode, "pin_mismatch", `OpenClaw would not send the pin of ${model}. ${remedy}`);
  }
  const providerConfig = config.models?.providers?.[provider];
  const api = providerConfig?.models?.find(({ id }) => id === model)?.api ?? providerConfig?.api;
  if (pin.length > 0 && api !== PIN_API) {
    const remedy = `Set models.providers["${provider}"].api to it.`;
    return buildRefusal(mode, "unsupported_api", `OpenClaw sends a pin only under the API ${PIN_API}. ${remedy}`);
  }
  return decision;
}

interface ExtraBody {
  model?: unknown;
  models?: unknown;
  provider?: Record<string, unknown>;
}

/** Merge the `params` objects in OpenClaw's order, in which a later `extra_body` replaces an earlier one whole. */
function resolveExtraBody({ agents }: HostConfig, modelKey: string, agentId: string): ExtraBody {
  const [defaults, agent] = [agents?.defaults, agents?.entries?.[agentId]];
  const sources = [defaults, defaults?.models?.[modelKey], agent?.models?.[modelKey], agent];
  const params = Object.assign({}, ...sources.map((source) => source?.params));
  return (Object.hasOwn(params, "extra_body") ? params.extra_body : params.extraBody) ?? {};
}
