"""Write to the runner: log lines, annotations, outputs and the job summary."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from gate.core.errors import InputError
from gate.core.redaction import SecretMask
from gate.core.text import escape_control_characters, truncate_text

type Severity = Literal["error", "warning", "notice"]

MAX_SUMMARY_LENGTH = 250_000  # the runner discards a summary over 1 MiB, and a character takes up to four bytes
_MAX_ANNOTATIONS_PER_SEVERITY = 10
_MAX_ANNOTATION_LENGTH = 4096
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


class Runner:
    def __init__(self, env: Mapping[str, str], mask: SecretMask) -> None:
        self._env, self._mask = env, mask
        self._annotation_counts: Counter[Severity] = Counter()

    def register_secrets(self) -> None:
        # Outside a runner, the command would only print the secrets.
        if self._env.get("GITHUB_ACTIONS") == "true":
            for secret in self._mask.secrets:
                print(f"::add-mask::{secret.translate(_MESSAGE_ESCAPES)}", flush=True)

    def log_message(self, text: str) -> None:
        print(self._sanitize_text(text), flush=True)

    def log_warning(self, message: str, title: str) -> None:
        """Add a warning annotation, or log `message` if the annotation limit is reached."""
        if self._annotation_counts["warning"] >= _MAX_ANNOTATIONS_PER_SEVERITY:
            self.log_message(f"warning: {message}")
        self.add_annotation("warning", message, title, None, None)

    def add_annotation(self, severity: Severity, message: str, title: str, file: str | None, line: int | None) -> None:
        self._annotation_counts[severity] += 1
        if self._annotation_counts[severity] > _MAX_ANNOTATIONS_PER_SEVERITY:
            return
        properties = ",".join(
            f"{key}={self._sanitize_text(str(value)).translate(_PROPERTY_ESCAPES)}"
            for key, value in (("file", file), ("line", file and line), ("title", title))
            if value
        )
        text = truncate_text(self._sanitize_text(message), _MAX_ANNOTATION_LENGTH).translate(_MESSAGE_ESCAPES)
        print(f"::{severity} {properties}::{text}", flush=True)

    def set_outputs(self, outputs: Mapping[str, str]) -> None:
        """Set `outputs`. Each value must be a single line: a word, a number, a generated name or JSON."""
        self._append_to_file("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))

    def write_summary(self, markdown: str) -> None:
        self._append_to_file("GITHUB_STEP_SUMMARY", f"{markdown}\n")

    def _sanitize_text(self, text: str) -> str:
        return escape_control_characters(self._mask(text))

    def _append_to_file(self, variable: str, text: str) -> None:
        if not (path := self._env.get(variable)):
            return
        try:
            with Path(path).open("a", encoding="utf-8", errors="replace") as stream:
                stream.write(text)
        except OSError as error:
            raise InputError(f"{variable} cannot be written ({error.strerror})", "Check the runner's disk.") from None
