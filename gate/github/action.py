"""Run the check as a workflow step, and publish its result to the runner and the pull request."""

import json
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from gate.app.check import CheckOptions, CheckResult, run_check
from gate.app.export import build_routes_output
from gate.app.imports import ORI_HISTORY_PATH, read_imports
from gate.core.errors import InputError, Problem
from gate.core.report import Finding
from gate.files.globbing import PatternSearch
from gate.github import artifacts
from gate.github.checkout import find_base_commit, prepare_partial_clone
from gate.github.context import Event, get_unknown_input_warnings, read_event, read_inputs
from gate.github.credentials import build_provider_env, build_secret_mask, mask_report
from gate.github.workflow_commands import MAX_SUMMARY_LENGTH, Runner, Severity
from gate.report import render_report
from gate.report.markdown import render_markdown, render_problems
from gate.report.markup import join_paragraphs
from gate.stores import is_url
from gate.workspace import Workspace
lazy from gate.app.audit import plan_job_audit
lazy from gate.app.run import run_live_check
lazy from gate.github.comment import MAX_COMMENT_LENGTH, CommentClient, CommentError
lazy from gate.runner.options import RunOptions

type ActionStatus = Literal["success", "blocked", "InputError", "bug"]

_PERMISSION_HINT = (
    "A fork's or Dependabot's token cannot comment; otherwise give the job `permissions: pull-requests: write`."
)


class Action:
    def __init__(self, env: Mapping[str, str], as_of: date | None = None) -> None:
        self._env, self._as_of = env, as_of
        self._inputs, self._input_problems = read_inputs(env)
        self._mask = build_secret_mask(self._inputs, env)
        self._runner = Runner(env, self._mask)
        self._root = Path(env.get("GITHUB_WORKSPACE") or ".").resolve()
        self._event = Event()
        self._artifact: artifacts.TrialsArtifact | None = None
        self._modified_paths: list[Path] = []

    def run(self) -> ActionStatus:
        self._runner.register_secrets()
        for warning in get_unknown_input_warnings(self._env):
            self._runner.log_warning(warning, "Unknown input")
        try:
            self._event = read_event(self._env)
            if self._input_problems:
                raise InputError.from_problems(self._input_problems)
            with self._open_workspace() as workspace:
                artifact = self._create_artifact(workspace)
                result = self._run_check(workspace, artifact)
            return self._publish_result(result, artifact.directory.with_name("report.json"))
        except InputError as error:
            self._publish_problems(error.problems)
            return "InputError"
        except Exception as error:
            # Replace the comment, which may show an earlier push's passing verdict.
            self._runner.log_message(traceback.format_exc())
            fix = "This is a bug in model-eval-gate. Please report it, with the job's log."
            self._publish_problems([Problem(f"the gate raised an unexpected {type(error).__name__}", fix)])
            return "bug"
        finally:
            artifacts.restore_ownership(self._root, self._modified_paths)

    def _open_workspace(self) -> Workspace:
        inputs = self._inputs
        directory = (self._root / inputs.working_directory).resolve()
        if not (directory.is_relative_to(self._root) and directory.is_dir()):
            raise InputError(
                f"the input `working-directory` ({inputs.working_directory}) is not a directory in the workspace",
                "Run actions/checkout first, and give the policy's directory relative to the workspace.",
            )
        return Workspace(directory, policy=inputs.policy, specs=inputs.specs, trials=inputs.trials, as_of=self._as_of)

    def _create_artifact(self, workspace: Workspace) -> artifacts.TrialsArtifact:
        tree, trials, name = workspace.tree, workspace.layout.trials, self._inputs.artifact_name
        directory = artifacts.create_trials_directory(self._root)
        self._modified_paths = [directory.parent, tree.root / ".git"]
        self._modified_paths += [] if is_url(trials) else [tree.resolve_path(trials)]
        self._artifact = artifacts.TrialsArtifact(directory, artifacts.build_fetch_command(workspace, self._env, name))
        # Set before the check, so that the upload step still works if the job is cancelled.
        self._runner.set_outputs({"new-trials": self._get_relative_path(directory), "artifact": name})
        return self._artifact

    def _run_check(self, workspace: Workspace, artifact: artifacts.TrialsArtifact) -> CheckResult:
        """Run the check, and the missing trials if the job is live. Validate all input before the first paid call."""
        inputs, repository = self._inputs, workspace.tree.repository
        provider_env = build_provider_env(inputs, self._env)
        is_live = provider_env is not None
        workspace.enable_offloading()
        base = find_base_commit(self._event, repository, self._env, inputs.github_token)
        prepare_partial_clone(workspace.tree, base, self._env, inputs.github_token)
        if inputs.mode:
            workspace.select_modes([inputs.mode])
        patterns = _parse_history_patterns(workspace, inputs.history)
        imports = read_imports(workspace, patterns, mode=inputs.mode, model=inputs.model, confined=True)
        options = CheckOptions(
            base=base,
            base_is_exact=True,
            scope=inputs.scope,
            expiring_within=inputs.expiring_within,
            require_committed=inputs.require_committed,
        )
        options = imports.apply_to(options)
        if is_live and inputs.require_committed and not repository and not is_url(workspace.layout.trials):
            cause = "the project is not in a git checkout, so new trials cannot be distinguished from committed ones"
            raise InputError(cause, "Run actions/checkout on a runner that has git, or set `require-committed: false`.")
        if inputs.fresh and not is_live:
            self._runner.log_warning("`fresh` is set, but this job is not live: no trials were run.", "Not live")
        audit_targets, options = plan_job_audit(workspace, options, provider_env) if inputs.audit else ([], options)
        with artifact.collect_new_trials(workspace, imports.batches, is_live=is_live):
            if provider_env is None:
                return run_check(workspace, options)
            run_options = RunOptions(
                fresh=inputs.fresh,
                early_stop=inputs.early_stop,
                audit=inputs.audit,
                max_usd=inputs.max_usd,
                max_calls=inputs.max_calls,
            )
            return run_live_check(workspace, options, run_options, provider_env, audit_targets)

    def _get_relative_path(self, path: Path) -> str:
        """Return `path` relative to the workspace: the runner does not map container paths back to the host."""
        return os.path.relpath(path, self._root)

    def _add_annotation(self, severity: Severity, message: str, title: str, location: Finding | Problem) -> None:
        file = location.file and self._get_relative_path(self._root / self._inputs.working_directory / location.file)
        self._runner.add_annotation(severity, message, title, file, location.line)

    def _publish_result(self, result: CheckResult, report_path: Path) -> ActionStatus:
        report = mask_report(result.report, self._mask)
        is_advisory = self._inputs.advisory and report.verdict == "blocked"
        self._runner.log_message(render_report(report, "text"))
        severities: dict[str, Severity] = {"blocker": "warning" if is_advisory else "error", "inherited": "notice"}
        for finding in report.findings:
            # A schedule or a repository's first push has no base, and the user cannot fix that.
            severity = "notice" if finding.code == "no_base" else severities.get(finding.level, "warning")
            level_suffix = f" ({finding.level})" if finding.level in ("waived", "inherited") else ""
            title = (f"{finding.mode}: " if finding.mode else "") + finding.code + level_suffix
            self._add_annotation(severity, f"{finding.message}\n{finding.remedy}", title, finding)
        with artifacts.translate_write_errors():
            report_path.write_text(render_report(report, "json") + "\n", encoding="utf-8")
        routes = self._mask(json.dumps(build_routes_output(result)))
        self._set_outputs(report.verdict, len(report.blockers), self._get_relative_path(report_path), routes)
        footer = artifacts.render_footer(self._env, self._artifact, is_advisory=is_advisory)
        self._publish_markdown(lambda max_length: render_markdown(report, max_length=max_length, footer=footer))
        return "blocked" if report.verdict == "blocked" and not is_advisory else "success"

    def _publish_problems(self, problems: Sequence[Problem]) -> None:
        mask = self._mask
        problems = [Problem(mask(cause), mask(fix), file and mask(file), line) for cause, fix, file, line in problems]
        for problem in problems:
            self._runner.log_message(f"error: {problem}")
            self._add_annotation("error", str(problem._replace(file=None)), "Not checked", problem)
        self._set_outputs("blocked", len(problems), "", "{}")
        footer = artifacts.render_footer(self._env, self._artifact, is_advisory=False)
        reserved = len(footer) + len("\n\n")
        self._publish_markdown(
            lambda max_length: join_paragraphs(render_problems(problems, max_length=max_length - reserved), footer)
        )

    def _set_outputs(self, verdict: str, blockers: int, report: str, routes: str) -> None:
        self._runner.set_outputs({"verdict": verdict, "blockers": str(blockers), "report": report, "routes": routes})

    def _publish_markdown(self, render: Callable[[int], str]) -> None:
        """Write `render(max_length)` to the summary, which needs no token, and then to the comment."""
        if self._artifact and self._artifact.trial_count:
            self._runner.log_message(f"{self._artifact.notice}\n  {self._artifact.fetch_command}")
        self._runner.write_summary(render(MAX_SUMMARY_LENGTH))
        if not (self._inputs.comment and (pull_number := self._event.pull_number)):
            return
        marker = f"<!-- model-eval-gate{self._inputs.name_suffix} -->\n"
        client = CommentClient(self._env, self._inputs.github_token, pull_number)
        try:
            client.publish_comment(marker, render(MAX_COMMENT_LENGTH - len(marker)))
        except CommentError as error:
            # Only a warning: a failed comment must not change the verdict.
            hint = f" {_PERMISSION_HINT}" if error.status in (403, 404) and error.retry_after is None else ""
            message = f"The comment was not written, so read the job's summary. {error}.{hint}"
            self._runner.log_warning(message, "No comment")


def _parse_history_patterns(workspace: Workspace, history: str) -> list[str]:
    """Return the globs in `history`, one per line. Split a line that matches no file at its commas and spaces."""
    if not history:
        return [ORI_HISTORY_PATH] if workspace.tree.is_file(ORI_HISTORY_PATH) else []
    patterns = []
    for line in filter(None, map(str.strip, history.splitlines())):
        parts = line.replace(",", " ").split()
        patterns += [line] if len(parts) < 2 or _matches_any_file(workspace, line) else parts
    return patterns


def _matches_any_file(workspace: Workspace, pattern: str) -> bool:
    try:
        return bool(PatternSearch(workspace.tree, [pattern], confined=True).files)
    except InputError:
        return False
