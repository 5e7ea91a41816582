"""Run the workload of `gate run` with pydantic-evals, in that tool's virtual environment.

python peer_pydantic_evals.py SPEC.json BASE_URL CONCURRENCY
"""

import json
import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

spec = json.loads(Path(sys.argv[1]).read_text())
client = AsyncOpenAI(base_url=sys.argv[2], api_key="none")


# The bare SDK, which is faster than going through a pydantic-ai agent.
async def classify_ticket(prompt: str) -> str:
    messages = [{"role": "system", "content": spec["system"]}, {"role": "user", "content": prompt}]
    reply = await client.chat.completions.create(model="mock", messages=messages)
    return json.loads(reply.choices[0].message.content.removeprefix("```json").removesuffix("```"))["queue"]


cases = [Case(name=t["id"], inputs=t["vars"]["prompt"], expected_output=t["gold"]["queue"]) for t in spec["tasks"]]
dataset = Dataset(name="triage", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(classify_ticket, max_concurrency=int(sys.argv[3]), repeat=spec["k"], progress=False)
sys.exit(0 if not report.failures and report.averages().assertions == 1 else 1)
