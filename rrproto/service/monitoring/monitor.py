"""What a service tells its operator: counters and failing jobs, for Prometheus and `status`."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass

import prometheus_client
import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from rrproto.clock import Clock, format_time
from rrproto.service.clocks import clock_notes, clock_problems
from rrproto.service.database.connection import Database, StorageError
from rrproto.service.database.schema import counters, jobs
from rrproto.service.monitoring.logs import log
from rrproto.service.restores import restore_notes

_HEARTBEAT_MS = 5_000
_SILENCE_MS = 4 * _HEARTBEAT_MS


def gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Monitor:
    """Counts in memory; `flush` copies to the database. A crash may lose the latest counts."""

    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._lock = threading.Lock()
        self._unflushed: Counter[str] = Counter()
        self._errors: dict[str, str] = {}
        self._flushed_at_ms = 0
        self.registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.registry)
        self._events = prometheus_client.Counter(
            "rrproto_events", "Things that happened, by name.", ["event"], registry=self.registry
        )
        self._failing = prometheus_client.Gauge(
            "rrproto_job_failing",
            "1 if a job's last try failed.",
            ["job_name"],
            registry=self.registry,
        )

    def count(self, event: str, amount: int = 1) -> None:
        if amount:
            self._events.labels(event).inc(amount)
            with self._lock:
                self._unflushed[event] += amount

    def note_outcome(self, job: str, error: str) -> None:
        """Record how a job's latest try went; an empty `error` is success."""
        with self._lock:
            previous = self._errors.get(job)
            if previous == error:
                return
            self._errors[job] = error
            self._flushed_at_ms = 0
        self._failing.labels(job).set(bool(error))
        if error:
            log("job_failed", logging.WARNING, job=job, error=error)
        elif previous:
            log("job_recovered", job=job)

    def flush(self) -> None:
        now = self._clock()
        with self._lock:
            if not self._unflushed and abs(now - self._flushed_at_ms) < _HEARTBEAT_MS:
                return
            counts, self._unflushed = self._unflushed, Counter()
            errors, self._flushed_at_ms = dict(self._errors), now
        try:
            self._write(counts, errors, now)
        except StorageError:
            with self._lock:
                self._unflushed += counts
            raise

    def _write(self, counts: Counter[str], errors: dict[str, str], now: int) -> None:
        add, note = self._db.insert(counters), self._db.insert(jobs)
        total = {"total": counters.c.total + add.excluded.total}
        outcome = {"error": note.excluded.error, "noted_at_ms": note.excluded.noted_at_ms}
        # Sorted, so that replicas lock rows in one order.
        with self._db.write() as connection:
            if counts:
                connection.execute(
                    add.on_conflict_do_update(index_elements=["name"], set_=total),
                    [{"name": name, "total": counts[name]} for name in sorted(counts)],
                )
            if errors:
                connection.execute(
                    note.on_conflict_do_update(index_elements=["name"], set_=outcome),
                    [
                        {"name": name, "error": errors[name], "noted_at_ms": now}
                        for name in sorted(errors)
                    ],
                )


@dataclass(frozen=True)
class Health:
    """What running replicas last wrote about themselves."""

    running: bool
    problems: list[str]
    notes: list[str]  # of trouble that is over
    counters: dict[str, int]


def read_health(db: Database, role: str, now_ms: int) -> Health:
    totals = {row.name: row.total for row in db.rows(sa.select(counters).order_by(counters.c.name))}
    outcomes = db.rows(sa.select(jobs).order_by(jobs.c.name))
    notes = [*clock_notes(db), *restore_notes(db, now_ms)]
    latest_ms = max((row.noted_at_ms for row in outcomes), default=0)
    if now_ms - latest_ms > _SILENCE_MS:
        since = f" since {format_time(latest_ms)}" if latest_ms else ""
        problem = f"No {role} has run{since}; start it with `rrproto {role} serve`."
        return Health(False, [problem], notes, totals)
    problems = [f"The {role} cannot {row.name}: {row.error}" for row in outcomes if row.error]
    return Health(True, [*clock_problems(db), *problems], notes, totals)
