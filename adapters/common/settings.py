"""An adapter's section of its host's configuration file."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

ANY_NAME = "*"


class SettingsError(ValueError):
    """The adapter's configuration is invalid."""


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Route(_StrictModel):
    mode: str = Field(min_length=1)
    attributes: dict[str, bool | int | float | str] = {}  # passed to the gate, which validates them
    endpoint: str | None = None  # the policy's name for the endpoint that the host calls


class Settings(_StrictModel):
    url: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    command: list[str] | None = Field(None, min_length=1)
    token_env: str = "GATE_TOKEN"
    timeout_seconds: float = Field(10, gt=0, le=60)
    on_refusal: Literal["block", "keep_host_model", "monitor"] = "block"
    routes: dict[str, Route] = {}
    ungated: list[str] = []

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("set exactly one of `url` and `command`")
        if names := sorted(self.routes.keys() & self.ungated):
            raise ValueError(f"'{names[0]}' is in both `routes` and `ungated`")
        return self

    @classmethod
    def parse_section(cls, section: object, location: str) -> Self:
        """Validate `section`, the value of the key `location`. Raise SettingsError if it is invalid."""
        try:
            return cls.model_validate({} if section is None else section)
        except ValidationError as error:
            # str(error) would repeat the values, and a misplaced one may be a token.
            problems = (f"{'.'.join(map(str, (location, *item['loc'])))}: {item['msg']}." for item in error.errors())
            raise SettingsError(" ".join(problems)) from None

    def find_name(self, names: Iterable[str]) -> str | None:
        """Return the first of `names`, or else ANY_NAME, that `routes` or `ungated` lists."""
        return next((name for name in (*names, ANY_NAME) if name in self.routes or name in self.ungated), None)
