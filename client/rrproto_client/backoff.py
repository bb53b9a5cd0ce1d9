"""When to try again."""

from collections.abc import Callable
from random import SystemRandom
from time import monotonic, sleep
from typing import TypeVar

from rrproto_client.errors import UnavailableError

_Result = TypeVar("_Result")

_FIRST_SECONDS = 0.1
_SHORTEST_CALL_SECONDS = 0.5
_jitter = SystemRandom()  # it has no state, so forked workers do not retry in step


class Backoff:
    """Exponential backoff with jitter. Nothing should be tried before `until`.

    One thread schedules many routes by it, so a library's retry loop, which sleeps, would not do.
    """

    def __init__(self) -> None:
        self.until = 0.0
        self.failures = 0

    def fail(self, longest: float) -> None:
        self.pause(min(_FIRST_SECONDS * 2 ** min(self.failures, 20), longest))
        self.failures += 1

    def pause(self, seconds: float) -> None:
        self.until = monotonic() + _jitter.uniform(seconds / 2, seconds)

    def succeed(self) -> None:
        self.failures = 0
        self.until = monotonic()


def retry_until(timeout: float, call: Callable[[float], _Result]) -> _Result:
    """Repeat a call through an outage, giving it the seconds left. It runs at least once."""
    give_up = monotonic() + timeout
    backoff = Backoff()
    while True:
        try:
            return call(max(give_up - monotonic(), _SHORTEST_CALL_SECONDS))
        except UnavailableError:
            backoff.fail(longest=1)
            if backoff.until >= give_up:
                raise
        sleep(max(backoff.until - monotonic(), 0))
