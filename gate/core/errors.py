"""Errors for invalid input, each with a cause, a fix and a location."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self
lazy from difflib import get_close_matches

from gate.core.text import format_list

MAX_PROBLEMS = 50
_MAX_FUZZY_MATCH_OPTIONS = 5000

type KeyPath = tuple[str | int, ...]  # the keys and indexes that address a value in a document


class Source(NamedTuple):
    """A file, with a function that returns the line number of a key path in it."""

    file: str
    find_line: Callable[..., int | None] = lambda *path: None


class InvalidValueError(ValueError):
    """A value is invalid. The code that knows its file and line converts this with `Problem.from_error`."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause, self.fix = cause, fix


class Problem(NamedTuple):
    cause: str
    fix: str
    file: str | None = None
    line: int | None = None

    @classmethod
    def from_error(cls, error: ValueError, file: str | None = None, line: int | None = None) -> Self:
        if isinstance(error, InvalidValueError):
            return cls(error.cause, error.fix, file, line)
        return cls(str(error), "Correct it.", file, line)

    def __str__(self) -> str:
        location = "" if self.file is None else f"{self.file}:{self.line}: " if self.line else f"{self.file}: "
        return f"{location}{self.cause.rstrip('.')}. {self.fix}"


class InputError(Exception):
    """One or more problems in the user's files, flags or environment. The CLI exits with code 2."""

    def __init__(self, cause: str, fix: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(cause, fix, file, line)
        self.problems: tuple[Problem, ...] = (Problem(cause, fix, file, line),)

    @classmethod
    def from_problems(cls, problems: Iterable[Problem]) -> Self:
        """Combine one or more `problems` into one error, without duplicates."""
        unique_problems = tuple(dict.fromkeys(problems))
        error = cls(*unique_problems[0])
        error.problems = unique_problems
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def build_version_error(subject: str, actual: object, supported: int, file: str, line: int | None = None) -> InputError:
    cause = f"the {subject} has format version {actual}, and this release reads version {supported}"
    return InputError(cause, "Upgrade model-eval-gate.", file, line)


class ProblemList(list[Problem]):
    """Accumulates problems, so that one error reports all of them."""

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error.problems)

    @property
    def is_full(self) -> bool:
        """Whether `MAX_PROBLEMS` is reached. Further problems would repeat the same error for each row."""
        return len(self) >= MAX_PROBLEMS

    def raise_if_any(self) -> None:
        if self:
            raise InputError.from_problems(self)


def suggest_name(name: str, options: Iterable[str], noun: str = "choices") -> str:
    """Return a sentence that suggests the closest match to `name` in `options`, or lists them if none is close."""
    by_key = {option.casefold(): option for option in options}
    if len(by_key) <= _MAX_FUZZY_MATCH_OPTIONS and (matches := get_close_matches(name.casefold()[:200], by_key, n=1)):
        return f"Did you mean '{by_key[matches[0]]}'?"
    return f"The {noun} are: {format_list(list(by_key.values()), 30)}." if by_key else f"There are no {noun}."
