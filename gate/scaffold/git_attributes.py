"""Mark the trials files as generated, so that GitHub collapses them in a pull request's diff."""

import json
import os
import re
from typing import NamedTuple

from gate.files.worktree import WorkTree, translate_write_errors
from gate.stores import is_database

_ATTRIBUTE = "linguist-generated"


class AttributeEdit(NamedTuple):
    path: str  # relative to the project
    content: bytes  # to append


def _format_pattern(directory: str) -> str:
    """Return the pattern for the trials files under `directory`, which is relative to the repository's root."""
    pattern = "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", "" if directory == "." else f"{directory}/") + "*/*.jsonl"
    return json.dumps(pattern, ensure_ascii=False) if re.search(r'[\s"]', pattern) else pattern


def plan_attribute_edit(tree: WorkTree, trials_location: str) -> AttributeEdit | None:
    """Return None if the store is not a directory in the repository, or a line already sets or unsets the attribute."""
    if is_database(trials_location) or not (directory := tree.resolve_path(trials_location)).is_relative_to(tree.root):
        return None
    absolute_path, pattern = tree.root / ".gitattributes", _format_pattern(directory.relative_to(tree.root).as_posix())
    if absolute_path.is_symlink():  # git does not follow it
        return None
    path = tree.to_relative_path(absolute_path)
    content = tree.read_bytes(path) if absolute_path.exists() else b""
    prefix = re.escape(os.fsencode(pattern.strip('"/').removesuffix("*/*.jsonl")))
    if re.search(rb'^[ \t]*"?/?%b.*%b' % (prefix, _ATTRIBUTE.encode()), content, re.MULTILINE):
        return None
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    separator = newline if content and not content.endswith(b"\n") else b""
    return AttributeEdit(path, separator + os.fsencode(f"{pattern} {_ATTRIBUTE}") + newline)


def apply_attribute_edit(edit: AttributeEdit, tree: WorkTree) -> None:
    with translate_write_errors(edit.path), tree.resolve_path(edit.path).open("ab") as stream:
        stream.write(edit.content)
