"""Find secrets in the environment, and keep them and local paths out of what is stored or printed."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, parse_qsl, quote, unquote, urlsplit

from gate.core.text import truncate_text

_MASK = "[redacted]"
_NAME_QUALIFIERS = r"(?:_(?:\d+|V\d+|PROD|PRODUCTION|LIVE|STAGE|STAGING|DEV|TEST|QA|CI|OLD|NEW|BACKUP|ADMIN|ROOT))*"
# Generic, because the user's program may have API keys of providers that the gate does not support.
_CREDENTIAL_NAME = re.compile(
    r"(?:(?:API|ACCESS|SECRET|PRIVATE|MASTER|ADMIN|AUTH|SIGNING|ENCRYPTION|LICENSE|SUBSCRIPTION)[_-]?KEY"
    r"|(?<!(?:BOS|EOS|PAD|UNK|SEP)_)(?<!STOP_)TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE"
    rf"|(?<!FIRST)(?<!SECOND)(?<!MUST)_PASS|_PWD){_NAME_QUALIFIERS}$",
    re.IGNORECASE,
)
# Any other key or token may be a setting, such as PARTITION_KEY or EOS_TOKEN, so its value decides.
_AMBIGUOUS_NAME = re.compile(rf"(?:^|[_-])(?:KEY|TOKEN|PAT){_NAME_QUALIFIERS}$", re.IGNORECASE)
# These words also occur in settings, such as TOKEN_ENCODING, so only a random value is a secret. KEY_ID never is.
_CREDENTIAL_WORD = re.compile(
    r"(?:^|[_-])(?:(?:API)?KEYS?|TOKENS?|SECRETS?|PASS(?:WORD|WD|PHRASE)?|PAT|AUTH|BEARER|CREDENTIALS?)(?![^_-])"
    r"(?!.*[_-](?:FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|DOMAIN|NAME|ID|ARN|VERSION|PREFIX|FINGERPRINT)$)",
    re.IGNORECASE,
)
_FILE_PATH = re.compile(r"(?:~|\.{0,2})/(?:[a-z.]+|Users)(?:/[\w.@-]+)+/?")
_LONG_SEGMENT = re.compile(r"[A-Za-z0-9+/]{12,}")
_API_KEY_PREFIXES = ("sk-", "sk_")
_CREDENTIAL_PARAMETER = re.compile(r"key|token|secret|pass|auth|sig|code", re.IGNORECASE)
_WORD = re.compile(r"(?:[A-Z]{1,15}|[a-z]{0,15}(?:[A-Z][a-z]{2,14}|I[dD]){0,4})\d{0,4}")
# Local servers and test databases accept values such as "ollama" or "not-needed", which also occur in answers.
_PLACEHOLDER_SECRET = re.compile(
    r".{0,7}|[a-z]{0,15}|\d{0,15}"
    r"|(?:(?:sk|api|key|token|no|not|none|needed|required|used|unused|empty|any|dummy|fake|mock|test|example"
    r"|placeholder|your|here|change|me|local|lm|studio|ollama|llama|cpp|vllm|x+)(?:[-_. ]|$))+",
    re.IGNORECASE,
)
_MIN_ERROR_SECRET_LENGTH = 4
_DIRECTORY_PREFIX = re.compile(r"""(?:(?<![^\s"'`(\[=])|(?<=file://))(?:[A-Za-z]:)?(?:[/\\][^\s"'`/\\]+)+[/\\]""")


def extract_passwords(url: str) -> list[str]:
    """Return the passwords in `url`, both percent-encoded and decoded. Raise ValueError if `url` is malformed."""
    parts = urlsplit(url)
    return [parts.password or "", unquote(parts.password or ""), *parse_qs(parts.query).get("password", [])]


class SecretMask:
    def __init__(self, secrets: Iterable[str], replacement: str) -> None:
        # Longest first, so that a secret that contains another is masked completely.
        self.secrets, self._replacement = sorted(set(secrets), key=len, reverse=True), replacement

    def __call__(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, self._replacement)
        return text


def _is_identifier(value: str) -> bool:
    """Return whether `value` is only words and short numbers, as `order_id` and `reports/2027/q1.csv` are."""
    return not value.startswith(_API_KEY_PREFIXES) and all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


def _is_random(value: str) -> bool:
    """Return whether `value` looks generated, as a hexadecimal or base64 string and a UUID do."""
    return value.startswith(_API_KEY_PREFIXES) or not all(map(_is_identifier, _LONG_SEGMENT.findall(value)))


def _is_secret(name: str, value: str) -> bool:
    if _FILE_PATH.fullmatch(value):
        return False
    return bool(
        _CREDENTIAL_NAME.search(name)
        or (_AMBIGUOUS_NAME.search(name) and not _is_identifier(value))
        or (_CREDENTIAL_WORD.search(name) and _is_random(value))
    )


def _extract_url_credentials(url: str) -> list[str]:
    """Return the passwords in the base URL `url`, and the values in its query that may be credentials."""
    parameters = [(name, value) for name, value in parse_qsl(urlsplit(url).query) if name != "api-version"]
    values = [value for name, value in parameters if _CREDENTIAL_PARAMETER.search(name) or not _is_identifier(value)]
    return [*extract_passwords(url), *values]


def _iter_secrets(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in the environment variable `name`."""
    if _is_secret(name, value):
        yield value
    with suppress(ValueError):
        if name.endswith("BASE_URL"):
            yield from _extract_url_credentials(value)
        elif "://" in value:
            yield from extract_passwords(value)


def _list_encodings(secret: str) -> set[str]:
    """Return `secret` as it appears in plain text, in a URL and in a JSON string."""
    encodings = {secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1]}
    return encodings | {encoding.replace("/", "\\/") for encoding in encodings}


def build_credential_mask(api_key: str, base_url: str) -> SecretMask:
    """Return the mask for a model's answers: only the credentials that its endpoint receives."""
    secrets = [
        text for text in (api_key, *_extract_url_credentials(base_url)) if not _PLACEHOLDER_SECRET.fullmatch(text)
    ]
    return SecretMask((encoding for secret in secrets for encoding in _list_encodings(secret)), _MASK)


class Redactor:
    """Handles every secret in the environment. It rewrites messages and names, and never an answer."""

    def __init__(self, env: Mapping[str, str], root: Path | None = None) -> None:
        """Paths under `root` become relative in messages."""
        variables = {secret: name for name in sorted(env) for secret in _iter_secrets(name, env[name].strip())}
        self._variable_by_secret = {
            encoding: name
            for secret, name in variables.items()
            if not _PLACEHOLDER_SECRET.fullmatch(secret)
            for encoding in _list_encodings(secret)
        }
        self.mask_secrets = SecretMask(self._variable_by_secret, _MASK)
        error_secrets = (secret for secret in variables if len(secret) >= _MIN_ERROR_SECRET_LENGTH)
        self._mask_error = SecretMask((text for secret in error_secrets for text in _list_encodings(secret)), _MASK)
        # A root such as /app does not identify the machine.
        is_identifying = root is not None and len(root.parts) > 2
        self._root_pattern = re.compile(rf"(?<![\w.-]){re.escape(str(root))}(?![\w-])") if is_identifying else None

    def find_secret_variables(self, text: str) -> list[str]:
        """Return the sorted names of the environment variables whose secret occurs in `text`."""
        return sorted({name for secret, name in self._variable_by_secret.items() if secret in text})

    def redact_label(self, name: str) -> str:
        """Redact `name`, a model or provider name from a server's response."""
        is_path = "\\" in name or name[0] == "/"
        return self.redact_error(name) if is_path else truncate_text(self.mask_secrets(name), 200)

    def redact_error(self, text: str) -> str:
        """Return `text` as one redacted line. Truncation follows masking, so that no partial secret remains."""
        text = self._mask_error(text)
        text = self._root_pattern.sub(".", text) if self._root_pattern else text
        line = " ".join(text[:2000].split()).encode(errors="replace").decode()
        return truncate_text(_DIRECTORY_PREFIX.sub("…/", line), 300)
