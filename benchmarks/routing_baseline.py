"""A minimal reference outcome store and router, and the outcomes that it and the gate are benchmarked on."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from gate.core.statistics import compute_wilson_interval

TENANT, TASK, VERSION, FLOOR = "acme", "ticket-routing", "v1", 0.85
MODELS = ("vendor/small", "vendor/medium", "vendor/large")


class OutcomeRequest(NamedTuple):
    task: str
    case_id: str
    model: str
    prompt_version: str
    input_text: str
    passed: bool
    latency_ms: float
    cost_microusd: int


def generate_outcomes(count: int, start: int = 0) -> Iterator[OutcomeRequest]:
    for i in range(start, start + count):
        text = f"I was charged twice for order {i}."
        yield OutcomeRequest(
            TASK, f"case-{i}", MODELS[i % 3], VERSION, text, i % 17 != 0, 200 + i % 500 / 3, 100 + i % 90
        )


class Candidate(NamedTuple):
    model: str
    cases: int
    passes: int
    latency_ms: float
    cost_microusd: float


def select_model(candidates: list[Candidate], max_latency_ms: float = 1e4, max_cost_microusd: float = 1e4) -> dict:
    """Return the candidate with the highest Wilson bound among those that meet the floor and the caps."""
    eligible = [
        (bound, candidate.model)
        for candidate in candidates
        if (bound := compute_wilson_interval(candidate.passes, candidate.cases)[0]) >= FLOOR
        and candidate.latency_ms <= max_latency_ms
        and candidate.cost_microusd <= max_cost_microusd
    ]
    bound, model = max(eligible, default=(None, None))
    return {"model": model, "quality_lower_bound": bound}


class ReferenceStore:
    def __init__(self, path: str) -> None:
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self.connection.execute(
            """CREATE TABLE IF NOT EXISTS trials (tenant TEXT, task TEXT, case_id TEXT, model TEXT, prompt_version TEXT,
            input_hash TEXT, passed INTEGER, latency_ms REAL, cost_microusd INTEGER, at TEXT,
            UNIQUE (tenant, task, case_id, model, prompt_version))"""
        )

    def insert_outcome(self, outcome: OutcomeRequest) -> None:
        input_hash, timestamp = sha256(outcome.input_text.encode()).hexdigest(), datetime.now(UTC).isoformat()
        row = (TENANT, *outcome[:4], input_hash, *outcome[5:], timestamp)
        self.connection.execute("INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def commit_outcome(self, outcome: OutcomeRequest) -> None:
        self.insert_outcome(outcome)
        self.connection.commit()

    def route_request(self) -> dict:
        sql = """SELECT model, COUNT(*), SUM(passed), AVG(latency_ms), AVG(cost_microusd) FROM trials
            WHERE tenant = ? AND task = ? AND prompt_version = ? GROUP BY model"""
        return select_model([Candidate(*row) for row in self.connection.execute(sql, (TENANT, TASK, VERSION))])
