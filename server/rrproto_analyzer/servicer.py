"""AnalyzerService: what the shuffler calls."""

import asyncio
from collections.abc import AsyncIterator, Collection

import grpc

from rrproto.protocol.identifiers import TaskId
from rrproto.service.clocks import ServiceClock
from rrproto.service.database.connection import Database
from rrproto.service.database.signed_tasks import stream_pieces
from rrproto.service.rpc.statuses import CallError, Context
from rrproto.v1 import analyzer_pb2 as pb
from rrproto.v1.analyzer_pb2_grpc import AnalyzerServiceServicer
from rrproto_analyzer.batches.receive import Receiver
from rrproto_analyzer.status import note_contact
from rrproto_analyzer.tasks.sync import sync

# Each waits for a worker in a thread, and some threads must stay free for other calls.
_DELIVERIES_AT_ONCE = 24


class AnalyzerServicer(AnalyzerServiceServicer):
    def __init__(
        self, db: Database, receiver: Receiver, shuffler_names: Collection[str], clock: ServiceClock
    ) -> None:
        self._db = db
        self._receiver = receiver
        self._shuffler_names = {name.encode() for name in shuffler_names}
        self._clock = clock
        self._deliveries = asyncio.Semaphore(_DELIVERIES_AT_ONCE)

    async def Sync(self, request: pb.SyncRequest, context: Context) -> pb.SyncResponse:  # noqa: N802
        self._require_shuffler(context)
        await asyncio.to_thread(note_contact, self._db, self._clock())
        return await asyncio.to_thread(sync, self._db, request, self._clock)

    async def FetchTask(  # noqa: N802
        self, request: pb.FetchTaskRequest, context: Context
    ) -> AsyncIterator[pb.FetchTaskResponse]:
        self._require_shuffler(context)
        found = False
        async for piece in stream_pieces(self._db, TaskId(request.task_id)):
            found = True
            yield pb.FetchTaskResponse(piece=piece)
        if not found:
            raise CallError(grpc.StatusCode.NOT_FOUND, "lookups_of_unknown_task", "no such task")

    async def Deliver(  # noqa: N802
        self, request: pb.DeliverRequest, context: Context
    ) -> pb.DeliverResponse:
        self._require_shuffler(context)
        async with self._deliveries:
            await asyncio.to_thread(self._receiver.deliver, request)
        return pb.DeliverResponse()

    async def Finish(  # noqa: N802
        self, request: pb.FinishRequest, context: Context
    ) -> pb.FinishResponse:
        self._require_shuffler(context)
        return await asyncio.to_thread(self._receiver.finish, request.header)

    def _require_shuffler(self, context: Context) -> None:
        """TLS has checked the certificate's authority; this checks whom it names."""
        # Rule 13: only the shuffler has the right to deliver.
        if self._shuffler_names.isdisjoint(context.peer_identities() or ()):
            raise CallError(
                grpc.StatusCode.PERMISSION_DENIED,
                "refused_wrong_certificate",
                "the certificate has none of the names in the analyzer's shuffler_names",
            )
