"""Keeping a forked child apart from its parent."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from rrproto_client.errors import DeniedError

# A stalled shuffler must not hold up the application's fork for longer.
_LONGEST_WAIT_SECONDS = 2.0
_TRUE = {"1", "t", "true", "y", "yes"}  # as gRPC reads its settings


class _Process:
    """The work that a fork waits for, and the forks that new work waits for."""

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.changed = threading.Condition()
        self.calls = self.forks = 0


_process = _Process(0)
# The process that first opened a channel with gRPC's support for forks turned off.
_only_grpc_user: tuple[int, int] | None = None
_channel_owners: WeakSet[object] = WeakSet()


def process_key() -> tuple[int, int]:
    """The id tells of a fork made from C, and the generation of an id that is used again."""
    return os.getpid(), _process.generation


def grpc_survives_forks() -> bool:
    return (os.environ.get("GRPC_ENABLE_FORK_SUPPORT") or "1").lower() in _TRUE


def grpc_is_unusable() -> bool:
    """Whether this process inherited gRPC's locks without its threads, and would hang or abort."""
    return _only_grpc_user not in (None, process_key())


def claim_grpc(owner: object) -> None:
    """Call before `owner` opens a channel. Raises DeniedError where that is not safe."""
    global _only_grpc_user
    if grpc_is_unusable():
        raise DeniedError(
            "this process cannot use gRPC: it was forked after its parent had called the shuffler, "
            "and GRPC_ENABLE_FORK_SUPPORT is off. Unset that variable, or make no report or "
            "look-up before the fork"
        )
    if not grpc_survives_forks():
        _only_grpc_user = process_key()
        _channel_owners.add(owner)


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
    # Freeing an inherited channel crashes, and the interpreter's exit frees all that it can reach.
    for owner in _channel_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
