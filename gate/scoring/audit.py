"""Test whether audit trials reproduce the trials that were stored before them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from gate.core.statistics import compute_bernoulli_sum_tail
from gate.core.trial import Verdict
from gate.scoring.grading import GradedTrial
from gate.scoring.sample import CaseResult, FailedAudit

# Weekly audits of honest evidence then raise a false alarm in under 5% of years.
_SIGNIFICANCE = 0.001

# Return the verdicts that some trials of a case had in an audit. The arguments are the case's key, those trials, which
# end with the audit's, the start of the audit, and the start of the last audit that failed before it.
type VerdictLookup = Callable[[str, Sequence[GradedTrial], str, str], list[Verdict]]


def list_current_verdicts(key: str, trials: Sequence[GradedTrial], started_at: str, since: str) -> list[Verdict]:
    return [graded.result.verdict for graded in trials]


def find_failed_audit(
    cases: Iterable[CaseResult], list_verdicts: VerdictLookup = list_current_verdicts
) -> FailedAudit | None:
    """Return the newest audit that failed. Each audit is compared with the trials since the last one that failed.

    If a case's earlier trials and its audit trial are exchangeable, the chance that the audit trial is a failure is
    the proportion of failures among them all.
    """
    audits: dict[str, list[tuple[CaseResult, int]]] = defaultdict(list)
    for case in cases:
        for index, graded in enumerate(case.trials):
            if graded.trial.audit_id and graded.result.verdict != "undecided":
                audits[graded.trial.audit_id].append((case, index))
    start_times = {audit_id: min(case.trials[i].trial.at for case, i in pairs) for audit_id, pairs in audits.items()}
    failed_audit = None
    for audit_id in sorted(audits, key=start_times.__getitem__):
        since, chances, failed_ids = failed_audit.started_at if failed_audit else "", [], []
        for case, index in audits[audit_id]:
            trials = [graded for graded in case.trials[: index + 1] if graded.trial.at >= since]
            if (verdicts := list_verdicts(case.key, trials, start_times[audit_id], since))[-1] == "undecided":
                continue
            chances.append(verdicts.count("fail") / (len(verdicts) - verdicts.count("undecided")))
            failed_ids += [case.id] * (verdicts[-1] == "fail")
        if compute_bernoulli_sum_tail(chances, len(failed_ids)) <= _SIGNIFICANCE:
            failed_audit = FailedAudit(start_times[audit_id], len(chances), failed_ids)
    return failed_audit
