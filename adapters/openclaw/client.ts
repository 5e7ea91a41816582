/** Request a decision from `gate route` or from the service. */

import { execFile } from "node:child_process";

import type { Route, Settings } from "./settings.ts";

const MAX_DETAIL_LENGTH = 500;
const EXIT_REFUSED = 1;

/** The fields of the gate's decision that the plug-in reads. `model` is null for a refusal. */
export interface Decision {
  mode: string | null;
  model: string | null;
  reason: string;
  message: string;
  provider?: Record<string, unknown> | null;
  endpoint?: string | null;
  valid_until?: string | null;
}

export function buildRefusal(mode: string | null, reason: string, message: string): Decision {
  return { mode, model: null, reason, message };
}

/** Never rejects: every failure to get a decision is a refusal. */
export async function requestDecision(settings: Settings, route: Route): Promise<Decision> {
  const timeoutMs = Math.ceil(settings.timeout_seconds * 1000);
  let decision: Decision;
  try {
    const text = await (settings.command
      ? runCommand(settings.command, route, timeoutMs)
      : postRequest(settings, route, timeoutMs));
    decision = parseDecision(text);
  } catch (error) {
    return buildRefusal(route.mode, "gate_unavailable", `The gate gave no decision: ${describeError(error)}.`);
  }
  const [modeEndpoint, routeEndpoint] = [decision, route].map(({ endpoint }) => JSON.stringify(endpoint ?? null));
  if (decision.model && modeEndpoint !== routeEndpoint) {
    const cause = `The mode's \`endpoint\` is ${modeEndpoint}, and the route's is ${routeEndpoint}.`;
    const remedy = "Point the host at the mode's endpoint, and name it in the route.";
    return buildRefusal(route.mode, "endpoint_mismatch", `${cause} ${remedy}`);
  }
  return decision;
}

function parseDecision(text: string): Decision {
  const value = JSON.parse(text);
  const hasModel = value?.model === null || typeof value?.model === "string";
  if (!hasModel || typeof value.reason !== "string") throw new Error("its reply is not a decision");
  return value;
}

function runCommand([program, ...prefix]: [string, ...string[]], route: Route, timeoutMs: number): Promise<string> {
  const flags = Object.entries(route.attributes ?? {}).map(([name, value]) => formatFlag(name, value));
  const { promise, resolve, reject } = Promise.withResolvers<string>();
  const options = { timeout: timeoutMs, killSignal: "SIGKILL" } as const;
  execFile(program, [...prefix, ...flags, "--format=json", "--", route.mode], options, (error, stdout, stderr) => {
    if (!error || (error.code === EXIT_REFUSED && stdout)) resolve(stdout);
    else if (error.killed) reject(new Error(`${program} did not finish in ${timeoutMs / 1000} seconds`));
    else if (typeof error.code === "string") reject(new Error(`${program} cannot be run (${error.code})`));
    else reject(new Error(`${program} exited ${error.code ?? error.signal} (${formatDetail(stderr)})`));
  });
  return promise;
}

async function postRequest(settings: Settings, route: Route, timeoutMs: number): Promise<string> {
  const url = settings.url?.replace(/\/+$/, "");
  const token = process.env[settings.token_env]?.trim() ?? "";
  if (!/^[!-~]+$/.test(token)) throw new Error(`the environment variable ${settings.token_env} does not hold a token`);
  const response = await fetch(`${url}/v1/route`, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify({ ...route.attributes, task: route.mode }),
    redirect: "manual",
    signal: AbortSignal.timeout(timeoutMs),
  });
  const text = await response.text();
  if (response.status !== 200) throw new Error(`${url} answered ${response.status} (${formatDetail(text)})`);
  return text;
}

function formatFlag(name: string, value: boolean | number | string): string {
  const flag = name.replaceAll("_", "-");
  if (typeof value === "boolean") return value ? `--${flag}` : `--no-${flag}`;
  return `--${flag}=${value}`;
}

function formatDetail(text: string): string {
  return text.trim().slice(-MAX_DETAIL_LENGTH);
}

function describeError(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.cause instanceof Error ? `${error.message} (${error.cause.message})` : error.message;
}
