"""Write a generated eval to its file, and detect when that file is out of date."""

import posixpath

from gate.config.project import LoadedMode
from gate.core.errors import InputError
from gate.files import normalize_newlines
from gate.files.worktree import WorkTree
from gate.formats.documents import decode_text
from gate.integrations.ori.emit import GENERATED_MARKER, EvalKind, ModelQuery, format_emit_command, generate_eval
from gate.workspace import Workspace


class EvalFile:
    def __init__(self, workspace: Workspace, output_directory: str, mode: LoadedMode, kind: EvalKind) -> None:
        # The user selects `output_directory`, so it may be outside the repository.
        self._tree = WorkTree(workspace.tree.directory, [workspace.tree.directory / output_directory])
        self._output_directory, self._mode, self._kind, self._day = output_directory, mode, kind, workspace.day
        relative_path = f"evals/{mode.name}/{mode.name}.{kind}.eval.ts"
        self.path = posixpath.normpath(posixpath.join(output_directory, relative_path))

    def write_source(self, source: str) -> None:
        if (existing := self._read_source()) and not existing.startswith(GENERATED_MARKER):
            raise InputError("`gate ori emit` did not generate this file", "Move it, or change --out.", self.path)
        self._tree.write_bytes(self.path, source.encode())

    def find_mismatch(self, query: ModelQuery) -> str | None:
        """Return a message if the file is missing or outdated. Unset fields of `query` default to the file's values."""
        existing = self._read_source()
        query = query.apply_defaults_from(existing or "") if self._kind == "bakeoff" else query
        expected = generate_eval(self._mode, self._kind, query, self._day)
        if existing == expected.source:
            return None
        state = "is missing" if existing is None else "no longer matches the policy and the spec"
        command = format_emit_command(self._mode, self._kind, query, self._output_directory, is_empty=expected.is_empty)
        return f"{self.path} {state}. Run `{command}` and commit the result."

    def _read_source(self) -> str | None:
        if not self._tree.is_file(self.path):
            return None
        return decode_text(normalize_newlines(self._tree.read_bytes(self.path)), self.path)
