"""What became of each period's marks: how many were sealed for or lost, and when late ones came."""

from typing import NamedTuple

from rrproto_client.backend.store.connection import Transaction
from rrproto_client.rounds import Span

_MOST_LOST = 0.01


class PeriodTally(NamedTuple):
    sealed: int
    lost: int
    first_late_ms: int | None
    last_late_ms: int | None

    @property
    def is_whole(self) -> bool:
        return self.lost <= _MOST_LOST * self.sealed


def add(
    transaction: Transaction,
    name: str,
    at_ms: int,
    *,
    sealed: int = 0,
    lost: int = 0,
    late_ms: int | None = None,
) -> None:
    """`at_ms` is any moment of the period."""
    transaction.run(
        """INSERT INTO event_tallies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name, at_ms) DO UPDATE
        SET sealed = event_tallies.sealed + excluded.sealed,
            lost = event_tallies.lost + excluded.lost,
            first_late_ms = COALESCE(event_tallies.first_late_ms, excluded.first_late_ms),
            last_late_ms = COALESCE(excluded.last_late_ms, event_tallies.last_late_ms)""",
        *(name, at_ms, sealed, lost, late_ms, late_ms),
    )


def read(transaction: Transaction, name: str, span: Span) -> PeriodTally:
    query = """SELECT SUM(sealed), SUM(lost), MIN(first_late_ms), MAX(last_late_ms)
        FROM event_tallies WHERE name = ? AND at_ms >= ? AND at_ms < ?"""
    sealed, lost, *late = transaction.run(query, name, *span)[0]
    return PeriodTally(int(sealed or 0), int(lost or 0), *late)
