/** The plug-in's entry point. One hook selects the approved model, and a second blocks a run on any other. */

import { buildRefusal, type Decision, requestDecision } from "./client.ts";
import type { HookContext, ModelOverride, PluginApi, RunVerdict } from "./host.ts";
import { checkPin } from "./pin.ts";
import { applyDefaults, findRoute, type Route, type Settings } from "./settings.ts";

const PLUGIN_ID = "model-eval-gate";
const TURN_CACHE_SIZE = 4096;
const HOOK_TIMEOUT_MARGIN_MS = 5000;
const PASS: RunVerdict = { outcome: "pass" };

interface Turn {
  decision: Promise<Decision>;
  /** What has been logged, because OpenClaw runs the hooks again for each retry and fallback. */
  loggedKeys: Set<string>;
}

/** Return the names of a run, the most specific first. */
function listNames({ jobId, agentId = "" }: HookContext): string[] {
  return jobId ? [`job:${jobId}`, agentId] : [agentId];
}

class Enforcer {
  readonly #api: PluginApi;
  readonly #settings: Settings;
  readonly #turns = new Map<string, Turn>();

  constructor(api: PluginApi, settings: Settings) {
    this.#api = api;
    this.#settings = settings;
  }

  async selectModel(context: HookContext): Promise<ModelOverride | undefined> {
    const route = findRoute(this.#settings, listNames(context));
    if (route === "ungated" || !route || this.#settings.on_refusal === "monitor") return undefined;
    const { model } = await this.#getTurn(context, route).decision;
    return model ? { providerOverride: route.provider, modelOverride: model } : undefined;
  }

  async guardRun(context: HookContext): Promise<RunVerdict> {
    const route = findRoute(this.#settings, listNames(context));
    if (route === "ungated") return PASS;
    const turn = this.#getTurn(context, route);
    const isEnforced = this.#settings.on_refusal !== "monitor";
    const hostModel = `${context.modelProviderId}/${context.modelId}`;
    let decision = await turn.decision;
    // A session with a locked model skips the first hook, and another plug-in's override can take precedence.
    if (isEnforced && decision.model && hostModel !== `${route?.provider}/${decision.model}`) {
      const cause = `OpenClaw would run ${hostModel} in place of ${route?.provider}/${decision.model}.`;
      const remedy = "Unlock the session's model, or disable the plug-in that overrides it.";
      decision = buildRefusal(decision.mode, "unapproved_model", `${cause} ${remedy}`);
    }
    const action = decision.model ? "serve" : isEnforced ? this.#settings.on_refusal : "block";
    const logKey = `${hostModel} ${decision.reason}`;
    if (!turn.loggedKeys.has(logKey)) {
      turn.loggedKeys.add(logKey);
      this.#logDecision(context, decision, { action, enforced: isEnforced, host_model: hostModel });
    }
    if (action !== "block" || !isEnforced) return PASS;
    const message = `${PLUGIN_ID} refused this request (${decision.reason}). ${decision.message}`;
    return { outcome: "block", reason: decision.reason, message };
  }

  /** Return the turn of `context`. One decision serves both hooks and every fallback of a run. */
  #getTurn(context: HookContext, route: Route | undefined): Turn {
    const createTurn = (): Turn => ({ decision: this.#decideRun(context, route), loggedKeys: new Set() });
    if (!context.runId) return createTurn();
    const turn = this.#turns.getOrInsertComputed(JSON.stringify([context.runId, ...listNames(context)]), createTurn);
    if (this.#turns.size > TURN_CACHE_SIZE) this.#turns.delete(this.#turns.keys().next().value!);
    return turn;
  }

  async #decideRun(context: HookContext, route: Route | undefined): Promise<Decision> {
    if (!route) {
      const message = `'${context.agentId}' has no mode. List it under \`routes\` or \`ungated\`.`;
      return buildRefusal(null, "unmapped", message);
    }
    return checkPin(await requestDecision(this.#settings, route), this.#api.config, route.provider, context.agentId);
  }

  #logDecision(context: HookContext, decision: Decision, outcome: Record<string, unknown>): void {
    const { mode, model, reason, message, valid_until = null } = decision;
    const header = { event: "model_eval_gate.decision", time: new Date().toISOString(), host: "openclaw" };
    const run = { name: listNames(context)[0], turn: context.runId ?? null };
    this.#api.logger.info(JSON.stringify({ ...header, ...run, ...outcome, mode, model, reason, message, valid_until }));
  }
}

export default {
  id: PLUGIN_ID,
  name: PLUGIN_ID,
  register(api: PluginApi): void {
    if (api.config.plugins?.entries?.[PLUGIN_ID]?.hooks?.allowConversationAccess !== true) {
      api.logger.error(
        `${PLUGIN_ID} IS NOT ENFORCING ANYTHING: OpenClaw runs none of its hooks, so every turn uses the configured ` +
          `model. Set plugins.entries.${PLUGIN_ID}.hooks.allowConversationAccess to true.`,
      );
    }
    const settings = applyDefaults(api.pluginConfig);
    const enforcer = new Enforcer(api, settings);
    // The request must time out before the hook does, or OpenClaw blocks the run whatever `on_refusal` is.
    const options = { timeoutMs: Math.ceil(settings.timeout_seconds * 1000) + HOOK_TIMEOUT_MARGIN_MS };
    api.on("before_model_resolve", (_event, context) => enforcer.selectModel(context), options);
    api.on("before_agent_run", (_event, context) => enforcer.guardRun(context), options);
  },
};
