"""The queue between calls and commits: bounded, and committing in groups."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from rrproto.clock import Clock
from rrproto.protocol.identifiers import TaskId
from rrproto.service.database.connection import Database
from rrproto.service.monitoring.monitor import Monitor
from rrproto.service.rpc.statuses import CallError
from rrproto.v1.shuffler_pb2 import UploadResponse
from rrproto_shuffler.ingest.authentication import wrong_token
from rrproto_shuffler.ingest.storing import Upload, store_uploads

_Round = tuple[TaskId, int]
_Waiting = list[tuple[Upload, asyncio.Future[UploadResponse], int]]
# A commit costs as much CPU as several calls, so small concurrent uploads wait to share one.
_GATHER_SECONDS = 0.05
_WORTH_A_COMMIT = 1_000  # contributions


class UploadQueue:
    """Lives on the event loop. Uploads that come during a round's commit share its next one."""

    def __init__(self, db: Database, monitor: Monitor, clock: Clock, max_bytes: int) -> None:
        self._db = db
        self._monitor = monitor
        self._clock = clock
        self._free_bytes = max_bytes
        self._waiting: dict[_Round, _Waiting] = {}
        self._committers: dict[_Round, asyncio.Task[None]] = {}

    def check_room(self, size: int) -> None:
        """Refuse an upload that does not fit now, with a status that asks for a retry."""
        if size > self._free_bytes:
            message = "the shuffler is busy; back off and retry"
            raise CallError(grpc.StatusCode.RESOURCE_EXHAUSTED, "refused_overload", message)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count an upload against the queue while it is being prepared."""
        self._free_bytes -= size
        try:
            yield
        finally:
            self._free_bytes += size

    def store(self, place: _Round, upload: Upload, size: int) -> asyncio.Future[UploadResponse]:
        """Queue an upload. It keeps its room until its commit is over, even if its caller goes."""
        answer = asyncio.get_running_loop().create_future()
        self._free_bytes -= size
        self._waiting.setdefault(place, []).append((upload, answer, size))
        if place not in self._committers:
            self._committers[place] = asyncio.create_task(self._commit_while_waiting(place))
        return answer

    async def _commit_while_waiting(self, place: _Round) -> None:
        while waiting := self._waiting.pop(place, None):
            await self._commit(place, waiting)
            crowded = len(waiting) > 1 or place in self._waiting
            if crowded and sum(len(upload.tags) for upload, _, _ in waiting) < _WORTH_A_COMMIT:
                await asyncio.sleep(_GATHER_SECONDS)
        del self._committers[place]

    async def _commit(self, place: _Round, waiting: _Waiting) -> None:
        uploads = [upload for upload, _, _ in waiting]
        outcomes: list[UploadResponse | Exception]
        try:
            stored = await asyncio.to_thread(
                store_uploads, self._db, *place, uploads, self._clock()
            )
        except Exception as error:
            outcomes = [error] * len(waiting)
        else:
            outcomes = [wrong_token() if answer is None else answer for answer in stored.answers]
            for event, amount in stored.events.items():
                self._monitor.count(event, amount)
        for (_, answer, size), outcome in zip(waiting, outcomes, strict=True):
            self._free_bytes += size
            if answer.cancelled():
                continue  # the caller has given up, and its retry will find the receipt
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)
