// Calls the plug-in's hooks in OpenClaw's order, for the `config`, `settings` and `runs` on stdin.
import { json } from "node:stream/consumers";

import plugin from "../../adapters/openclaw/index.ts";

const { config, settings, runs } = await json(process.stdin);
const [hooks, lines, errors, results] = [{}, [], [], []];
const logger = { info: (line) => lines.push(line), error: (line) => errors.push(line) };
plugin.register({ config, pluginConfig: settings, logger, on: (name, handler) => (hooks[name] = handler) });
for (const { isLocked, ...context } of runs) {
  const startTime = performance.now();
  const override = isLocked ? undefined : await hooks.before_model_resolve({}, context);
  if (override) Object.assign(context, { modelProviderId: override.providerOverride, modelId: override.modelOverride });
  const verdict = await hooks.before_agent_run({}, context);
  results.push({ ...verdict, model: context.modelId, milliseconds: performance.now() - startTime });
}
console.log(JSON.stringify({ results, lines, errors }));
