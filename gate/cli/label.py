"""`gate label`: a terminal loop that records a person's verdicts on stored answers."""

import shutil
import sys
import textwrap
from collections.abc import Iterator

import click

from gate.cli.options import pass_workspace
from gate.core.templates import render_template
from gate.core.text import escape_control_characters, format_command, format_count, to_single_line, to_text
lazy from gate.app.label import LabelSession, PendingAnswer
lazy from gate.config.project import LoadedSpec
lazy from gate.config.turns import elide_base64, format_content
lazy from gate.core.trial import ToolCall
lazy from gate.graders.base import drop_human_verdict
lazy from gate.scoring.calibration import MIN_FAILING_LABELS
lazy from gate.workspace import Workspace

_ACTIONS = ("pass", "fail", "skip", "undo", "quit")
_FINAL_ACTIONS = ("undo", "quit")
_QUOTE_PREFIX = "  | "  # prevents a line of quoted text from spoofing a line of the gate's output


@click.command("label")
@click.argument("mode")
@pass_workspace
def run_command(workspace: Workspace, mode: str) -> None:
    """Give your verdict on stored answers, for the `human` grader and to test a judge.

    Each verdict is saved at once, so you can quit and resume.
    """
    session = LabelSession(workspace, mode)
    if not (answers := session.pending_answers):
        hint = "" if session.has_answers else f" `{format_command('gate', 'run', '--mode', mode)}` stores answers."
        click.echo(f"No current answer needs a label.{hint}")
        _print_calibration_summary(session, is_exhausted=True)
        return
    blocking_count = sum(answer.is_blocking for answer in answers)
    order = f", starting with {blocking_count:,} that the check needs" if blocking_count else ""
    click.echo(f"{format_count(len(answers), 'answer')} to label{order}.")
    saved_count = sum(action != "skip" for action in _collect_actions(session))
    click.echo(f"\n{format_count(saved_count, 'label')} saved to {to_single_line(session.path)}.", nl=False)
    click.echo(" Commit it." if saved_count else "")
    if remaining_count := len(answers) - saved_count:
        click.echo(f"{remaining_count:,} left: `{format_command('gate', 'label', mode)}` resumes.")
    _print_calibration_summary(session, is_exhausted=not remaining_count)
    if saved_count and session.failing_count is not None:
        click.echo(f"`{format_command('gate', 'run', '--mode', mode)}` gets any judge score that the labels lack.")


def _describe_failing_count(failing_count: int) -> str:
    if failing_count < MIN_FAILING_LABELS:
        return f"{failing_count} of the {MIN_FAILING_LABELS} failing labels needed"
    return f"{failing_count:,} failing labels ({MIN_FAILING_LABELS} needed)"


def _print_calibration_summary(session: LabelSession, *, is_exhausted: bool) -> None:
    """`is_exhausted` says whether no answer is left to label."""
    if (failing_count := session.failing_count) is None:
        return
    click.echo(f"To correct for the judge's errors, you have {_describe_failing_count(failing_count)}.")
    if is_exhausted and failing_count < MIN_FAILING_LABELS:
        click.echo("A case counts once, so more failing labels need more cases, or a weaker model's answers.")


def _collect_actions(session: LabelSession) -> list[str]:
    """Prompt until the user quits, and return the action that was taken on each answer."""
    answers, actions, previous_preamble = session.pending_answers, list[str](), dict[str, str]()
    while True:
        if is_finished := len(actions) == len(answers):
            click.echo("\nThat was the last answer.")
        else:
            answer = answers[len(actions)]
            heading = f"Answer {len(actions) + 1:,} of {len(answers):,}, task {to_single_line(answer.case.id)}"
            if answer.is_for_calibration and session.failing_count is not None:
                heading += f"; you have {_describe_failing_count(session.failing_count)}"
            click.secho(f"\n{heading}", bold=True)
            preamble = _format_preamble(session.spec, answer)
            for title, text in preamble.items():
                if text != previous_preamble.get(title, ""):
                    _print_quoted(f"{title} (until another is shown)", text)
            previous_preamble = preamble
            for title, text in _iter_sections(session.spec, answer):
                _print_quoted(title, text)
        choices = [name for name in (_FINAL_ACTIONS if is_finished else _ACTIONS) if actions or name != "undo"]
        match action := _read_action(choices):
            case "quit":
                return actions
            case "undo":
                if actions.pop() != "skip":
                    session.undo_verdict()
            case _:
                if action != "skip":
                    session.add_verdict(answer, passed=action == "pass")
                actions.append(action)


def _format_preamble(spec: LoadedSpec, answer: PendingAnswer) -> dict[str, str]:
    """Return the text of the system message and of the few-shot turns, by title."""
    preamble = spec.request_setup.render_preamble(answer.case.task.vars)
    turns = (f"{turn['role']}: {format_content(turn)}" for turn in preamble.get("history", ()))
    return {"system": preamble.get("system", ""), "history": "\n".join(turns)}


def _format_call(call: ToolCall) -> str:
    arguments = "" if call.args is None else to_text(call.args)
    return f"{call.name}({arguments})" + ("" if call.result is None else f" -> {call.result}")


def _iter_sections(spec: LoadedSpec, answer: PendingAnswer) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each part to display. The model's name is omitted, like every grade."""
    case = answer.case
    rubrics = (
        render_template(judge.rubric, grader.resolve_placeholders(task))
        for task in case.tasks
        for grader in task.graders
        if (judge := grader.judge_settings)
    )
    yield from (("rubric", rubric) for rubric in dict.fromkeys(rubrics))
    has_other_variables = spec.settings.runner == "external" and len(case.task.vars) > 1
    if has_other_variables:
        yield "variables" if case.task.turns else "input", elide_base64(to_text(case.task.vars))
    if case.task.turns or not has_other_variables:
        yield "input", case.task.format_input()
    yield from (("gold", to_text(gold)) for task in case.tasks if (gold := drop_human_verdict(task.gold)) != {})
    trajectory, context = answer.observation
    if trajectory is not None:
        yield "tool calls", "\n".join(map(_format_call, trajectory))
    if context is not None:
        yield "context", "\n".join(f"[{number}] {passage}" for number, passage in enumerate(context, 1))
    yield "answer", answer.output


def _print_quoted(title: str, text: str) -> None:
    click.secho(f"{title}:" if text else f"{title}: none", fg="cyan")
    width = max(shutil.get_terminal_size().columns - len(_QUOTE_PREFIX) - 1, 20)
    for line in escape_control_characters(text.replace("\r\n", "\n")).splitlines():
        for segment in textwrap.wrap(line, width, break_on_hyphens=False) or [""]:
            click.echo(_QUOTE_PREFIX + segment)


def _read_action(choices: list[str]) -> str:
    """Read one key from a terminal, else one line, until it names one of `choices`. End of input is `quit`."""
    click.echo("  ".join(f"[{name[0]}]{name[1:]}" for name in choices) + " > ", nl=False)
    while True:
        try:
            reply = (click.getchar() if sys.stdin.isatty() else sys.stdin.readline()) or "quit"
        except KeyboardInterrupt, EOFError:
            reply = "quit"
        if action := next((name for name in choices if reply.strip().lower() in (name, name[0])), None):
            click.echo(action)
            return action
