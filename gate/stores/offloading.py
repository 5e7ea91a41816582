"""Keep the text of stored trials on disk, and read it again on access, so that memory does not grow with it."""

from collections.abc import Sequence
from functools import lru_cache
from io import FileIO
from itertools import repeat
from sys import intern
from typing import Any

import msgspec
from msgspec import Struct

from gate.core.errors import InputError
from gate.core.trial import StoredText, Trial

decoder = msgspec.json.Decoder(Trial, dec_hook=lambda _, text: StoredText(msgspec.convert(text, str)))


class Line(Struct, frozen=True, gc=False):
    path: str
    start: int
    end: int


@lru_cache(maxsize=4)
def _read_trial(line: Line, trial_id: str) -> Trial:
    try:
        with FileIO(line.path) as stream:
            stream.seek(line.start)
            if (trial := decoder.decode(stream.read(line.end - line.start))).id == trial_id:
                return trial
    except OSError, ValueError:
        pass
    raise InputError("the trials file changed while it was in use", "Run the command again.", line.path)


def _build_property(name: str) -> property:
    get_slot = getattr(Trial, name).__get__

    def get_value(trial: Trial) -> Any:
        value = get_slot(trial)
        return getattr(_read_trial(value, trial.id), name) if type(value) is Line else value

    return property(get_value)


class OffloadedTrial(Trial, gc=False):
    """A trial whose large fields may hold their location on disk. Pass it to `load_trial` before encoding it."""

    output, trajectory, context = map(_build_property, ("output", "trajectory", "context"))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Trial) and load_trial(self) == load_trial(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None  # type: ignore[assignment]


def load_trial(trial: Trial) -> Trial:
    """Return `trial` with all its fields in memory."""
    if type(trial) is not OffloadedTrial:
        return trial
    return Trial(**{name: getattr(trial, name) for name in Trial.__struct_fields__})


def locate_lines(content: bytes, start: int, end: int, path: str) -> list[Line]:
    """Return the complete lines of `content[start:end]`. `content` is that of the file at `path`."""
    offsets = [start]
    while start := content.find(b"\n", start, end) + 1:
        offsets.append(start)
    return list(map(Line, repeat(path), offsets, offsets[1:]))


class _ModelCallsReader(Struct, frozen=True, gc=False):
    """Smaller than a `partial`, since each trial has one."""

    line: Line
    trial_id: str

    def __call__(self) -> str:
        model_calls = _read_trial(self.line, self.trial_id).model_calls
        return model_calls.read_text() if model_calls else ""


def offload_model_calls(trials: Sequence[Trial], lines: Sequence[Line]) -> None:
    """Release the stored responses of `trials`, which were decoded from `lines`."""
    for trial, line in zip(trials, lines, strict=True):
        if trial.model_calls:
            trial.model_calls.offload_text(_ModelCallsReader(line, trial.id))


def offload_trials(trials: Sequence[Any], lines: Sequence[Line]) -> None:
    """Release the large fields of `trials`, which were decoded from `lines`, and make each an OffloadedTrial."""
    for trial, line in zip(trials, lines, strict=True):
        trial.input = intern(trial.input)
        trial.output, trial.trajectory = trial.output and line, trial.trajectory and line
        trial.context, trial.__class__ = trial.context and line, OffloadedTrial
