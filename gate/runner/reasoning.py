"""Remove leading reasoning from an answer before it is stored: no grader reads it, and it may quote personal data."""

from gate.graders.reasoning import split_marked_reasoning, starts_with_marker


def remove_reasoning(output: str) -> tuple[str, bool]:
    """Return `output` without its marked reasoning, and whether it ends inside that reasoning and so is truncated."""
    if not starts_with_marker(output):
        return output, False
    prompted_reasoning, text = split_marked_reasoning(output)
    return ("", True) if starts_with_marker(text) else ("\n".join(filter(None, [prompted_reasoning, text])), False)
