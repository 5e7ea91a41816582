"""The setting `extract`, and its result. The regular expressions that apply it are slow to import."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from gate.core.errors import InvalidValueError
from gate.core.fields import StrictModel, WeakenedBy
from gate.core.json_values import ABSENT
lazy from gate.graders.patterns import compile_pattern


def _validate_pattern(pattern: str) -> str:
    if compile_pattern(pattern).groups > 1:
        raise InvalidValueError("the pattern has several groups", "Keep one, and write the others as (?:...).")
    return pattern


class ExtractPattern(StrictModel):
    """The answer is the pattern's group, or else its whole match."""

    pattern: Annotated[str, Field(min_length=1), AfterValidator(_validate_pattern), WeakenedBy.CHANGED]


Extract = Literal["label", "number"] | ExtractPattern


class Extraction(NamedTuple):
    candidates: list[Any]  # distinct; the reply is unparseable unless there is exactly one
    convert_gold: Callable[[Any], Any]  # converts a gold value to the form of the candidates

    @property
    def value(self) -> Any:
        return self.candidates[0] if len(self.candidates) == 1 else ABSENT
