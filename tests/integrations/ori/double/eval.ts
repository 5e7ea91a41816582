// A fake of `ori/eval`, with the documented signatures. The model name selects the response, and calls are logged.
import { appendFileSync } from "node:fs";

type Input = { prompt: string; model?: string; systemPrompt?: string };
type Query = { limit?: number; maxPromptPrice?: number };

const PRICES: Record<string, number> = {
  "acme/expensive": 1e-5,
  "acme/small": 1e-7,
  "acme/failing": 1e-7,
  "acme/last": 1e-7,
};

function rejectUnknownKeys(options: object, ...keys: string[]): void {
  for (const key of Object.keys(options)) if (!keys.includes(key)) throw new Error(`unknown option ${key}`);
}

function assertTrue(condition: boolean, message: string): void {
  if (!condition) throw new Error(`EvalAssertionError: ${message}`);
}

function buildRun(model: string) {
  const text = model === "acme/failing" ? "No." : "Your REFUND is on its way.";
  const calls: { name: string; args: Record<string, unknown> }[] = [{ name: "find_order", args: { id: 88, all: true } }];
  return {
    text,
    toComplete: () => assertTrue(model !== "acme/crashing", "complete"),
    toMention: (substring: string) =>
      assertTrue(text.toLowerCase().includes(substring.toLowerCase()), `mention ${substring}`),
    toCostAtMost: (usd: number) => assertTrue(0.01 <= usd, "cost"),
    toFinishWithin: (ms: number) => assertTrue(500 <= ms, "time"),
    tool(name: string) {
      const toolCalls = calls.filter((call) => call.name === name);
      return {
        toBeCalled: () => assertTrue(toolCalls.length > 0, `call ${name}`),
        toNotBeCalled: () => assertTrue(toolCalls.length === 0, `no ${name}`),
        toBeCalledTimes: (times: number) => assertTrue(toolCalls.length === times, `count ${name}`),
        toBeCalledWith: (args: Record<string, unknown>) =>
          assertTrue(
            toolCalls.some((call) => Object.keys(args).every((key) => Bun.deepEquals(call.args[key], args[key]))),
            `arguments of ${name}`,
          ),
      };
    },
  };
}

export function setupAgent(options: { model?: string; systemPrompt?: string } = {}) {
  rejectUnknownKeys(options, "model", "systemPrompt");
  return {
    async run(input: string | Input) {
      const call = { ...options, ...(typeof input === "string" ? { prompt: input } : input) };
      rejectUnknownKeys(call, "prompt", "model", "systemPrompt");
      appendFileSync("calls.jsonl", `${JSON.stringify(call)}\n`);
      return buildRun(call.model ?? "unknown");
    },
  };
}

export async function candidateModels(query: Query = {}): Promise<string[]> {
  rejectUnknownKeys(query, "limit", "maxPromptPrice");
  const candidates = Object.entries(PRICES).filter(([, price]) => price <= (query.maxPromptPrice ?? Infinity));
  return candidates.map(([slug]) => slug).slice(0, query.limit);
}

export async function assertModelIsLive(slug: string): Promise<void> {
  await Bun.sleep(5);
  if (!(slug in PRICES)) throw new Error(`${slug} is not live`);
}
