"""The argument of a Python grader."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gate.core.trial import ToolCall


@dataclass(frozen=True, kw_only=True)
class GraderInput:
    """One answer, with the task that it answers."""

    output: str  # the reply, without its reasoning
    json: Any = None  # the JSON in `output`, or the value that the spec's `extract` takes from it; None if it has none
    gold: Any = None  # as the task has it; None if it has none
    vars: Mapping[str, Any] = field(default_factory=dict)
    trajectory: tuple[ToolCall, ...] | None = None  # None if the calls were not recorded
    context: tuple[str, ...] | None = None  # the retrieved passages; None if they were not recorded
