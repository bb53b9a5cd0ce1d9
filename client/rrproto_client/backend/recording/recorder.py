"""One process's share in the folder of events: its logs, and the thread that takes the steps."""

import math
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING

from rrproto.protocol.limits import MIB
from rrproto_client.backend.catalog import Catalog
from rrproto_client.backend.clock import BackendClock
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.queue import ReportQueue
from rrproto_client.backend.recording.log import EventLog, StoreError, StoreFullError
from rrproto_client.backend.sealing import AnswerSealing
from rrproto_client.backoff import Backoff
from rrproto_client.config import ClientConfig
from rrproto_client.policy import Policy
from rrproto_client.stats import Problems
from rrproto_client.transport import Transport

if TYPE_CHECKING:
    from rrproto_client.backend.recording.task_events import LookUp, TaskEvents

_MOST_NAMES = 100
# In hexadecimal, since some file systems take "Daily" and "daily" for one name.
_FOLDER_NAME = re.compile(r"task-((?:[2-7][0-9a-f]){1,64})")
# The thread looks about it this often. A new name waits for that, so no event times a call.
_TICK_SECONDS = 1.0
_FLUSH_POLL_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 10.0
_DISCARD_TRIES = 50


@dataclass(frozen=True, repr=False)
class Parts:
    """What the rest of the pipeline lends."""

    config: ClientConfig
    policy: Policy
    clock: BackendClock
    catalog: Catalog
    transport: Transport
    sealing: AnswerSealing
    queue: ReportQueue
    problems: Problems


@dataclass(repr=False)
class _Name:
    log: EventLog
    settled_ms: float = -math.inf
    next_step_ms: float = 0
    stepped: float = -math.inf
    unfinished: "LookUp | None" = None
    backoff: Backoff = field(default_factory=Backoff)


class Recorder:
    """Making one opens nothing."""

    def __init__(self, root: Path, parts: Parts) -> None:
        self.thread = threading.Thread(target=self._run, name="rrproto-recorder", daemon=True)
        self.steps_with_work = 0
        self._root = root
        self._parts = parts
        self._names: dict[str, _Name] = {}
        self._changed = threading.Condition()
        self._flushes: list[int] = []  # the time of each that waits

    @property
    def exists(self) -> bool:
        return bool(self._names) or bool(self._stored_names())

    def append(self, name: str, rest: str, *, sync: bool = False) -> None:
        """Add a line to a name's log. Raises StoreError."""
        (self._names.get(name) or self._add(name)).log.append(rest, sync=sync)

    def wait_until_sent(self, timeout: float) -> bool:
        """Send the summaries of the periods that are over, and wait for that."""
        self._discover()
        queue, problems, asked_ms = self._parts.queue, self._parts.problems, self._parts.clock()

        def is_sent() -> bool:
            return all(each.settled_ms >= asked_ms for each in self._names.values())

        with self._changed:
            self._flushes.append(asked_ms)
            try:
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: is_sent() or queue.stopped or problems.denied(),
                    min(timeout, threading.TIMEOUT_MAX),
                )
            finally:
                self._flushes.remove(asked_ms)
            return is_sent()

    def stop(self) -> None:
        """Call once the queue has stopped."""
        with self._changed:
            self._changed.notify_all()
            for each in self._names.values():
                each.log.rotate()

    def discard(self) -> None:
        """Call after `stop`. Raises StoreError."""
        self._discover()
        for name in list(self._names):
            for tries_left in reversed(range(_DISCARD_TRIES)):
                try:
                    self._task_events(name).discard()
                    break
                except OSError as error:
                    if not (tries_left and isinstance(error, BlockingIOError)):
                        raise self._failure(error) from None
                    sleep(_FLUSH_POLL_SECONDS)

    def _run(self) -> None:
        while not self._parts.queue.stopped:
            with self._changed:
                now = monotonic()
                due = min(map(self._due, self._names.values()), default=math.inf)
                self._changed.wait(min(due - now, _TICK_SECONDS))
            self._parts.clock.check()
            self._discover()
            for name, each in list(self._names.items()):
                if self._due(each) <= monotonic() and not self._parts.queue.stopped:
                    self._step(name, each)

    def _due(self, each: _Name) -> float:
        due = monotonic() + (each.next_step_ms - self._parts.clock()) / 1000
        # A clock that is set back must not put the next step off.
        due = min(due, each.stepped + _LONGEST_RETRY_SECONDS)
        if each.settled_ms < max(self._flushes, default=-math.inf):
            due = min(due, each.stepped + _FLUSH_POLL_SECONDS)
        return max(due, each.backoff.until)

    def _step(self, name: str, each: _Name) -> None:
        problems, subject = self._parts.problems, ("events", name)
        try:
            events = self._task_events(name)
            each.unfinished = events.look_up(each.unfinished)
            settled_ms, each.next_step_ms, problem, has_backlog = events.step(*each.unfinished)
        except BlockingIOError:  # another process is doing the same
            each.backoff.fail(_TICK_SECONDS)
        except Exception as error:
            each.unfinished = None
            if not self._parts.queue.stopped:
                each.backoff.fail(_LONGEST_RETRY_SECONDS / 3)
                problems.start(
                    subject, self._failure(error) if isinstance(error, OSError) else error
                )
                self._parts.queue.count_retry()
        else:
            each.backoff.succeed()
            each.settled_ms = settled_ms
            each.unfinished = each.unfinished if has_backlog else None
            self.steps_with_work += settled_ms == -math.inf
            if problem:
                problems.start(subject, problem)
            else:
                problems.end(subject)
        with self._changed:
            each.stepped = monotonic()
            self._changed.notify_all()

    def _task_events(self, name: str) -> "TaskEvents":
        with between_forks():  # a child would wait for ever on an import that was under way
            from rrproto_client.backend.recording.task_events import TaskEvents  # loads sqlite3

        return TaskEvents(name, self._folder(name), self._names[name].log, self._parts)

    def _add(self, name: str) -> _Name:
        with self._changed:
            if name not in self._names and len(self._names) >= _MOST_NAMES:
                raise StoreFullError(
                    f"{self._root} has events for {_MOST_NAMES} names; delete the folders of "
                    "those that are no longer used, and restart"
                )
            capacity = int(self._parts.config.max_events_mib * MIB)
            log = EventLog(self._folder(name), capacity, self._parts.clock)
            return self._names.setdefault(name, _Name(log))

    def _discover(self) -> None:
        """Take on the names that other processes record for, since those may end."""
        with suppress(StoreFullError):
            for name in self._stored_names() - self._names.keys():
                self._add(name)

    def _stored_names(self) -> set[str]:
        try:
            matches = [_FOLDER_NAME.fullmatch(path.name) for path in self._root.iterdir()]
        except OSError:  # `append` says why, if anything is recorded
            return set()
        return {bytes.fromhex(match[1]).decode() for match in matches if match}

    def _folder(self, name: str) -> Path:
        return self._root / f"task-{name.encode().hex()}"

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(f"cannot use the events in {self._root}: {error.strerror}")
