"""Shorten a case's old and new output, so that their first difference stays visible."""

from bisect import bisect_left

from msgspec.structs import replace

from gate.core.report import CaseDiff, CaseOutput
from gate.core.text import truncate_text


def _shorten_text(text: str, other_text: str, max_length: int) -> str:
    """Omit the start that `text` shares with `other_text`, and then the middle of the rest."""
    shared_length = bisect_left(range(len(text)), True, key=lambda index: not other_text.startswith(text[: index + 1]))
    omitted_count = shared_length - max_length // 5
    if text != other_text and max(len(text), len(other_text)) > max_length and omitted_count > max_length // 10:
        marker = f"[{omitted_count:,} identical chars omitted]…"
        return marker + truncate_text(text[omitted_count:], max_length - len(marker))
    return truncate_text(text, max_length)


def _shorten_side(side: CaseOutput | None, other: CaseOutput | None, max_length: int) -> CaseOutput | None:
    return side and replace(
        side,
        reason=truncate_text(side.reason, max_length),
        output=side.output and _shorten_text(side.output, (other and other.output) or "", max_length),
        tool_calls=_shorten_text(side.tool_calls, other.tool_calls if other else "", max_length),
    )


def shorten_diff(diff: CaseDiff, max_length: int) -> CaseDiff:
    """Limit each text to `max_length`, which is at least 200. Mask secrets first: a partial one no longer matches."""
    old, new = diff.old, diff.new
    return replace(diff, old=_shorten_side(old, new, max_length), new=_shorten_side(new, old, max_length))


def format_pass_count(pass_count: int, decided_count: int) -> str:
    return f"{pass_count}/{decided_count}" if decided_count else "undecided"


def format_side_count(side: CaseOutput | None) -> str:
    return format_pass_count(side.passed, side.decided) if side else "no trials"


def list_output_parts(side: CaseOutput | None) -> list[str]:
    """Return the tool calls and the output of `side`, or a placeholder if it has neither."""
    if side is None:
        return []
    return list(filter(None, [side.tool_calls and f"tool calls: {side.tool_calls}", side.output])) or ["(no output)"]
