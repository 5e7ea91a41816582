"""The remedies that several findings share: measure a model, or add cases."""

from msgspec.structs import replace

from gate.core.report import Remedy
from gate.core.text import format_command, format_count
from gate.scoring.quality import fails_with_errors
from gate.scoring.sample import CaseHistogram, Sample, complete_with_passes
lazy from gate.config.project import LoadedMode

MAX_SUGGESTED_CASES = 1000
MAX_K = 100
_STABLE_CASE_COUNT = 100
MAX_TIMEOUT_SECONDS = 86_400
_RESET = "If the correction changes the prompt, its parameters or a watched file, `gate run` starts anew instead."


def build_measure_command(mode: LoadedMode, model: str, *, needs_answers: bool = True) -> tuple[str, ...]:
    """Without `needs_answers`, the command only scores stored answers, and so runs no program."""
    if mode.spec is None:
        return "gate", "import", "FILE", "--mode", mode.name, "--record"
    is_listed = mode.is_adopted and any(candidate.model == model for candidate in mode.settings.candidates)
    flags = ["--allow-code"] if mode.has_python_graders else []
    flags += ["--exec", "YOUR_COMMAND"] if needs_answers and mode.spec.settings.runner == "external" else []
    return "gate", "run", "--mode", mode.name, *([] if is_listed else ["--model", model]), *flags


def build_sample_command(mode: LoadedMode, sample: Sample, *, needs_answers: bool = True) -> tuple[str, ...]:
    """A run without `--replay` would draw the stored responses again."""
    command = build_measure_command(mode, sample.model, needs_answers=needs_answers)
    return (*command, "--replay") if sample.uses_replay and "--exec" in command else command


def build_run_remedy(command: tuple[str, ...], prefix: str = "") -> Remedy:
    return Remedy(f"{prefix}Run `{format_command(*command)}` and commit the new trials.", command)


def build_record_remedy(model: str) -> Remedy:
    return Remedy(
        f"Record {model} again on each task, and replace its old recordings. A recording with a later `recorded_at` "
        "counts as made again, even if its output is the same. To use live trials instead, or for a model that is "
        "not approved, delete them, and waive `gate_weakened` if it follows."
    )


def build_label_remedy(mode: LoadedMode) -> Remedy:
    command = "gate", "label", mode.name
    return Remedy(f"Run `{format_command(*command)}` and commit the labels. The answers are not run again.", command)


def build_measure_remedy(mode: LoadedMode, sample: Sample) -> Remedy:
    """Say how the model of `sample` gets evidence in `mode`: by an import, a recording or a run."""
    spec, model, command = mode.spec, sample.model, build_sample_command(mode, sample)
    if spec is None:
        advice = f"Write a spec for the mode, or run your own evaluation and then `{format_command(*command)}`."
        return Remedy(f"{advice} Rows need a date or a `run_id` to differ from an earlier run's.", command)
    if spec.inputs_with_trajectory and not spec.observes_tools:
        advice = f"Record {model} on each task, with `model` set in the recording: those of another model do not count."
        return Remedy(advice)
    return build_run_remedy(command)


def add_longer_timeout(more_trials: Remedy, command: tuple[str, ...], timeout: float) -> Remedy:
    """For timeouts that recurred in their repeat. `timeout` is the limit that allows another."""
    if timeout > MAX_TIMEOUT_SECONDS:
        return more_trials
    command = (*command, "--timeout", f"{timeout:g}")
    advice = f"The timeouts recurred on the same cases. `{format_command(*command)}` repeats them with more time."
    return Remedy(f"{advice} {more_trials.advice}", command)


def _add_passes(histogram: CaseHistogram, k: int) -> CaseHistogram:
    """Return `histogram` with each case brought to `k` trials by passes."""
    return complete_with_passes(histogram, lambda counts: max(0, k - counts.decided_count - counts.error_count))


def build_more_trials_remedy(mode: LoadedMode, sample: Sample, floor: float, prefix: str) -> Remedy:
    """Name the smallest `--k` at which the bound clears with every error as a failure, if the new trials pass."""
    for k in range(max(2, mode.spec.settings.k if mode.spec else 1), MAX_K + 1):
        histogram = _add_passes(sample.histogram, k)
        slices, minorities = (
            [result._replace(histogram=_add_passes(result.histogram, k)) for result in results]
            for results in (sample.declared_slices, sample.minorities)
        )
        outweighed = replace(sample, histogram=histogram, declared_slices=slices, minorities=minorities)
        # pass^k also needs the spec's k decided trials.
        has_k = mode.spec and any(counts.decided_count >= mode.spec.settings.k for counts in histogram)
        if has_k and not fails_with_errors(outweighed, floor):
            command = (*build_sample_command(mode, sample), "--k", str(k))
            return Remedy(f"{prefix}, then outweigh them with `{format_command(*command)}`. {_RESET}", command)
    return Remedy(f"{prefix}, and add distinct cases: more trials of these cannot outweigh them. {_RESET}")


def build_add_cases_remedy(case_count: int | None, current_count: int) -> str:
    """`case_count` is the number of additional cases that would clear the floor, or None if no number would."""
    if case_count is None or case_count > MAX_SUGGESTED_CASES:
        return f"At this rate it would take over {MAX_SUGGESTED_CASES:,} more cases. Improve the prompt or the model."
    cases = format_count(case_count, "more distinct case")
    # A spec with just enough cases turns red at its next failure.
    margin = f" About {_STABLE_CASE_COUNT} in all keeps a good model green." * (
        current_count + case_count < _STABLE_CASE_COUNT
    )
    return f"Add {cases} at this pass rate.{margin}"
