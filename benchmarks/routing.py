"""Compare the outcome store and the router with a minimal reference implementation, in the same run.

python -m benchmarks.routing
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import timedelta
from itertools import count
from pathlib import Path
from time import perf_counter, process_time
from timeit import timeit

from benchmarks import routing_baseline as baseline
from benchmarks.routing_baseline import TASK, TENANT, VERSION, OutcomeRequest, generate_outcomes, select_model
from gate.core.trial import get_timestamp, get_today
from gate.routing.decision import RequestAttributes, RequestLimits
from gate.routing.live import LiveRoutes
from gate.routing.router import Router
from gate.routing.table import ModelRoute, ModeRoutes, Period, RoutingTable, SampleSummary
from gate.routing.thompson import compute_win_probabilities
from gate.scoring.sample import CaseCounts, Sample, Usage
from gate.stores.outcomes import ProductionOutcome, hash_text, insert_outcomes
from gate.stores.sqlite import Sqlite

BATCH_SIZE, ROUNDS, DAYS = 1000, 5, 90


def print_row(workload: str, reference: float, gate: float, unit: str, *, higher_is_better: bool = False) -> None:
    ratio = gate / reference if higher_is_better else reference / gate
    row = f"| {workload} | {reference:,.2f} {unit} | {gate:,.2f} {unit} | {ratio:,.1f}x |"
    print(row.replace(".00 ", " "), flush=True)


def write_outcomes(database: Sqlite, outcomes: Sequence[OutcomeRequest], age: int = 0) -> None:
    """Insert `outcomes`, dated `age` days ago, as the service does after parsing a request."""
    for start in range(0, len(outcomes), BATCH_SIZE):
        timestamp = get_timestamp(get_today() - timedelta(age))
        batch = [
            ProductionOutcome(
                TENANT, task, model, version, case, timestamp, hash_text(text), int(passed), latency, cost / 1e6
            )
            for task, case, model, version, text, passed, latency, cost in outcomes[start : start + BATCH_SIZE]
        ]
        with database.open_transaction() as query:
            insert_outcomes(query, batch)


def measure_best_times(*workloads: Callable, number: int = 1, timer: Callable = process_time) -> list[float]:
    """Return each workload's minimum seconds per call. Interleaving spreads noise evenly."""
    rounds = [[timeit(workload, number=number, timer=timer) / number for workload in workloads] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_writes(directory: Path, outcomes: list[OutcomeRequest], *, in_memory: bool) -> None:
    paths = (directory / f"{number}.db" for number in count())

    def write_reference() -> None:
        store = baseline.ReferenceStore(":memory:" if in_memory else str(next(paths)))
        for outcome in outcomes:
            store.commit_outcome(outcome)

    def write_gate() -> None:
        with closing(Sqlite(b"" if in_memory else next(paths), "benchmark")) as database:
            write_outcomes(database, outcomes)

    times = measure_best_times(write_reference, write_gate, timer=process_time if in_memory else perf_counter)
    destination = "in memory" if in_memory else "to a file"
    print_row(f"writes {destination}", *(len(outcomes) // seconds for seconds in times), "/s", higher_is_better=True)


def measure_store_decisions(directory: Path, size: int) -> None:
    """Time decisions from `size` outcomes of three models, spread over the DAYS days before they expire."""
    paths = directory / f"reference-{size}.db", directory / f"gate-{size}.db"
    reference, database = baseline.ReferenceStore(str(paths[0])), Sqlite(paths[1], "benchmark")
    daily_count = size // DAYS
    for day in range(DAYS):
        outcomes = list(generate_outcomes(daily_count + (size % DAYS if day == DAYS - 1 else 0), day * daily_count))
        write_outcomes(database, outcomes, age=DAYS - 1 - day)
        for outcome in outcomes:
            reference.insert_outcome(outcome)
    reference.connection.commit()
    print_row(f"bytes per outcome, of {size:,}", *(path.stat().st_size // size for path in paths), "B")

    def route_request(routes: LiveRoutes) -> None:
        decisions = routes.get_decisions(TENANT, TASK, get_today(), VERSION, RequestAttributes(), RequestLimits())
        assert decisions.draw().model

    def route_uncached() -> None:
        compute_win_probabilities.cache_clear()
        route_request(LiveRoutes(database, None, {}))

    cached_routes = LiveRoutes(database, None, {})
    reference_time, uncached_time, cached_time = measure_best_times(
        reference.route_request, route_uncached, lambda: route_request(cached_routes)
    )
    print_row(f"decision from {size:,}, every model has new outcomes", reference_time * 1e3, uncached_time * 1e3, "ms")
    print_row(f"decision from {size:,}, none has", reference_time * 1e3, cached_time * 1e3, "ms")
    database.close()


def measure_aggregated_decisions(size: int) -> None:
    candidates = [baseline.Candidate(f"vendor/m{i}", 1000 + i, 950, 300.0, 100.0) for i in range(size)]
    valid_until, models = get_today() + timedelta(DAYS), []
    for model, case_count, pass_count, latency_ms, _ in candidates:
        histogram = {CaseCounts(1, 1, 1, 1): pass_count, CaseCounts(0, 1, 1, 0): case_count - pass_count}
        summary = SampleSummary.from_sample(Sample(histogram=histogram, usage=Usage(1e-4, latency_ms)))
        models.append(ModelRoute(model=model, valid_until=valid_until, periods=(Period(valid_until, summary),)))
    table = RoutingTable(as_of=get_today(), modes={TASK: ModeRoutes(minimum_quality=0.85, models=tuple(models))})

    def route_request(router: Router) -> object:
        return router.route(TASK, max_latency_ms=1e4, max_cost_usd=0.01)

    def route_uncached() -> None:
        compute_win_probabilities.cache_clear()
        route_request(Router(lambda: table))

    router = Router(lambda: table)
    assert route_request(router) and select_model(candidates)["model"]
    workloads = lambda: select_model(candidates), lambda: router.route(TASK, max_latency_ms=1e4, max_cost_usd=0.01)
    reference_time, cached_time = measure_best_times(*workloads, number=100_000 // size)
    print_row(f"aggregated decision, {size} candidate(s)", reference_time * 1e6, cached_time * 1e6, "µs")
    print_row("the same, uncached", reference_time * 1e6, measure_best_times(route_uncached)[0] * 1e6, "µs")


def main() -> None:
    print("| work | reference | gate | gain |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        measure_writes(Path(directory), list(generate_outcomes(2000)), in_memory=False)
        measure_writes(Path(directory), list(generate_outcomes(50_000)), in_memory=True)
        for size in (10_000, 100_000, 1_000_000):
            measure_store_decisions(Path(directory), size)
    for size in (1, 100):
        measure_aggregated_decisions(size)


if __name__ == "__main__":
    main()
