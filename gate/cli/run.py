"""gate run"""

import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from gate.cli.options import add_base_option, add_format_option, mode_option, pass_workspace
from gate.cli.output import print_report, print_result
from gate.core.text import format_count, format_usd
from gate.providers.client import DEFAULT_TIMEOUT
from gate.runner.options import DEFAULT_CONCURRENCY, RunOptions
lazy from gate.app.baseline import update_baselines
lazy from gate.app.run import estimate_run, measure_and_check
lazy from gate.runner.estimate import DryRun, Estimate
lazy from gate.workspace import Workspace

_EXIT_INTERRUPTED = 130


@click.command("run")
@mode_option
@click.option("--model", "models", multiple=True, metavar="SLUG", help="Only this model, listed or not. Repeatable.")
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case. Repeatable.")
@click.option("--failing", is_flag=True, help="Only the cases that failed before the last edit of the request.")
@click.option("--k", type=int, metavar="N", help="Trials per case.  [default: the spec's k]")
@click.option("--fresh", is_flag=True, help="Run k new trials per case, or resume an unfinished --fresh.")
@click.option("--audit", default=0, metavar="N", help="Test the stored trials with one new trial on N random cases.")
@click.option("--expiring-within", type=int, metavar="DAYS", help="Also rerun the trials that expire within DAYS.")
@click.option("--concurrency", default=DEFAULT_CONCURRENCY, show_default=True, metavar="N", help="Concurrent calls.")
@click.option("--max-usd", type=float, metavar="N", help="Stop at this total cost, or when a cost is unknown.")
@click.option("--max-calls", type=int, metavar="N", help="Stop after N calls, including retries and judge calls.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help=f"Per call.  [default: GATE_TIMEOUT or {DEFAULT_TIMEOUT:g}]"
)
@click.option("--no-early-stop", is_flag=True, help="Continue to run a model that is far under the floor.")
@click.option("--dry-run", is_flag=True, help="Run no trials: print the call count, cost and required passes.")
@click.option("--update-baseline", is_flag=True, help="Write each passing mode's scores to its spec's `baseline`.")
@click.option("--exec", "command", metavar="CMD", help="The program to run for modes with `runner: external`.")
@click.option("--replay", is_flag=True, help="Record the program's model calls, and replay them after an edit.")
@click.option("--allow-code", is_flag=True, help="Run the specs' Python graders, which are code from the repository.")
@add_base_option("Compare with this git ref. With --allow-code, score what that needs.")
@add_format_option()
@pass_workspace
def run_command(
    workspace: Workspace, output_format: str, no_early_stop: bool, dry_run: bool, update_baseline: bool, **flags: Any
) -> None:
    """Run and store the missing trials, then compute the verdict.

    The endpoint is GATE_BASE_URL with GATE_API_KEY, else the host of the first of OPENROUTER_API_KEY, OPENAI_API_KEY,
    ANTHROPIC_API_KEY and GEMINI_API_KEY that is set. GATE_API_FORMAT selects the API format.
    """
    options = RunOptions(**flags, early_stop=not no_early_stop, progress_bar=sys.stderr.isatty())
    if dry_run:
        estimate = estimate_run(workspace, options, os.environ)
        print_result(output_format, estimate, list(_format_dry_run(estimate, options.max_usd)))
        return
    try:
        result = measure_and_check(workspace, options, os.environ)
    except KeyboardInterrupt:
        click.echo("Interrupted. The completed trials are stored, and the same command resumes from them.", err=True)
        raise click.exceptions.Exit(_EXIT_INTERRUPTED) from None
    if update_baseline:
        for line in update_baselines(workspace, result):
            options.log_message(line)
    print_report(output_format, result)


def _format_dry_run(dry_run: DryRun, max_usd: float | None) -> Iterator[str]:
    for estimate in dry_run.models:
        cases, pass_count = format_count(estimate.cases, "case"), estimate.must_pass
        required = f"{cases} cannot reach the floor" if pass_count is None else f"{pass_count:,} of {cases} must pass"
        line = f"{estimate.mode}, {estimate.model}: {_format_cost(estimate)}; {required}."
        yield line + _format_extra_rounds(estimate)
    yield f"Total: {_format_cost(dry_run)}.{_format_extra_rounds(dry_run)} No trials were run."
    if dry_run.cost_usd is None:
        yield "For an estimate, set `priceIn` and `priceOut` in the policy, or set an endpoint that has prices."
        if max_usd is not None:
            yield "With --max-usd, a run stops after the first call whose cost is unknown."
    elif max_usd is not None and dry_run.cost_usd > max_usd:
        yield f"The estimate is over --max-usd, so a run would stop at {format_usd(max_usd)}."


def _format_extra_rounds(estimate: DryRun | Estimate) -> str:
    call_count = estimate.extra_round_calls
    return f" A marginal result adds extra rounds of up to {format_count(call_count, 'call')}." if call_count else ""


def _format_cost(estimate: DryRun | Estimate) -> str:
    calls = format_count(estimate.calls, "call")
    if (max_calls := estimate.most_calls - estimate.extra_round_calls) > estimate.calls:
        calls += f" (up to {max_calls:,} with tool turns)"
    cost = "cost unknown" if estimate.cost_usd is None else f"about {format_usd(estimate.cost_usd)}"
    return f"{calls}, {cost}" if estimate.calls else calls
