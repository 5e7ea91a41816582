"""Render the GitHub workflow of a new project."""

import json
import re
from collections.abc import Iterable
from importlib.resources import read_text
from math import ceil

from gate.config.project import LoadedSpec
from gate.config.project_loader import ProjectLayout
from gate.scoring.quality import MAX_ROUNDS
from gate.stores import is_url
from gate.workspace import Workspace

AUDIT_CASE_COUNT = 50
_RECOMMENDED_CASE_COUNT = 100
_DEFAULT_JOB_ID = "model-eval-gate"
_ACTION_INPUTS_PATTERN = re.compile(r"uses: \S+/model-eval-gate@\S+\n +with:\n(?=( +))")


def get_path_overrides(layout: ProjectLayout) -> dict[str, str]:
    """Return the fields of `layout` (policy, specs, trials) that differ from their defaults."""
    return {key: value for key, value in vars(layout).items() if value != getattr(ProjectLayout, key)}


def count_max_calls(spec: LoadedSpec, model_count: int) -> int:
    """Return the calls that `model_count` models can need for `spec`, with all extra rounds, the audit and judges.

    A spec with fewer than the recommended number of cases is expected to grow to that number.
    """
    settings, cases = spec.settings, spec.cases.values()
    judge_count = max(sum(bool(g.judge_settings) for task in case.tasks for g in task.graders) for case in cases)
    calls_per_trial = (settings.max_turns if settings.tools else 1) + judge_count
    trial_count = max(len(cases), _RECOMMENDED_CASE_COUNT) * settings.k * MAX_ROUNDS + AUDIT_CASE_COUNT
    return model_count * trial_count * calls_per_trial + len(spec.labels) * judge_count


def render_workflow(workspace: Workspace, call_counts: Iterable[int]) -> tuple[str, str]:
    """Return the job id and the text of the workflow for `workspace`. `call_counts` has one item for each mode."""
    directory = workspace.tree.directory.relative_to(workspace.tree.root).as_posix()
    job_id, text = _DEFAULT_JOB_ID, read_text("gate.scaffold", "workflow.yml")
    max_calls = ceil(sum(call_counts) / 100) * 100
    if max_calls:
        text = re.sub(r"(?<=max-calls: )\d+", str(max_calls), text)
    paths = get_path_overrides(workspace.layout)
    if directory != ".":
        # Each project of a monorepo needs its own required check, and concurrency groups are keyed by workflow name.
        job_id = "-".join([_DEFAULT_JOB_ID, *re.findall(r"[a-z0-9]+", directory.lower())])
        text = re.sub(rf"(?<=[ `]){_DEFAULT_JOB_ID}(?=[:`])", job_id, text)
        text = re.sub(r"(?m)^name: .*", f"name: {job_id}", text)
        paths = {"working-directory": directory} | paths
    # GitHub evaluates ${{ even inside a quoted string.
    inputs = {key: json.dumps(path.replace("${{", "${{ '${{' }}"), ensure_ascii=False) for key, path in paths.items()}
    if is_url(workspace.layout.trials):
        inputs["trials"] = "${{ secrets.GATE_TRIALS }}"
    lines = [f"{key}: {value}\n" for key, value in inputs.items()]
    return job_id, _ACTION_INPUTS_PATTERN.sub(lambda match: match[0] + "".join(match[1] + line for line in lines), text)
