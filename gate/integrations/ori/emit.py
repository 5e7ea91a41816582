"""Generate the TypeScript source of an Ori eval from a mode's spec. No grader is approximated."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Any, Literal, NamedTuple

from gate.config.project import Case, LoadedMode, LoadedSpec
from gate.core.errors import InputError
from gate.core.json_values import ABSENT
from gate.core.templates import render_template
from gate.core.text import format_command, format_count, to_text
from gate.graders.answer import parse_answer
from gate.graders.base import CaseInput, Grader
from gate.graders.output import Mentions
from gate.graders.trajectory import ExpectedCall, ToolCalled, ToolNotCalled
from gate.graders.usage import CostAtMost, LatencyAtMost

type EvalKind = Literal["regression", "bakeoff"]

GENERATED_MARKER = "// Written by model-eval-gate."
_DEFAULT_MODEL_LIMIT = 5
_MAX_SAFE_INTEGER = 2**53 - 1
# Ori scans an eval's source for absolute imports, and must not match one inside a prompt.
_IMPORT_KEYWORD_PATTERN = re.compile(r"\b(from|import|require)(?=[\s(]*['`])")
_QUERY_PATTERN = re.compile(r"^const models = await candidateModels\((\{.*\})\);$", re.MULTILINE)
_UNSUPPORTED_REASONS = {
    "mentions": "it has any_of alternatives, or JavaScript folds the case of a substring differently",
    "mustNotContain": "toMention has no negative form",
    "regexMatch": "toMention takes no pattern",
    "toolCalled": "toBeCalledWith cannot count calls, or match part of a nested argument or a value of either type",
    "toolNotCalled": "toNotBeCalled takes no arguments and no count",
    "toolSequence": "no matcher checks the order of calls",
    "llmJudge": "Ori's judge has its own prompt and threshold",
    "human": "a label applies only to the output that was labelled",
    "python": "an eval cannot call a Python function",
    "jsonSchema": "no matcher validates JSON",
}
_EMPTY_WARNING = (
    "!" * 100,
    "WARNING: NONE OF THE SPEC'S GRADERS IS ASSERTED. These tests pass for any completed response,",
    "correct or incorrect. A pass is no evidence of quality.",
    "!" * 100,
)
_PURPOSES = {
    "regression": "A regression test of the approved model. Only `gate check` determines whether it stays approved.",
    "bakeoff": "A bake-off: it yields a proposal, never an approval. Only the spec's trials can approve a model.",
}
_TYPE_DECLARATIONS = """\
type Run = Awaited<ReturnType<ReturnType<typeof setupAgent>["run"]>>;
type Case = { id: string; input: { prompt: string; systemPrompt?: string }; check: (run: Run) => void };
"""
_TEST_LOOP = """\
// Tests are sequential and have one run each, so that `gate import` can match each result to its case.
for (const model of models) {
  const agent = setupAgent({ model });
  for (const { id, input, check } of cases) {
    test(`${id} [${model}]`, async () => {
      const run = await agent.run(input);
      run.toComplete();
      check(run);
    });
  }
}
"""


class ModelQuery(NamedTuple):
    """The filter that selects a bake-off's models from the catalog."""

    limit: int | None = None
    max_prompt_price: float | None = None  # USD per token

    def apply_defaults_from(self, source: str) -> ModelQuery:
        """Return this query with each unset field read from `source`, a previously generated eval."""
        if match := _QUERY_PATTERN.search(source):
            with suppress(ValueError, RecursionError):
                defaults = json.loads(match[1])
                price = defaults.get("maxPromptPrice") if self.max_prompt_price is None else self.max_prompt_price
                return ModelQuery(self.limit or defaults.get("limit"), price)
        return self


class GeneratedEval(NamedTuple):
    source: str
    not_asserted: list[str]
    is_empty: bool  # no grader is asserted


def generate_eval(mode: LoadedMode, kind: EvalKind, query: ModelQuery, day: date) -> GeneratedEval:
    """Return the eval of `mode`, without the cases that are `known_failing` on `day`."""
    if (spec := mode.spec) is None:
        raise InputError(f"the mode '{mode.name}' has no spec, so there are no tasks to emit", "Write its spec first.")
    cases = [case for case in spec.cases.values() if not case.is_known_failing(day)]
    unsupported_counts = Counter[str]()
    assertions = [_build_assertions(case, unsupported_counts) for case in cases]
    is_empty = not any(assertions)
    not_asserted = [f"{reason} ({format_count(count, 'case')})" for reason, count in unsupported_counts.items()]
    header = [
        *(_EMPTY_WARNING if is_empty else ()),
        _PURPOSES[kind],
        *_format_bullets("Not asserted, because Ori has no equivalent matcher:", not_asserted),
        *_format_bullets("Differences from `gate run`:", list(_list_differences(mode, spec, assertions))),
    ]
    command = format_emit_command(mode, kind, query, ".", is_empty=is_empty)
    comment = "".join(f"// {line}\n" for line in header)
    imported_name, models = _render_approved_model(mode) if kind == "regression" else _render_candidate_models(query)
    entries = "".join(_render_case(spec, case, calls) for case, calls in zip(cases, assertions, strict=True))
    sections = [
        f"{GENERATED_MARKER} Edit the policy or the spec, then run:\n//   {command}\n//\n{comment}",
        f'import {{ test }} from "bun:test";\nimport {{ {imported_name}, setupAgent }} from "ori/eval";\n',
        _TYPE_DECLARATIONS,
        models,
        f"const cases: Case[] = [\n{entries}];\n",
        _TEST_LOOP,
    ]
    return GeneratedEval("\n".join(sections), not_asserted, is_empty)


def format_emit_command(mode: LoadedMode, kind: EvalKind, query: ModelQuery, directory: str, *, is_empty: bool) -> str:
    flags = ["--limit", str(query.limit or _DEFAULT_MODEL_LIMIT)] if kind == "bakeoff" else []
    flags += [] if query.max_prompt_price is None else ["--max-prompt-price", str(query.max_prompt_price)]
    flags += ["--allow-empty"] if is_empty else []
    return format_command("gate", "ori", "emit", "--mode", mode.name, "--shape", kind, *flags, "--out", directory)


def _format_bullets(title: str, items: list[str]) -> list[str]:
    return [title, *(f"  - {item}" for item in items)] if items else []


def _list_differences(mode: LoadedMode, spec: LoadedSpec, assertions: list[list[str]]) -> Iterator[str]:
    settings, unchecked_count, skipped_count = spec.settings, assertions.count([]), len(spec.cases) - len(assertions)
    uses_tools = settings.tools or any(call.startswith("run.tool(") for calls in assertions for call in calls)
    has_mentions = any(call.startswith("run.toMention(") for calls in assertions for call in calls)
    differences = {
        "Ori runs the model inside its own agent, with that agent's prompt and tools.": True,
        f"Each case runs once, not {settings.k} times.": settings.k > 1,
        f"Only completion is checked on {format_count(unchecked_count, 'case')}.": unchecked_count,
        f"Skipped as known_failing: {format_count(skipped_count, 'case')}.": skipped_count,
        "toMention reads the raw answer: it does not ignore typography or reasoning.": has_mentions,
        "The answer is not required to be JSON.": settings.output_format == "json",
        "The spec's tools are not sent: an Ori feature or harness must provide them.": uses_tools,
        "The few-shot `messages` are not sent.": settings.messages,
        "History and attachments are not sent, only the text of the last turn.": any(
            c.task.turns for c in spec.cases.values()
        ),
        "`params` are not sent.": settings.params,
        "The provider pin is not applied.": mode.settings.provider,
        "The mode's endpoint is not used: Ori calls OpenRouter.": mode.settings.endpoint,
        "The external runner is not used.": settings.runner == "external",
    }
    return (text for text, applies in differences.items() if applies)


def _render_approved_model(mode: LoadedMode) -> tuple[str, str]:
    model = _to_literal(mode.settings.model)
    return "assertModelIsLive", f"await assertModelIsLive({model});\nconst models = [{model}];\n"


def _render_candidate_models(query: ModelQuery) -> tuple[str, str]:
    price = {} if query.max_prompt_price is None else {"maxPromptPrice": query.max_prompt_price}
    options = _to_literal({"limit": query.limit or _DEFAULT_MODEL_LIMIT, **price})
    guard = 'if (models.length === 0) throw new Error("No model in the catalog matches the query.");'
    return "candidateModels", f"const models = await candidateModels({options});\n{guard}\n"


def _render_case(spec: LoadedSpec, case: Case, calls: list[str]) -> str:
    system = f", systemPrompt: {_to_literal(render_template(spec.system, case.task.vars))}" if spec.system else ""
    case_input = f"{{ prompt: {_to_literal(case.prompt)}{system} }}"
    check = "(run) => {\n" + "".join(f"      {call}\n" for call in calls) + "    }" if calls else "() => {}"
    return f"  {{\n    id: {_to_literal(case.id)},\n    input: {case_input},\n    check: {check},\n  }},\n"


def _build_assertions(case: Case, unsupported_counts: Counter[str]) -> list[str]:
    """Return the distinct matcher calls of `case`, and count each unsupported grader once in `unsupported_counts`."""
    assertions: list[str] = []
    unsupported = []
    pairs = ((task, grader) for task in case.tasks for grader in task.graders)
    for task, grader in pairs:
        if None in (matchers := _build_matchers(grader, task)):
            reason = _UNSUPPORTED_REASONS.get(grader.kind, "no matcher compares an answer with gold")
            unsupported.append(f"{grader.kind}{f' {_to_literal(grader.name)}' if grader.name else ''}: {reason}")
        else:
            assertions += (f"run.{matcher};" for matcher in matchers)
    unsupported_counts.update(dict.fromkeys(unsupported, 1))
    return list(dict.fromkeys(assertions))


def _build_matchers(grader: Grader, case_input: CaseInput) -> list[str | None]:
    """Return matcher calls that all pass if and only if `grader` passes, with None for each unsupported condition."""
    if isinstance(grader, Mentions):
        substrings, *alternatives = grader.render_substrings(case_input)
        return [
            f"toMention({_to_literal(text)})" if text.lower() == text.casefold() and not alternatives else None
            for text in substrings
        ]
    if isinstance(grader, ToolCalled):
        return [_build_called_matcher(tool) for tool in grader.render_calls(case_input)]
    if isinstance(grader, ToolNotCalled):
        return [
            _build_not_called_matcher(tool, name)
            for tool in grader.render_calls(case_input)
            for name in tool.args_by_name
        ]
    if isinstance(grader, CostAtMost):
        return [f"toCostAtMost({_to_literal(grader.max_usd)})"]
    return [f"toFinishWithin({_to_literal(grader.max_ms)})" if isinstance(grader, LatencyAtMost) else None]


def _build_called_matcher(tool: ExpectedCall) -> str | None:
    (name, (args, *alternatives)), *other_tools = tool.args_by_name.items()
    if other_tools:
        return None
    subject = f"tool({_to_literal(name)})"
    if not args:
        return f"{subject}.toBeCalledTimes({tool.times})" if tool.times else f"{subject}.toBeCalled()"
    # Ori tests each argument for equality and `toolCalled` for containment. The two agree only on scalars.
    if any(other != args for other in alternatives):
        return None
    if tool.times or "__proto__" in args or not all(map(_is_exact_scalar, args.values())):
        return None
    # The value of a placeholder matches both as text and as the JSON value that the text denotes.
    for key, template in (tool.args_template or {}).items():
        if template != args[key] and parse_answer(to_text(args[key])).data is not ABSENT:
            return None
    return f"{subject}.toBeCalledWith({_to_literal(args)})"


def _build_not_called_matcher(tool: ExpectedCall, name: str) -> str | None:
    return None if tool.args_template or (tool.times or 1) > 1 else f"tool({_to_literal(name)}).toNotBeCalled()"


def _is_exact_scalar(value: Any) -> bool:
    return abs(value) <= _MAX_SAFE_INTEGER if isinstance(value, int | float) else isinstance(value, str | None)


def _to_literal(value: Any) -> str:
    """Return `value` as a TypeScript literal. Non-printable characters are escaped, so it is safe in a `//` comment."""
    text = json.dumps(value, ensure_ascii=False)
    if not text.isprintable():
        text = "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)
    return _IMPORT_KEYWORD_PATTERN.sub(lambda match: f"{match[0][:-1]}\\u{ord(match[0][-1]):04x}", text)
