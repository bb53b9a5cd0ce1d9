"""The bounded queue between the callers and the two background threads."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from time import monotonic

from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto_client.backend.lanes import Entry, Lane, Pending, Route
from rrproto_client.backend.outbox import Stored
from rrproto_client.backend.raw_answers import LEAST_ROOM, ROOM_FOR_ANY_VECTOR, Needs, RawAnswers
from rrproto_client.backoff import Backoff
from rrproto_client.sealed import RelayedReport, SealedUpload
from rrproto_client.stats import REPEAT, Problems, Tally

# This many reports are worth an upload at once: more would save little.
FULL_UPLOAD = 1_000

_ANSWER_SECONDS = 2.0
_ENTRY_BYTES = 640  # what a report with a few short answers takes


class ReportQueue:
    """Holds reports until the shuffler answers for them. No lock is held over any I/O.

    A lane may fill half of the memory. When all is full, a new report displaces the newest of a
    lane that is stuck, or else of the largest. So each is sure of an equal share, and a name
    without a task only borrows what the others leave.
    """

    def __init__(self, capacity: int, max_age_seconds: float, problems: Problems) -> None:
        self.lock = threading.RLock()
        self.tally = Tally()
        self.stopped = False
        self.serial = 0  # of the newest report
        self._changed = threading.Condition(self.lock)
        self._lanes: dict[Route, Lane] = {}
        self._capacity = self._free = capacity
        self._max_age_seconds = max_age_seconds
        self._problems = problems
        self._flushed_to = 0

    def add(
        self,
        route: Route,
        report: RawAnswers | RelayedReport,
        needs: Needs,
        linger: float,
        *,
        patient: bool,
    ) -> bool:
        """Queue a report if there is room."""
        with self.lock:
            while not self._has_room(route):
                if not (donor := self._donor(route)):
                    return False
                self._drop(donor, [donor.entries.pop()], "queue_full")
                self._tidy(donor)
            lane = self._lane(route)
            lane.patient |= patient
            # Rule 4: a report is charged what its task needs, and its answers are made to fit.
            # The task may turn out to need more, so the n-th report may take an n-th of its lane's
            # share. If even that is too little, `charge_for` drops it, whatever it holds.
            if isinstance(report, RawAnswers):
                room, cost = max(needs.room, self._spare_room(lane)), _cost(needs.room)
                report = report.within(room, needs.names)
                lane.charged_for.add(needs.room)
            else:  # sealed, so of one length whatever the answer
                room, cost = report.size, _cost(report.size)
            self.serial += 1
            self.tally.reported += 1
            now = monotonic()
            lane.entries.append(Entry(self.serial, now, now + linger, cost, room, report))
            self._charge(lane, cost)
            self._hasten(lane, 0 if self._is_pressed(lane) else now + linger)
            return True

    def most_at_once(self, needs: Needs) -> int:
        return -(-self._capacity // (2 * _cost(needs.room)))

    def add_and_wait(
        self, route: Route, reports: Sequence[RawAnswers], needs: Needs, timeout: float
    ) -> bool:
        """Say whether all reached a disk. If not, those that are still unsealed are taken back.

        A loss of any other report of the name in the meantime is taken for one of these.
        """
        with self.lock:
            lane, first = self._lane(route), self.serial + 1
            # A user's report is dropped as a repeat while their first may be in another lane.
            losses = {each: each.losses for each in self.lanes() if each.route.task == route.task}
            added = all(self.add(route, each, needs, 0, patient=True) for each in reports)
            own = range(first, self.serial + 1)

            def is_on_a_disk() -> bool:
                return all(each.oldest_in_memory >= own.stop for each in losses)

            if safe := added and self._wait(is_on_a_disk, timeout):
                # The shuffler may still refuse what is in the outbox, so its word is better.
                self._wait(lambda: lane.oldest >= own.stop or lane.upload_failed, _ANSWER_SECONDS)
            if not (safe or self.stopped):
                unsealed = [entry for entry in lane.entries if entry.serial in own]
                lane.entries = deque(entry for entry in lane.entries if entry.serial not in own)
                self._charge(lane, -sum(entry.cost for entry in unsealed))
                self.tally.reported -= len(unsealed)
                self._reschedule(lane)
            return safe and all(each.losses == before for each, before in losses.items())

    def charge_for(self, lane: Lane, room: int) -> None:
        """Charge a lane's answers the room that their task needs, and drop those that had less."""
        with self.lock:
            if lane.charged_for <= {room}:
                return
            lane.charged_for = {room}
            self._drop(lane, [entry for entry in lane.entries if entry.room < room], "queue_full")
            lane.entries = deque(entry for entry in lane.entries if entry.room >= room)
            for entry in lane.entries:
                self._charge(lane, _cost(room) - entry.cost)
                entry.cost = _cost(room)
            self._reschedule(lane)

    def is_expired(self, waiting: Entry | Pending) -> bool:
        return monotonic() - waiting.made > self._max_age_seconds

    def drop_expired_entries(self, lane: Lane) -> None:
        with self.lock:
            while lane.entries and self.is_expired(lane.entries[0]):
                self._drop(lane, [lane.entries.popleft()], "expired")
            self._tidy(lane)

    def turn_away(self, reason: str, count: int = 1) -> None:
        with self.lock:
            self.tally.reported += count
            self.tally.dropped[reason] += count

    def wait_for_room(self, route: Route, timeout: float) -> bool:
        def possible() -> bool:
            return self._has_room(route) or self._donor(route) is not None

        with self.lock:
            if not possible():  # or the little that is left would go as an upload
                self._hasten_all()
            return self._wait(possible, timeout)

    def wait_until_answered(self, timeout: float) -> bool:
        """Send what is queued now, and wait for it. Later reports do not prolong the wait."""
        with self.lock:
            self._flushed_to = mark = self.serial
            self._hasten_all()
            return self._wait(lambda: all(lane.oldest > mark for lane in self.lanes()), timeout)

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

    def take(self, lane: Lane, most: int, newest: int) -> list[RawAnswers | RelayedReport]:
        """Set a lane's first reports aside, up to the serial `newest`. `advance` must follow."""
        with self.lock:
            taken = lane.being_sealed
            while lane.entries and lane.entries[0].serial <= newest and len(taken) < most:
                taken.append(lane.entries.popleft())
            return [entry.report for entry in taken]

    def advance(
        self,
        lane: Lane,
        uploads: Sequence[SealedUpload | Stored],
        dropped: Mapping[str, int],
        flawed: Mapping[str, int] | None = None,
    ) -> None:
        """Replace the reports that were taken with what became of them."""
        with self.lock:
            if self.stopped:
                return
            taken, lane.being_sealed = lane.being_sealed, []
            self._charge(lane, -sum(entry.cost for entry in taken))
            for upload in uploads:
                self._append(lane, taken[0].serial, taken[0].made, upload)
            lane.losses += sum(dropped.values()) - dropped.get(REPEAT, 0)
            self._count_dropped(dropped)
            self.tally.flawed.update(flawed)
            self._reschedule(lane)

    def recover(self, uploads: Sequence[Stored], now_ms: int) -> None:
        with self.lock:
            for upload in uploads:
                self.serial += 1
                self.tally.recovered += upload.count
                lane = self._lane(Route("", kind="recovered"))
                self._append(lane, self.serial, monotonic() - upload.age_seconds(now_ms), upload)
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
            lane.losses += refused.total() + dropped.total()
            self.tally.accepted += pending.upload.count - refused.total() - dropped.total()
            self.tally.refused += refused
            self._count_dropped(dropped)
            self._tidy(lane)

    def count_unqueued(
        self,
        count: int,
        *,
        refused: Mapping[str, int] = {},
        dropped: Mapping[str, int] = {},
        flawed: Mapping[str, int] = {},
    ) -> None:
        """Count reports that went past the queue. Those not refused or dropped were accepted."""
        with self.lock:
            self.tally.reported += count
            self.tally.accepted += count - sum(refused.values()) - sum(dropped.values())
            self.tally.refused.update(refused)
            self.tally.flawed.update(flawed)
            self._count_dropped(dropped)
            for reason in refused:
                self._problems.warn_once(f"refused[{reason!r}]", f"reports were refused: {reason}")

    def count_events(self, recorded: int = 0, dropped: Mapping[str, int] = {}) -> None:
        with self.lock:
            self.tally.recorded += recorded
            for reason, count in dropped.items():
                if count:
                    self.tally.events_dropped[reason] += count
                    kind = f"events_dropped[{reason!r}]"
                    self._problems.warn_once(kind, f"events were dropped: {reason}")

    def count_retry(self) -> None:
        with self.lock:
            self.tally.retries += 1
            self._changed.notify_all()  # a waiting caller may now have reason to give up

    def count_outbox_error(self) -> None:
        with self.lock:
            self.tally.outbox_errors += 1

    def count_discarded(self, found: int) -> None:
        """Count the reports deleted from the outbox: this process's, and any that others left."""
        with self.lock:
            others = max(found - self.tally.in_outbox, 0)
            self.tally.recovered += others
            self._count_dropped({"disabled": self.tally.in_outbox + others})
            self.tally.in_outbox = 0

    def stop(self, reason: str) -> None:
        """End the threads' work, and drop the reports that are in memory only."""
        with self.lock:
            self.stopped = True
            self._count_dropped({reason: self.tally.queued - self.tally.in_outbox})
            for lane in self._lanes.values():
                lane.entries.clear()
            self._changed.notify_all()

    def _wait(self, until: Callable[[], bool], timeout: float) -> bool:
        self._changed.wait_for(
            lambda: self.stopped or until() or self._problems.denied(),
            min(timeout, threading.TIMEOUT_MAX),
        )
        return until() and not (self.stopped and self._lanes)

    def _has_room(self, route: Route) -> bool:
        if self.stopped or self._free <= 0:
            return False
        lane = self._lanes.get(route)
        return 2 * lane.cost < self._capacity if lane else len(self._lanes) < MAX_LIVE_TASKS

    def _donor(self, route: Route) -> Lane | None:
        """The lane that must give way to this route, if any."""
        lane = self._lanes.get(route)
        if self.stopped or (lane and 2 * lane.cost >= self._capacity):
            return None
        donors = [
            each for each in self.lanes() if each.entries and (each.stuck or not each.patient)
        ]
        if lane is None and len(self._lanes) >= MAX_LIVE_TASKS:  # a whole lane has to go
            stuck = (each for each in donors if each.stuck and not each.uploads)
            return min(stuck, key=_excess, default=None)
        donor = max(donors, key=_excess, default=None)
        return donor if donor and _excess(donor) > _excess(lane or Lane(route)) else None

    def _spare_room(self, lane: Lane) -> int:
        share = self._capacity // (2 * len(self._lanes))
        return share // lane.unsealed if lane.unsealed else max(share, ROOM_FOR_ANY_VECTOR)

    def _is_pressed(self, lane: Lane) -> bool:
        return (
            len(lane.entries) >= FULL_UPLOAD or 3 * lane.cost * len(self._lanes) >= self._capacity
        )

    def _lane(self, route: Route) -> Lane:
        return self._lanes.get(route) or self._lanes.setdefault(route, Lane(route))

    def _append(self, lane: Lane, serial: int, made: float, upload: SealedUpload | Stored) -> None:
        if isinstance(upload, Stored):
            cost = 0
            self.tally.in_outbox += upload.count
        else:
            cost = upload.request.ByteSize()
        lane.uploads.append(Pending(serial, made, cost, upload))
        self._charge(lane, cost)

    def _charge(self, lane: Lane, cost: int) -> None:
        lane.cost += cost
        self._free -= cost

    def _drop(self, lane: Lane, entries: Sequence[Entry], reason: str) -> None:
        self._charge(lane, -sum(entry.cost for entry in entries))
        lane.losses += len(entries)
        self._count_dropped({reason: len(entries)})

    def _count_dropped(self, dropped: Mapping[str, int]) -> None:
        for reason, count in dropped.items():
            if count:
                self.tally.dropped[reason] += count
                self._problems.warn_once(f"dropped[{reason!r}]", f"reports were dropped: {reason}")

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
        if lane.is_empty and self._lanes.get(lane.route) is lane:
            del self._lanes[lane.route]
        self._changed.notify_all()


def _excess(lane: Lane) -> tuple[bool, int]:
    return lane.stuck, lane.cost


def _cost(room: int) -> int:
    return _ENTRY_BYTES + max(room - LEAST_ROOM, 0)
