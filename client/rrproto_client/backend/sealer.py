"""The thread that turns queued reports into uploads."""

import math
import threading
from collections import Counter
from dataclasses import dataclass
from time import monotonic

from rrproto.clock import Clock
from rrproto.errors import RRProtoError, UntrustedTaskError
from rrproto.protocol.sealing import round_label
from rrproto.protocol.task import Task
from rrproto_client.backend.catalog import Catalog, Current
from rrproto_client.backend.lanes import Lane, Route
from rrproto_client.backend.outbox import Outbox, OutboxError, Stored
from rrproto_client.backend.queue import ReportQueue
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.relaying import pack
from rrproto_client.backend.sealing import AnswerSealing, Outcome, largest_upload
from rrproto_client.backend.worker import Worker, is_outage
from rrproto_client.backoff import Backoff
from rrproto_client.config import ClientConfig
from rrproto_client.errors import UnknownTaskError, UntimelyError
from rrproto_client.rounds import is_sealable, takes_summaries
from rrproto_client.sealed import RelayedReport, SealedUpload
from rrproto_client.stats import Problems

# Short, because reports are not in the outbox before the look-up has passed or failed.
_LOOK_UP_SECONDS = 3.0
_OUTAGE_RETRY_WITH_OUTBOX = 1.0
_ADOPT_SECONDS = 2.0
# A round that has `close_at` reports closes a moment later, unless some of them were repeats.
_CLOSING_SECONDS = 3.0
_CLOSING_POLL_SECONDS = 0.1
# How near to the end of a standing task's period an upload could find its round closed.
_SWITCH_MS = 2_000

SEALER = "sealer"


@dataclass
class _Filling:
    """How many reports this process has sealed for a task's current round."""

    label: bytes
    count: int = 0
    seen_full: float = math.inf


class Sealer(Worker):
    """Looks up the round, then seals only reports that were made before that look-up began.

    So no report goes to a round that had closed when it was made. A sealed report is lost if its
    round closes, so a lane's next upload is sealed only once the last is answered. The exception
    is an outage with an outbox, because only sealed reports may touch the disk.
    """

    def __init__(
        self,
        config: ClientConfig,
        catalog: Catalog,
        clock: Clock,
        queue: ReportQueue,
        outbox: Outbox | None,
        problems: Problems,
        sealing: AnswerSealing,
    ) -> None:
        super().__init__(SEALER, queue, problems)
        self.busy = False
        self._tag_secret = config.tag_secret
        self._look_up_seconds = min(config.deadline_seconds, _LOOK_UP_SECONDS)
        self._catalog = catalog
        self._clock = clock
        self._outbox = outbox
        self._sealing = sealing
        self._turn = threading.RLock()  # held to take reports, since a closing thread does too
        self._fillings: dict[str, _Filling] = {}
        self._next_adoption = 0.0
        if outbox:
            self._outage_retry = _OUTAGE_RETRY_WITH_OUTBOX

    def adopt(self) -> None:
        """Queue the uploads that ended processes left in the outbox. Any thread may call it."""
        if self._outbox:
            try:
                self._outbox.adopt(lambda uploads: self._queue.recover(uploads, self._clock()))
                self._problems.end("adopting")
            except OutboxError as error:
                self._queue.count_outbox_error()
                self._problems.start("adopting", error)

    def seal_into_outbox(self, *, closing: bool) -> None:
        """Seal what waits for the last round that was known. Any thread may call it."""
        with self._turn:
            for lane in self._queue.lanes():
                known = self._catalog.last_known(lane.route.task)
                if (
                    known
                    and _is_open(lane.route, known)
                    and _is_timely(lane.route, known, self._clock())
                    and (closing or not _is_past(lane.route, known))
                ):
                    newest = self._queue.serial
                    while _fits_outbox(lane) and (closing or not self._is_full(lane, known)):
                        if not self._seal(lane, newest, known, fresh=False):
                            break

    def _do_chores(self) -> float:
        if self._next_adoption <= monotonic():
            self.adopt()
            self._next_adoption = monotonic() + _ADOPT_SECONDS if self._outbox else math.inf
        return self._next_adoption

    def _due(self, lane: Lane) -> float:
        if lane.charged_for and not (lane.looked_up or self._catalog.last_known(lane.route.task)):
            return 0  # the queue has yet to learn what these reports cost
        if lane.uploads and not (lane.upload_failed and _fits_outbox(lane)):
            return math.inf
        return max(lane.due, lane.held_until, lane.sealing.until)

    def _backoff(self, lane: Lane) -> Backoff:
        return lane.sealing

    def _serve(self, lane: Lane) -> None:
        name = lane.route.task
        lane.looked_up = True
        self._queue.drop_expired_entries(lane)
        is_due, newest = lane.due <= monotonic(), self._queue.serial
        try:
            current = self._look_up(lane.route)
        except UntrustedTaskError as error:
            self._note_answer()
            self._problems.start(("task", name), error)
            if is_due:
                with self._turn:
                    reports = self._queue.take(lane, lane.unsealed, newest)
                    self._queue.advance(lane, (), {"untrusted_task": len(reports)})
            return
        except RRProtoError as error:
            lane.stuck |= isinstance(error, UnknownTaskError)
            if self._outbox and is_outage(error):
                self.seal_into_outbox(closing=False)
            raise
        self._note_answer()
        self._problems.end(("task", name))
        self._queue.charge_for(lane, current.needs.room)
        lane.stuck = not _is_open(lane.route, current)
        if lane.stuck:
            raise RRProtoError(f"reports for task {name!r} wait for their round to open")
        if not _is_timely(lane.route, current, self._clock()):
            raise UntimelyError(name)
        if is_due and (
            self._is_about_to_close(lane, current) or _is_switching(lane.route, current)
        ):
            lane.held_until = monotonic() + (
                _ADOPT_SECONDS if lane.uploads else _CLOSING_POLL_SECONDS
            )
        elif is_due:
            with self._turn:
                self._seal(lane, newest, current, fresh=True)

    def _filling(self, current: Current) -> _Filling:
        name, label = current.task.terms.name, round_label(current.task.id, current.round.number)
        if name not in self._fillings or self._fillings[name].label != label:
            self._fillings[name] = _Filling(label)
        return self._fillings[name]

    def _is_full(self, lane: Lane, current: Current) -> bool:
        """Whether the lane follows the rounds, and this process alone has filled this one."""
        close_at = current.task.terms.schedule.close_at or math.inf
        return lane.route == Route(lane.route.task) and self._filling(current).count >= close_at

    def _is_about_to_close(self, lane: Lane, current: Current) -> bool:
        if not self._is_full(lane, current):
            return False
        filling = self._filling(current)
        if not lane.uploads:
            filling.seen_full = min(filling.seen_full, monotonic())
        return monotonic() < filling.seen_full + _CLOSING_SECONDS

    def _look_up(self, route: Route) -> Current:
        try:
            return self._catalog.look_up(route.task, self._look_up_seconds)
        except UnknownTaskError:
            # Reports for one round of a task that is over get a refusal, not an endless wait.
            known = self._catalog.last_known(route.task)
            if known is None or (route.kind == "answers" and route.round is None):
                raise
            return known.at_last_round()

    def _seal(self, lane: Lane, newest: int, current: Current, *, fresh: bool) -> int:
        """Turn as many of a lane's first reports as fit into uploads. Return how many."""
        target = _target(lane.route, current)
        with self._queue.lock:
            self._queue.charge_for(lane, current.needs.room)
            reports = self._queue.take(
                lane, largest_upload(target[0] if target else current.task), newest
            )
        if not reports:
            return 0
        answers = [report for report in reports if isinstance(report, RawAnswers)]
        relayed = [report for report in reports if isinstance(report, RelayedReport)]
        self.busy = True
        try:
            if relayed:
                outcome = pack(relayed, current, self._tag_secret, fresh=fresh)
            elif target:
                self._warn_if_events(lane.route, current)
                # Rule 5: these answers leave the queue now, and are sealed for this round alone.
                with self._sealing.seal(*target, answers) as outcome:
                    pass
            else:
                outcome = Outcome(dropped=Counter(no_such_round=len(reports)))
        except Exception as error:  # trying the same reports again would block the lane for good
            self._problems.start(("task", lane.route.task), error)
            reason = "untrusted_task" if isinstance(error, UntrustedTaskError) else "internal_error"
            outcome = Outcome(dropped=Counter({reason: len(reports)}))
        if lane.route.round in (None, current.round.number):
            self._filling(current).count += sum(upload.count for upload in outcome.uploads)
        kept = [self._keep(upload) for upload in outcome.uploads]
        self._queue.advance(lane, kept, outcome.dropped, outcome.flawed)
        self.busy = False
        return len(reports)

    def _warn_if_events(self, route: Route, current: Current) -> None:
        if route.round is None and takes_summaries(current.task):
            self._problems.advise(
                f"task {route.task!r} takes events, and a user's first `report` stands for their "
                "whole period; call `record` for each event"
            )

    def _keep(self, upload: SealedUpload) -> SealedUpload | Stored:
        """Put an upload in the outbox. Where that fails it is still sent, from memory."""
        if self._outbox is None:
            return upload
        try:
            stored = self._outbox.put(upload)
        except OutboxError as error:
            self._queue.count_outbox_error()
            self._problems.start("storing", error)
            return upload
        self._problems.end("storing")
        return stored


def _fits_outbox(lane: Lane) -> bool:
    """An upload that had to stay in memory is its lane's last until it is answered."""
    try:
        return isinstance(lane.uploads[-1].upload, Stored)
    except IndexError:  # not tested first, since the uploader may be removing it
        return True


def _is_open(route: Route, current: Current) -> bool:
    """Whether the route's round has opened, or can never do so."""
    number, is_its_task = current.round.number, route.task_id in (None, current.task.id)
    if route.round is None or (route.round == number and is_its_task):
        return not current.round.opens_in_ms
    awaits = is_its_task and not current.task.terms.window
    return not (awaits and number < route.round < len(current.task.round_keys))


def _target(route: Route, current: Current) -> tuple[Task, int] | None:
    """The task and the round that a route's answers are sealed for, if there is one."""
    task = current.task
    if route.round is None:
        return task, current.round.number
    if route.task_id in (None, task.id) and not task.terms.window:
        return (task, route.round) if route.round < len(task.round_keys) else None
    # A standing task's numbers come again in each window, so only a listed round can be meant.
    for each in reversed(current.listed):
        if each.round.number == route.round and route.task_id in (None, each.task.id):
            return each.task, route.round
    return None


def _is_timely(route: Route, current: Current, now_ms: int) -> bool:
    """Whether to act on the listing now. If not, the route's reports wait."""
    if route.kind == "answers" and (target := _target(route, current)):
        return is_sealable(*target, now_ms)
    # Rule 30: a shuffler whose clock is ahead may list the right round again.
    return not current.is_ahead_of(now_ms)


def _since_period_ms(route: Route, current: Current) -> float:
    """How long ago the period ended, for answers that a standing task's next round would take."""
    if route == Route(route.task) and current.task.terms.window and current.round.period_end_ms:
        return current.shuffler_ms - current.round.period_end_ms
    return -math.inf


def _is_past(route: Route, known: Current) -> bool:
    return _since_period_ms(route, known) >= 0


def _is_switching(route: Route, current: Current) -> bool:
    length_ms = current.round.period_end_ms - current.round.period_start_ms
    margin_ms = min(_SWITCH_MS, length_ms // 4)
    graced = current.task.terms.schedule.grace.longest_ms >= margin_ms
    return not graced and abs(_since_period_ms(route, current)) < margin_ms
