/** The plug-in's settings. OpenClaw validates them against `configSchema` in openclaw.plugin.json. */

export interface Route {
  mode: string;
  /** The OpenClaw provider that calls the endpoint that was measured. It is unrelated to the pin. */
  provider: string;
  /** The policy's name for that endpoint. */
  endpoint?: string;
  /** Passed to the gate, which validates them. */
  attributes?: Record<string, boolean | number | string>;
}

export interface Settings {
  url?: string;
  command?: [string, ...string[]];
  token_env: string;
  timeout_seconds: number;
  on_refusal: "block" | "keep_host_model" | "monitor";
  routes: Record<string, Route>;
  ungated: string[];
}

const ANY_NAME = "*";

export function applyDefaults(section: Partial<Settings> = {}): Settings {
  return { token_env: "GATE_TOKEN", timeout_seconds: 10, on_refusal: "block", routes: {}, ungated: [], ...section };
}

/** Return the entry for the first of `names`, or else ANY_NAME, that `routes` or `ungated` lists. */
export function findRoute(settings: Settings, names: string[]): Route | "ungated" | undefined {
  for (const name of [...names, ANY_NAME]) {
    if (Object.hasOwn(settings.routes, name)) return settings.routes[name];
    if (settings.ungated.includes(name)) return "ungated";
  }
  return undefined;
}
