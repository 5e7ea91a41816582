"""The router for a production process. Loading a lock file imports nothing that reads projects."""

import os
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any, Self
lazy from logging import getLogger

from gate.core.errors import InputError
from gate.core.text import format_command, format_value
from gate.routing.decision import Decision, RequestAttributes, RequestLimits
from gate.routing.refusal import REDEPLOY_STEP
from gate.routing.selection import WeightedDecisions, build_decisions
from gate.routing.table import (
    EXPIRY_WARNING_DAYS,
    RoutingTable,
    get_last_serving_date,
    read_lock,
    require_exported_by,
)
lazy from gate.routing.table_builder import build_routing_table
lazy from gate.workspace import Workspace

_DAY_SECONDS = 86_400
_REQUEST_CACHE_SIZE = 4096
_LOGGER_NAME = "gate.router"


def _to_date(timestamp: float) -> date:
    return datetime.fromtimestamp(timestamp, UTC).date()


def _log_expiry_warnings(table: RoutingTable, day: date) -> None:
    """Warn of each mode that `table` stops serving within EXPIRY_WARNING_DAYS of `day`, or has stopped serving."""
    for mode, routes in table.modes.items():
        last_date = get_last_serving_date(*routes.models)
        if date.min < last_date < date.max and (last_date - day).days < EXPIRY_WARNING_DAYS:
            getLogger(_LOGGER_NAME).warning(
                "The router refuses %s from %s, because its evidence expires. Renew it with `%s`. %s",
                mode,
                last_date + timedelta(1),
                format_command("gate", "run", "--mode", mode, "--expiring-within", str(EXPIRY_WARNING_DAYS)),
                REDEPLOY_STEP,
            )


class Router:
    """Thread-safe. It uses the evidence that it last read, until that expires."""

    def __init__(
        self,
        read_table: Callable[[], RoutingTable],
        *,
        as_of: date | None = None,
        clock: Callable[[], float] = time.time,
        reload_seconds: float | None = None,
    ) -> None:
        if reload_seconds is not None and not (isinstance(reload_seconds, int | float) and reload_seconds >= 0):
            raise InputError(f"reload_seconds is {format_value(reload_seconds)}", "It should be a number, 0 or more.")
        self._read_table, self._as_of, self._clock = read_table, as_of, clock
        self._reload_lock, self._reload_seconds = Lock(), inf if reload_seconds is None else reload_seconds
        self._next_reload_time = clock() + self._reload_seconds
        self._install_table(read_table())

    def _install_table(self, table: RoutingTable) -> None:
        if as_of := self._as_of:
            require_exported_by(table, as_of)

        @lru_cache(1)
        def warn_once_a_day(day: date) -> None:
            _log_expiry_warnings(table, day)

        @lru_cache(_REQUEST_CACHE_SIZE)
        def get_decisions(day_number: float, mode: str, *arguments: Any) -> WeightedDecisions:
            warn_once_a_day(day := as_of or _to_date(day_number * _DAY_SECONDS))
            return build_decisions(table, mode, day, RequestAttributes(*arguments[:5]), RequestLimits(*arguments[5:]))

        warn_once_a_day(as_of or _to_date(self._clock()))
        self._table, self._get_decisions = table, get_decisions

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] = ".",
        *,
        policy: str | None = None,
        specs: str | None = None,
        trials: str | None = None,
        as_of: date | None = None,
        clock: Callable[[], float] = time.time,
        reload_seconds: float | None = None,
    ) -> Self:
        """Load the file that `gate export` writes, or a project directory. Raise InputError if it is unreadable.

        `policy`, `specs` and `trials` are the path flags, for a directory. `as_of` fixes the current date.
        With `reload_seconds`, a request first calls `reload` if that much time has passed since the last attempt.
        """
        location = Path(path).absolute()  # the working directory may change before a reload

        def read_table() -> RoutingTable:
            if not location.is_dir():
                return read_lock(location)
            day = as_of or _to_date(clock())
            with Workspace(location, policy=policy, specs=specs, trials=trials, as_of=day) as workspace:
                workspace.enable_offloading()
                return build_routing_table(workspace)

        return cls(read_table, as_of=as_of, clock=clock, reload_seconds=reload_seconds)

    def reload(self) -> bool:
        """Read the lock file or the project again, and return whether the routes changed.

        If it is unreadable, raise InputError and keep the current routes.
        """
        with self._reload_lock:
            table = self._read_table()
            if has_changed := table != self._table:
                self._install_table(table)
            return has_changed

    def _reload_on_schedule(self, now: float) -> None:
        self._next_reload_time = now + self._reload_seconds
        try:
            self.reload()
        except InputError as error:
            getLogger(_LOGGER_NAME).warning("The router keeps its routes, because it cannot reload them: %s", error)

    def route(
        self,
        mode: str,
        *,
        seed: int | None = None,
        rows: int | None = None,
        stakes: str | None = None,
        input_type: str | None = None,
        single_row: bool | None = None,
        human_reviewed: bool | None = None,
        minimum_quality: float | None = None,
        max_latency_ms: float | None = None,
        max_cost_usd: float | None = None,
    ) -> Decision:
        """Return a model, or a refusal whose `model` is None. The last three arguments can only tighten the policy."""
        arguments = rows, stakes, input_type, single_row, human_reviewed, minimum_quality, max_latency_ms, max_cost_usd
        if (now := self._clock()) >= self._next_reload_time:
            self._reload_on_schedule(now)
        day_number = now // _DAY_SECONDS
        try:
            decisions = self._get_decisions(day_number, mode, *arguments)
        except TypeError:
            # The cache rejects an unhashable argument before validation can name it.
            decisions = self._get_decisions.__wrapped__(day_number, str(mode), *arguments)
        return decisions.draw(seed)
