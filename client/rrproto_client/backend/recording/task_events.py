"""Taking one name's events from its logs to the shuffler, a short step at a time."""

import math
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from random import SystemRandom
from typing import NamedTuple

from rrproto.errors import RRProtoError, UntrustedTaskError
from rrproto.protocol.durations import DAY_MS
from rrproto.questions.events import Fold
from rrproto_client.answers import Row, unknown_names
from rrproto_client.backend.catalog import Current, Listed
from rrproto_client.backend.files import FileLock
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.recording import log
from rrproto_client.backend.recording.recorder import Parts
from rrproto_client.backend.recording.summaries import Held, Summaries
from rrproto_client.backend.sealing import largest_upload
from rrproto_client.errors import DeniedError, UnavailableError, UntimelyError
from rrproto_client.policy import not_pinned
from rrproto_client.rounds import (
    Period,
    is_sealable,
    listed_period,
    period_of,
    place_of,
    takes_summaries,
)
from rrproto_client.stats import REPEAT

_PASS_MS = 10_000
# An event is dated a moment before it is written, so a period's last ones come after its end.
_SETTLE_MS = 1_000
_KEYS_KEPT_MS = DAY_MS
_LONGEST_LOG_MS = 3_600_000

_jitter = SystemRandom()


class LookUp(NamedTuple):
    """What the shuffler said of a name, and when it was asked."""

    answer: Current | RRProtoError
    started_ms: int


class Progress(NamedTuple):
    """What a step leaves: no summary is owed for a period that ended before `settled_ms`."""

    settled_ms: float
    next_step_ms: float
    problem: RRProtoError | None = None
    has_backlog: bool = False  # of events from before the look-up


_MORE_TO_DO = Progress(-math.inf, 0)
_MORE_TO_FOLD = Progress(-math.inf, 0, has_backlog=True)


class _Open(NamedTuple):
    """A round that takes summaries, and has opened."""

    listed: Listed
    period: Period

    @property
    def sealable_ms(self) -> int:
        return self.period.end_ms + min(self.leeway_ms, _SETTLE_MS)

    @property
    def leeway_ms(self) -> int:
        return max(self.period.too_late_ms - self.period.end_ms, 0) // 4

    @property
    def fold(self) -> Fold:
        return Fold(self.listed.task.terms.questionnaire.questions)

    def holds(self, held: Held) -> bool:
        return (self.listed.task.id, self.listed.round.number) == (held.task_id, held.number)


class TaskEvents:
    """Any process may take a step, one at a time. Each leaves the folder fit for the next."""

    def __init__(self, name: str, folder: Path, own_log: log.EventLog, parts: Parts) -> None:
        self._name = name
        self._folder = folder
        self._own_log = own_log
        self._parts = parts
        self._queue = parts.queue
        self._max_age_ms = round(parts.config.max_age_seconds * 1000)

    def look_up(self, unfinished: LookUp | None) -> LookUp:
        """Ask the shuffler, unless the work that its last answer allows is still going on."""
        started_ms = self._parts.clock()
        # Rule 23: many events take many steps, here or in another process, and no more calls.
        if unfinished and 0 <= started_ms - unfinished.started_ms < _PASS_MS:
            return unfinished
        try:
            current = self._parts.catalog.look_up(self._name, self._parts.config.deadline_seconds)
            # The answer may have confirmed that the clock was set back.
            started_ms = min(started_ms, self._parts.clock())
            if self._name not in self._parts.policy.pins:
                raise UntrustedTaskError(not_pinned(self._name, "sending its events"))
            if _runs_ahead(current, self._parts.clock()):
                raise UntimelyError(self._name)
        except RRProtoError as error:
            self._own_log.rotate(min(self._max_age_ms, _LONGEST_LOG_MS))
            return LookUp(error, started_ms)
        self._own_log.rotate()
        return LookUp(current, started_ms)

    def step(self, answer: Current | RRProtoError, started_ms: int) -> Progress:
        """Act on a look-up. Raises BlockingIOError while another process takes a step."""
        log.make_folder(self._folder)
        self._own_log.measure()
        with closing(FileLock(self._folder / "summaries")):
            if isinstance(answer, RRProtoError):
                return self._wait_out(answer, started_ms)
            return self._advance(answer, started_ms)

    def discard(self) -> None:
        """Delete every summary, and every log that no running process holds."""
        with closing(FileLock(self._folder / "summaries")):
            while self._fold([], self._parts.clock() + 1, "disabled")[1]:
                pass
            for ended in filter(log.has_ended, log.logs_in(self._folder)):
                log.delete_log(ended)
            self._drop_stored(math.inf, "disabled")

    def _advance(self, current: Current, started_ms: int) -> Progress:
        rounds = [
            _Open(each, listed_period(each.task, each.round))
            for each in current.listed
            if takes_summaries(each.task) and not each.round.opens_in_ms
        ]
        # Which task a later event belongs to is not known yet.
        known_until_ms, begun_ms = started_ms, started_ms
        if takes_summaries(current.task):
            begun_ms, end_ms, _ = listed_period(current.task, current.round)
            known_until_ms = min(started_ms, begun_ms if current.round.opens_in_ms else end_ms)
        complete_ms, moved = self._fold(rounds, known_until_ms, "no_round")
        # Rule 23: the clocks alone decide when a period is sealed, and both must say it is over.
        waits = [
            max(each.sealable_ms - started_ms, each.period.end_ms - current.listed_at_ms)
            for each in rounds
        ]
        due = [
            each
            for each, wait_ms in zip(rounds, waits, strict=True)
            if wait_ms <= 0
            and each.period.end_ms <= complete_ms
            and current.shuffler_ms < each.period.too_late_ms
            and is_sealable(each.listed.task, each.listed.round.number, started_ms)
        ]
        has_sent = self._send(due)
        if moved and complete_ms < known_until_ms:
            return _MORE_TO_FOLD
        if has_sent:
            return _MORE_TO_DO
        self._drop_closed(rounds, min(begun_ms, started_ms))
        running = [
            (each, wait_ms) for each, wait_ms in zip(rounds, waits, strict=True) if wait_ms > 0
        ]
        # Spread out, so that a source's hosts do not all call at the same moment.
        times = [
            started_ms + wait_ms + _jitter.uniform(0, min(each.leeway_ms, _PASS_MS))
            for each, wait_ms in running
        ]
        # With no period running, the shuffler may be about to open the next.
        shortest_ms = min(
            (each.period.end_ms - each.period.start_ms for each in rounds), default=4_000
        )
        pause_ms = (
            _PASS_MS
            if running or not takes_summaries(current.task)
            else min(shortest_ms / 4, _PASS_MS)
        )
        settled_ms = min((each.period.end_ms for each, _ in running), default=started_ms)
        return Progress(settled_ms, min([started_ms + pause_ms, *times]))

    def _wait_out(self, error: RRProtoError, started_ms: int) -> Progress:
        """With no round to be had, events only grow old."""
        oldest_ms = self._oldest_kept_ms()
        complete_ms, moved = self._fold([], oldest_ms, "expired")
        if moved and complete_ms < oldest_ms:
            return _MORE_TO_FOLD
        is_waiting = self._drop_stored(oldest_ms, "expired") or log.logs_in(self._folder)
        if is_waiting and isinstance(error, UnavailableError | DeniedError | UntimelyError):
            raise error
        return Progress(started_ms, started_ms + _PASS_MS, error if is_waiting else None)

    def _oldest_kept_ms(self) -> int:
        return self._parts.clock.agreed_ms() - self._max_age_ms

    def _fold(self, rounds: list[_Open], before_ms: int, reason: str) -> tuple[int, bool]:
        """Take in a batch, dropping for `reason` what no round covers.

        Return the time before which all is taken in, and whether there was anything.
        """
        with Summaries.open(self._folder) as store:
            offsets = store.offsets()
            batch = log.read_batch(self._folder, offsets, before_ms)
            dropped = Counter(damaged=batch.damaged)
            by_round = _sort_out(store, batch.lines, rounds, dropped, reason)
            for position, events in by_round.items():
                listed, period = each = rounds[position]
                place = place_of(listed.task, listed.round.number)
                if held := store.period(listed.task.id, place, period.end_ms):
                    store.add(held, each.fold, events)
                else:
                    dropped[reason] += len(events)
            # In the same transaction, so that each event is folded once whenever a process dies.
            if batch.offsets != offsets:
                store.set_offsets(batch.offsets)
        for finished in batch.finished:
            log.delete_log(finished)
        for position, events in by_round.items():
            self._note_unknown_names(rounds[position].listed, [event for _, event in events])
        self._queue.count_events(dropped=dropped)
        return batch.complete_ms, bool(batch.lines or batch.damaged or batch.finished)

    def _note_unknown_names(self, listed: Listed, events: list[Row]) -> None:
        questions = listed.task.terms.questionnaire.questions
        unknown, messages = unknown_names(self._name, questions, events)
        self._parts.problems.warn_of_names(messages)
        self._queue.count_unqueued(0, flawed={"unknown_names": unknown})

    def _send(self, due: list[_Open]) -> bool:
        """Send the upload that waits, or else seal and send the next. Say if there was work."""
        with Summaries.open(self._folder) as store:
            waiting = store.first_upload()
            ready = [(held, each) for held in store.periods() for each in due if each.holds(held)]
        if ready and not waiting:
            self._seal(*ready[0])
        elif waiting:
            made_ms, upload = waiting
            expired = {"expired": upload.count} if made_ms < self._oldest_kept_ms() else {}
            deadline = self._parts.config.deadline_seconds
            # Rule 5: every try sends the same bytes, under the same upload id.
            refused = {} if expired else self._parts.transport.upload(upload, deadline)
            with Summaries.open(self._folder) as store:
                store.remove_first_upload()
            self._queue.count_unqueued(upload.count, refused=refused, dropped=expired)
        return bool(waiting or ready)

    def _seal(self, held: Held, open_round: _Open) -> None:
        task, fold = open_round.listed.task, open_round.fold
        with Summaries.open(self._folder) as store:
            draft = store.draft(held, fold, largest_upload(task))
        answers = [RawAnswers.of(user_id, fold.answers(each)) for user_id, each in draft.taken]
        with (
            self._parts.sealing.seal(task, held.number, answers) as outcome,
            Summaries.open(self._folder) as store,
        ):
            store.exchange(draft, outcome.uploads, self._parts.clock())
        dropped = outcome.dropped
        self._queue.count_unqueued(dropped.total(), dropped=dropped, flawed=outcome.flawed)

    def _drop_closed(self, rounds: list[_Open], ended_by_ms: int) -> None:
        with Summaries.open(self._folder) as store:
            over = [held for held in store.periods() if held.end_ms <= ended_by_ms]
            closed = [held for held in over if not any(each.holds(held) for each in rounds)]
            users = sum(map(store.drop, closed))
        self._queue.count_unqueued(users, dropped={"too_late": users})

    def _drop_stored(self, before_ms: float, reason: str) -> bool:
        """Drop the periods that ended, and the uploads made, before then. Say if any are left."""
        with Summaries.open(self._folder) as store:
            count = sum(store.drop(held) for held in store.periods() if held.end_ms < before_ms)
            while (waiting := store.first_upload()) and waiting[0] < before_ms:
                count += waiting[1].count
                store.remove_first_upload()
            is_left = bool(waiting or store.periods())
        self._queue.count_unqueued(count, dropped={reason: count})
        return is_left


def _runs_ahead(current: Current, now_ms: int) -> bool:
    """Whether the listing may lack a round only because the shuffler's clock is ahead."""
    if not takes_summaries(current.task):
        return False
    oldest = next(each for each in current.listed if takes_summaries(each.task))
    unlisted = period_of(oldest.task, oldest.round.number - 1)
    # Rule 30: what is not listed is dropped, so this client's clock must have a say.
    is_disputed = now_ms < unlisted.too_late_ms <= current.listed_at_ms
    return is_disputed or current.is_ahead_of(now_ms)


def _sort_out(
    store: Summaries, lines: list[log.Line], rounds: list[_Open], dropped: Counter[str], reason: str
) -> dict[int, list[tuple[str, Row]]]:
    """Give each event to the position of its round, or count it as dropped."""
    keyed = {line[1]: line[0] for line in lines if line[1] is not None}
    new_keys = store.claim_keys(keyed, lines[0][0] - _KEYS_KEPT_MS) if lines else set()
    sealed_until_ms = store.sealed_until_ms()
    by_round: defaultdict[int, list[tuple[str, Row]]] = defaultdict(list)
    spans = [(at, *each.period[:2]) for at, each in enumerate(rounds)][::-1]
    for time_ms, key, *rest in lines:
        if key is not None and key not in new_keys:
            dropped[REPEAT] += len(rest) // 2
            continue
        new_keys.discard(key)
        for position, start_ms, end_ms in spans:
            if start_ms <= time_ms < end_ms and time_ms >= sealed_until_ms:
                by_round[position] += zip(rest[::2], rest[1::2], strict=True)
                break
        else:
            dropped["late" if time_ms < sealed_until_ms else reason] += len(rest) // 2
    return {position: events for position, events in by_round.items() if events}
