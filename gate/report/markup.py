"""Build GitHub Markdown in which input text cannot create a mention, reference, link, HTML tag or table cell."""

import html
import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import count, groupby
from operator import itemgetter

from gate.core.text import escape_control_characters, to_single_line, truncate_text

# GitHub matches these after it removes escapes. Only a code span disables them, and its text copies unchanged.
_AUTOLINK_SYNTAX = re.compile(r"[@`]|#\d|gh-\d|://|www\.|\$(?!\d)|:[\w+-]+:|\b[0-9a-f]{7,40}\b", re.IGNORECASE)
_INLINE_SYNTAX = re.compile(r"[\\*\[\]<>&~#]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|^[-+=:])")
_MAX_TEXT_LENGTH = 1500


def format_code(text: str) -> str:
    text = truncate_text(to_single_line(text), _MAX_TEXT_LENGTH).strip() or " "
    run_lengths = set(map(len, re.findall("`+", text)))
    delimiter = "`" * next(length for length in count(1) if length not in run_lengths)
    return f"{delimiter} {text} {delimiter}" if run_lengths else f"{delimiter}{text}{delimiter}"


@lru_cache(maxsize=4096)  # an oversized comment is rendered repeatedly, with lower limits each time
def escape_text(text: str) -> str:
    return _render_spans([(False, _normalize_text(text))])


def format_prose(text: str) -> str:
    """Escape `text`, and render its backtick-delimited commands and keys as code spans."""
    spans = re.split("`([^`]+)`", _normalize_text(text))
    return _render_spans((index % 2 == 1, span) for index, span in enumerate(spans))


def _normalize_text(text: str) -> str:
    return truncate_text(to_single_line(text), _MAX_TEXT_LENGTH).strip()


def _render_spans(spans: Iterable[tuple[bool, str]]) -> str:
    """Render `spans` of (is_code, text). Merge adjacent code spans, which would not parse separately."""
    words = [
        (is_code or bool(_AUTOLINK_SYNTAX.search(word)), word)
        for is_code, span in spans
        for word in ([span] if is_code else re.split("( +)", span))
        if word
    ]
    runs = ((is_code, "".join(word for _, word in run)) for is_code, run in groupby(words, itemgetter(0)))
    markdown = "".join(format_code(run) if is_code else _INLINE_SYNTAX.sub(r"\\\g<0>", run) for is_code, run in runs)
    return _BLOCK_MARKER.sub(r"\1\\\2", markdown)


def format_code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{escape_control_characters(text)}\n{fence}"


def format_table(headers: Sequence[str], rows: Sequence[Sequence[str]], numeric_columns: Container[int] = ()) -> str:
    """Return a table of `rows`, whose cells are already Markdown, or "" if `rows` is empty."""
    alignments = ["--:" if column in numeric_columns else ":--" for column in range(len(headers))]
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (headers, alignments, *rows))
    return "\n".join(f"| {line} |" for line in lines) if rows else ""


def format_html_code(text: str) -> str:
    """Return `text` as a <code> element for a <summary>, where Markdown is not parsed."""
    return f"<code>{html.escape(_normalize_text(text))}</code>"


def format_details(summary_html: str, *blocks: str) -> str:
    return join_paragraphs(f"<details><summary>{summary_html}</summary>", *blocks, "</details>")


def join_paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def format_bullets(items: Iterable[str]) -> str:
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items)
