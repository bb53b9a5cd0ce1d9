"""Keeping a forked child apart from its parent."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rrproto_client.backend.outbox import release_inherited_locks

# A stalled shuffler must not hold up the application's fork for longer.
_LONGEST_WAIT_SECONDS = 2.0


class _Process:
    """The work that a fork waits for, and the forks that new work waits for."""

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.changed = threading.Condition()
        self.calls = self.forks = 0


_process = _Process(0)


def process_key() -> tuple[int, int]:
    """The id tells of a fork made from C, and the generation of an id that is used again."""
    return os.getpid(), _process.generation


@contextmanager
def between_forks() -> Iterator[None]:
    """Wrap each gRPC call in this, since gRPC prepares for a fork only if none is in flight.

    Wrap reading a task and sealing too: Python 3.11's `cached_property` holds a lock for all
    instances, which a child would wait on for ever.
    """
    process = _process
    with process.changed:
        process.changed.wait_for(lambda: not process.forks)
        process.calls += 1
    try:
        yield
    finally:
        with process.changed:
            process.calls -= 1
            process.changed.notify_all()


def _before_fork() -> None:
    with _process.changed:
        _process.forks += 1
        _process.changed.wait_for(lambda: not _process.calls, _LONGEST_WAIT_SECONDS)


def _after_fork_in_parent() -> None:
    with _process.changed:
        _process.forks -= 1
        _process.changed.notify_all()


def _after_fork_in_child() -> None:
    global _process
    _process = _Process(_process.generation + 1)
    release_inherited_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
