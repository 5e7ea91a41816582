"""Identify the images and PDFs that tasks attach, and read them again when a request needs their bytes."""

import re
from hashlib import sha256
from typing import NamedTuple

from gate.core.errors import InputError
from gate.core.limits import MB
from gate.files import FileSource, resolve_relative

MAX_ATTACHMENT_BYTES = 20 * MB
PDF_MEDIA_TYPE = "application/pdf"

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n.{4}IHDR", re.DOTALL),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
    PDF_MEDIA_TYPE: re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d"),
}
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\s+oid sha256:([0-9a-f]{64})\s+size (\d{1,20})\s*"
)


class Attachment(NamedTuple):
    path: str  # relative to the project
    sha256: str
    media_type: str | None  # None if the file is a Git LFS pointer, which states the SHA-256 of the content


class AttachmentIndex:
    """Reads each file once, and keeps none of its content."""

    def __init__(self, files: FileSource) -> None:
        self._files = files
        self._attachments: dict[str, Attachment] = {}

    def identify_file(self, declaring_file: str, relative_path: str) -> Attachment:
        """Return the attachment at `relative_path` from `declaring_file`. Raise InputError if it cannot be sent."""
        if re.match(r"https?://|data:", relative_path):
            fix = "Save it as a file, or write `input` as content parts with an `image_url`."
            raise InputError("it is a URL, not a path", fix)
        if re.match(r"([A-Za-z]:)?[/\\]", relative_path):
            raise InputError("the path is absolute", f"Write it relative to {declaring_file}.")
        if (path := resolve_relative(declaring_file, relative_path)) not in self._attachments:
            if not self._files.is_file(path):
                fix = f"The path is relative to {declaring_file}. A sparse checkout must include it."
                raise InputError(f"there is no file {path}", fix)
            self._attachments[path] = _identify_content(path, self._files.read_bytes(path))
        return self._attachments[path]


def _identify_content(path: str, content: bytes) -> Attachment:
    pointer = _LFS_POINTER.fullmatch(content)
    if not (size := int(pointer[2]) if pointer else len(content)):
        raise InputError("the file is empty", "Replace it, or remove it from the task.")
    if size > MAX_ATTACHMENT_BYTES:
        cause = f"the file has {size:,} bytes, over the limit of {MAX_ATTACHMENT_BYTES // MB} MB"
        raise InputError(cause, "Compress it, or split it.")
    if pointer:
        return Attachment(path, pointer[1].decode(), None)
    for media_type, signature in _SIGNATURES.items():
        if signature.match(content):
            return Attachment(path, sha256(content).hexdigest(), media_type)
    raise InputError("its content is not PNG, JPEG, GIF, WebP or PDF", "Convert it. Text belongs in `vars`.")


def require_content(attachment: Attachment) -> None:
    """Raise InputError if the file of `attachment` is a Git LFS pointer."""
    if attachment.media_type is None:
        fix = "Run `git lfs pull`. In a workflow, give actions/checkout `lfs: true`."
        raise InputError("the attachment is a Git LFS pointer, so it cannot be sent", fix, attachment.path)


def read_attachment(files: FileSource, attachment: Attachment) -> bytes:
    """Return the bytes that `attachment.sha256` identifies. Raise InputError if the file no longer has them."""
    require_content(attachment)
    content = files.read_bytes(attachment.path) if files.is_file(attachment.path) else b""
    if sha256(content).hexdigest() != attachment.sha256:
        raise InputError("the attachment changed during the run", "Run the command again.", attachment.path)
    return content
