"""Generate the files of a new project: plan them, verify that the spec loads, then write those that do not exist."""

import io
import json
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from ruamel.yaml import YAML

from gate.config.columns import ChoiceFormat
from gate.config.policy import PROSE_FIELDS, Defaults, validate_mode_name
from gate.config.project_loader import POLICY_NAMES, SPEC_SUFFIXES, find_policy
from gate.config.spec_loader import SpecLoader
from gate.core.errors import InputError
from gate.core.statistics import count_cases_needed, count_required_passes
from gate.core.templates import list_placeholders
from gate.core.text import format_count
from gate.files.worktree import WorkTree, translate_write_errors
from gate.formats.documents import YAML_SUFFIXES
from gate.formats.prompt_file import read_prompt
from gate.formats.tables import normalize_header
from gate.scaffold.column_inference import infer_column_mapping
from gate.scaffold.column_mapping import ColumnOptions
from gate.scaffold.column_names import get_short_name
from gate.scaffold.git_attributes import AttributeEdit, apply_attribute_edit, plan_attribute_edit
from gate.scaffold.json_schema import build_json_schema
from gate.scaffold.spec_inference import SpecDraft, build_sample_settings, infer_spec
from gate.scaffold.workflow import count_max_calls, render_workflow
from gate.workspace import Workspace

PLACEHOLDER_MODEL = "your-provider/your-model"
_SAMPLE_MODE = "ticket-routing"
_SCHEMA_DIRECTORY = "eval/schemas"
_TODO_TEXTS = ("what task does the model perform?", "which inputs is it approved for?", "which inputs are excluded?")


@dataclass(frozen=True)
class InitOptions:
    """The flags of `gate init`. Paths are relative to the project directory."""

    mode: str | None = None
    model: str | None = None
    cases: str | None = None
    prompt: str | None = None
    inputs: Sequence[str] = ()
    labels: Sequence[str] = ()  # COLUMN or COLUMN=KEY
    id_column: str | None = None
    output_format: str | None = None
    sheet: str | None = None
    classes: str | None = None
    choice_format: ChoiceFormat | None = None


@dataclass
class ProjectPlan:
    policy_path: str
    existing_paths: list[str]
    workflow_job_id: str = ""
    call_counts: list[int] = field(default_factory=list)  # the maximum of each mode
    files: dict[str, str] = field(default_factory=dict)  # the text to write, by path
    notes: list[str] = field(default_factory=list)
    mode_entry: dict[str, Any] | None = None  # for the user to add, if an existing policy lacks the mode
    spec_path: str | None = None  # None if no spec is generated
    attribute_edit: AttributeEdit | None = None


class _OverlayTree(WorkTree):
    """A work tree in which `planned_files` are readable before they are written."""

    def __init__(self, tree: WorkTree, planned_files: dict[str, str]) -> None:
        super().__init__(tree.directory)
        self._planned_files = planned_files

    def read_bytes(self, path: str) -> bytes:
        return self._planned_files[path].encode() if path in self._planned_files else super().read_bytes(path)


def plan_project(workspace: Workspace, options: InitOptions) -> ProjectPlan:
    tree, layout = workspace.tree, workspace.layout
    existing_policy = find_policy(tree, layout)
    policy_path = existing_policy or layout.policy or POLICY_NAMES[0]
    plan = ProjectPlan(policy_path, existing_paths=[existing_policy] if existing_policy else [])
    # With an existing policy, an unrequested sample mode would only block the check.
    if not existing_policy or options.mode or options.cases:
        _plan_mode(plan, workspace, options, has_policy=existing_policy is not None)
    for name in ("policy", "spec"):
        plan.files[f"{_SCHEMA_DIRECTORY}/{name}.schema.json"] = json.dumps(build_json_schema(name), indent=2) + "\n"
    if existing_policy:
        plan.call_counts += _count_existing_calls(workspace)
    plan.workflow_job_id, workflow = render_workflow(workspace, plan.call_counts)
    plan.files[tree.to_relative_path(tree.root / ".github" / "workflows" / f"{plan.workflow_job_id}.yml")] = workflow
    plan.existing_paths += [path for path in plan.files if os.path.lexists(tree.resolve_path(path))]
    plan.files = {path: text for path, text in plan.files.items() if path not in plan.existing_paths}
    plan.attribute_edit = plan_attribute_edit(tree, layout.trials)
    return plan


def write_project(plan: ProjectPlan, tree: WorkTree) -> None:
    for path, text in plan.files.items():
        absolute_path = tree.resolve_path(path)
        with translate_write_errors(path, "Make the path writable and rerun `gate init`, which skips existing files."):
            absolute_path.parent.mkdir(parents=True, exist_ok=True)
            with absolute_path.open("xb") as stream:
                stream.write(text.encode())
    if plan.attribute_edit:
        apply_attribute_edit(plan.attribute_edit, tree)


def _count_existing_calls(workspace: Workspace) -> list[int]:
    """Return the maximum call count of each mode of the existing policy that has a spec."""
    modes = workspace.project.modes.values()
    return [count_max_calls(mode.spec, 1 + len(mode.settings.alternates)) for mode in modes if mode.spec]


def _plan_mode(plan: ProjectPlan, workspace: Workspace, options: InitOptions, *, has_policy: bool) -> None:
    name, specs = _resolve_mode_name(options), workspace.layout.specs
    todos = {key: f"TODO: {text}" for key, text in zip(PROSE_FIELDS, _TODO_TEXTS, strict=True)}
    entry = {name: {"model": options.model or PLACEHOLDER_MODEL, **todos, "verified_date": workspace.day.isoformat()}}
    if not has_policy:
        plan.files[plan.policy_path] = _render_document(plan.policy_path, "policy", {"modes": entry})
    elif name not in workspace.project.modes:
        plan.mode_entry = entry
    spec_path = specs if specs.lower().endswith(SPEC_SUFFIXES) else f"{specs}/{name}.json"
    if existing_spec := _find_existing_spec(workspace, name, spec_path, has_policy=has_policy):
        plan.existing_paths.append(existing_spec)
        return
    draft = _draft_spec(workspace.tree, options, spec_path)
    plan.files[spec_path] = _render_document(spec_path, "spec", {"mode": name, **draft.settings})
    spec = SpecLoader(_OverlayTree(workspace.tree, plan.files), spec_path, workspace.day).load()
    plan.spec_path, plan.notes = spec_path, [_describe_sample_size(len(spec.cases)), *draft.notes]
    mode = workspace.project.modes.get(name) if has_policy else None
    plan.call_counts.append(count_max_calls(spec, 1 + len(mode.settings.alternates) if mode else 1))
    if duplicate_count := len(spec.tasks_by_id) - len(spec.cases):
        plan.notes.append(f"Check: rows with the same input are one case, so {duplicate_count:,} add no evidence.")


def _resolve_mode_name(options: InitOptions) -> str:
    default = "-".join(re.findall("[a-z0-9]+", Path(options.cases).stem.lower())) if options.cases else _SAMPLE_MODE
    try:
        return validate_mode_name(default if options.mode is None else options.mode)
    except ValueError as error:
        raise InputError(str(error), "Set the name with --mode.") from None


def _find_existing_spec(workspace: Workspace, mode_name: str, default_path: str, *, has_policy: bool) -> str | None:
    """Return the path of an existing spec of `mode_name`. A project with two specs for one mode fails to load."""
    paths = [posixpath.splitext(default_path)[0] + suffix for suffix in SPEC_SUFFIXES]
    if has_policy:
        specs = [*(mode.spec for mode in workspace.project.modes.values()), *workspace.project.orphan_specs]
        paths = [spec.source.file for spec in specs if spec and spec.settings.mode == mode_name] + paths
    return next(filter(workspace.tree.is_file, paths), None)


def _draft_spec(tree: WorkTree, options: InitOptions, spec_path: str) -> SpecDraft:
    prompt, settings = None, {}
    if options.prompt:
        prompt_path, separator, constant_name = options.prompt.partition("#")
        reference = _normalize_path(tree, prompt_path) + separator + constant_name
        prompt, settings = read_prompt(tree, reference), {"prompt_file": _make_relative(reference, spec_path)}
    if not options.cases:
        sample = {key: value for key, value in build_sample_settings().items() if not prompt or key != "system"}
        return SpecDraft(settings | sample, [])
    cases_path = _normalize_path(tree, options.cases)
    labels = [label.partition("=") for label in options.labels]
    label_columns, variables = [column for column, _, _ in labels], list_placeholders(prompt or "")
    column_options = ColumnOptions(
        options.inputs, label_columns, options.id_column, options.sheet, options.classes, options.choice_format
    )
    mapping = infer_column_mapping(tree, cases_path, column_options, variables)
    json_keys = {normalize_header(get_short_name(column)): key.strip() for column, _, key in labels}
    draft = infer_spec(mapping, prompt, options.model or PLACEHOLDER_MODEL, options.output_format, json_keys)
    directory, file_name = posixpath.split(cases_path)
    if tree.repository and file_name not in tree.list_recursive(directory, include_ignored=False):
        draft.notes.append(f"Check: git ignores {cases_path}, but `gate check` requires it in the commit.")
    return SpecDraft(settings | draft.settings | {"tasks": _make_relative(cases_path, spec_path)}, draft.notes)


def _describe_sample_size(case_count: int) -> str:
    floor, cases = Defaults().minimum_quality, format_count(case_count, "distinct case")
    if (pass_count := count_required_passes(case_count, floor)) is not None:
        return f"{cases}: a model must pass about {pass_count:,} to reach the default floor of {floor:.0%}"
    missing_count = count_cases_needed(case_count, case_count, floor)
    return f"{cases}: too few to reach the default floor of {floor:.0%}. Add at least {missing_count}, and aim for 100."


def _normalize_path(tree: WorkTree, path: str) -> str:
    return tree.to_relative_path(tree.resolve_path(path.replace("\\", "/")))


def _make_relative(path: str, referring_file: str) -> str:
    # A dummy root keeps the result independent of the working directory when a path starts with `..`.
    root = "/_" * (referring_file.count("..") + path.count("..") + 1)
    return posixpath.relpath(f"{root}/{path}", posixpath.dirname(f"{root}/{referring_file}"))


def _render_document(path: str, schema_name: str, data: dict[str, Any]) -> str:
    schema_path = _make_relative(f"{_SCHEMA_DIRECTORY}/{schema_name}.schema.json", path)
    if not path.lower().endswith(YAML_SUFFIXES):
        return json.dumps({"$schema": schema_path, **data}, indent=2, ensure_ascii=False) + "\n"
    stream = io.StringIO()
    YAML().dump(data, stream)
    return f"# yaml-language-server: $schema={schema_path}\n{stream.getvalue()}"
