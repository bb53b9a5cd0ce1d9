"""The thread that turns queued reports into uploads."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from time import monotonic

from rrproto.errors import RRProtoError, UntrustedTaskError
from rrproto.protocol.sealing import contributor_tag, round_label
from rrproto.v1.shuffler_pb2 import Contribution
from rrproto_client.answers import seal_rows, unknown_names
from rrproto_client.backend.catalog import Catalog, Current
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.outbox import Outbox, OutboxError, Stored
from rrproto_client.backend.queue import FULL_UPLOAD, Backlog, Lane, Route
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

_FLAWS = {
    "bad_answers": "an invalid answer was replaced by a random one; try strict=True",
    "shortened": "answers were cut to fit the queue; give only those that the task asks for",
}

SEALER = "sealer"


class Sealer(Worker):
    """Looks up the round, then seals only reports that were made before that look-up began.

    So no report goes to a round that had closed when it was made. In an outage reports stay
    unsealed, and lose nothing if the round moves on. The exception is a client with an outbox,
    which seals for the last round that it knew, because only sealed reports may touch the disk.
    """

    def __init__(
        self,
        config: ClientConfig,
        catalog: Catalog,
        backlog: Backlog,
        outbox: Outbox | None,
        problems: Problems,
    ) -> None:
        super().__init__(SEALER, backlog, problems)
        self.busy = False
        self._tag_secret = config.tag_secret
        self._look_up_seconds = min(config.deadline_seconds, _LOOK_UP_SECONDS)
        self._catalog = catalog
        self._outbox = outbox
        self._next_adoption = 0.0
        if outbox:
            self._outage_retry = _OUTAGE_RETRY_WITH_OUTBOX

    def adopt(self) -> None:
        """Queue the uploads that ended processes left in the outbox. Any thread may call it."""
        if self._outbox:
            try:
                self._outbox.adopt(self._backlog.recover)
                self._problems.end("adopting")
            except OutboxError as error:
                self._backlog.count_outbox_error()
                self._problems.start("adopting", error)

    def _do_chores(self) -> float:
        if self._next_adoption <= monotonic():
            self.adopt()
            self._next_adoption = monotonic() + _ADOPT_SECONDS if self._outbox else math.inf
        return self._next_adoption

    def _due(self, lane: Lane) -> float:
        if lane.charged_for and not (lane.looked_up or self._catalog.last_known(lane.route.task)):
            return 0  # the queue has yet to learn what these reports cost
        # One upload at a time in memory: sealing further ahead risks more at a round's end.
        return math.inf if lane.uploads_in_memory else max(lane.due, lane.sealing.until)

    def _backoff(self, lane: Lane) -> Backoff:
        return lane.sealing

    def _serve(self, lane: Lane) -> None:
        name = lane.route.task
        lane.looked_up = True
        is_due = lane.due <= monotonic()
        made_before = min(len(lane.entries), _LARGEST_UPLOAD)
        try:
            current = self._look_up(lane.route)
            self._note_answer()
            made_before = self._charge_for(lane, current, made_before)
            if not _is_open(lane.route, current):
                raise RRProtoError(f"reports for task {name!r} wait for their round to open")
        except UntrustedTaskError as error:
            self._note_answer()
            self._problems.start(("task", name), error)
            if is_due:
                self._backlog.advance(lane, made_before, (), {"untrusted_task": made_before})
        except RRProtoError as error:
            if self._outbox and is_outage(error):
                self._seal_for_last_known_rounds()
            raise
        else:
            self._problems.end(("task", name))
            if is_due and made_before:
                self._seal(lane, made_before, current, fresh=True)

    def _charge_for(self, lane: Lane, current: Current, first: int) -> int:
        left, dropped = self._backlog.charge_for(lane, current.needs.room, first)
        if dropped:
            self._problems.warn_once("dropped['queue_full']", "reports were dropped: queue_full")
        return left

    def _look_up(self, route: Route) -> Current:
        try:
            return self._catalog.look_up(route.task, self._look_up_seconds)
        except UnknownTaskError:
            # Reports for one round of a task that is over get a refusal, not an endless wait.
            known = self._catalog.last_known(route.task)
            if known is None or (route.kind == "answers" and route.round is None):
                raise
            return known.at_last_round()

    def _seal_for_last_known_rounds(self) -> None:
        for lane in self._backlog.lanes():
            known = self._catalog.last_known(lane.route.task)
            if known and _is_open(lane.route, known):
                left = self._charge_for(lane, known, len(lane.entries))
                while left and not lane.uploads_in_memory and not self._backlog.stopped:
                    left -= self._seal(lane, min(left, _LARGEST_UPLOAD), known, fresh=False)

    def _seal(self, lane: Lane, most: int, current: Current, *, fresh: bool) -> int:
        """Turn as many of a lane's first reports as fit into uploads. Return how many."""
        reports = self._backlog.peek(lane, min(most, contributions_per_message(current.task)))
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
        for reason in dropped:
            self._problems.warn_once(f"dropped[{reason!r}]", f"reports were dropped: {reason}")
        for flaw, message in _FLAWS.items():
            if flawed.get(flaw):
                self._problems.warn_once(flaw, message)
        kept = [self._keep(upload) for upload in uploads]
        self._backlog.advance(lane, len(reports), kept, dropped, flawed)
        self.busy = False
        return len(reports)

    def _seal_answers(
        self, answers: Sequence[RawAnswers], current: Current, round_number: int
    ) -> tuple[SealedUpload, dict[str, int]]:
        rows = [each.row for each in answers]
        with between_forks():
            bodies, bad_answers = seal_rows(current.task, round_number, rows)
        label = round_label(current.task.id, round_number)
        upload = SealedUpload.of(current.task.id, round_number)
        add = upload.request.contributions.add  # in place, which spares a copy of each
        for each, body in zip(answers, bodies, strict=True):
            add(tag=contributor_tag(self._tag_secret, label, each.user_id), sealed=body)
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
        by_round: dict[int, list[Contribution]] = defaultdict(list)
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
                by_round[report.round].append(Contribution(tag=tag, relayed=report.body))
        return [SealedUpload.of(task.id, *group) for group in by_round.items()], dropped

    def _keep(self, upload: SealedUpload) -> SealedUpload | Stored:
        """Put an upload in the outbox. Where that fails it is still sent, from memory."""
        if self._outbox is None:
            return upload
        try:
            stored = self._outbox.put(upload)
        except OutboxError as error:
            self._backlog.count_outbox_error()
            self._problems.start("storing", error)
            return upload
        self._problems.end("storing")
        return stored


def _is_open(route: Route, current: Current) -> bool:
    """Whether the route's round has opened, or can never do so."""
    number = current.round.number
    if route.round is None or route.round == number:
        return not current.round.opens_in_ms
    return not number < route.round < len(current.task.round_keys)
