"""A service's time, which it checks against the other service's, and records for its commands."""

import logging
from statistics import median_low

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from rrproto.clock import TOLERANCE_MS, Clock, SteadyClock, format_time, monotonic_ms, now_ms
from rrproto.durations import DAY_MS, UNIT_MS
from rrproto.service.database.connection import Database
from rrproto.service.database.schema import clock
from rrproto.service.monitoring.logs import log

_LEAST_SKEW_MS = 60_000  # that is worth an operator's attention
_RECORD_EVERY_MS = 5_000
_SILENCE_MS = 4 * _RECORD_EVERY_MS
_GAUGE_HOLDS_MS = 120_000  # so that a jump between two scrapes is seen
_DOUBTED_FROM = sa.select(clock.c.certain_ms).where(clock.c.in_doubt)


class ServiceClock(SteadyClock):
    """A start cannot tell an outage from a jump, so the time is in doubt until the peer calls."""

    def __init__(self, db: Database, wall: Clock = now_ms, monotonic: Clock = monotonic_ms) -> None:
        super().__init__(wall, monotonic)
        self._db = db
        # The least that the offset can be, if no time was lost since the last that was recorded.
        self._least_offset_ms = self.offset_ms
        self._recorded_at_ms = 0
        self._skew_lasts = False
        self._latest_skew = (0, 0)  # its size, and when it was seen

    def start(self) -> None:
        with self._db.write() as connection:
            doubted = sa.update(clock).values(in_doubt=True).returning(clock.c.certain_ms)
            recorded_ms = connection.scalar(doubted) or self()
            connection.execute(sa.update(clock).values(certain_ms=recorded_ms))
        self._least_offset_ms = recorded_ms - self._monotonic()
        self.set(max(self(), recorded_ms))

    def hear(self, peer_ms: int) -> None:
        first = self.peer_ahead_ms is None
        peer_ms = peer_ms or self.wall()  # a peer that gives no time contradicts none
        super().hear(peer_ms)
        if first and abs(peer_ms - self()) > TOLERANCE_MS:
            # Rule 30: whichever one of the three is wrong, their median is not ahead of the truth.
            self.set(median_low([self(), peer_ms, self._monotonic() + self._least_offset_ms]))
            super().hear(peer_ms)

    def end_doubt(self) -> bool:
        """Call it once the peer is heard. Returns whether the time was in doubt."""
        if not self._db.scalar(sa.select(clock.c.in_doubt)):
            return False
        with self._db.write() as connection:
            connection.execute(sa.update(clock).values(in_doubt=False, certain_ms=self()))
        return True

    def record(self) -> None:
        now, jump_ms, peer_ahead_ms = self(), self.jump_ms, self.peer_ahead_ms or 0
        skew_ms = max(abs(jump_ms), abs(peer_ahead_ms))
        skewed = skew_ms > _LEAST_SKEW_MS
        if skewed == self._skew_lasts and abs(now - self._recorded_at_ms) < _RECORD_EVERY_MS:
            return
        values: dict[str, object] = {
            "certain_ms": sa.case((clock.c.in_doubt, clock.c.certain_ms), else_=now)
        }
        if skewed:
            self._latest_skew = skew_ms, now
            values.update(skewed_at_ms=now, jump_ms=jump_ms, peer_ahead_ms=peer_ahead_ms)
        if skewed or self._skew_lasts:  # another replica's skew is not this one's to end
            values.update(skew_lasts=skewed)
        with self._db.write() as connection:
            connection.execute(sa.update(clock).values(values))
        if skewed and not self._skew_lasts:
            log("clocks_disagree", logging.WARNING, jump_ms=jump_ms, peer_ahead_ms=peer_ahead_ms)
        self._recorded_at_ms, self._skew_lasts = now, skewed

    def gauge(self) -> GaugeMetricFamily:
        skew_ms, seen_at_ms = self._latest_skew
        held_ms = skew_ms if abs(self() - seen_at_ms) < _GAUGE_HOLDS_MS else 0
        return GaugeMetricFamily(
            "rrproto_clock_skew_seconds",
            "How far its wall clock has jumped, or is from the other service's.",
            value=max(abs(self.jump_ms), abs(self.peer_ahead_ms or 0), held_ms) / 1000,
        )


def certain_ms(connection: sa.Connection, now: int) -> int:
    """The latest time that has surely come. Rule 30: nothing is deleted for a later one."""
    doubted_from_ms = connection.scalar(_DOUBTED_FROM)
    return now if doubted_from_ms is None else min(now, int(doubted_from_ms))


def read_certain_ms(db: Database, now: int) -> int:
    with db.read() as connection:
        return certain_ms(connection, now)


def recorded_time(db: Database) -> int:
    """The time for a command: this host's, less a jump that the service is sitting out."""
    row, wall_ms = db.row(sa.select(clock).where(clock.c.skew_lasts)), now_ms()
    jumped_too = row is not None and abs(wall_ms - row.jump_ms - row.skewed_at_ms) < _SILENCE_MS
    return wall_ms - int(row.jump_ms) if row and jumped_too else wall_ms


def clock_problems(db: Database) -> list[str]:
    """Say how the clocks disagree now."""
    return _skew(db, lasting=True)


def clock_notes(db: Database) -> list[str]:
    """Say how they disagreed in the last day."""
    return _skew(db, lasting=False)


def _skew(db: Database, *, lasting: bool) -> list[str]:
    row = db.row(sa.select(clock).where(clock.c.skewed_at_ms > 0))
    if row is None or (age_ms := abs(recorded_time(db) - row.skewed_at_ms)) > DAY_MS:
        return []
    if lasting != (row.skew_lasts and age_ms < _SILENCE_MS):
        return []
    own = abs(row.jump_ms) > _LEAST_SKEW_MS
    whose, ahead_ms = ("This", row.jump_ms) if own else ("The other", row.peer_ahead_ms)
    unit = next(unit for unit, ms in UNIT_MS.items() if abs(ahead_ms) >= ms)
    amount = f"{abs(ahead_ms) / UNIT_MS[unit]:.3g}{unit} {'ahead' if ahead_ms > 0 else 'behind'}"
    if not lasting:
        return [f"{whose} service's clock was {amount} at {format_time(row.skewed_at_ms)}."]
    return [
        f"{whose} service's clock is {amount}. This service goes by "
        f"{format_time(row.skewed_at_ms)} until the two agree; set both hosts' clocks right."
    ]
