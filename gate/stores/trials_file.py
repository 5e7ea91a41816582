"""The format of a file in the trials directory: a header line, then one line for each trial."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cached_property
from hashlib import sha256
from sys import intern

import msgspec

from gate.core.errors import build_version_error
from gate.core.trial import StoredText, Trial
from gate.files import normalize_newlines
from gate.stores.offloading import decoder, load_trial

_FORMAT = "model-eval-gate/trials"
_FORMAT_VERSION = 1
_CHUNK_BYTES = 200_000

_FILE_NAME_HASH = re.compile(r"-([0-9a-f]{16})\b")

_encode = msgspec.json.Encoder(enc_hook=StoredText.read_text).encode


class _FormatHeader(msgspec.Struct):
    format: str
    version: int


class Header(_FormatHeader):
    mode: str
    trials: int
    first: str
    last: str


def encode_trial(trial: Trial) -> bytes:
    return _encode(load_trial(trial))


def decode_trials(lines: bytes | memoryview) -> list[Trial]:
    """Decode one trial from each of `lines`. Raise ValueError if a line is not a trial with a valid date."""
    trials = decoder.decode_lines(lines)
    for trial in trials:
        # These strings repeat on every line of a file.
        trial.model, trial.setup = intern(trial.model), intern(trial.setup)
    for day in {trial.at[:10] for trial in trials}:
        date.fromisoformat(day)
    return trials


def _hash_content(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def parse_path_hash(path: str) -> str | None:
    """Return the content hash in the file name of `path`, if it has one."""
    return match[1] if (match := _FILE_NAME_HASH.search(path.rpartition("/")[2])) else None


def encode_trials_file(mode: str, trials: Sequence[Trial]) -> tuple[str, bytes]:
    """Return the file name and content for `trials`. Both are deterministic, so two git branches cannot conflict."""
    sorted_trials = sorted(trials, key=lambda trial: (trial.source, trial.model, trial.case or "", trial.at, trial.id))
    timestamps = [trial.at for trial in trials]
    header = Header(_FORMAT, _FORMAT_VERSION, mode, len(trials), min(timestamps), max(timestamps))
    content = b"\n".join([_encode(header), *map(encode_trial, sorted_trials), b""])
    return f"{re.sub('[-:]', '', header.last[:19])}Z-{_hash_content(content)}.jsonl", content


class TrialsFile:
    """A trials file whose header and trials are parsed on demand."""

    def __init__(self, content: bytes, path: str) -> None:
        self._content = normalize_newlines(content)
        self.stored_content, self.path = content, path
        self.hash = _hash_content(self._content)

    @cached_property
    def header(self) -> Header:
        """The parsed first line. Raises ValueError if this is not a trials file."""
        line = self._content[: self._content.find(b"\n")]
        header = msgspec.json.decode(line, type=_FormatHeader)
        if header.format != _FORMAT:
            raise ValueError(f"`format` is {header.format!r}, not {_FORMAT!r}")
        if header.version != _FORMAT_VERSION:
            raise build_version_error("file", header.version, _FORMAT_VERSION, self.path, 1)
        return msgspec.json.decode(line, type=Header)

    def decode_trials(self) -> list[Trial]:
        return decode_trials(memoryview(self._content)[self._content.find(b"\n") + 1 :])

    def iter_chunks(self) -> Iterator[tuple[int, int]]:
        """Yield the start and end in `stored_content` of the trials' lines, in chunks that fit the CPU's cache."""
        content, start = self.stored_content, self.stored_content.find(b"\n") + 1
        while start < len(content):
            end = content.find(b"\n", start + _CHUNK_BYTES) + 1 or len(content)
            yield start, end
            start = end
