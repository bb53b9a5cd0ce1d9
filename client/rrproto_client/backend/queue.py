"""The bounded queue between the callers and the two background threads."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Literal, NamedTuple

from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto_client.backend.outbox import Stored
from rrproto_client.backend.raw_answers import LEAST_ROOM, ROOM_FOR_ANY_VECTOR, Needs, RawAnswers
from rrproto_client.backoff import Backoff
from rrproto_client.sealed import RelayedReport, SealedUpload
from rrproto_client.stats import Tally

# This many reports are worth an upload at once: more would save little.
FULL_UPLOAD = 1_000

_ENTRY_BYTES = 640  # what a report with a few short answers takes


class Route(NamedTuple):
    """Reports with one route keep their order, and never hold up those of another."""

    task: str
    round: int | None = None
    kind: Literal["answers", "relayed", "recovered"] = "answers"


@dataclass(slots=True, repr=False)
class Entry:
    """A report that is in no upload yet."""

    serial: int
    due: float
    cost: int
    room: int  # the most that its answers were allowed to take
    report: RawAnswers | RelayedReport


@dataclass(slots=True, repr=False, eq=False)
class Pending:
    """An upload that the shuffler has not answered, in memory or in the outbox."""

    serial: int  # of the oldest report that it may hold
    cost: int
    upload: SealedUpload | Stored


@dataclass(repr=False, eq=False)
class Lane:
    """One route's reports. Only the sealer removes entries, and only the uploader uploads."""

    route: Route
    entries: deque[Entry] = field(default_factory=deque)
    uploads: deque[Pending] = field(default_factory=deque)
    uploads_in_memory: int = 0
    cost: int = 0
    charged_for: set[int] = field(default_factory=set)  # each `Needs.room` that its entries met
    looked_up: bool = False
    due: float = math.inf
    sealing: Backoff = field(default_factory=Backoff)
    uploading: Backoff = field(default_factory=Backoff)

    @property
    def oldest(self) -> float:
        return min(
            (queue[0].serial for queue in (self.entries, self.uploads) if queue), default=math.inf
        )


class Backlog:
    """Holds reports until the shuffler answers for them. No lock is held over any I/O.

    A lane may hold only as much as is still free, so one that is stuck fills half of the memory
    at most and there is room for the others.

    No answer has a say in whether or when a report is queued, dropped or sent. A report is charged
    what its task needs, as far as that is known. The task may turn out to need more, so the n-th
    report of a lane may take an n-th of the lane's share: if the task needs more than that, the
    report would not have fitted, and `charge_for` drops it whatever it holds.
    """

    def __init__(self, capacity: int) -> None:
        self.lock = threading.RLock()
        self.tally = Tally()
        self.stopped = False
        self._changed = threading.Condition(self.lock)
        self._lanes: dict[Route, Lane] = {}
        self._free = capacity
        self._serial = 0
        self._flushed_to = 0

    def add(
        self, route: Route, report: RawAnswers | RelayedReport, needs: Needs, linger: float
    ) -> bool:
        """Queue a report if there is room. What it holds has no say in that."""
        with self.lock:
            if not self._has_room(route):
                return False
            lane = self._lane(route)
            if isinstance(report, RawAnswers):
                room, cost = max(needs.room, self._spare_room(lane)), _cost(needs.room)
                report = report.within(room, needs.names)
                lane.charged_for.add(needs.room)
            else:  # sealed, so of one length whatever the answer
                room, cost = report.size, _cost(report.size)
            self._serial += 1
            self.tally.reported += 1
            due = monotonic() + linger
            lane.entries.append(Entry(self._serial, due, cost, room, report))
            self._charge(lane, cost)
            self._hasten(lane, 0 if self._is_pressed(lane) else due)
            return True

    def charge_for(self, lane: Lane, room: int, first: int) -> tuple[int, int]:
        """Charge a lane's answers the room that their task needs, and drop those that had less.

        Return how many of the `first` entries are left, and how many entries were dropped.
        """
        with self.lock:
            if self.stopped or lane.charged_for <= {room}:
                return first, 0
            lane.charged_for = {room}
            left = sum(entry.room >= room for entry in islice(lane.entries, first))
            kept = deque(entry for entry in lane.entries if entry.room >= room)
            dropped = len(lane.entries) - len(kept)
            self._charge(lane, len(kept) * _cost(room) - sum(entry.cost for entry in lane.entries))
            for entry in kept:
                entry.cost = _cost(room)
            lane.entries = kept
            self.tally.dropped += Counter(queue_full=dropped)
            self._reschedule(lane)
            return left, dropped

    def turn_away(self, reason: str, count: int = 1) -> None:
        with self.lock:
            self.tally.reported += count
            self.tally.dropped[reason] += count

    def wait_for_room(self, route: Route, timeout: float, hopeless: Callable[[], bool]) -> bool:
        with self.lock:
            if not self._has_room(route):  # or the little that is left would go as an upload
                self._hasten_all()
            self._wait(lambda: self._has_room(route) or hopeless(), timeout)
            return self._has_room(route)

    def wait_until_answered(self, timeout: float, hopeless: Callable[[], bool]) -> bool:
        """Send what is queued now, and wait for it. Later reports do not prolong the wait."""
        with self.lock:
            self._flushed_to = mark = self._serial
            self._hasten_all()

            def answered() -> bool:
                return all(lane.oldest > mark for lane in self._lanes.values())

            self._wait(lambda: answered() or hopeless(), timeout)
            return answered()

    def next_lane(self, due: Callable[[Lane], float], gate: Backoff, give_up: float) -> Lane | None:
        """Wait for the lane that has been due for longest, but no lane is due before `gate`."""
        with self.lock:
            while not self.stopped:
                lane = min(self._lanes.values(), key=due, default=None)
                start = max(due(lane), gate.until) if lane else math.inf
                now = monotonic()
                if now >= give_up:
                    break
                if start <= now:
                    return lane
                self._changed.wait(min(start - now, give_up - now, threading.TIMEOUT_MAX))
            return None

    def lanes(self) -> list[Lane]:
        with self.lock:
            return list(self._lanes.values())

    def peek(self, lane: Lane, count: int) -> list[RawAnswers | RelayedReport]:
        with self.lock:
            return [entry.report for entry in islice(lane.entries, count)]

    def advance(
        self,
        lane: Lane,
        count: int,
        uploads: Sequence[SealedUpload | Stored],
        dropped: Mapping[str, int],
        flawed: Mapping[str, int] | None = None,
    ) -> None:
        """Replace a lane's first `count` entries with what became of them."""
        with self.lock:
            if self.stopped:
                return
            entries = [lane.entries.popleft() for _ in range(count)]
            self._charge(lane, -sum(entry.cost for entry in entries))
            for upload in uploads:
                self._append(lane, entries[0].serial, upload)
            self.tally.dropped.update(dropped)
            self.tally.flawed.update(flawed)
            self._reschedule(lane)

    def recover(self, uploads: Sequence[Stored]) -> None:
        with self.lock:
            for upload in uploads:
                self._serial += 1
                self.tally.recovered += upload.count
                self._append(self._lane(Route("", kind="recovered")), self._serial, upload)
                self._changed.notify_all()

    def settle(self, lane: Lane, refused: Counter[str], dropped: Counter[str]) -> None:
        """Remove a lane's first upload. What was neither refused nor dropped was accepted."""
        with self.lock:
            if self.stopped:
                return
            pending = lane.uploads.popleft()
            self._charge(lane, -pending.cost)
            if isinstance(pending.upload, Stored):
                self.tally.in_outbox -= pending.upload.count
            else:
                lane.uploads_in_memory -= 1
            self.tally.accepted += pending.upload.count - refused.total() - dropped.total()
            self.tally.refused += refused
            self.tally.dropped += dropped
            self._tidy(lane)

    def count_retry(self) -> None:
        with self.lock:
            self.tally.retries += 1
            self._changed.notify_all()  # a waiting caller may now have reason to give up

    def count_outbox_error(self) -> None:
        with self.lock:
            self.tally.outbox_errors += 1

    def stop(self) -> int:
        """End the threads' work, and return how many reports were in memory only."""
        with self.lock:
            self.stopped = True
            unsent = self.tally.queued - self.tally.in_outbox
            self.tally.dropped += Counter(closed=unsent)
            self._changed.notify_all()
            return unsent

    def _wait(self, until: Callable[[], bool], timeout: float) -> None:
        self._changed.wait_for(lambda: self.stopped or until(), min(timeout, threading.TIMEOUT_MAX))

    def _has_room(self, route: Route) -> bool:
        lane = self._lanes.get(route)
        if self.stopped or (lane is None and len(self._lanes) >= MAX_LIVE_TASKS):
            return False
        return (lane.cost if lane else 0) < self._free

    def _spare_room(self, lane: Lane) -> int:
        share = (lane.cost + self._free) // (2 * len(self._lanes))
        return share // len(lane.entries) if lane.entries else max(share, ROOM_FOR_ANY_VECTOR)

    def _is_pressed(self, lane: Lane) -> bool:
        return len(lane.entries) >= FULL_UPLOAD or 2 * lane.cost >= self._free

    def _lane(self, route: Route) -> Lane:
        return self._lanes.get(route) or self._lanes.setdefault(route, Lane(route))

    def _append(self, lane: Lane, serial: int, upload: SealedUpload | Stored) -> None:
        if isinstance(upload, Stored):
            cost = 0
            self.tally.in_outbox += upload.count
        else:
            cost = upload.request.ByteSize()
            lane.uploads_in_memory += 1
        lane.uploads.append(Pending(serial, cost, upload))
        self._charge(lane, cost)

    def _charge(self, lane: Lane, cost: int) -> None:
        lane.cost += cost
        self._free -= cost

    def _hasten(self, lane: Lane, due: float) -> None:
        if due < lane.due:
            lane.due = due
            self._changed.notify_all()

    def _hasten_all(self) -> None:
        for lane in self._lanes.values():
            if lane.entries:
                self._hasten(lane, 0)

    def _reschedule(self, lane: Lane) -> None:
        if lane.entries and (lane.entries[0].serial <= self._flushed_to or self._is_pressed(lane)):
            lane.due = 0
        else:
            lane.due = min((entry.due for entry in lane.entries), default=math.inf)
        self._tidy(lane)

    def _tidy(self, lane: Lane) -> None:
        if not lane.entries and not lane.uploads:
            del self._lanes[lane.route]
        self._changed.notify_all()


def _cost(room: int) -> int:
    return _ENTRY_BYTES + max(room - LEAST_ROOM, 0)
