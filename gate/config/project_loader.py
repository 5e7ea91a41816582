"""Load a project: its policy, its specs and the files that its modes watch."""

from dataclasses import dataclass
from datetime import date
from functools import cache

from gate.config.grader_code import load_grader_code
from gate.config.policy import Policy
from gate.config.project import LoadedMode, LoadedSpec, Project
from gate.config.spec_loader import SpecLoader, validate_expiry
from gate.config.validation import validate_model
from gate.config.watched_files import WatchedFiles
from gate.core.errors import InputError, InvalidValueError, Problem, ProblemList, Source, suggest_name
from gate.files import FileSource
from gate.formats.documents import YAML_SUFFIXES, read_document
lazy from gate.config.model_names import validate_transcript_models

POLICY_NAMES = ("routes.json", "routes.yaml", "routes.yml")
SPEC_SUFFIXES = (".json", *YAML_SUFFIXES)
DEFAULT_SPECS = "eval/regression"
DEFAULT_TRIALS = "eval/trials"


@dataclass(frozen=True)
class ProjectLayout:
    """The paths of a project's files, relative to its directory."""

    policy: str | None = None
    specs: str = DEFAULT_SPECS
    trials: str = DEFAULT_TRIALS  # or a database's URL


def find_policy(files: FileSource, layout: ProjectLayout) -> str | None:
    paths = [name for name in ([layout.policy] if layout.policy else POLICY_NAMES) if files.is_file(name)]
    if len(paths) > 1:
        raise InputError(f"there are two policies: {' and '.join(paths)}", "Keep one of them.", paths[0])
    return paths[0] if paths else None


def load_project(files: FileSource, layout: ProjectLayout, today: date | None) -> Project:
    """Return the project in `files`, or raise InputError with all its problems. See SpecLoader for `today`."""
    if not (file := find_policy(files, layout)):
        hint = "Run `gate init` to create one, or select yours with -C or --policy."
        raise InputError("there is no policy", hint, layout.policy or POLICY_NAMES[0])
    problems, policy = ProblemList(), None
    with problems.collect_errors():
        data, source = read_document(files, file)
        policy = validate_model(Policy, data, source)
    specs = _load_specs(files, layout.specs, today, problems)
    if policy is None:
        raise InputError.from_problems(problems)
    for index, waiver in enumerate(policy.waivers):
        if fix := validate_expiry(waiver.expires, today):
            line = source.find_line("waivers", index, "expires")
            problems.append(Problem(f"the waiver lasts until {waiver.expires}", fix, source.file, line))
    modes = {}
    ignored_paths = {file, *(spec.labels_path or file for spec in specs.values())}
    read_watched_files = cache(lambda *patterns: WatchedFiles(files, patterns, ignored_paths, layout.trials))
    for loaded_spec in specs.values():
        with problems.collect_errors():
            load_grader_code(files, loaded_spec, read_watched_files)
    for name, settings in policy.modes.items():
        with problems.collect_errors():
            spec = specs.pop(name, None)
            if spec and spec.settings.runner == "external" and not settings.watch:
                cause = f"mode '{name}' has `runner: external` but watches no files, so code changes go undetected"
                raise InputError(cause, "Add `watch` with the program's source.", file, source.find_line("modes", name))
            watched = read_watched_files(*settings.watch)
            if today:
                _validate_watch_patterns(files, watched, source, name)
            modes[name] = LoadedMode(
                name,
                settings,
                spec,
                watched.hash,
                policy_source=source,
                equivalent_watch_hashes=watched.equivalent_hashes,
            )
            if today:
                _validate_recorded_models(modes[name])
    problems.raise_if_any()
    return Project(policy, source, modes, list(specs.values()))


def _validate_recorded_models(mode: LoadedMode) -> None:
    for recording in mode.spec.recordings if mode.spec else ():
        try:
            validate_transcript_models(
                recording.trial.model or mode.get_recordings_model(), recording.transcript_models
            )
        except InvalidValueError as error:
            raise InputError(error.cause, error.fix, recording.file, recording.line) from None


def _list_spec_paths(files: FileSource, specs_path: str) -> list[str]:
    if files.is_file(specs_path):
        return [specs_path]
    names = files.list_directory(specs_path)
    return [f"{specs_path}/{name}" for name in names if name.lower().endswith(SPEC_SUFFIXES) and name[0] != "."]


def _load_specs(files: FileSource, specs_path: str, today: date | None, problems: ProblemList) -> dict[str, LoadedSpec]:
    paths = _list_spec_paths(files, specs_path)
    if today and not paths and specs_path != DEFAULT_SPECS and not files.list_directory(specs_path):
        problems.append(Problem("there are no specs here", "Check the path given for the specs.", specs_path))
    specs: dict[str, LoadedSpec] = {}
    problems_by_path: dict[str, ProblemList] = {}
    task_paths: set[str] = set()
    for path in paths:
        with problems_by_path.setdefault(path, ProblemList()).collect_errors():
            loader = SpecLoader(files, path, today)
            task_paths.update(loader.task_files)
            spec = loader.load()
            if duplicate := specs.get(spec.settings.mode):
                cause = f"mode '{spec.settings.mode}' already has the spec {duplicate.source.file}"
                fix = "Merge the two: `tasks` may list several files."
                raise InputError(cause, fix, path, spec.source.find_line("mode"))
            specs[spec.settings.mode] = spec
    # A task file may be in the directory of the spec that references it, and is not a spec itself.
    problems.extend(problem for path in paths if path not in task_paths for problem in problems_by_path[path])
    return specs


def _validate_watch_patterns(files: FileSource, watched: WatchedFiles, source: Source, mode_name: str) -> None:
    if watched.unmatched_patterns:
        index, pattern = watched.unmatched_patterns[0]
        hint = suggest_name(pattern, files.list_directory("."), "names there")
        fix = f"The pattern is relative to the project. {hint}"
        line = source.find_line("modes", mode_name, "watch", index)
        raise InputError(f"watch '{pattern}' matches no file, or only git-ignored ones", fix, source.file, line)
