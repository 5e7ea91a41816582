"""The format of `Trial.model_calls`: the responses to a trial's live calls, as compressed JSON."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from compression import zstd
from typing import Any

import msgspec

from gate.core.errors import InputError
from gate.core.trial import Fault, Trial
from gate.providers.streams import Event

_COMPRESSION_LEVEL = 9
RESTORE_REMEDY = "Restore the trials from git or a backup, or omit --replay."

type CallKey = tuple[str, int]


class StoredCall(msgspec.Struct, kw_only=True, omit_defaults=True):
    request: str  # ModelRequest.hash
    occurrence: int = 0  # how many equal requests preceded it in the trial
    unordered_request: str | None = None  # see compute_unordered_hash()
    index: int = 0  # among the trial's requests
    part_hashes: dict[str, str]  # ModelRequest.part_hashes, to locate a difference

    status: int = 200
    body: Any = None
    events: list[Event] | None = None  # in place of `body`, for a stream

    start_ms: float = 0.0  # since the trial started
    duration_ms: float = 0.0
    fault: Fault | None = None
    is_masked: bool = False  # the answer contained a credential
    cost_usd: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    served_model: str | None = None
    provider: str | None = None
    routed: bool = False

    @property
    def key(self) -> CallKey:
        return self.request, self.occurrence


def encode_calls(calls: Sequence[StoredCall]) -> str:
    return b64encode(zstd.compress(msgspec.json.encode(calls), _COMPRESSION_LEVEL)).decode()


def decode_calls(trial: Trial) -> list[StoredCall]:
    if trial.model_calls is None:
        return []
    try:
        return msgspec.json.decode(zstd.decompress(b64decode(trial.model_calls.read_text())), type=list[StoredCall])
    except ValueError, zstd.ZstdError:
        cause = f"the stored responses of the trial {trial.id} cannot be read"
        raise InputError(cause, RESTORE_REMEDY) from None
