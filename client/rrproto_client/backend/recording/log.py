"""The files to which `record` appends. Each has one writer, and is read while it grows.

A line is a JSON list: the time, an idempotency key or null, and then user ids and events in turn.
Only a whole line counts, so the events of one line are stored together or not at all.
"""

import heapq
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any, TypeAlias

from rrproto.clock import Clock
from rrproto.errors import RRProtoError
from rrproto_client.backend.files import FileLock, sync_folder

Line: TypeAlias = list[Any]

_LOG_NAME = re.compile(r"\d{15}-[0-9a-f]{32}\.log")
_BATCH_BYTES = 1 << 20
_LEAST_SETBACK_MS = 1_000

_decode = json.JSONDecoder().raw_decode


class StoreError(RRProtoError):
    """The folder of events cannot be written or read now."""

    reason = "not_stored"


class StoreFullError(StoreError):
    """The events that wait to be folded have reached their limit."""

    reason = "store_full"


class EventLog:
    """One process's way into one task's folder."""

    def __init__(self, folder: Path, capacity: int, clock: Clock) -> None:
        self._folder = folder
        self._clock = clock
        self._last_ms = 0
        self._capacity = self._room = capacity
        self._lock = threading.RLock()
        self._open: tuple[FileIO, FileLock, int] | None = None

    def append(self, rest: str, *, sync: bool = False) -> None:
        """Add a line, given what follows its time. Raises StoreError."""
        with self._lock:
            if self._room <= 0:
                raise StoreFullError(f"the events in {self._folder} have reached max_events_mib")
            time_ms = self._clock()
            # A log is read in order, so a line from a clock that was ahead would hold up the rest.
            if time_ms < self._last_ms - _LEAST_SETBACK_MS:
                self.rotate()
            self._last_ms = time_ms
            line = f"[{time_ms},{rest}]\n".encode()
            try:
                file = (self._open or self._begin(time_ms))[0]
                written = file.write(line)
                while written < len(line):  # which fails, and tells why
                    written += file.write(line[written:])
                if sync:
                    os.fsync(file.fileno())
                    sync_folder(self._folder)
            except OSError as error:
                self.rotate()  # so that a torn line is its file's last
                raise StoreError(
                    f"cannot write events to {self._folder}: {error.strerror}"
                ) from None
            self._room -= len(line)

    def rotate(self, least_age_ms: float = -float("inf")) -> None:
        """Let go of the file, so that it can be deleted once it is folded."""
        with self._lock:
            if self._open and self._clock() - self._open[2] >= least_age_ms:
                (file, lock, _), self._open = self._open, None
                with suppress(OSError), closing(lock):
                    file.close()

    def measure(self) -> None:
        """Take account of what all processes have appended, and what has been deleted."""
        used = 0
        for path in logs_in(self._folder):
            with suppress(FileNotFoundError):
                used += path.stat().st_size
        self._room = self._capacity - used

    def _begin(self, time_ms: int) -> tuple[FileIO, FileLock, int]:
        make_folder(self._folder)
        path = self._folder / f"{time_ms:015}-{os.urandom(16).hex()}.log"
        with ExitStack() as undo:
            lock = undo.enter_context(closing(FileLock(path)))  # first, or it would seem ended
            self._open = FileIO(path, "xb"), lock, time_ms
            undo.pop_all()
        return self._open


@dataclass(repr=False)
class Batch:
    """The next lines of all logs, in order of time."""

    complete_ms: int  # every line from before then has been read
    offsets: dict[str, int]
    lines: list[Line] = field(default_factory=list)
    damaged: int = 0
    finished: list[Path] = field(default_factory=list)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        for each in (folder.parent, folder.parent.parent):
            sync_folder(each)


def logs_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in folder.glob("*.log") if _LOG_NAME.fullmatch(path.name))


def has_ended(log: Path) -> bool:
    """Whether its writer has let go of it, or died."""
    try:
        FileLock(log).close()
    except BlockingIOError:
        return False
    return True


def delete_log(log: Path) -> None:
    log.unlink(missing_ok=True)
    log.with_suffix(".lock").unlink(missing_ok=True)


def read_batch(folder: Path, offsets: Mapping[str, int], before_ms: int) -> Batch:
    """Read on from the offsets, but no line that is dated `before_ms` or later."""
    logs = logs_in(folder)
    batch = Batch(before_ms, {log.name: offsets.get(log.name, 0) for log in logs})
    ended = {log: has_ended(log) for log in logs}
    step = _BATCH_BYTES // (4 * len(logs) or 1) + 1
    readers = [_lines(log, batch.offsets[log.name], step, ended=ended[log]) for log in logs]
    size = 0
    for time_ms, name, offset, line in heapq.merge(*readers):
        if time_ms >= before_ms or size >= _BATCH_BYTES:
            batch.complete_ms = min(before_ms, time_ms)
            break
        size += offset - batch.offsets[name]
        batch.offsets[name] = offset
        if line is None:
            batch.damaged += 1
        else:
            batch.lines.append(line)
    batch.finished = [
        log for log in logs if ended[log] and batch.offsets[log.name] >= log.stat().st_size
    ]
    return batch


def _lines(
    log: Path, offset: int, step: int, *, ended: bool
) -> Iterator[tuple[int, str, int, Line | None]]:
    """Yield each line's time, its log, the offset after it, and the line unless it is damaged."""
    name = log.name
    while True:
        with log.open("rb") as file:  # anew each time, since there may be thousands of logs
            file.seek(offset)
            texts = file.readlines(step)
        if not texts:
            return
        for text in texts:
            whole = text.endswith(b"\n")
            if not (whole or ended):
                return
            offset += len(text)
            line = _parse(text) if whole else None
            yield line[0] if line else 0, name, offset, line


def _parse(text: bytes) -> Line | None:
    try:
        match _decode(text.decode())[0]:
            case [int(), None, str(), dict()] as line:
                return list(line)
            case [int(), str() | None, *rest] as line if len(rest) % 2 == 0:
                users, events = set(map(type, rest[::2])), set(map(type, rest[1::2]))
                return list(line) if users <= {str} and events <= {dict} else None
    except (ValueError, RecursionError):
        pass
    return None
