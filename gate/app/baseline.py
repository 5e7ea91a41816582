"""Write a passing mode's scores to its spec's `baseline`, preserving the rest of the file's text."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode
from ruamel.yaml.error import YAMLError

from gate.app.check import CheckResult
from gate.config.project import LoadedSpec
from gate.core.errors import InputError
from gate.core.text import format_snippet
from gate.formats.documents import decode_text, parse_document
from gate.scoring.assessment import Assessment
from gate.workspace import Workspace


class _TextEdit(NamedTuple):
    start: int
    end: int
    text: str


def update_baselines(workspace: Workspace, result: CheckResult) -> Iterator[str]:
    """Update the baseline of each passing mode in `result`. Yield a log line for each mode that has a spec."""
    blocked_modes = {finding.mode for finding in result.report.blockers}
    for name, assessment in result.assessments.items():
        if (spec := assessment.mode.spec) is None:
            continue
        # A waiver can unblock a mode whose model does not pass.
        if name in blocked_modes or not assessment.approved_series[0].is_eligible:
            yield f"{name}: the baseline is unchanged, because the mode does not pass."
        else:
            path, baseline = spec.source.file, _build_baseline(assessment, spec)
            workspace.tree.write_bytes(path, _replace_baseline(path, workspace.tree.read_bytes(path), baseline))
            yield f"{name}: wrote the baseline to {path}."


def _build_baseline(assessment: Assessment, spec: LoadedSpec) -> dict[str, Any]:
    series = assessment.approved_series[0]
    # Recordings without a model are attributed to `baseline.model`, so writing it could reassign them.
    model = {} if any(not recording.trial.model for recording in spec.recordings) else {"model": series.model}
    scores = {"meanScore": series.mean_score, "passHatK": series.statistics.pass_hat_k}
    # Rounded down, so that the run that set the baseline meets it even with no drift_tolerance.
    rounded = {key: int((score or 0) * 10_000 + 1e-6) / 10_000 for key, score in scores.items()}
    # Undated recordings age from `verified_date`, so writing it would renew them.
    has_undated = any(not recording.trial.at for recording in spec.recordings)
    return {**rounded, **model} | ({} if has_undated else {"verified_date": assessment.day.isoformat()})


def _replace_baseline(path: str, content: bytes, baseline: dict[str, Any]) -> bytes:
    """Return `content` with `baseline` merged in. Raise if the edited text does not parse to the expected document."""
    text, original = decode_text(content, path), parse_document(content, path)
    try:
        for edit in sorted(_compute_edits(text, baseline), key=lambda edit: (edit.start, edit.end), reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        content = text.encode(json.detect_encoding(content))
        edited = parse_document(content, path)
    except YAMLError, InputError:
        edited = None
    if edited != {**original, "baseline": {**(original.get("baseline") or {}), **baseline}}:
        raise InputError("`baseline` cannot be edited automatically", f"Set it to {format_snippet(baseline)}.", path)
    return content


def _compute_edits(text: str, baseline: dict[str, Any]) -> Iterator[_TextEdit]:
    # JSON is valid YAML, except for tabs.
    root = YAML(typ="safe", pure=True).compose(text.replace("\t", " "))
    node = next((value for key, value in root.value if key.value == "baseline"), None)
    if isinstance(node, MappingNode) and node.value:
        return _compute_key_edits(text, node, baseline)
    return _compute_key_edits(text, root, {"baseline": baseline})


def _compute_key_edits(text: str, mapping: Any, values: dict[str, Any]) -> Iterator[_TextEdit]:
    """Yield edits that set `values` in `mapping`. Insert new keys before `tasks` or the first key, with its layout."""
    pairs = {key.value: (key, value) for key, value in mapping.value}
    offset = pairs.get("tasks", mapping.value[0])[0].start_mark.index
    line_prefix = text[text.rfind("\n", 0, offset) + 1 : offset]
    separator = " " if line_prefix.strip() else ("\r\n" if "\r\n" in text else "\n") + line_prefix
    insertion = ""
    for name, value in values.items():
        literal = json.dumps(value, ensure_ascii=False)
        if name not in pairs:
            insertion += f'"{name}": {literal},{separator}' if mapping.flow_style else f"{name}: {literal}{separator}"
        elif (node := pairs[name][1]).start_mark.index < node.end_mark.index:
            yield _TextEdit(node.start_mark.index, node.end_mark.index, literal)
        else:
            value_start = text.index(":", pairs[name][0].end_mark.index) + 1
            yield _TextEdit(value_start, value_start, f" {literal}")
    yield _TextEdit(offset, offset, insertion)
