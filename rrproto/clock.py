"""Time, in milliseconds since the Unix epoch."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeAlias

Clock: TypeAlias = Callable[[], int]

# Two parties' clocks agree if they are this near.
TOLERANCE_MS = 300_000
_LEAST_JUMP_MS = 2_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


def format_time(time_ms: int) -> str:
    """Write a time as RFC 3339, to the second."""
    return datetime.fromtimestamp(time_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class SteadyClock:
    """The wall clock, except that it follows a jump only once another party confirms it.

    A jump is the wall clock moving against the monotonic one.
    """

    def __init__(self, wall: Clock = now_ms, monotonic: Clock = monotonic_ms) -> None:
        self.wall = wall
        self._monotonic = monotonic
        self._lock = threading.Lock()
        self._offset_ms = wall() - monotonic()
        # How far the other party's clock was ahead of this one; None until it is heard.
        self.peer_ahead_ms: int | None = None

    def __call__(self) -> int:
        with self._lock:
            elapsed_ms = self._monotonic()
            if abs((offset_ms := self.wall() - elapsed_ms) - self._offset_ms) <= _LEAST_JUMP_MS:
                self._offset_ms = offset_ms
            return elapsed_ms + self._offset_ms

    @property
    def offset_ms(self) -> int:
        """It changes only as the clock is set."""
        return self._offset_ms

    @property
    def jump_ms(self) -> int:
        """How far the wall clock is ahead of the time that this gives."""
        jump_ms = self.wall() - self()
        return jump_ms if abs(jump_ms) > _LEAST_JUMP_MS else 0

    def hear(self, peer_ms: int) -> None:
        """Take in the other party's time. Its word can only choose between our own two clocks."""
        wall_ms = self.wall()
        if abs(peer_ms - wall_ms) <= min(TOLERANCE_MS, abs(peer_ms - self())):
            self.set(wall_ms)
        self.peer_ahead_ms = peer_ms - self()

    def set(self, time_ms: int) -> None:
        with self._lock:
            self._offset_ms = time_ms - self._monotonic()
