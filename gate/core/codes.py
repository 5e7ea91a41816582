"""Every finding code, with its meaning and advice. `gate explain` and docs/findings.md are generated from this."""

from typing import NamedTuple

DOCS_URL = "https://github.com/org/model-eval-gate/blob/v1/docs"


class Code(NamedTuple):
    meaning: str
    advice: str
    blocks: bool = True
    against_base: bool = False  # it needs a base, so it is no eligibility rule, and the router does not apply it
    needs_only_trials: bool = False  # more trials, and nothing else, could clear it
    is_model_failure: bool = False  # the model's own answers caused it
    rejects_model: bool = False  # a comparison or a run can report it for a model that the rules accept
    is_metadata: bool = False  # not about evidence: once waived or inherited, the action's `routes` output ignores it
    invalidates_evidence: bool = False  # no choice of model avoids it


CODES = {
    "no_evidence": Code(
        "The model has no trials for this mode.",
        "Run `gate run` and commit the new trials. For a mode with no spec, run `gate import FILE --mode M --record`.",
        needs_only_trials=True,
    ),
    "stale_evidence": Code(
        "The model's trials have expired, or were made with a different prompt, parameters, tools, prompt version, "
        "watched files or pin. In a comparison with the base, a recording is also stale if the change edits the "
        "request but does not record it again.",
        "Run `gate run` and commit the new trials. Only the missing trials are run. Make recordings again, with a "
        "later `recorded_at`.",
        needs_only_trials=True,
    ),
    "incomplete_evidence": Code(
        "The measurement is unfinished. Some cases have fewer than k decided trials, an extra round that the model "
        "needs is incomplete, or an import clears the floor only if its errors are ignored.",
        "Run `gate run` to add the missing trials. If the spec has one recording for each case, set `k: 1`.",
        needs_only_trials=True,
    ),
    "insufficient_evidence": Code(
        "The pass rate is above the floor, but its lower bound is not. With this few cases, the result could be "
        "chance.",
        "Add distinct cases (`cases_needed` says how many). Repeats and copies of a case do not count.",
        rejects_model=True,
    ),
    "below_floor": Code(
        "The pass rate is not above the floor, so more cases would not help.",
        "Read the failing cases, then improve the prompt or use a better model.",
        is_model_failure=True,
    ),
    "inconsistent": Code(
        "The model passes some cases only sometimes: pass^k, the probability that a case passes k times out of k, is "
        "under the consistency floor. The default floor blocks only if pass^k is significantly under it.",
        "Read the cases that pass only sometimes. Lower the temperature, tighten the prompt or use a better model.",
        is_model_failure=True,
    ),
    "slice_below_floor": Code(
        "A slice (a group of cases) or a precision that the spec declares has a lower bound under its own floor, or "
        "has no cases.",
        "Read the slice's failing cases with `gate explain MODE`, then improve the prompt or use a better model.",
        is_model_failure=True,
    ),
    "majority_baseline": Code(
        "One gold value is so frequent that always answering it would clear the floor, and the model is not shown to "
        "pass the other cases. If all cases have the same gold, this is only a warning.",
        "Improve the prompt or the model on the rare classes, or add cases of them. To set their floors yourself, "
        "declare `slices` that cover every rare value.",
        is_model_failure=True,
    ),
    "judge_unreliable": Code(
        "The lower bound clears the floor, but not after a correction for the bad answers that the judge passes. This "
        "is also reported when labels of the model's own answers show that it clears a floor only because the judge "
        "passes bad ones.",
        "Read the labelled answers that the judge passes with `gate explain MODE`, and improve its rubric or model. "
        "More failing labels, or more cases, also narrow the correction.",
    ),
    "evidence_not_reproduced": Code(
        "An audit's new trials fail significantly more often than the stored trials of the same cases. Either the "
        "stored trials were forged, selected or measured differently, or the model has degraded.",
        "Run `gate run --fresh` and commit the new trials. Only trials and scores from the audit onward count.",
        needs_only_trials=True,
        is_model_failure=True,
    ),
    "quality_drift": Code(
        "The mean score is more than `drift_tolerance` under the spec's baseline.",
        "Find what changed. If the lower score is acceptable, edit the baseline and waive `gate_weakened`.",
        is_model_failure=True,
    ),
    "forbidden_tool": Code(
        "A current trial called a tool that `toolNotCalled` forbids. One such call blocks the model, and running it "
        "again does not erase the call.",
        "Fix the prompt, the tools or the agent, then measure again. The case then needs 10 clean trials.",
        is_model_failure=True,
    ),
    "missing_trajectory": Code(
        "A grader needs the tool calls, and none were recorded. This says nothing about the model.",
        "Record a `trajectory` (`[]` if no tool was called), or declare `tools` in the spec.",
    ),
    "over_budget": Code(
        "The mean cost or latency is over its cap.",
        "Use a cheaper or faster model.",
        is_model_failure=True,
    ),
    "usage_missing": Code(
        "A cap or a grader limits the cost or the latency, but some trials did not record that value.",
        "Set `priceIn` and `priceOut`, or record `cost_usd` and `latency_ms`.",
        is_model_failure=True,
    ),
    "contradicted": Code(
        "Imported results or production outcomes show that the model is significantly under the floor.",
        "Replace the model. Or fix the prompt and, in the same change, set a new `prompt_version`, so that the old "
        "results no longer count.",
        is_model_failure=True,
    ),
    "provider_unavailable": Code(
        "The provider or your program failed, or the lower bound clears the floor only if timeouts and rejections are "
        "ignored.",
        "Check the endpoint and the key, then run again. What was measured is kept.",
        needs_only_trials=True,
    ),
    "grader_failure": Code(
        "A judge or a Python grader gave no usable score, so the trial is undecided.",
        "Check the judge's model and run `gate run` again, with `--allow-code` for a Python grader. The answers are "
        "kept; only the grader is called.",
        needs_only_trials=True,
    ),
    "label_missing": Code(
        "A `human` grader has no verdict for an answer. A label applies to one task and one output.",
        "Label the answers with `gate label MODE`, and commit the labels file. The answers are not run again.",
    ),
    "inconclusive": Code(
        "The lower bound clears the floor only if answers that cannot be graded are ignored. Those answers ended with "
        "an unknown finish reason, contained the API key, or crashed the program under `--replay`. They count toward "
        "k, so they are not drawn again. A crash on responses that had a result before always blocks.",
        "Correct the endpoint, `params` or the program, or add trials with `--k` to outweigh them.",
    ),
    "secret_in_output": Code(
        "The program's output contains the value of a secret environment variable. It was not stored, and the mode's "
        "run stopped.",
        "Stop the program from printing it. If the value is not a secret, rename the variable. Then run again.",
    ),
    "model_not_live": Code(
        "The endpoint does not serve this model. The model is unknown or retired, or its pin allows none of its "
        "providers.",
        "Correct the slug or the pin, or replace the model.",
        rejects_model=True,
    ),
    "mode_incomplete": Code(
        "`purpose`, `use_when` or `do_not_use_when` is empty or TODO.",
        "Fill them in. The gate never edits the policy.",
    ),
    "unknown_mode": Code(
        "A spec's `mode` is not an active mode of the policy, so the spec checks nothing.",
        "Correct the spec's `mode`, add the mode to the policy, or delete the spec.",
        is_metadata=True,
    ),
    "import_partial": Code(
        "An imported file has unreadable lines, or records with no model. This blocks because those records could be "
        "failures. For records that were correctly omitted, such as cached replays and skipped tests, it is only a "
        "warning.",
        "Repair the file or export it again. `--model` names the model where the file does not.",
        invalidates_evidence=True,
    ),
    "no_eligible_candidate": Code(
        "No model in the import has enough evidence to be proposed.",
        "Run the evaluation on more distinct cases, or on better models.",
    ),
    "evidence_tampered": Code(
        "A trials file no longer matches the hash in its name, or a row of the database was edited.",
        "Restore the file from git. Trials files are never edited, formatted or renamed.",
        invalidates_evidence=True,
    ),
    "evidence_future_dated": Code(
        "Evidence is dated more than a day after the clock, so it would expire later than it should.",
        "Delete such trials with `gate db prune`. In a recording or an imported file, correct the date. A recording "
        "with no `recorded_at` takes `baseline.verified_date`, or else the mode's `verified_date`.",
        invalidates_evidence=True,
    ),
    "lock_outdated": Code(
        "The committed lock file no longer matches the project. It blocks if the file serves a model that is no longer "
        "approved or has since failed, or serves it with other settings or for longer than the project would. Expiry "
        "alone does not block: it is only a warning if the file refuses an approved mode, now or within 14 days.",
        "Run `gate export`, commit the lock file, and deploy it.",
        is_metadata=True,
    ),
    "evidence_uncommitted": Code(
        "Trials, labels or watched files are not in the commit. In the action, uncommitted evidence can block a model, "
        "but cannot approve one.",
        "Commit the new trials, and the labels and watched files that they depend on.",
    ),
    "evidence_removed": Code(
        "The change deletes or rewrites unexpired trials that the base has.",
        "Restore them from the base. `gate db prune` removes only what has expired. Before replacing a committed "
        "results file, keep its trials with `gate import --record`.",
        against_base=True,
    ),
    "gate_weakened": Code(
        "The change makes the gate easier to pass, for example by lowering a floor or dropping a failing case.",
        "Undo the change, or add the waiver that the finding prints, so that a reviewer sees it.",
        against_base=True,
        is_metadata=True,
    ),
    "swap_unrecorded": Code(
        "A mode's model changed, and `replaced` does not record the old one.",
        "Add the `replaced` entry that the finding prints.",
        against_base=True,
        is_metadata=True,
    ),
    "unpinned_provider": Code(
        "A model measured through a multi-provider router has no binding pin, so production may be served by another "
        "host. It blocks a newly approved model, and warns for an existing one.",
        "Add the `provider` pin that the finding prints.",
        against_base=True,
        is_metadata=True,
    ),
    "regression": Code(
        "The changed model or prompt is worse than the base's on the cases that both were measured on, or is not shown "
        "to be within `max_regression` of it.",
        "Read the newly failing cases, then fix or undo the change.",
        against_base=True,
        rejects_model=True,
    ),
    "slice_regression": Code(
        "In one slice, the changed model or prompt is significantly worse than the base's on the cases that both were "
        "measured on.",
        "Read the slice's newly failing cases, then fix or undo the change.",
        against_base=True,
        rejects_model=True,
    ),
    "base_unreadable": Code(
        "The base's policy or specs do not load, so the change cannot be compared with them.",
        "If this change repairs them, add a waiver for this code to any mode.",
        against_base=True,
        is_metadata=True,
    ),
    "evidence_expiring": Code(
        "The evidence expires within 14 days, which is a warning. With `--expiring-within DAYS`, evidence that expires "
        "within that many days blocks.",
        "Run `gate run --expiring-within 14` and commit the new trials.",
    ),
    "verification_old": Code(
        "`verified_date` is older than `staleness_warn_days`.",
        "Review the mode and update the date.",
        blocks=False,
    ),
    "moving_alias": Code(
        "The model's name is an alias that the provider moves to newer models, so the evidence may describe an earlier "
        "one.",
        "Name the concrete model.",
        blocks=False,
    ),
    "model_retiring": Code(
        "The endpoint's catalog gives the model a retirement date.",
        "Add a successor under `challengers`, and measure it before that date.",
        blocks=False,
    ),
    "ambiguous_import": Code(
        "The imported file establishes only a range for the number of passes. The decision uses the low end.",
        "Import the output of `ori eval --json`, which is exact for each model.",
        blocks=False,
    ),
    "weak_slice": Code(
        "The cases with one tag or gold value are significantly under the mode's floor.",
        "Read them with `gate explain MODE`. To make this block, declare the slice under `slices` in the spec.",
        blocks=False,
    ),
    "slice_removed": Code(
        "A tag no longer forms some of the automatic slices that it formed on the base, because it was removed, or now "
        "has fewer than 2 or more than 20 values. This change is still tested on those slices, but later changes will "
        "not be.",
        "Restore the tag, unless those cases no longer need to be tested as a group.",
        blocks=False,
        against_base=True,
    ),
    "judge_uncalibrated": Code(
        "A judge grades the trials, and fewer than 20 answers are labelled as failing, so the verdict cannot be "
        "corrected for the bad answers that the judge passes. This is also reported if none of the failing labels is "
        "for an answer of the approved model.",
        "Label answers with `gate label MODE`, then have the judge score them with `gate run`.",
        blocks=False,
    ),
    "audit_skipped": Code(
        "An audit was requested, but the job cannot measure the model, so its stored trials were not tested.",
        "Audit it where it can be measured, with `gate run --audit N`. Imported results cannot be audited.",
        blocks=False,
    ),
    "earlier_attempts": Code(
        "The change also adds trials of earlier prompts or settings, with which an approved model missed the floor. "
        "The best of several attempts on the same cases may have an optimistic pass rate.",
        "Check that the last revision is a real improvement, and is not fitted to the spec's cases.",
        blocks=False,
    ),
    "trajectory_recorded": Code(
        "The spec declares no `tools`, so live trials have no tool calls. The graders read the tool calls of a "
        "recording instead.",
        "Declare `tools` in the spec, or use `runner: external`, so that each trial's own calls are graded.",
        blocks=False,
    ),
    "copied_cases": Code(
        "Several tasks have the same input. They are one case, which must satisfy all of them.",
        "Keep one task for each input, with the correct gold.",
        blocks=False,
    ),
    "exemption_expired": Code(
        "A waiver or a `known_failing` mark has expired, and no longer applies.",
        "Remove it.",
        blocks=False,
    ),
    "no_base": Code(
        "There was no base commit to compare with, so the check did not test for weakened rules or regressions.",
        "To check a change, pass `--base REF`. The action finds the base itself. An initial setup or a scheduled check "
        "has none.",
        blocks=False,
    ),
    "advisory_only": Code(
        "The mode has a spec, so imported results can propose or veto a model, but not approve it.",
        "Measure the model on the spec with `gate run --model X`.",
        blocks=False,
    ),
}
