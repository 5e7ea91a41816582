"""An open project with its trials: the starting point of a check, a run, an import and the router."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import date
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Protocol, Self

from gate.config.project import LoadedMode, Project
from gate.config.project_loader import DEFAULT_SPECS, DEFAULT_TRIALS, ProjectLayout, find_policy, load_project
from gate.core.errors import InputError, suggest_name
from gate.core.trial import Evidence, Trial, get_today
from gate.files import FileSource
from gate.files.worktree import WorkTree
from gate.scoring.assessment import Assessment
from gate.scoring.grading import GradeCache, TrialGrader
from gate.scoring.series import DateWindow
from gate.stores import TrialStore, is_database, is_url
from gate.stores.directory import DirectoryStore
lazy from gate.stores.sql import SqlStore, open_database, parse_tenant
lazy from gate.stores.sqlite import Sqlite

_CONNECTION_STRING = re.compile(r"^postgres(ql)?:|(^|\s)(host|user|password|dbname) ?=")


class TrialReader(Protocol):
    def read(self, mode: str, since: str = "") -> Evidence: ...


def open_store(tree: WorkTree, location: str) -> TrialStore:
    if not is_url(location) and _CONNECTION_STRING.search(location):
        raise InputError(
            "the trials location looks like a connection string", "Write it as postgresql://USER@HOST/NAME."
        )
    if not is_database(location):
        return DirectoryStore(tree, location)
    return SqlStore(open_database(location, tree.resolve_path), parse_tenant(os.environ.get("GATE_TENANT")))


class Workspace:
    """A context manager. `policy`, `specs` and `trials` are relative to `directory`."""

    def __init__(
        self,
        directory: str | Path = ".",
        *,
        policy: str | None = None,
        specs: str | None = None,
        trials: str | None = None,
        as_of: date | None = None,
    ) -> None:
        project_directory = Path(directory).resolve()
        if not project_directory.is_dir():
            raise InputError(
                "there is no such directory", "Name the directory that contains the policy.", str(directory)
            )
        arguments = {"policy": policy, "specs": specs, "trials": None if trials and is_url(trials) else trials}
        paths = {key: Path(os.path.normpath(project_directory / path)) for key, path in arguments.items() if path}
        root = WorkTree(project_directory).root
        # An argument may name a path outside the repository. A file or a link inside the repository may not.
        self.tree = WorkTree(project_directory, [path for path in paths.values() if not path.is_relative_to(root)])
        relative_paths = {key: self.tree.to_relative_path(path) for key, path in paths.items()}
        self.layout = ProjectLayout(**{"specs": DEFAULT_SPECS, "trials": trials or DEFAULT_TRIALS, **relative_paths})
        self.as_of = as_of
        self._grade_caches: dict[str, GradeCache] = {}  # by mode, so that each trial is graded once
        self._assessments: dict[str, tuple[tuple[object, ...], Assessment]] = {}  # the latest of each mode
        self.base_projects: dict[str, Project | None] = {}  # by commit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    @property
    def day(self) -> date:
        """Not cached, because a run can cross midnight."""
        return self.as_of or get_today()

    @property
    def has_policy(self) -> bool:
        return find_policy(self.tree, self.layout) is not None

    @cached_property
    def project(self) -> Project:
        return load_project(self.tree, self.layout, self.day)

    @property
    def optional_project(self) -> Project | None:
        """None if there is no policy, unless `policy` named one."""
        return self.project if self.has_policy or self.layout.policy else None

    @cached_property
    def store(self) -> TrialStore:
        return open_store(self.tree, self.layout.trials)

    def enable_offloading(self) -> None:
        """Bound the memory that a large trials directory needs. Its files must not be deleted while this is open."""
        if isinstance(store := self.store, DirectoryStore):
            store.enable_offloading(self._create_grader)

    def read_ahead(self, mode_names: Sequence[str]) -> None:
        """Start reading the trials of `mode_names`, or of any mode if it is empty, while the project loads."""
        if "project" not in self.__dict__ and not is_database(self.layout.trials):
            with suppress(InputError):  # the read reports it
                if isinstance(store := self.store, DirectoryStore):
                    store.read_ahead(mode_names)

    def _get_grade_cache(self, mode: LoadedMode) -> GradeCache | None:
        return self._grade_caches.setdefault(mode.name, GradeCache(mode.spec)) if mode.spec else None

    def _create_grader(self, mode_name: str) -> Callable[[Sequence[Trial]], None]:
        """Return a function that grades trials while their text is in memory, so that it need not be read again."""
        mode = self.project.modes.get(mode_name)
        if not (mode and mode.spec and (grade_cache := self._get_grade_cache(mode))):
            return lambda trials: None
        grader, cases = TrialGrader(mode.spec, {}, grade_cache), mode.spec.cases
        get_prices = cache(mode.settings.get_candidate)
        base_modes = [base.modes[mode_name] for base in self.base_projects.values() if base and mode_name in base.modes]
        setups = {*revision.accepted_setups for revision in (mode, *base_modes)}
        has_guard = mode.spec.has_guard  # it grades the trials of every setup

        def grade_trials(trials: Sequence[Trial]) -> None:
            current = trials if has_guard else [trial for trial in trials if trial.setup in setups]
            for model, own_trials in groupby(current, attrgetter("model")):
                groups = {key: list(group) for key, group in groupby(own_trials, attrgetter("input"))}
                own_cases = [case for key in groups if (case := cases.get(key)) and not grader.reads_scores(case)]
                grader.grade_cases(own_cases, groups, get_prices(model))

        return grade_trials

    def select_modes(self, names: Sequence[str] = ()) -> list[LoadedMode]:
        """Return the modes in `names`, or all modes if it is empty."""
        modes = self.project.modes
        for name in names:
            if name not in modes:
                state = "is retired" if name in self.project.policy.retired else "is not in the policy"
                raise InputError(
                    f"the mode '{name}' {state}", suggest_name(name, modes, "modes"), self.project.source.file
                )
        return [modes[name] for name in dict.fromkeys(names or modes)]

    def assess(
        self,
        mode: LoadedMode,
        *,
        imported: Sequence[Trial] = (),
        base_mode: LoadedMode | None = None,
        reader: TrialReader | None = None,
    ) -> Assessment:
        """Read expired trials only if they could explain an ineligibility or score a label."""
        day, reader = self.day, reader or self.store
        age = max(mode.settings.retention_days, base_mode.settings.max_age_days if base_mode else 0)
        # An expired copy of an undated import must be read, or importing the file again would renew it.
        evidence = reader.read(mode.name, "" if imported else DateWindow.from_max_age(day, age).oldest)
        grades = self._get_grade_cache(mode)
        # Lists compare their items by identity first, so an unchanged store compares quickly.
        key = id(mode), id(base_mode), day, get_today(), evidence.with_trials(imported)
        if (latest := self._assessments.get(mode.name)) and latest[0] == key:
            return latest[1]
        assessment = Assessment.from_evidence(mode, key[-1], day, base_mode, grades, get_today())
        labelled_answers = assessment.spec_source.labelled_answers if assessment.spec_source else ()
        if evidence.has_older_trials and (
            any(answer.graded.result.verdict == "undecided" for answer in labelled_answers)
            or not all(series.is_eligible for series in assessment.approved_series)
        ):
            assessment = Assessment.from_evidence(mode, reader.read(mode.name), day, base_mode, grades, get_today())
        self._assessments[mode.name] = key, assessment
        return assessment

    def discard_assessment(self, mode: LoadedMode) -> None:
        """Call this after a run has added judge scores to the latest assessment of `mode`."""
        self._assessments.pop(mode.name, None)

    @contextmanager
    def open_trials_in_commit(self, commit: FileSource) -> Iterator[TrialReader]:
        """A store outside the repository has no history, so it is returned as it is."""
        store, location = self.store, self.layout.trials
        if is_url(location) or not self.tree.resolve_path(location).is_relative_to(self.tree.root):
            yield store
        elif isinstance(store, DirectoryStore):
            yield store.with_commit(commit)
        else:
            assert isinstance(store, SqlStore)
            content = commit.read_bytes(location) if commit.is_file(location) else b""
            with closing(SqlStore(Sqlite(content, f"{location} (as committed)"), store.tenant)) as committed:
                yield committed
