"""The thread that turns queued reports into uploads."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TypeAlias

from rrproto.errors import RRProtoError, UntrustedTaskError
from rrproto.protocol.identifiers import Sealed
from rrproto.protocol.sealing import contributor_tag, round_label
from rrproto.protocol.task import Task
from rrproto_client.answers import Row, unknown_names
from rrproto_client.backend.catalog import Catalog, Current
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.outbox import Outbox, OutboxError, Stored
from rrproto_client.backend.queue import FULL_UPLOAD, Lane, ReportQueue, Route
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.worker import Worker, is_outage
from rrproto_client.backoff import Backoff
from rrproto_client.config import ClientConfig
from rrproto_client.errors import UnknownTaskError
from rrproto_client.sealed import (
    RelayedReport,
    SealedUpload,
    contributions_per_message,
    relayed_bytes,
)
from rrproto_client.stats import Problems

# Far below the protocol's limit, because a round may close while a longer upload is sealed.
_LARGEST_UPLOAD = 2 * FULL_UPLOAD
# Short, because reports are not in the outbox before the look-up has passed or failed.
_LOOK_UP_SECONDS = 3.0
_OUTAGE_RETRY_WITH_OUTBOX = 1.0
_ADOPT_SECONDS = 2.0
# A round that has `close_at` reports closes a moment later, unless some of them were repeats.
_CLOSING_SECONDS = 3.0
_CLOSING_POLL_SECONDS = 0.1

_FLAWS = {
    "bad_answers": "an invalid answer was replaced by a random one; try strict=True",
    "shortened": "answers were cut to fit the queue; give only those that the task asks for",
}

SEALER = "sealer"

# `answers.seal_rows`, or what spreads it over several processes.
SealRows: TypeAlias = Callable[[Task, int, Sequence[Row]], tuple[list[Sealed], int]]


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
        queue: ReportQueue,
        outbox: Outbox | None,
        problems: Problems,
        seal_rows: SealRows,
    ) -> None:
        super().__init__(SEALER, queue, problems)
        self.busy = False
        self._tag_secret = config.tag_secret
        self._look_up_seconds = min(config.deadline_seconds, _LOOK_UP_SECONDS)
        self._catalog = catalog
        self._outbox = outbox
        self._seal_rows = seal_rows
        self._turn = threading.RLock()  # held to take reports, since a closing thread does too
        self._fillings: dict[str, _Filling] = {}
        self._next_adoption = 0.0
        if outbox:
            self._outage_retry = _OUTAGE_RETRY_WITH_OUTBOX

    def adopt(self) -> None:
        """Queue the uploads that ended processes left in the outbox. Any thread may call it."""
        if self._outbox:
            try:
                self._outbox.adopt(self._queue.recover)
                self._problems.end("adopting")
            except OutboxError as error:
                self._queue.count_outbox_error()
                self._problems.start("adopting", error)

    def seal_into_outbox(self, *, closing: bool) -> None:
        """Seal what waits for the last round that was known. Any thread may call it."""
        with self._turn:
            for lane in self._queue.lanes():
                known = self._catalog.last_known(lane.route.task)
                if known and _is_open(lane.route, known):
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
                    reports = self._queue.take(lane, _LARGEST_UPLOAD, newest)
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
        if is_due and self._is_about_to_close(lane, current):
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
        most = min(_LARGEST_UPLOAD, contributions_per_message(current.task))
        with self._queue.lock:
            self._queue.charge_for(lane, current.needs.room)
            reports = self._queue.take(lane, most, newest)
        if not reports:
            return 0
        answers = [report for report in reports if isinstance(report, RawAnswers)]
        relayed = [report for report in reports if isinstance(report, RelayedReport)]
        round_number = current.round.number if lane.route.round is None else lane.route.round
        uploads: list[SealedUpload] = []
        dropped: Counter[str] = Counter()
        flawed: dict[str, int] = {}
        self.busy = True
        try:
            if relayed:
                uploads, dropped = self._pack(relayed, current, fresh=fresh)
            elif round_number < len(current.task.round_keys):
                upload, flawed = self._seal_answers(answers, current, round_number)
                uploads = [upload]
            else:
                dropped["no_such_round"] = len(reports)
        except Exception as error:  # trying the same reports again would block the lane for good
            self._problems.start(("task", lane.route.task), error)
            reason = "untrusted_task" if isinstance(error, UntrustedTaskError) else "internal_error"
            dropped[reason] = len(reports)
        if round_number == current.round.number:
            self._filling(current).count += sum(upload.count for upload in uploads)
        for flaw, message in _FLAWS.items():
            if flawed.get(flaw):
                self._problems.warn_once(flaw, message)
        kept = [self._keep(upload) for upload in uploads]
        self._queue.advance(lane, kept, dropped, flawed)
        self.busy = False
        return len(reports)

    def _seal_answers(
        self, answers: Sequence[RawAnswers], current: Current, round_number: int
    ) -> tuple[SealedUpload, dict[str, int]]:
        rows = [each.row for each in answers]
        # Rule 5: these answers leave the queue now, so they are sealed once, for this round alone.
        with between_forks():
            bodies, bad_answers = self._seal_rows(current.task, round_number, rows)
        label = round_label(current.task.id, round_number)
        upload = SealedUpload.of(current.task.id, round_number)
        for each, body in zip(answers, bodies, strict=True):
            upload.add(contributor_tag(self._tag_secret, label, each.user_id), body)
        terms = current.task.terms
        unknown, messages = unknown_names(terms.name, terms.questionnaire.questions, rows)
        self._problems.warn_of_names(messages)
        shortened = sum(each.shortened for each in answers)
        return upload, {
            "bad_answers": bad_answers,
            "unknown_names": unknown,
            "shortened": shortened,
        }

    def _pack(
        self, reports: Sequence[RelayedReport], current: Current, *, fresh: bool
    ) -> tuple[list[SealedUpload], Counter[str]]:
        """Group devices' reports by round. What cannot be valid costs the shuffler no call."""
        task = current.task
        length = relayed_bytes(task)
        last_round = current.round.number if fresh else len(task.round_keys) - 1
        by_round: dict[int, SealedUpload] = {}
        dropped: Counter[str] = Counter()
        for report in reports:
            if report.task_id != task.id:
                dropped["unknown_task"] += 1
            elif report.round > last_round:
                dropped["no_such_round"] += 1
            elif len(report.body) != length:
                dropped["wrong_length"] += 1
            else:
                label = round_label(task.id, report.round)
                tag = contributor_tag(self._tag_secret, label, report.user_id)
                if report.round not in by_round:
                    by_round[report.round] = SealedUpload.of(task.id, report.round)
                by_round[report.round].add_relayed(tag, report.body)
        return list(by_round.values()), dropped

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
    number = current.round.number
    if route.round is None or route.round == number:
        return not current.round.opens_in_ms
    return not number < route.round < len(current.task.round_keys)
