"""Sending a file's rows through the real client, and accounting for each."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rrproto.errors import InputError, RRProtoError
from rrproto.protocol.limits import MAX_CLIENTS, MIB
from rrproto.protocol.pin import Pin
from rrproto.questions.base import Answers
from rrproto_cli.files.answers import Block
from rrproto_cli.output.terminal import err, warn
from rrproto_cli.parallel_sealing import ParallelSealer
from rrproto_client import Client, ClientConfig
from rrproto_client.backend.catalog import Listed
from rrproto_client.backend.lanes import Route
from rrproto_client.rounds import takes_summaries
from rrproto_client.stats import REPEAT

# A piece is acknowledged before the next is queued, so a refusal stops the rest.
_PIECE_CLIENTS = 5_000
_PIECE_BYTES = 4 * MIB
_POLL_SECONDS = 0.25
_LINE_SECONDS = 10

_SETTINGS = {
    "outbox": None,
    "events": None,
    "close_seconds": 0,
    "max_remembered_mib": 8 * MAX_CLIENTS / MIB,
}

_REFUSALS = {
    "no_such_round": "the round closed",
    "round_closed": "the round closed, or the task ended",
    "round_not_open": "the round has not opened yet",
    "quota_spent": "this source has spent its quota for the round; the shuffler's operator sets it",
    "wrong_budget": "the task draws on another budget than this source is bound to",
    "unknown_task": "the shuffler no longer knows the task",
}


class SendingError(RRProtoError):
    """Some rows were not accepted. The text says how many were."""


class FileClient(Client):
    """Once it has chosen a round, it sends to no other task that has a round of that number."""

    _task_id: bytes | None = None

    def choose_round(self, name: str, number: int | None, timeout: float) -> Listed:
        """Without a number, a task of events gets its latest period that is over."""
        current = self._look_up(name, timeout)
        now_ms = min(self._pipeline().clock(), current.listed_at_ms)
        latest_first = current.listed[::-1]
        if number is not None:
            fitting = [each for each in latest_first if each.round.number == number]
            # Where a window has few periods, the number may be that of the present one too.
            fitting.sort(key=lambda each: not _is_over(each, now_ms))
            fault = f"{name!r} is collecting round {current.round.number}, not round {number}"
        elif takes_summaries(current.task):
            fitting = [each for each in latest_first if _is_over(each, now_ms)]
            fault = (
                f"{name!r} takes each period's events once it is over, and no such round is open. "
                f"If these are all of the present period's, give --round {current.round.number}"
            )
        else:
            return self._keep_to(current)
        if not fitting:
            raise InputError(f"{fault}; nothing was sent")
        return self._keep_to(fitting[0])

    def _keep_to(self, chosen: Listed) -> Listed:
        self._policy.check_permanent_noise(chosen.task.terms)
        self._task_id = chosen.task.id
        return chosen

    def _route(self, name: str, round_number: int | None) -> Route:
        return super()._route(name, round_number)._replace(task_id=self._task_id)


def _is_over(listed: Listed, now_ms: int) -> bool:
    return takes_summaries(listed.task) and listed.round.period_end_ms <= now_ms


@contextmanager
def quiet_client(config: Path, pin: Path | Pin | None = None) -> Iterator[FileClient]:
    """A client that keeps nothing for later, so that what it reports as accepted is all."""
    # Its warnings are for a server's log; here the command says what went wrong.
    logger = logging.getLogger("rrproto_client")
    level, loaded = logger.level, ClientConfig.load(config)
    tasks = (*loaded.tasks, pin) if pin else loaded.tasks
    settings = loaded.model_copy(update={**_SETTINGS, "tasks": tasks})
    logger.setLevel(logging.CRITICAL)
    try:
        with closing(ParallelSealer()) as seal_rows, FileClient(settings) as client:
            client._seal_rows = seal_rows
            yield client
    finally:
        logger.setLevel(level)


def send(
    client: Client,
    name: str,
    round_number: int,
    blocks: Iterable[Block],
    total: int,
    wait: float,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Report for every client. Gives up once the shuffler has taken none for `wait` seconds.

    `check` is called while it waits, and raises if waiting is of no use.
    """
    columns = "Randomizing, sealing and uploading", BarColumn(), MofNCompleteColumn()
    last_line = time.monotonic()
    bar = Progress(
        *columns, TimeRemainingColumn(), console=err, transient=True, disable=not err.is_terminal
    )
    with bar:
        task = bar.add_task("", total=total)
        for ids, answers in _pieces(blocks):
            client.report_many(name, ids, answers, round=round_number, wait=True, timeout=wait)
            _wait_until_accepted(client, total, wait, check)
            bar.advance(task, len(ids))
            if bar.disable and time.monotonic() > last_line + _LINE_SECONDS:
                warn(f"{client.stats()['accepted']:,} of {total:,} reports are accepted.")
                last_line = time.monotonic()


def _pieces(blocks: Iterable[Block]) -> Iterator[tuple[Sequence[str | int], Answers]]:
    """Give each client a row of its own. Without ids, clients are numbered."""
    sent = 0
    for block in blocks:
        ends = np.cumsum(block.counts)
        arrays = [each for each in block.answers.values() if isinstance(each, np.ndarray)]
        row_bytes = sum(array[:1].nbytes for array in arrays)
        step = min(max(_PIECE_BYTES // (row_bytes or 1), 1), _PIECE_CLIENTS)
        for start in range(0, ends[-1], step):
            clients = np.arange(start, min(start + step, ends[-1]))
            rows = np.searchsorted(ends, clients, side="right").tolist()
            answers = {
                name: each[rows] if isinstance(each, np.ndarray) else [each[row] for row in rows]
                for name, each in block.answers.items()
            }
            ids = [block.ids[row] for row in rows] if block.ids else (sent + clients).tolist()
            yield ids, answers
        sent += int(ends[-1])


def _wait_until_accepted(
    client: Client, total: int, wait: float, check: Callable[[], None]
) -> None:
    accepted, since = -1, time.monotonic()
    while True:
        check()
        poll_ends = time.monotonic() + _POLL_SECONDS
        client.flush(_POLL_SECONDS)
        stats = client.stats()
        lost = {**stats["dropped"], **stats["refused"]}
        lost.pop(REPEAT, None)
        if not stats["queued"] and not lost:
            return
        if stats["accepted"] > accepted:
            accepted, since = stats["accepted"], time.monotonic()
        if not stats["queued"] or time.monotonic() > since + wait:
            break
        time.sleep(max(poll_ends - time.monotonic(), 0))
    causes = [_REFUSALS.get(reason, reason.replace("_", " ")) for reason in lost]
    if lost.keys() & {"internal_error", "untrusted_task"}:  # which only the client can explain
        causes += stats["problems"]
    cause = "; ".join(causes or stats["problems"]) or f"no answer for {wait:g} seconds"
    unknown = f", and up to {stats['queued']:,} more may have been" if stats["queued"] else ""
    raise SendingError(
        f"{cause}. {stats['accepted']:,} of {total:,} reports were accepted{unknown}"
    )
