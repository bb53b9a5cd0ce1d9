"""The time of day by which events are dated, which one wrong clock must not move."""

from typing import NamedTuple

from rrproto_client.backend.clock import BackendClock
from rrproto_client.backend.store.connection import Store

LEAST_TOLERANCE_MS = 2_000

_SERVER_TIME = "SELECT CAST(1000 * EXTRACT(EPOCH FROM clock_timestamp()) AS BIGINT)"


class Dating(NamedTuple):
    """What turns the monotonic clock, which a host's processes share, into the time of day."""

    offset_ms: int
    doubt_ms: int = 0  # how far ahead another clock is, where it is not known which is right


class Calendar:
    """Trusts a clock once the shuffler has agreed with it: the host's, or a PostgreSQL store's."""

    def __init__(
        self, clock: BackendClock, store: Store, tolerance_ms: int, parent: "Calendar | None"
    ) -> None:
        self.tolerance_ms = max(tolerance_ms, LEAST_TOLERANCE_MS)
        self.is_confirmed: bool = parent.is_confirmed if parent else False
        self._clock = clock
        self._store = store
        self._server_offset_ms: int | None = parent._server_offset_ms if parent else None
        self._doubt_ms: int = parent._doubt_ms if parent else 0
        self._refuted_jump_ms = 0

    def dating(self) -> Dating:
        if self._server_offset_ms is not None:
            return Dating(self._server_offset_ms)
        jump_ms = self._clock.jump_ms
        if abs(jump_ms) <= self.tolerance_ms or self._agree(jump_ms, self._refuted_jump_ms):
            jump_ms = 0
        doubt_ms = jump_ms or (0 if self.is_confirmed else self._doubt_ms)
        return Dating(self._clock() - self._clock.elapsed_ms(), doubt_ms)

    def hear(self, shuffler_ms: int | None) -> None:
        """Take in a look-up, which has no time if it failed."""
        if shuffler_ms is None and self.is_confirmed:
            return
        # Rule 30: the shuffler's word only chooses between the source's own clocks.
        elapsed_ms = self._clock.elapsed_ms()
        own = self._clock() - elapsed_ms
        theirs = None if shuffler_ms is None else shuffler_ms - elapsed_ms
        if theirs is not None and self._agree(own, theirs):
            self._server_offset_ms, self._refuted_jump_ms = None, self._clock.jump_ms
            self.is_confirmed = True
            return
        server = self._server_offset()
        if theirs is not None and server is not None and self._agree(server, theirs):
            self._server_offset_ms, self.is_confirmed = server, True
        elif (other := server if theirs is None else theirs) is not None:
            if self._agree(own, other):
                self._doubt_ms = 0
            elif not (self._doubt_ms and self._agree(own + self._doubt_ms, other)):
                self._doubt_ms = other - own

    def settle(self, then: Dating) -> int | None:
        """The right offset for what was recorded under a dating, or None if that is not known."""
        if not then.doubt_ms:
            return then.offset_ms
        now = self.dating()
        if self.is_confirmed and not now.doubt_ms:
            # Another host's offset, or one from before a reboot, matches neither.
            for offset_ms in (then.offset_ms, then.offset_ms + then.doubt_ms):
                if self._agree(offset_ms, now.offset_ms):
                    return now.offset_ms
        return None

    def _agree(self, one_ms: int, other_ms: int) -> bool:
        return abs(one_ms - other_ms) <= self.tolerance_ms

    def _server_offset(self) -> int | None:
        if self._store.path:
            return None
        with self._store.transaction("read") as transaction:
            return int(transaction.run(_SERVER_TIME)[0][0]) - self._clock.elapsed_ms()
