"""Put the bytes of attachments into a request, and estimate the tokens of its images and files."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gate.config.project import GradedTask, LoadedSpec
from gate.config.turns import get_media_url, is_media_part
from gate.files.attachments import PDF_MEDIA_TYPE, Attachment, read_attachment
from gate.files.worktree import WorkTree

_IMAGE_TOKENS = 1600  # providers scale a larger image down to about this size
_PAGE_TOKENS = 3000  # the text of a page, and its image
_PAGE_BYTES = 30_000  # for a PDF whose page objects are compressed
_PAGE_OBJECT = re.compile(rb"/Type\s*/Page\b")


def map_media_parts(messages: Sequence[Mapping[str, Any]], convert: Callable[[Any], Any]) -> list[dict[str, Any]]:
    """Return `messages` with `convert` applied to each image, file and reference to an attachment."""
    return [
        {**message, "content": [convert(part) if is_media_part(part) else part for part in content]}
        if isinstance(content := message.get("content"), list)
        else dict(message)
        for message in messages
    ]


def build_media_part(media_type: str | None, content: bytes) -> dict[str, Any]:
    url = f"data:{media_type};base64,{b64encode(content).decode()}"
    if media_type == PDF_MEDIA_TYPE:
        # The file's name is not part of the case's hash, so the model must not see it.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _estimate_pdf_tokens(content: bytes) -> int:
    return _PAGE_TOKENS * (len(_PAGE_OBJECT.findall(content)) or len(content) // _PAGE_BYTES + 1)


class AttachmentReader:
    """Reads the attachments of `spec` for each request, so that only those of the calls in flight are in memory."""

    def __init__(self, tree: WorkTree, spec: LoadedSpec | None) -> None:
        self._tree = tree
        self._attachments: Mapping[str, Attachment] = spec.attachments if spec else {}
        self._token_counts: dict[str, int] = {}  # by SHA-256

    def _find_attachment(self, part: Any) -> Attachment | None:
        return self._attachments.get(str(part.get("sha256")))

    def embed_attachment(self, part: Any) -> Any:
        """Return the image or the file that the media `part` references, or `part` if it has its own content."""
        attachment = self._find_attachment(part)
        return build_media_part(attachment.media_type, read_attachment(self._tree, attachment)) if attachment else part

    def list_verified_paths(self, task: GradedTask) -> list[str]:
        """Return the absolute paths of the attachments of `task`. Raise InputError if one has changed."""
        for attachment in task.attachments:
            read_attachment(self._tree, attachment)
        return [str(self._tree.directory / attachment.path) for attachment in task.attachments]

    def estimate_tokens(self, part: Any) -> int:
        """Return the approximate input tokens of the media `part`."""
        attachment = self._find_attachment(part)
        if attachment and attachment.media_type == PDF_MEDIA_TYPE:
            if attachment.sha256 not in self._token_counts:
                self._token_counts[attachment.sha256] = _estimate_pdf_tokens(read_attachment(self._tree, attachment))
            return self._token_counts[attachment.sha256]
        if part["type"] == "file":
            with suppress(ValueError):
                return _estimate_pdf_tokens(b64decode((get_media_url(part) or "").partition(",")[2]))
        return _IMAGE_TOKENS
