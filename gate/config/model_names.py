"""Compare the model that a recording is attributed to with the models that its transcript names."""

import re
from collections.abc import Sequence

from gate.core.errors import InvalidValueError
from gate.core.text import format_list

_VARIANT_SUFFIX = re.compile(r":[a-z]+$|(-v\d+)?:\d+$|\.gguf$")  # ":free", or Bedrock's "-v1:0"
_VENDOR_PREFIX = re.compile(r"^.*/|^([a-z_-]+[.:])+(?=[a-z])")
_SNAPSHOT = re.compile(r"[-@_.:](\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{3,}|i?q\d\w*|[bf]f?p?(8|16))(?![a-z\d])")
_NEUTRAL_WORDS = frozenset({"latest", "preview", "exp", "instruct", "it", "chat", "meta", "v", "0"})


def _split_name(model: str) -> tuple[set[str], list[str]]:
    """Return the words and the numbers of `model`, without its vendor and its snapshot."""
    name = _SNAPSHOT.sub("", _VENDOR_PREFIX.sub("", _VARIANT_SUFFIX.sub("", model.strip().lower())))
    tokens = [token for token in re.findall(r"\d+[a-z]?(?![a-z])|\d+|[a-z]+", name) if token not in _NEUTRAL_WORDS]
    return {token for token in tokens if token.isalpha()}, [token for token in tokens if not token.isalpha()]


def _may_be_same_model(model: str, other_model: str) -> bool:
    """A name with no number, such as `gemini-flash-latest`, is an alias of any version."""
    (words, numbers), (other_words, other_numbers) = _split_name(model), _split_name(other_model)
    return words == other_words and (numbers == other_numbers or not numbers or not other_numbers)


def validate_transcript_models(model: str, transcript_models: Sequence[str]) -> None:
    """Raise InvalidValueError if there are `transcript_models` and none is `model`. An agent may use several."""
    if transcript_models and not any(_may_be_same_model(model, name) for name in transcript_models):
        cause = f"the recording is attributed to {model}, but its transcript names {format_list([*transcript_models])}"
        fix = "Set its `model` to the model that answered. For an alias, remove the name from the transcript."
        raise InvalidValueError(cause, fix)
