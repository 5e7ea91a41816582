"""Production outcomes: trials in a compact table, with aggregate counts for each series and day.

A series has one outcome for each case, so its daily counts contain all that a routing decision needs.
"""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256
from math import isclose
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from gate.core.text import compute_hash
from gate.core.trial import PRODUCTION_PREFIX, DailyCounts, Trial
from gate.stores.database import Query, insert_new_rows

MAX_NAME_LENGTH = 200
_EVALUATION_PREFIX = "evaluation"  # of a source, which ends with the prompt version, since series are never pooled

type DateOperator = Literal["<", ">="]


class ProductionOutcome(Struct, gc=False):
    tenant: str
    mode: str
    model: str
    prompt_version: str
    case: str
    at: str
    input: str  # see hash_text
    passed: int  # 1 or 0
    latency_ms: float | None = None
    cost_usd: float | None = None

    def to_trial(self) -> Trial:
        return Trial(
            id=compute_hash([PRODUCTION_PREFIX, self.model, self.prompt_version, self.case], 32),
            model=self.model,
            at=self.at,
            source=PRODUCTION_PREFIX + self.prompt_version,
            case=self.case,
            input=self.input,
            verdict="pass" if self.passed else "fail",
            prompt_version=self.prompt_version,
            latency_ms=self.latency_ms,
            cost_usd=self.cost_usd,
        )


def build_evaluation_source(prompt_version: str, system: str | None) -> str:
    """Return the `Trial.source` of an evaluation. Each `system` prompt has its own series within `prompt_version`."""
    system_suffix = f"-{compute_hash(system, 8)}" if system else ""
    return f"{_EVALUATION_PREFIX}{system_suffix}:{prompt_version}"


def parse_prompt_version(source: str) -> str | None:
    """Return the prompt version in `source`, or None if the service did not create that series."""
    return source.partition(":")[2] if source.startswith((PRODUCTION_PREFIX, _EVALUATION_PREFIX)) else None


def hash_text(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def to_outcome(tenant: str, mode: str, trial: Trial) -> ProductionOutcome | None:
    """Convert `trial` to an outcome, or return None if the conversion would be lossy."""
    if not trial.source.startswith(PRODUCTION_PREFIX) or not trial.at:
        return None
    names = trial.model, trial.prompt_version or "", trial.case or ""
    passed = int(trial.verdict == "pass")
    outcome = ProductionOutcome(tenant, mode, *names, trial.at, trial.input, passed, trial.latency_ms, trial.cost_usd)
    has_valid_names = all(0 < len(name) <= MAX_NAME_LENGTH and "\0" not in name for name in names)
    return outcome if has_valid_names and outcome.to_trial() == trial else None


_get_series_key = attrgetter("tenant", "mode", "model", "prompt_version")

# The update changes nothing, but returns the row and locks it.
_UPSERT_SERIES = """INSERT INTO gate_series (tenant, mode, model, prompt_version) VALUES (?, ?, ?, ?)
    ON CONFLICT (tenant, mode, model, prompt_version) DO UPDATE SET tenant = excluded.tenant RETURNING series"""
_SUM_COLUMNS = ("cases", "passes", "timed", "latency_ms", "priced", "cost_usd")
_UPSERT_COUNTS = f"""INSERT INTO gate_tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (series, day) DO UPDATE SET
    {", ".join(f"{name} = gate_tallies.{name} + excluded.{name}" for name in _SUM_COLUMNS)}"""


def insert_outcomes(query: Query, outcomes: Sequence[ProductionOutcome]) -> list[ProductionOutcome]:
    """Insert and return those of `outcomes` whose key is new. Of duplicates, the first takes precedence."""
    by_series: dict[tuple[str, ...], dict[str, ProductionOutcome]] = defaultdict(dict)
    for outcome in outcomes:
        by_series[_get_series_key(outcome)].setdefault(outcome.case, outcome)
    inserted_outcomes = []
    # Every writer locks series in the same order, so none can deadlock.
    for key, by_case in sorted(by_series.items()):
        series_id = query(_UPSERT_SERIES, key)[0][0]
        rows = [(series_id, o.case, o.at, o.input, o.passed, o.latency_ms, o.cost_usd) for o in by_case.values()]
        new_cases = insert_new_rows(query, "gate_outcomes", rows, "case_id")
        new_outcomes = [*by_case.values()] if len(new_cases) == len(rows) else [by_case[case] for case in new_cases]
        _update_daily_counts(query, series_id, new_outcomes)
        inserted_outcomes += new_outcomes
    return inserted_outcomes


def _update_daily_counts(query: Query, series_id: int, outcomes: list[ProductionOutcome]) -> None:
    by_day = defaultdict(list)
    for outcome in outcomes:
        by_day[outcome.at[:10]].append(outcome)
    for day, group in by_day.items():
        latencies = [outcome.latency_ms for outcome in group if outcome.latency_ms is not None]
        costs = [outcome.cost_usd for outcome in group if outcome.cost_usd is not None]
        counts = len(group), sum([outcome.passed for outcome in group])
        query(_UPSERT_COUNTS, (series_id, day, *counts, len(latencies), sum(latencies), len(costs), sum(costs)))


def read_outcomes(query: Query, tenant: str, mode: str, since: str) -> list[Trial]:
    sql = """SELECT tenant, mode, model, prompt_version, case_id, at, input, passed, latency_ms, cost_usd
        FROM gate_series JOIN gate_outcomes USING (series) WHERE tenant = ? AND mode = ? AND at >= ?"""
    return [ProductionOutcome(*row).to_trial() for row in query(sql, (tenant, mode, since))]


def read_daily_counts(query: Query, tenant: str, mode: str, since: str) -> list[DailyCounts]:
    """Return the daily counts, oldest first. A series' days before `since` are summed under the last of them."""
    sql = """SELECT model, prompt_version, MAX(day), CAST(SUM(cases) AS BIGINT), CAST(SUM(passes) AS BIGINT),
            CAST(SUM(timed) AS BIGINT), SUM(latency_ms), CAST(SUM(priced) AS BIGINT), SUM(cost_usd)
        FROM gate_series JOIN gate_tallies USING (series) WHERE tenant = ? AND mode = ?
        GROUP BY model, prompt_version, CASE WHEN day < ? THEN '' ELSE day END ORDER BY 3, 1, 2"""
    return list(map(DailyCounts._make, query(sql, (tenant, mode, since))))


def delete_outcomes(query: Query, tenant: str, mode: str, operator: DateOperator, day: str) -> int:
    """Delete the outcomes whose date compares with `day` by `operator`, and return their number."""
    parameters = tenant, mode, day
    mode_filter = "series IN (SELECT series FROM gate_series WHERE tenant = ? AND mode = ?)"
    deleted = query(f"DELETE FROM gate_tallies WHERE {mode_filter} AND day {operator} ? RETURNING cases", parameters)
    query(f"DELETE FROM gate_outcomes WHERE {mode_filter} AND at {operator} ?", parameters)
    return sum(case_count for (case_count,) in deleted)


def find_miscounted_days(query: Query, tenant: str, mode: str) -> list[tuple[str, str]]:
    """Return each (model, day) whose daily counts differ from its outcomes. One statement, so writes may continue."""
    sql = f"""SELECT model, prompt_version, day, {", ".join(_SUM_COLUMNS)} FROM gate_series JOIN (
            SELECT series, day, {", ".join(_SUM_COLUMNS)} FROM gate_tallies
            UNION ALL
            SELECT series, SUBSTR(at, 1, 10), COUNT(*), SUM(passed), COUNT(latency_ms), COALESCE(SUM(latency_ms), 0),
                COUNT(cost_usd), COALESCE(SUM(cost_usd), 0)
            FROM gate_outcomes WHERE series IN (SELECT series FROM gate_series WHERE tenant = ? AND mode = ?)
            GROUP BY 1, 2
        ) AS sums USING (series) WHERE tenant = ? AND mode = ?"""
    rows_by_key: dict[tuple[str, str, str], list[list[float]]] = defaultdict(list)
    for model, version, day, *sums in query(sql, (tenant, mode) * 2):
        rows_by_key[model, version, day].append(sums)
    return sorted((model, day) for (model, _, day), rows in rows_by_key.items() if not _is_consistent(rows))


def _is_consistent(rows: list[list[float]]) -> bool:
    return len(rows) == 2 and all(map(isclose, *rows, strict=False))
