"""Sending a file's rows through the client's store, and accounting for each."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rrproto.backoff import Backoff
from rrproto.errors import InputError, RRProtoError
from rrproto.limits import MAX_CLIENTS, MAX_UPLOAD_CONTRIBUTIONS, MIB
from rrproto.protocol.pin import Pin
from rrproto.protocol.task import Task
from rrproto.user_ids import user_id_text
from rrproto_cli.files.answers import Block
from rrproto_cli.files.formats.source import DataFile
from rrproto_cli.files.periods import Part
from rrproto_cli.files.sending.notices import FileNotices, needs_notices
from rrproto_cli.files.sending.parallel_sealing import ParallelSealer
from rrproto_cli.output.terminal import err, warn
from rrproto_client import Client, ClientConfig
from rrproto_client.answers import rows_of
from rrproto_client.backend.catalog import Current, Listed
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.sealing import Draft, largest_upload
from rrproto_client.errors import UnavailableError, UnknownTaskError, UntimelyError
from rrproto_client.outgoing import contributions_per_message, device_report_bytes
from rrproto_client.rounds import is_sealable, period_at, span_of, takes_summaries

_PIECE_BYTES = 4 * MIB
_POLL_SECONDS = 0.25
_LOOK_UP_SECONDS = 10
_LINE_SECONDS = 10
_MOST_REPEATED = 0.01

_SETTINGS = {"close_seconds": 0, "max_remembered_mib": 32 * MAX_CLIENTS / MIB}

_REFUSALS = {
    "round_closed": "the round closed, or the task ended",
    "round_not_open": "the round has not opened yet",
    "quota_spent": "this source has spent its quota for the round; the shuffler's operator sets it",
    "wrong_budget": "the task draws on another budget than this source is bound to",
    "unknown_task": "the shuffler no longer knows the task",
}


@dataclass
class Sent:
    """What has become of one round's rows so far."""

    rows: int
    accepted: int = 0
    # Rows of people for whom the store had a report before, which was not refused.
    repeats: int = 0
    # People whose one report of this round does not count, by reason.
    lost: Counter[str] = field(default_factory=Counter)
    # People whose report is in the store, without an answer from the shuffler.
    waiting: int = 0

    def __str__(self) -> str:
        counts = {
            "had been sent before": self.repeats,
            "were refused or expired, and cannot be sealed again": self.lost.total(),
            "wait in the store and may have arrived": self.waiting,
        }
        others = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
        return f"{self.accepted:,} of {self.rows:,} reports were accepted{others}"


class SendingError(RRProtoError):
    """Some rows do not count. The text says why, and how many do."""

    def __init__(self, cause: str, sent: Sent) -> None:
        super().__init__(f"{cause}. {sent}")
        self.cause = cause


class StalledError(SendingError):
    """Nothing would get through for another round either."""


class SplitUsersError(SendingError):
    """No later run can mend it."""

    def __init__(self, users: int, sent: Sent) -> None:
        super().__init__(
            f"{users:,} of {sent.rows:,} users had a report already, from another file, row or "
            "backend, so these events of theirs do not count, and the release will be marked "
            "unsupported. Put all of a period's events into one file",
            sent,
        )


class FileClient(Client):
    """Sends to the one round that it is given. It has no need of the queue, since it can wait."""

    def listing(self, name: str, timeout: float) -> tuple[Current, int]:
        """Return a name's rounds, and the time that both parties' clocks have reached."""
        current = self._look_up(name, timeout)
        return current, min(self._pipeline().clock(), current.listed_at_ms)

    def choose_round(self, name: str, number: int | None, timeout: float) -> Listed:
        """Without a number, a task of events gets its latest period that is over."""
        current, now_ms = self.listing(name, timeout)
        latest_first = current.listed[::-1]
        if number is not None:
            fitting = [each for each in latest_first if each.round.number == number]
            # Where a window has few periods, the number may be that of the present one too.
            fitting.sort(key=lambda each: not is_over(each, now_ms))
            fault = f"{name!r} is collecting round {current.round.number}, not round {number}"
        elif takes_summaries(current.task):
            # An older round that is still waiting for min_batch is not what the file is about.
            present_ms = period_at(current.task, now_ms).start_ms
            fitting = [
                each
                for each in latest_first
                if is_over(each, now_ms) and (each is current or not is_over(each, present_ms - 1))
            ]
            fault = (
                f"{name!r} takes each period's events once it is over, and the last period's "
                "round is not open. If these are all of the present period's, give --round "
                f"{current.round.number}"
            )
        else:
            fitting, fault = [current], ""
        if not fitting:
            raise InputError(f"{fault}; nothing was sent")
        self._policy.check_permanent_noise(fitting[0].task.terms)
        return fitting[0]

    def send(
        self,
        target: Listed,
        part: Part,
        sent: Sent,
        wait: float,
        check: Callable[[], None] = lambda: None,
        *,
        file: DataFile | None = None,
    ) -> None:
        """Report for every client, and count in `sent`. Gives up after a stall of `wait` seconds.

        `check` is called while it waits, and raises if waiting is of no use. With the `file` that
        `part` is from, a round of events is told whether all of it counts.
        """
        pipeline, task, number = self._pipeline(), target.task, target.round.number
        pipeline.start()
        wait_until = partial(self._wait_until, sent=sent, wait=wait, check=check)
        notices, sealed = None, 0
        if file and needs_notices(target):
            notices = FileNotices(pipeline, target, file, part)
            wait_until(lambda: self._is_open(target, sent))
            wait_until(partial(notices.tell, _LOOK_UP_SECONDS, finished=False))
        pieces = _pieces(part.blocks(), piece_size(task, part.clients))
        drafts = ((each, pipeline.sealing.seal(task, number, each)) for each in pieces)
        upcoming = next(drafts, None)
        with _progress(sent) as advance:
            # A piece is kept only once the last is answered, so a refusal costs no later person.
            while upcoming:
                piece, draft = upcoming
                wait_until(lambda: self._is_open(target, sent))
                with pipeline.store.transaction() as transaction:
                    kept = pipeline.sealing.keep(transaction, draft)
                    if notices:
                        sealed = notices.add_sealed(transaction, len(kept.user_ids))
                if not kept.round_id:
                    raise SendingError("the round is long over", sent)
                sent.waiting = len(kept.user_ids)
                upcoming = next(drafts, None)
                wait_until(self._is_answered)
                self._count(piece, draft, kept.user_ids, sent)
                advance(len(piece))
        if sent.lost:
            raise SendingError(f"before this run, {_causes(sent.lost)}", sent)
        if notices:
            # Rule 34: the store hides repeats from the shuffler, so the file stays unfinished.
            if (others := part.clients - sealed) > _MOST_REPEATED * part.clients:
                raise SplitUsersError(others, sent)
            wait_until(partial(notices.tell, _LOOK_UP_SECONDS, finished=True))

    def _is_open(self, target: Listed, sent: Sent) -> bool:
        pipeline, task, number = self._pipeline(), target.task, target.round.number
        listed: Sequence[Listed] = ()
        with suppress(UnknownTaskError):
            listed = pipeline.catalog.look_up(task.terms.name, _LOOK_UP_SECONDS).listed
        found = [each for each in listed if (each.task.id, each.round.number) == (task.id, number)]
        if not found:
            raise SendingError(_REFUSALS["round_closed"], sent)
        if found[0].round.opens_in_ms:
            raise UnavailableError(_REFUSALS["round_not_open"])
        # Rule 28: nothing leaves for a round whose time it is not, by this client's clock.
        if not is_sealable(task, number, pipeline.clock()):
            raise SendingError(str(UntimelyError(task.terms.name)), sent)
        return True

    def _is_answered(self) -> bool:
        """That includes the uploads that an interrupted run left in the store."""
        pipeline = self._pipeline()
        sender = pipeline.sender
        return pipeline.wait(lambda: sender.has_sent(sender.newest_id), _POLL_SECONDS)

    def _wait_until(
        self, done: Callable[[], bool], sent: Sent, wait: float, check: Callable[[], None]
    ) -> None:
        problems, recovered, give_up = self._pipeline().problems, -1, 0.0
        backoff = Backoff()
        while True:
            check()
            backoff.fail(_POLL_SECONDS)  # from now, since `done` may do the waiting
            if (so_far := self.stats()["recovered"]) > recovered:
                recovered, give_up = so_far, time.monotonic() + wait
            try:
                if done():
                    return
                causes = problems.messages()
            except UnavailableError as error:
                causes = [str(error)]
            if time.monotonic() > give_up or problems.denied():
                raise StalledError("; ".join(causes) or f"no answer for {wait:g} seconds", sent)
            backoff.wait()

    def _count(self, piece: list[RawAnswers], draft: Draft, new: list[str], sent: Sent) -> None:
        """Go by the claims, since any process on the store may have been the one to send."""
        pipeline, fresh = self._pipeline(), set(new)
        persons = {user: person for person, user in draft.persons.items()}
        for user in {each.user_id for each in piece} - persons.keys():
            persons[user] = pipeline.sealing.person(draft.round.name, user)
        with pipeline.store.transaction("read") as transaction:
            losses = draft.round.claimed(transaction, list(persons.values())) or {}
        lost = {user: loss for user, person in persons.items() if (loss := losses.get(person))}
        refused = {loss for user, loss in lost.items() if user in fresh}
        accepted, sent.waiting = len(fresh - lost.keys()), 0
        sent.accepted += accepted
        sent.repeats += len(piece) - accepted - len(lost)
        sent.lost.update(lost.values())
        if refused:
            raise SendingError(_causes(refused), sent)


def is_over(listed: Listed, now_ms: int) -> bool:
    span = span_of(listed.task, listed.round.number) if takes_summaries(listed.task) else None
    return span is not None and span.end_ms <= now_ms


@contextmanager
def quiet_client(config: Path, pin: Path | Pin | None = None) -> Iterator[FileClient]:
    # Its warnings are for a server's log; here the command says what went wrong.
    logger = logging.getLogger("rrproto_client")
    level, loaded = logger.level, ClientConfig.load(config)
    tasks = (*loaded.tasks, pin) if pin else loaded.tasks
    settings = loaded.model_copy(update={**_SETTINGS, "tasks": tasks})
    logger.setLevel(logging.CRITICAL)
    try:
        with closing(ParallelSealer()) as seal_rows, FileClient(settings) as client:
            client._pipeline().sealing._seal_rows = seal_rows
            yield client
    finally:
        logger.setLevel(level)


def _causes(reasons: Iterable[str]) -> str:
    return "; ".join(_REFUSALS.get(reason, reason.replace("_", " ")) for reason in reasons)


@contextmanager
def _progress(sent: Sent) -> Iterator[Callable[[int], None]]:
    columns = "Randomizing, sealing and uploading", BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeRemainingColumn(), console=err, transient=True, disable=not err.is_terminal
    )
    task, last_line = bar.add_task("", total=sent.rows), time.monotonic()

    def advance(rows: int) -> None:
        nonlocal last_line
        bar.advance(task, rows)
        if bar.disable and time.monotonic() > last_line + _LINE_SECONDS:
            warn(f"{sent.accepted:,} of {sent.rows:,} reports are accepted.")
            last_line = time.monotonic()

    with bar:
        yield advance


def piece_size(task: Task, people: int) -> int:
    """A refusal can cost a whole piece, so only a large file gets larger, cheaper ones."""
    fitting = min(contributions_per_message(device_report_bytes(task)), MAX_UPLOAD_CONTRIBUTIONS)
    return max(largest_upload(task), min(people // 100, fitting))


def _pieces(blocks: Iterable[Block], most: int) -> Iterator[list[RawAnswers]]:
    """Give each client a row of its own. Without ids, clients are numbered."""
    sent = 0
    for block in blocks:
        ends = np.cumsum(block.counts)
        arrays = [each for each in block.answers.values() if isinstance(each, np.ndarray)]
        row_bytes = sum(array[:1].nbytes for array in arrays)
        step = min(max(_PIECE_BYTES // (row_bytes or 1), 1), most)
        for start in range(0, ends[-1], step):
            clients = np.arange(start, min(start + step, ends[-1]))
            rows = np.searchsorted(ends, clients, side="right").tolist()
            answers = {
                name: each[rows] if isinstance(each, np.ndarray) else [each[row] for row in rows]
                for name, each in block.answers.items()
            }
            ids = [block.ids[row] for row in rows] if block.ids else (sent + clients).tolist()
            yield list(map(RawAnswers.of, map(user_id_text, ids), rows_of(answers, len(ids))))
        sent += int(ends[-1])
