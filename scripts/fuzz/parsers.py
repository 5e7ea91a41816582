"""Fuzz the parsers with atheris. A finding is any exception but an input error, or a pass from corrupted evidence.

pip install atheris; python scripts/fuzz/parsers.py TARGET -max_total_time=60
"""

import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gate"], enable_loader_override=False):
    from gate.app.check import CheckOptions, run_check
    from gate.app.imports import read_imports
    from gate.core.errors import InputError
    from gate.formats.transcripts import read_transcript
    from gate.graders.answer import parse_answer
    from gate.providers.base import CallError
    from gate.providers.openai import parse_reply
    from gate.report import render_report
    from gate.workspace import Workspace

ROOT = Path(__file__).parents[2]
TICKETS, SAMPLES = ROOT / "examples/ticket-routing", ROOT / "tests/samples"
TEMP_DIRECTORY = Path(tempfile.mkdtemp(prefix="gate-fuzz-"))

TASK = {"id": "a", "vars": {"prompt": "p"}, "gold": {"queue": "x", "n": 1, "tags": ["t"]}}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
MESSAGE = {"role": "assistant", "content": [{"type": "text", "text": "hi"}], "tool_calls": [CALL]}
GRADERS = [
    {"kind": "normalizedFieldAgreement", "fields": ["queue"]},
    {"kind": "numericWithinTolerance", "fields": ["n"], "tolerance": 0.5},
    {"kind": "arraySetMatch", "field": "tags"},
    {"kind": "jsonSubset"},
    {"kind": "exactMatch"},
    {"kind": "regexMatch", "field": "queue", "pattern": "^x+"},
    {"kind": "jsonSchema", "schema": {"type": "object"}},
    {"kind": "toolSequence", "sequence": ["f", {"name": "g", "args": {"a": 1}, "times": 2}]},
]
RECORDING = {"output": json.dumps(TASK["gold"]), "messages": [MESSAGE], "cost_usd": 0.1, "recorded_at": "2027-01-02"}
SPEC = {"mode": "m", "k": 1, "graders": GRADERS, "tasks": [TASK | RECORDING]}
MODE = {"model": "x", "verified_date": "2027-01-02", "purpose": "p", "use_when": "u", "do_not_use_when": "d"}
FULL_MODE = MODE | {"provider": {"only": ["a"]}, "alternates": [{"model": "y"}], "monthly_calls": 9, "watch": "e*/**"}
MINIMAL_SPEC = {"mode": "m", "graders": [{"kind": "fieldAgreement", "fields": ["queue"]}]}
SPEC_FILE = "eval/regression/m.json"


def build_project_target(name, spec=SPEC, *, imported=False, may_pass=True):
    """Return a target that writes its input to the file `name` of a small project, then runs and renders a check."""

    def fuzz_project(data):
        (TEMP_DIRECTORY / "eval/regression").mkdir(parents=True, exist_ok=True)
        if not name.startswith("routes"):
            (TEMP_DIRECTORY / "routes.json").write_text(json.dumps({"modes": {"m": MODE}}))
        if spec:
            (TEMP_DIRECTORY / SPEC_FILE).write_text(json.dumps(spec))
        (TEMP_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
        (TEMP_DIRECTORY / name).write_bytes(data)
        with suppress(InputError), Workspace(TEMP_DIRECTORY) as workspace:
            imports = read_imports(workspace, [name] if imported else [], mode="m")
            result = run_check(workspace, CheckOptions(imported=imports.batches, findings=imports.findings))
            for output_format in ("text", "json", "markdown", "junit"):
                render_report(result.report, output_format, result.assessments).encode()
            # No seed has enough cases for the default floor.
            assert may_pass or result.report.verdict == "blocked", "corrupted input passed the check"

    return fuzz_project


def fuzz_answer(data):
    for expects_json in (True, False):
        parse_answer(data.decode(errors="replace"), expects_json=expects_json)


def fuzz_reply(data):
    for status in (200, 429):
        with suppress(CallError):
            parse_reply(status, {}, data)


def fuzz_transcript(data):
    with suppress(ValueError, RecursionError):
        read_transcript(messages=json.loads(data))


def encode_seeds(*values):
    return [json.dumps(value).encode() for value in values]


def read_seeds(paths):
    return [path.read_bytes() for path in paths if path.is_file() and path.stat().st_size < 40_000]


SPAN = {"name": "execute_tool f", "startTimeUnixNano": "1", "attributes": [{"key": "gen_ai.tool.name", "value": {}}]}
CSV_ROWS = b"case_id,model,passed,latency_ms\na,x,true,5\n"
REPLY = {"choices": [{"message": MESSAGE}], "usage": {"cost": 1}}
TARGETS = {
    "policy": (
        build_project_target("routes.yaml"),
        [*encode_seeds({"modes": {"m": FULL_MODE}}), *read_seeds([TICKETS / "routes.yaml"])],
    ),
    "spec": (build_project_target(SPEC_FILE, may_pass=False), encode_seeds(SPEC)),
    "yaml": (
        build_project_target("eval/a.yaml", MINIMAL_SPEC | {"tasks": "../a.yaml"}, may_pass=False),
        [b"- &a {id: 007, input: 'x', gold: {queue: y}}\n- <<: *a\n  id: b\n  input: |\n    text\n"],
    ),
    "table": (
        build_project_target("eval/a.csv", MINIMAL_SPEC | {"tasks": "../a.csv"}, may_pass=False),
        [b'Title\r\nID;Prompt;gold.queue\r\n1;"a;""b";x\r\n', b'input,required\na,"{""queue"": 1}"\n'],
    ),
    "python": (
        build_project_target("a.py", SPEC | {"prompt_file": "../../a.py#PROMPT"}, may_pass=False),
        read_seeds([TICKETS / "app.py"]),
    ),
    "recordings": (
        build_project_target("eval/r.jsonl", SPEC | {"recordings": "../r.jsonl"}, may_pass=False),
        encode_seeds({"task": "a"} | RECORDING, {"task": "a", "trajectory": [{"name": "f", "args": {}, "turn": 1}]}),
    ),
    "trials": (
        build_project_target("eval/trials/.journal/m.jsonl", may_pass=False),
        encode_seeds({"id": "1", "model": "x", "at": "2027-01-02T00:00:00.000000Z", "source": "s", "verdict": "pass"}),
    ),
    "imports": (
        build_project_target("results", None, imported=True, may_pass=False),
        [*read_seeds([*SAMPLES.rglob("*.*ml"), *SAMPLES.rglob("*.json*")]), CSV_ROWS],
    ),
    "answer": (fuzz_answer, [b'<think>a</think>So ```json\n{"a": [1]}\n``` or {"b": 2}']),
    "reply": (fuzz_reply, encode_seeds(REPLY, {"error": {"code": 429}})),
    "transcript": (fuzz_transcript, encode_seeds([MESSAGE], {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]})),
}

EDGE_NUMBERS = [-1, 0, 1e308, 1e-320, 10**30]
EDGE_STRINGS = ["", " ", "\0", "9999-12-31", "0001-01-01", ".."]
EDGE_VALUES = [None, True, *EDGE_NUMBERS, *EDGE_STRINGS, [], {}, [[]], [None]]


def mutate_input(data, max_size, seed):
    """Return mutated `data`. Byte mutations seldom yield valid JSON, so half the time replace one JSON value."""
    rng = random.Random(seed)
    with suppress(ValueError, RecursionError):
        root = [json.loads(data)]
        slots, stack = [], [root]
        while stack:
            parent = stack.pop()
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            slots += [(parent, key) for key in keys]
            stack += [parent[key] for key in keys if isinstance(parent[key], dict | list)]
        if rng.random() < 0.5:
            (parent, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
            parent[key] = json.loads(json.dumps(rng.choice([*EDGE_VALUES, other[other_key], other[other_key]])))
            return json.dumps(root[0]).encode()[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    target, seeds = TARGETS[sys.argv[1]]
    corpus = TEMP_DIRECTORY / "corpus"
    corpus.mkdir()
    for index, content in enumerate(seeds):
        (corpus / str(index)).write_bytes(content)
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *sys.argv[2:]], target, custom_mutator=mutate_input)
    atheris.Fuzz()
