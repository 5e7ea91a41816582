"""The operations behind the HTTP endpoints."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import BoundedSemaphore

from fastapi import HTTPException

from gate.core.errors import InputError
from gate.core.trial import get_timestamp
from gate.routing.decision import Decision, RequestAttributes, RequestLimits
from gate.routing.live import LiveRoutes
from gate.service.evaluation import build_run_options, evaluate_cases
from gate.service.schemas import Evaluated, EvaluationBody, OutcomeBody, RouteBody
from gate.stores import is_database
from gate.stores.database import Database
from gate.stores.outcomes import ProductionOutcome, hash_text, insert_outcomes
from gate.stores.sql import PROJECT_TENANT, Partition, SqlStore, open_database
from gate.workspace import Workspace

_DEFAULT_DATABASE = "outcomes.db"
_MAX_CONCURRENT_RUNS = 2
_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")  # SQLAlchemy's URLs name a driver after the plus sign


class Backend:
    def __init__(
        self, workspace: Workspace, location: str | None, env: Mapping[str, str], max_usd: float | None
    ) -> None:
        """Read the policy and a trials directory, once. Raise InputError if the configuration is invalid."""
        self._workspace, self._env, self._run_options = workspace, env, build_run_options(max_usd, env)
        self.project = workspace.optional_project
        trials, store = workspace.layout.trials, workspace.store
        location = location or (trials if is_database(trials) else _select_default_database(workspace, env))
        if isinstance(store, SqlStore):
            store = SqlStore(store.database, PROJECT_TENANT)
        mode_names = [] if location == trials else self.project.modes if self.project else store.list_modes()
        committed_evidence = {mode_name: store.read(mode_name) for mode_name in mode_names}
        if not is_database(location):
            raise InputError("--database is not a database", "Set it to a .db file or a postgresql:// URL.")
        # The operator may store the file anywhere, even outside the repository.
        self.database = open_database(location, lambda path: workspace.tree.directory / path)
        self.database.ensure_writable()
        self._routes = LiveRoutes(self.database, self.project, committed_evidence)
        self._writer = _GroupCommitWriter(self.database)
        self._run_slots = BoundedSemaphore(_MAX_CONCURRENT_RUNS)

    def record_outcomes(self, tenant: str, bodies: Sequence[OutcomeBody]) -> Future[list[bool]]:
        timestamp = get_timestamp(self._workspace.as_of)
        return self._writer.submit_outcomes([_build_outcome(tenant, body, timestamp) for body in bodies])

    def route_request(self, tenant: str, body: RouteBody) -> Decision:
        attributes = RequestAttributes(body.rows, body.stakes, body.input_type, body.single_row, body.human_reviewed)
        limits = RequestLimits(body.minimum_quality, body.max_latency_ms, _convert_to_usd(body.max_cost_microusd))
        day = self._workspace.day
        decisions = self._routes.get_decisions(tenant, body.task, day, body.prompt_version, attributes, limits)
        return decisions.draw(body.seed)

    def run_evaluation(self, tenant: str, body: EvaluationBody) -> Evaluated:
        if not self._run_slots.acquire(blocking=False):
            message = f"{_MAX_CONCURRENT_RUNS} runs are in progress. Try again later."
            raise HTTPException(429, message, {"Retry-After": "10"})
        try:
            store = Partition(self.database, tenant)
            return evaluate_cases(body, self._workspace, self.project, store, self._env, self._run_options)
        finally:
            self._run_slots.release()

    def ping_database(self) -> None:
        """Raise DatabaseError if the database is unavailable."""
        with self.database.open_read() as query:
            if not query("SELECT version FROM gate_format"):
                raise HTTPException(503, "The database's `gate_format` table is empty.")

    def close(self) -> None:
        self._writer.close()
        self.database.close()


def _select_default_database(workspace: Workspace, env: Mapping[str, str]) -> str:
    """Return DATABASE_URL if it names PostgreSQL, and otherwise the default SQLite file."""
    if not (scheme := _POSTGRES_SCHEME.match(url := env.get("DATABASE_URL", ""))):
        return _DEFAULT_DATABASE
    if (workspace.tree.directory / _DEFAULT_DATABASE).exists():
        raise InputError(
            f"DATABASE_URL is set and {_DEFAULT_DATABASE} exists, so either one may have the outcomes",
            f"Pass `--database {_DEFAULT_DATABASE}` to keep the file, or move the file away to use PostgreSQL.",
        )
    return f"postgresql://{url[scheme.end() :]}"


class _GroupCommitWriter:
    """Outcomes that arrive while one transaction commits share the next transaction."""

    def __init__(self, database: Database) -> None:
        self._database, self._executor = database, ThreadPoolExecutor(1, "gate-writer")
        self._pending: deque[tuple[Sequence[ProductionOutcome], Future[list[bool]]]] = deque()

    def submit_outcomes(self, outcomes: Sequence[ProductionOutcome]) -> Future[list[bool]]:
        """Return a future that resolves after the commit, to whether each of `outcomes` was inserted."""
        future: Future[list[bool]] = Future()
        # A client that disconnects must not cancel the future while the writer holds it.
        future.set_running_or_notify_cancel()
        self._pending.append((outcomes, future))
        self._executor.submit(self._flush_pending)
        return future

    def _flush_pending(self) -> None:
        if not (batch := [self._pending.popleft() for _ in range(len(self._pending))]):
            return
        try:
            with self._database.open_transaction() as query:
                inserted = insert_outcomes(query, [outcome for outcomes, _ in batch for outcome in outcomes])
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            inserted_ids = set(map(id, inserted))
            for outcomes, future in batch:
                future.set_result([id(outcome) in inserted_ids for outcome in outcomes])

    def close(self) -> None:
        self._executor.shutdown()


def _build_outcome(tenant: str, body: OutcomeBody, timestamp: str) -> ProductionOutcome:
    key = tenant, body.task, body.model, body.prompt_version, body.case_id
    cost_usd = _convert_to_usd(body.cost_microusd)
    return ProductionOutcome(*key, timestamp, hash_text(body.input_text), int(body.passed), body.latency_ms, cost_usd)


def _convert_to_usd(microusd: float | None) -> float | None:
    return None if microusd is None else microusd / 1e6
