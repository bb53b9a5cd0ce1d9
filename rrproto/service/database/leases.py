"""Sharing out long work among replicas.

A lease only saves effort. What must happen once is guarded by a compare-and-set of its own, so
a holder that stalls past its lease does no harm.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.service.database.connection import Database, StorageError
from rrproto.service.database.schema import leases


@dataclass(frozen=True)
class Leases:
    db: Database
    clock: Clock
    seconds: float

    @contextmanager
    def hold(self, name: str) -> Iterator[bool]:
        """Yield whether this caller got the lease, and keep it until the block ends."""
        holder = os.urandom(16)
        if not self._take(name, holder):
            yield False
            return
        done = threading.Event()
        renewal = threading.Thread(target=self._renew, args=(name, holder, done), daemon=True)
        renewal.start()
        try:
            yield True
        finally:
            done.set()
            renewal.join()
            with self.db.write() as connection:
                connection.execute(sa.delete(leases).where(leases.c.holder == holder))

    def forget_expired(self) -> None:
        """Drop what dead replicas left behind for work that others have finished."""
        expired = leases.c.expires_at_ms <= self.clock()
        self.db.delete_in_steps(leases.c.name, expired, 1_000)

    def _take(self, name: str, holder: bytes) -> bool:
        now, length_ms = self.clock(), round(self.seconds * 1000)
        values = {"holder": holder, "expires_at_ms": now + length_ms}
        # One that ends far ahead was taken before the clock was set back.
        lapsed = ~leases.c.expires_at_ms.between(now + 1, now + 10 * length_ms)
        upsert = (
            self.db.insert(leases)
            .values(name=name, **values)
            .on_conflict_do_update(
                index_elements=["name"], set_=values, where=lapsed | (leases.c.holder == holder)
            )
        )
        with self.db.write() as connection:
            return connection.scalar(upsert.returning(leases.c.name)) is not None

    def _renew(self, name: str, holder: bytes, done: threading.Event) -> None:
        while not done.wait(self.seconds / 3):
            with suppress(StorageError):
                self._take(name, holder)
