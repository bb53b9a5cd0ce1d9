"""Locks that the kernel frees however a process ends, and making a folder's names durable."""

import os
import sys
from pathlib import Path
from weakref import WeakSet


class FileLock:
    """Held until it is closed. Raises BlockingIOError if another holds it.

    A lock library would unlock in a forked child too, and so free the parent's lock.
    """

    def __init__(self, subject: Path) -> None:
        self._file = subject.with_suffix(".lock").open("ab", buffering=0)
        _locks.add(self)
        try:
            self._set(held=True)
        except OSError as error:
            self._file.close()
            if isinstance(error, PermissionError):  # as Windows says it
                raise BlockingIOError(*error.args) from None
            raise

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._set(held=False)  # since a child forked at the wrong moment has a copy

    def disown(self) -> None:
        self._file.close()

    def _set(self, *, held: bool) -> None:
        if sys.platform == "win32":
            import msvcrt

            if held:
                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


def release_inherited_locks() -> None:
    """Call in a forked child, which would otherwise keep them held after its parent's death."""
    for lock in _locks:
        lock.disown()


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":  # which cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


_locks: WeakSet[FileLock] = WeakSet()
