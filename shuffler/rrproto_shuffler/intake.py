"""The queue between calls and commits: bounded, rate-limited, and committing in groups."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from rrproto.clock import Clock
from rrproto.service.calls import CallError
from rrproto.service.database import Database
from rrproto.service.monitor import Monitor
from rrproto.v1.shuffler_pb2 import UploadResponse
from rrproto_shuffler.callers import Source, wrong_token
from rrproto_shuffler.uploads import Upload, store_uploads

_Round = tuple[bytes, int]
_Waiting = list[tuple[Upload, asyncio.Future[UploadResponse]]]
_BURST_SECONDS = 1.0


class Intake:
    """Lives on the event loop. Uploads that come during a round's commit share its next one."""

    def __init__(self, db: Database, monitor: Monitor, clock: Clock, max_bytes: int) -> None:
        self._db = db
        self._monitor = monitor
        self._clock = clock
        self._free_bytes = max_bytes
        self._paid_until: dict[int, float] = {}
        self._waiting: dict[_Round, _Waiting] = {}
        self._committers: dict[_Round, asyncio.Task[None]] = {}

    @contextmanager
    def room_for(self, source: Source, contributions: int, size: int) -> Iterator[None]:
        """Hold memory for an upload, or refuse it with a status that asks for a retry."""
        busy = grpc.StatusCode.RESOURCE_EXHAUSTED
        if size > self._free_bytes:
            raise CallError(busy, "refused_overload", "the shuffler is busy; back off and retry")
        if source.rate is not None:
            # An upload is paid for afterwards, so one larger than a second's worth still passes.
            now = time.monotonic()
            paid_until = max(self._paid_until.get(source.id, 0), now - _BURST_SECONDS)
            if paid_until > now:
                message = f"the source may send {source.rate:g} contributions a second; back off"
                raise CallError(busy, "refused_rate_limit", message)
            self._paid_until[source.id] = paid_until + contributions / source.rate
        self._free_bytes -= size
        try:
            yield
        finally:
            self._free_bytes += size

    async def store(self, task_id: bytes, round_number: int, upload: Upload) -> UploadResponse:
        """Queue an upload. The answer comes once its commit is on disk."""
        key = task_id, round_number
        answer: asyncio.Future[UploadResponse] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append((upload, answer))
        if key not in self._committers:
            self._committers[key] = asyncio.create_task(self._commit_while_waiting(key))
        committer = self._committers[key]
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            # The caller has given up, but its upload is still queued and must keep its room.
            either: list[asyncio.Future[Any]] = [answer, committer]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            raise

    async def _commit_while_waiting(self, key: _Round) -> None:
        while waiting := self._waiting.pop(key, None):
            await self._commit(key, waiting)
        del self._committers[key]

    async def _commit(self, key: _Round, waiting: _Waiting) -> None:
        uploads = [upload for upload, _ in waiting]
        outcomes: list[UploadResponse | Exception]
        try:
            stored = await asyncio.to_thread(store_uploads, self._db, *key, uploads, self._clock())
        except Exception as error:
            outcomes = [error] * len(waiting)
        else:
            outcomes = [wrong_token() if answer is None else answer for answer in stored.answers]
            for event, amount in stored.events.items():
                self._monitor.count(event, amount)
        for (_, answer), outcome in zip(waiting, outcomes, strict=True):
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
