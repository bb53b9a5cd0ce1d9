"""Sealed uploads on disk, until the shuffler has answered for them.

Each process writes into a folder of its own and holds a lock on it. The kernel frees that lock
however the process ends, and whichever process takes it next moves the files to its own folder.
So an upload has one sender at a time, with no lease to wait for, and damage to one file costs
that file alone.
"""

import errno
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from rrproto.errors import RRProtoError
from rrproto.v1 import shuffler_pb2
from rrproto_client.sealed import SealedUpload

_BLOCK_BYTES = 4_096  # the least that a file takes on disk
_CHECKSUM_BYTES = 32
_FOLDER_NAME = re.compile(r"process-[0-9a-f]{32}")
_FILE_NAME = re.compile(r"\d+-(?P<count>\d+)-[0-9a-f]{32}\.upload")


class OutboxError(RRProtoError):
    """The outbox cannot be written or read now."""


class DamagedUploadError(OutboxError):
    """A file in the outbox is gone, or is not what was written."""


@dataclass(frozen=True, slots=True)
class Stored:
    """An upload that is safe on disk."""

    name: str
    count: int
    size: int


class Outbox:
    """One process's part of an outbox. It raises nothing but OutboxError."""

    def __init__(self, root: Path, capacity: int) -> None:
        self._root = root
        self._folder = root / f"process-{os.urandom(16).hex()}"
        self._free = capacity
        self._lock = threading.RLock()
        self._descriptor: int | None = None
        self._closed = False
        _outboxes.add(self)

    def put(self, upload: SealedUpload) -> Stored:
        """Return once the upload would survive a power cut."""
        content = upload.request.SerializeToString()
        name = f"{time.time_ns()}-{upload.count}-{upload.request.upload_id.hex()}.upload"
        stored = Stored(name, upload.count, max(_CHECKSUM_BYTES + len(content), _BLOCK_BYTES))
        partial = self._folder / "partial"
        with self._lock:
            if stored.size > self._free:
                raise OutboxError(f"the outbox {self._root} has reached max_outbox_mib")
            try:
                descriptor = self._open()
                with partial.open("wb") as file:
                    file.write(hashlib.sha256(content).digest() + content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.rename(self._folder / name)
                os.fsync(descriptor)
            except OSError as error:
                with suppress(OSError):
                    partial.unlink()
                raise self._failure("write", error) from None
            self._free -= stored.size
        return stored

    def read(self, stored: Stored) -> SealedUpload:
        """Raises DamagedUploadError, having set the file aside, if it can never be sent."""
        path = self._folder / stored.name
        try:
            content = path.read_bytes()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            content = b""
        except OSError as error:
            raise self._failure("read", error) from None
        checksum, request = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(request).digest() == checksum:
            return SealedUpload(shuffler_pb2.UploadRequest.FromString(request))
        with suppress(OSError):
            path.rename(self._root / f"{stored.name}.damaged")
        raise DamagedUploadError(f"a file in the outbox {self._root} is damaged or missing")

    def remove(self, stored: Stored) -> None:
        # A file that stays is sent again later, and the shuffler knows its id.
        with suppress(OSError):
            (self._folder / stored.name).unlink()
        with self._lock:
            self._free += stored.size

    def adopt(self, take: Callable[[list[Stored]], None]) -> None:
        """Take over the uploads of processes that have ended, and pass them on, oldest first."""
        adopted: list[Stored] = []
        with self._lock:
            try:
                self._open()
                for folder in self._root.iterdir():
                    if _FOLDER_NAME.fullmatch(folder.name) and folder != self._folder:
                        self._adopt_folder(folder, adopted)
            except OSError as error:
                raise self._failure("read", error) from None
            finally:
                self._free -= sum(stored.size for stored in adopted)
                # Under the lock, so that a flush cannot slip in before they are queued.
                take(sorted(adopted, key=lambda stored: stored.name))

    def close(self) -> None:
        """Leave what is unsent to another process."""
        with self._lock:
            self._closed = True
            with suppress(OSError):
                self._folder.rmdir()
            self.release()

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        if self._closed:
            raise OutboxError("the client is closed")
        if self._descriptor is None or not self._folder.is_dir():
            self.release()
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Locked under another name first, or it could be adopted while still empty.
            unlocked = self._folder.with_suffix(".new")
            unlocked.mkdir(mode=0o700, exist_ok=True)
            self._descriptor = _lock_folder(unlocked)
            unlocked.rename(self._folder)
            for folder in (self._root, self._root.parent):
                _sync_folder(folder)
        return self._descriptor

    def _adopt_folder(self, folder: Path, adopted: list[Stored]) -> None:
        try:
            descriptor = _lock_folder(folder)
        except (BlockingIOError, FileNotFoundError):  # in use, or adopted by another
            return
        try:
            with suppress(FileNotFoundError):
                for path in list(folder.iterdir()):
                    if match := _FILE_NAME.fullmatch(path.name):
                        size = max(path.stat().st_size, _BLOCK_BYTES)
                        path.rename(self._folder / path.name)
                        adopted.append(Stored(path.name, int(match["count"]), size))
            with suppress(OSError):  # a stranger's file keeps the folder there
                (folder / "partial").unlink(missing_ok=True)
                folder.rmdir()
        finally:
            os.close(descriptor)

    def _failure(self, verb: str, error: OSError) -> OutboxError:
        return OutboxError(f"cannot {verb} the outbox {self._root}: {error.strerror}")


def _lock_folder(folder: Path) -> int:
    try:
        import fcntl
    except ImportError:  # Windows, which can use all of the client but its outbox
        raise OSError(errno.ENOTSUP, "this system has no flock") from None
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def release_inherited_locks() -> None:
    """Call in a forked child, which would otherwise keep its parent's folder locked."""
    for outbox in _outboxes:
        outbox.release()


_outboxes: WeakSet[Outbox] = WeakSet()
