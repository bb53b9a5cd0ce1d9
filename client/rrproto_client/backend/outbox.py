"""Sealed uploads on disk, until the shuffler has answered for them.

Each process writes into a folder of its own and locks a file beside it. The kernel frees that lock
however the process ends, and whichever process takes it next moves the files to its own folder.
So an upload has one sender at a time, with no lease to wait for, and damage to one file costs
that file alone.
"""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rrproto.clock import Clock
from rrproto.errors import RRProtoError
from rrproto.v1 import shuffler_pb2
from rrproto_client.backend.files import FileLock, sync_folder
from rrproto_client.sealed import SealedUpload

_BLOCK_BYTES = 4_096  # the least that a file takes on disk
_CHECKSUM_BYTES = 32
# The first release named its folders "process-", and kept their files with no limit of age.
_FOLDER_NAME = re.compile(r"(?P<kind>client|process)-[0-9a-f]{32}")
_FILE_NAME = re.compile(r"(?P<time_ns>\d+)-(?P<count>\d+)-(?P<id>[0-9a-f]{32})\.upload")


class OutboxError(RRProtoError):
    """The outbox cannot be written or read now."""


class DamagedUploadError(OutboxError):
    """A file in the outbox is gone, or is not what was written."""


@dataclass(frozen=True, slots=True)
class Stored:
    """An upload that is safe on disk."""

    time_ns: int
    count: int
    upload_id: str
    size: int

    @property
    def name(self) -> str:
        return f"{self.time_ns}-{self.count}-{self.upload_id}.upload"

    def age_seconds(self, now_ms: int) -> float:
        return max(now_ms / 1e3 - self.time_ns / 1e9, 0)


class Outbox:
    """One process's part of an outbox. It raises nothing but OutboxError."""

    def __init__(self, root: Path, capacity: int, clock: Clock) -> None:
        self._root = root
        self._clock = clock
        self._last_ns = 0
        self._folder = root / f"client-{os.urandom(16).hex()}"
        self._free = capacity
        self._lock = threading.RLock()
        self._lock_file: FileLock | None = None
        self._closed = False

    def put(self, upload: SealedUpload) -> Stored:
        """Return once the upload would survive a power cut."""
        content = upload.request.SerializeToString()
        size = max(_CHECKSUM_BYTES + len(content), _BLOCK_BYTES)
        partial = self._folder / "partial"
        with self._lock:
            stored = Stored(self._next_ns(), upload.count, upload.request.upload_id.hex(), size)
            if stored.size > self._free:
                raise OutboxError(f"the outbox {self._root} has reached max_outbox_mib")
            try:
                self._open()
                with partial.open("wb") as file:
                    file.write(hashlib.sha256(content).digest() + content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.rename(self._folder / stored.name)
                sync_folder(self._folder)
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
                for path, stored in self._abandoned():
                    path.rename(self._folder / stored.name)
                    adopted.append(stored)
            except OSError as error:
                raise self._failure("read", error) from None
            finally:
                self._free -= sum(stored.size for stored in adopted)
                # Under the lock, so that a flush cannot slip in before they are queued.
                take(sorted(adopted, key=lambda stored: stored.time_ns))

    def discard(self) -> int:
        """Close, and delete all that no running client holds. Return how many reports that was."""
        self.close()
        count = 0
        try:
            for path, stored in self._abandoned():
                path.unlink()
                count += stored.count
            for path in self._root.glob("*.upload.damaged"):
                path.unlink(missing_ok=True)
        except FileNotFoundError:  # never made, or another client is doing the same
            pass
        except OSError as error:
            raise self._failure("empty", error) from None
        return count

    def close(self) -> None:
        """Leave what is unsent to another process."""
        with self._lock:
            self._closed = True
            self._release()
            _remove_if_empty(self._folder)

    def _next_ns(self) -> int:
        """Uploads are sent in order of their times, so no two have the same."""
        self._last_ns = max(self._clock() * 1_000_000, self._last_ns + 1)
        return self._last_ns

    def _release(self) -> None:
        if self._lock_file:
            self._lock_file.close()
            self._lock_file = None

    def _open(self) -> None:
        if self._closed:
            raise OutboxError("the client is closed")
        if self._lock_file is None or not self._folder.is_dir():
            self._release()
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock_file = FileLock(self._folder)  # first, or it could be adopted while empty
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for folder in (self._root, self._root.parent):
                sync_folder(folder)

    def _abandoned(self) -> Iterator[tuple[Path, Stored]]:
        """Yield the uploads of ended processes, each while its folder is locked."""
        for folder in list(self._root.iterdir()):
            named = _FOLDER_NAME.fullmatch(folder.name)
            if not named or (folder == self._folder and not self._closed):
                continue
            try:
                lock_file = FileLock(folder)
            except (BlockingIOError, PermissionError):  # in use, or another user's
                continue
            with closing(lock_file), suppress(FileNotFoundError):  # adopted by another
                for path in sorted(folder.iterdir()):
                    if match := _FILE_NAME.fullmatch(path.name):
                        dated = named["kind"] == "client"
                        time_ns = int(match["time_ns"]) if dated else self._next_ns()
                        size = max(path.stat().st_size, _BLOCK_BYTES)
                        yield path, Stored(time_ns, int(match["count"]), match["id"], size)
            _remove_if_empty(folder)

    def _failure(self, verb: str, error: OSError) -> OutboxError:
        return OutboxError(f"cannot {verb} the outbox {self._root}: {error.strerror}")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):  # an upload, or a stranger's file, keeps the folder there
        (folder / "partial").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            folder.rmdir()
        folder.with_suffix(".lock").unlink()
