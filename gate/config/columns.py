"""The models of a spec's `columns`: how the rows of a data set become tasks."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from gate.core.fields import Name, Names, OneOrMore, StrictModel, WeakenedBy

type ChoiceFormat = Literal["letter", "text", "index", "position"]


# No setting here weakens the gate by itself: the tasks that it produces are compared with those of the base.
class GoldColumn(StrictModel):
    """A column of expected answers, and the conversion of its values."""

    column: Annotated[Name, WeakenedBy.NEVER]
    after: Annotated[Name | None, WeakenedBy.NEVER] = None
    classes: Annotated[dict[str, Name] | None, WeakenedBy.NEVER] = None
    choice: Annotated[ChoiceFormat | None, WeakenedBy.NEVER] = None
    any_of: Annotated[bool, WeakenedBy.NEVER] = False


def _expand_column_name(value: Any) -> Any:
    return {"column": value} if isinstance(value, str | int) else value


GoldEntry = Annotated[GoldColumn, BeforeValidator(_expand_column_name, json_schema_input_type=str | GoldColumn)]


class KnownFailingColumns(StrictModel):
    reason: Annotated[Name, WeakenedBy.NEVER]
    expires: Annotated[Name, WeakenedBy.NEVER]


class Columns(StrictModel):
    """The column of each task field: a header, or a dotted path into a row."""

    sheet: Annotated[Name | None, WeakenedBy.NEVER] = None
    id: Annotated[Name | None, WeakenedBy.NEVER] = None
    vars: Annotated[dict[str, Name], WeakenedBy.NEVER] = {}
    gold: Annotated[dict[str, GoldEntry], WeakenedBy.NEVER] = {}
    whole_gold: Annotated[Name | None, WeakenedBy.NEVER] = None
    tags: Annotated[dict[Name, Name], WeakenedBy.NEVER] = {}
    history: Annotated[Name | None, WeakenedBy.NEVER] = None
    attachments: Annotated[Annotated[list[Name], OneOrMore] | None, WeakenedBy.NEVER] = None
    choices: Annotated[Names | None, WeakenedBy.NEVER] = None
    known_failing: Annotated[KnownFailingColumns | None, WeakenedBy.NEVER] = None
    expected_tools: Annotated[Name | None, WeakenedBy.NEVER] = None
    judge: Annotated[Name | None, WeakenedBy.NEVER] = None

    def list_names(self) -> list[str]:
        """Return every column that a setting names."""
        exemption = [self.known_failing.reason, self.known_failing.expires] if self.known_failing else []
        names = [self.id, *self.vars.values(), *(entry.column for entry in self.gold.values()), self.whole_gold]
        names += [*self.tags.values(), *(self.choices or ()), self.history, *(self.attachments or ())]
        return [*filter(None, [*names, *exemption, self.expected_tools])]
