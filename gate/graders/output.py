"""Graders that check the answer's text or structure, without gold."""

import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NoReturn

from pydantic import Field
lazy import jsonschema_rs

from gate.core.errors import InvalidValueError
from gate.core.fields import Name, OneOrMore, WeakenedBy
from gate.core.json_values import ABSENT, get_by_path, iter_strings
from gate.core.limits import MAX_NESTING_DEPTH, MAX_PATTERN_NODES
from gate.core.templates import get_sole_placeholder, list_placeholders, render_pattern, render_template
from gate.core.text import to_text, truncate_text
from gate.graders.answer import Answer, parse_list_cell
from gate.graders.base import CaseInput, Grade, Grader
from gate.graders.normalization import find_substrings
from gate.graders.paths import count_wildcards
from gate.graders.patterns import compile_pattern, has_match

_ITEM_SEPARATOR = re.compile(r"[;|\n]")
# A comma that is not a thousands separator, or the start of a list that is not JSON.
_AMBIGUOUS_LIST = re.compile(r"""(?<!\d),|,(?!\d{3}(?!\d))|\A\s*\[\s*["']""")
_APPLICATORS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")  # keywords that check the same value

Substrings = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1), OneOrMore, WeakenedBy.FEWER]


def _compute_schema_size(schema: dict[str, Any]) -> int:
    """Return the most checks that a node of `schema` applies to one value, through `$ref`. jsonschema_rs has no cap."""
    sizes: dict[int, int] = {}

    def measure_node(node: Any, depth: int = 0) -> int:
        if not isinstance(node, dict | list) or depth > 2 * MAX_NESTING_DEPTH:
            return int(depth > 2 * MAX_NESTING_DEPTH) * (MAX_PATTERN_NODES + 1)
        if id(node) not in sizes:
            sizes[id(node)] = 0  # a placeholder that terminates reference cycles
            children = node if isinstance(node, list) else [*map(node.get, _APPLICATORS), resolve_ref(node.get("$ref"))]
            sizes[id(node)] = 1 + sum([measure_node(child, depth + 1) for child in children if child])
        return sizes[id(node)]

    def resolve_ref(reference: Any) -> Any:
        return get_by_path(schema, reference[2:].replace("/", ".")) if isinstance(reference, str) else None

    max_size, stack = 0, list[Any]([schema])
    while stack:
        max_size = max(max_size, measure_node(node := stack.pop()))
        stack += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return max_size


def _validate_search_text(value: Any) -> str | None:
    """Return the reason why a search for `value` would succeed or fail for every answer, or None."""
    if value is None or value == [] or not to_text(value).strip():
        return "so nothing would be checked"
    return "not text or a number" if isinstance(value, dict | list) else None


def _list_search_items(value: Any) -> list[Any]:
    """Return the items of `value`, a placeholder's. A string may be a table cell that contains a list."""
    if isinstance(value := parse_list_cell(value), str):
        return [item for item in map(str.strip, _ITEM_SEPARATOR.split(value)) if item]
    return value if isinstance(value, list) else [value]


class _SubstringGrader(Grader):
    substrings: Substrings

    template_options: ClassVar[tuple[str, ...]] = ("substrings",)

    def list_templates(self) -> list[str]:
        return self.substrings

    def is_inline(self, name: str) -> bool:
        """Return whether the placeholder `name` is part of a longer substring."""
        return name in list_placeholders(*(text for text in self.substrings if not get_sole_placeholder(text)))

    def validate_placeholder(self, name: str, value: Any) -> str | None:
        items = [parse_list_cell(value)] if self.is_inline(name) else _list_search_items(value) or [None]
        return next(filter(None, map(_validate_search_text, items)), None)

    def render_substrings(self, case_input: CaseInput) -> list[list[str]]:
        """Return the substrings for each variant of the gold. One that is only a placeholder expands to its items."""
        variants = []
        for values in self.list_placeholder_variants(case_input):
            items = (
                _list_search_items(values[name])
                if (name := get_sole_placeholder(template))
                else [render_template(template, values)]
                for template in self.substrings
            )
            variants.append([*map(to_text, template_items) for template_items in items])
        return variants


def _merge_variants(variants: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(*substrings for substrings in variants))


def _append_json_strings(text: str, answer: Answer) -> str:
    """JSON can encode a character as an escape, so a search must also cover the decoded strings of `answer`."""
    has_escapes = answer.data is not ABSENT and "\\" in answer.text
    return "\0".join([text, *iter_strings(answer.data)]) if has_escapes else text


class Mentions(_SubstringGrader):
    """The text contains every substring, ignoring case and typography."""

    kind: Annotated[Literal["mentions"], WeakenedBy.CHANGED]

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        variants = self.render_substrings(case_input)
        present = find_substrings(_merge_variants(variants), _append_json_strings(answer.text, answer))
        missing = min(([text for text in substrings if text not in present] for substrings in variants), key=len)
        return Grade(float(not missing), "a mention of {}", missing or present, answer.text)


class MustNotContain(_SubstringGrader):
    """The text contains none of the substrings, ignoring case and typography."""

    kind: Annotated[Literal["mustNotContain"], WeakenedBy.CHANGED]

    forbids_values: ClassVar[bool] = True

    def validate_placeholder(self, name: str, value: Any) -> str | None:
        is_text = isinstance(parse_list_cell(value), str) and name in map(get_sole_placeholder, self.substrings)
        if is_text and _AMBIGUOUS_LIST.search(value):
            return 'which could be one substring or several: write a JSON list, as ["a, b"] or ["a", "b"]'
        return super().validate_placeholder(name, value)

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        substrings = _merge_variants(self.render_substrings(case_input))
        text = "\n".join(filter(None, [answer.prompted_reasoning, answer.visible_text]))
        present = find_substrings(substrings, _append_json_strings(text, answer))
        return Grade(float(not present), "none of {}", present or substrings, text)


class RegexMatch(Grader):
    """`pattern` has a match in `field`, or else in the text. A null has no match."""

    kind: Annotated[Literal["regexMatch"], WeakenedBy.CHANGED]
    field: Annotated[Name | None, WeakenedBy.CHANGED] = None
    pattern: Annotated[str, Field(min_length=1), WeakenedBy.CHANGED]

    template_options: ClassVar[tuple[str, ...]] = ("pattern",)

    def model_post_init(self, _: Any, /) -> None:
        # This reports an invalid pattern once, and not for each task.
        compile_pattern(render_pattern(self.pattern, dict.fromkeys(self.placeholders, "x")))

    def list_templates(self) -> list[str]:
        return [self.pattern]

    def validate_placeholder(self, name: str, value: Any) -> str | None:
        return _validate_search_text(value)

    def validate_case(self, case_input: CaseInput) -> str | None:
        if reason := super().validate_case(case_input):
            return reason
        try:
            for pattern in self._render_patterns(case_input):
                compile_pattern(pattern)
        except InvalidValueError as error:
            return error.cause
        return None

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        actual, patterns = (
            answer.get_field(self.field) if self.field else answer.text,
            self._render_patterns(case_input),
        )
        items = [] if actual is ABSENT else [actual]
        for _ in range(count_wildcards(self.field or "")):
            items = [*item for item in items] if all(item and isinstance(item, list) for item in items) else []
        passed = bool(items) and all(
            item is not None and any(has_match(pattern, to_text(item)) for pattern in patterns) for item in items
        )
        return Grade(float(passed), "a match for {}", "|".join(patterns), actual)

    def _render_patterns(self, case_input: CaseInput) -> list[str]:
        return [render_pattern(self.pattern, values) for values in self.list_placeholder_variants(case_input)]


def _reject_external_ref(uri: str) -> NoReturn:
    raise ValueError("a schema may refer only to itself")


class JsonSchema(Grader):
    """The answer is valid under a JSON Schema."""

    kind: Annotated[Literal["jsonSchema"], WeakenedBy.CHANGED]
    definition: Annotated[dict[str, Any], Field(min_length=1, alias="schema"), WeakenedBy.CHANGED]

    @cached_property
    def validator(self) -> jsonschema_rs.Validator:
        if _compute_schema_size(self.definition) > MAX_PATTERN_NODES:
            cause = f"the schema expands to over {MAX_PATTERN_NODES:,} checks of one value"
            raise InvalidValueError(cause, "Use fewer references.")
        try:
            return jsonschema_rs.validator_for(self.definition, retriever=_reject_external_ref)
        except ValueError as error:
            cause = f"the schema is not valid ({truncate_text(str(error).splitlines()[0])})"
            raise InvalidValueError(cause, "Correct it.") from None

    def model_post_init(self, _: Any, /) -> None:
        self.validator  # noqa: B018 (reports an invalid schema when the spec is loaded)

    def grade(self, answer: Answer, case_input: CaseInput) -> Grade:
        if self.validator.is_valid(actual := answer.value):
            return Grade(1.0, "JSON that fits {}", self.definition, actual)
        error = next(self.validator.iter_errors(actual))
        return Grade(0.0, "JSON that fits the schema, but {}", error.message, actual)
