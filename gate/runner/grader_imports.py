"""In a Python grader's process, find the modules that come from the repository and that its scores' key omits."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class ImportMonitor:
    """The working directory must be the copy of `project_directory`, inside `copy_root`."""

    def __init__(self, repository_root: Path, project_directory: Path, copy_root: Path) -> None:
        self._repository_root, self._project_directory = repository_root, project_directory
        self._copy_root, self._copy_directory = copy_root, Path.cwd()
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        directories = (Path(path).resolve() for path in (*libraries, str(_PACKAGE_DIRECTORY), str(copy_root)))
        self._exempt_directories = [path for path in directories if not repository_root.is_relative_to(path)]
        self._executed_files: set[str] = set()
        self._checked_files: set[str] = set()
        self._unwatched_files: set[str] = set()
        self._checked_counts = (0, 0)  # of modules and of executed files
        sys.addaudithook(self._record_execution)

    def _record_execution(self, event: str, arguments: tuple[Any, ...]) -> None:
        """`runpy` and `exec_module` run a file without adding it to `sys.modules`."""
        if event == "exec":
            self._executed_files.add(getattr(arguments[0], "co_filename", ""))

    def _is_repository_path(self, path: Path) -> bool:
        root = self._repository_root
        if not path.is_relative_to(root) or any(map(path.is_relative_to, self._exempt_directories)):
            return False
        parents = path.parents[: max(len(path.parts) - len(root.parts) - 1, 0)]
        return not any((parent / marker).exists() for parent in parents for marker in _ENVIRONMENT_MARKERS)

    def _find_copy(self, path: Path) -> Path | None:
        copy = (self._copy_directory / os.path.relpath(path, self._project_directory)).resolve()
        return copy if copy.is_relative_to(self._copy_root) and copy.exists() else None

    def list_copied_search_paths(self) -> list[str]:
        """Return the copy of each repository directory on `sys.path`. For a base, the work tree has other content."""
        paths = filter(self._is_repository_path, (Path(entry).resolve() for entry in sys.path))
        return [str(copy) for path in paths if (copy := self._find_copy(path))]

    def list_unwatched_files(self) -> list[str]:
        """Return the loaded files of the repository that have no equal copy, relative to its root."""
        if (counts := (len(sys.modules), len(self._executed_files))) == self._checked_counts:
            return sorted(self._unwatched_files)
        self._checked_counts = counts
        # Attribute access would import a lazy module.
        namespaces = (
            object.__getattribute__(m, "__dict__") for m in [*sys.modules.values()] if issubclass(type(m), ModuleType)
        )
        files = {file for namespace in namespaces if isinstance(file := namespace.get("__file__"), str)}
        for file in (files | self._executed_files) - self._checked_files:
            self._checked_files.add(file)
            if self._is_repository_path(path := Path(file).resolve()) and path.is_file():
                copy = self._find_copy(path)
                if not (copy and copy.is_file() and copy.read_bytes() == path.read_bytes()):
                    self._unwatched_files.add(path.relative_to(self._repository_root).as_posix())
        return sorted(self._unwatched_files)
