"""Shorten the inputs of cases and the names of models to the parts that distinguish them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from gate.config.project import Case
from gate.config.turns import elide_base64
from gate.core.text import to_text, truncate_text

_MAX_PREVIEW_LENGTH = 140
_MAX_VARIABLES = 3
_MAX_SHARED_LENGTH = 30  # a longer prefix or suffix that all cases share is omitted
_MAX_NAME_LENGTH = 26  # with a role, it fits in a select on a phone
_NAME_TOKEN = re.compile(r"[^\W_]{1,12}[\W_]?|.", re.DOTALL)


def _count_shared_prefix(left: Sequence[str], right: Sequence[str]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


def shorten_name(name: str, names: Sequence[str]) -> str:
    """Keep each token at which `name` first differs from one of `names`, and then as many of its last as fit."""
    tokens = _NAME_TOKEN.findall(name)
    indexes = {_count_shared_prefix(tokens, _NAME_TOKEN.findall(other)) for other in names} - {len(tokens)}
    for index in reversed(range(len(tokens))):
        if sum(len(tokens[kept]) for kept in indexes | {index}) > _MAX_NAME_LENGTH:
            break
        indexes.add(index)
    runs = groupby(range(len(tokens)), indexes.__contains__)
    return "".join("".join(tokens[index] for index in run) if is_kept else "…" for is_kept, run in runs)


def build_input_previews(cases: Mapping[str, Case]) -> dict[str, str]:
    """Return, by key, the variables that differ between `cases`, or the turns of a case that is a conversation."""
    texts_by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for key, case in cases.items():
        task = case.task
        for name, value in ({"": task.format_input()} if task.turns or not task.vars else task.vars).items():
            texts_by_name[name][key] = to_text(value)
    differing = {name: texts for name, texts in texts_by_name.items() if len(set(texts.values())) > 1}
    parts_by_key: dict[str, list[tuple[str, str]]] = {key: [] for key in cases}
    for name, texts in differing.items():
        for key, text in zip(texts, _remove_shared_ends([*texts.values()]), strict=True):
            parts_by_key[key].append((name, text))
    return {key: _join_parts(parts or [("", cases[key].task.format_input())]) for key, parts in parts_by_key.items()}


def _remove_shared_ends(texts: list[str]) -> list[str]:
    """Replace a long common prefix or suffix of `texts` with an ellipsis, at a word boundary."""
    for _ in ("prefix", "suffix"):
        if len(prefix := texts[0][: _count_shared_prefix(min(texts), max(texts))]) > _MAX_SHARED_LENGTH:
            start = max(prefix.rfind(" ") + 1, prefix.rfind("\n") + 1, len(prefix) - _MAX_SHARED_LENGTH)
            texts = ["…" + text[start:] for text in texts]
        texts = [text[::-1] for text in texts]
    return texts


def _join_parts(parts: list[tuple[str, str]]) -> str:
    """Each of `parts` is a variable's name and its text."""
    parts = parts[:_MAX_VARIABLES]
    texts = [truncate_text(elide_base64(text), _MAX_PREVIEW_LENGTH // min(len(parts), 2)) for _, text in parts]
    if len(parts) == 1:
        return texts[0]
    return " · ".join(f"{name}: {text}" for (name, _), text in zip(parts, texts, strict=True))
