/** The part of OpenClaw's plug-in API that the plug-in uses. The host tests check it against OpenClaw's own types. */

export interface HookContext {
  runId?: string;
  jobId?: string;
  agentId?: string;
  modelProviderId?: string;
  modelId?: string;
}

export interface ModelOverride {
  providerOverride: string;
  modelOverride: string;
}

export type RunVerdict = { outcome: "pass" } | { outcome: "block"; reason: string; message: string };

interface RequestParams {
  params?: Record<string, unknown>;
}

export interface AgentConfig extends RequestParams {
  models?: Record<string, RequestParams>;
}

export interface HostConfig {
  agents?: { defaults?: AgentConfig; entries?: Record<string, AgentConfig> };
  models?: { providers?: Record<string, { api?: string; models?: { id: string; api?: string }[] }> };
  plugins?: { entries?: Record<string, { hooks?: { allowConversationAccess?: boolean } }> };
}

type Handler<Result> = (event: unknown, context: HookContext) => Promise<Result>;

export interface PluginApi {
  config: HostConfig;
  pluginConfig?: Record<string, unknown>;
  logger: { info(message: string): void; error(message: string): void };
  on(name: "before_model_resolve", handler: Handler<ModelOverride | undefined>, options: { timeoutMs: number }): void;
  on(name: "before_agent_run", handler: Handler<RunVerdict>, options: { timeoutMs: number }): void;
}
