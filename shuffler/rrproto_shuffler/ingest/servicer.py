"""ShufflerService: what clients call."""

import asyncio
from collections.abc import AsyncIterator

import grpc
import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.errors import InputError
from rrproto.protocol.limits import MAX_UPLOAD_CONTRIBUTIONS
from rrproto.protocol.sealing import UPLOAD_ID_BYTES
from rrproto.protocol.task import check_name
from rrproto.service.database.connection import Database
from rrproto.service.database.signed_tasks import stream_pieces
from rrproto.service.keys import Keys
from rrproto.service.rpc.statuses import CallError, Context
from rrproto.v1 import shuffler_pb2 as pb
from rrproto.v1.shuffler_pb2_grpc import ShufflerServiceServicer
from rrproto_shuffler.ingest.authentication import Authenticator, Caller
from rrproto_shuffler.ingest.outer_seal import remove_outer_seals, signed_outer_key
from rrproto_shuffler.ingest.storing import Upload
from rrproto_shuffler.ingest.upload_queue import Intake
from rrproto_shuffler.schema import ROUND_AND_TASK, TAKING_UPLOADS, rounds, tasks

# What Python spends on holding one contribution, beside its bytes.
_OVERHEAD_BYTES = 200
_LATEST_ROUND = (
    ROUND_AND_TASK.where(rounds.c.state.in_(TAKING_UPLOADS))
    .order_by(rounds.c.number.desc())
    .limit(1)
)


class ShufflerServicer(ShufflerServiceServicer):
    def __init__(self, db: Database, keys: Keys, intake: Intake, clock: Clock) -> None:
        self._db = db
        self._keys = keys
        self._intake = intake
        self._clock = clock
        self._authenticator = Authenticator(db)

    async def GetRound(  # noqa: N802
        self, request: pb.GetRoundRequest, context: Context
    ) -> pb.GetRoundResponse:
        caller = await self._caller(context)
        check_name(request.task_name, "task")
        current = await asyncio.to_thread(self._current_round, caller, request.task_name)
        return pb.GetRoundResponse(round=current)

    async def GetTask(  # noqa: N802
        self, request: pb.GetTaskRequest, context: Context
    ) -> AsyncIterator[pb.GetTaskResponse]:
        caller = await self._caller(context)
        query = sa.select(tasks.c.budget).where(tasks.c.id == request.task_id)
        task = await asyncio.to_thread(self._db.row, query)
        found = False
        if task is not None and caller.may_read(request.task_id, task.budget):
            async for piece in stream_pieces(self._db, request.task_id):
                found = True
                yield pb.GetTaskResponse(piece=piece)
        if not found:
            raise _not_found("no live task on this source's budget has that id")

    async def Upload(  # noqa: N802
        self, request: pb.UploadRequest, context: Context
    ) -> pb.UploadResponse:
        # Before any wait: parsed, a message of empty contributions is many times its size.
        if not 1 <= len(request.contributions) <= MAX_UPLOAD_CONTRIBUTIONS:
            raise InputError(f"an upload holds 1 to {MAX_UPLOAD_CONTRIBUTIONS:,} contributions")
        caller = await self._caller(context)
        upload = _upload(caller, request)
        count = len(upload.tags)
        # A relayed contribution has no body until its outer seal is removed.
        relayed = [] if all(upload.bodies) else [each.relayed for each in request.contributions]
        size = _OVERHEAD_BYTES * count + request.ByteSize()
        self._intake.check_room(caller.source, count, size)
        place = request.task_id, request.round
        if any(relayed):
            with self._intake.holding(size):
                await asyncio.to_thread(
                    remove_outer_seals, self._db, self._keys, upload, *place, relayed
                )
        return await self._intake.store(place, upload, size)

    async def _caller(self, context: Context) -> Caller:
        headers = dict(context.invocation_metadata() or ())
        return await self._authenticator.identify(str(headers.get("authorization", "")))

    def _current_round(self, caller: Caller, name: str) -> pb.Round:
        while True:
            current = self._db.row(_LATEST_ROUND.where(tasks.c.live_name == name))
            if current is None or not caller.may_read(current.task_id, current.budget):
                raise _not_found(f"no task named {name!r} takes reports on this source's budget")
            # Without a key, the round has closed since it was read.
            if outer_key := signed_outer_key(self._db, self._keys, current):
                wait_ms = max(current.start_ms - self._clock(), 0) if current.number == 0 else 0
                return pb.Round(
                    task_id=current.task_id,
                    number=current.number,
                    opens_in_ms=wait_ms,
                    outer_key=outer_key,
                )


def _not_found(message: str) -> CallError:
    return CallError(grpc.StatusCode.NOT_FOUND, "lookups_of_unknown_task", message)


def _upload(caller: Caller, request: pb.UploadRequest) -> Upload:
    contributions = list(request.contributions)
    bodies = [contribution.sealed for contribution in contributions]
    if device := caller.device:
        if (
            (request.task_id, request.round) != (device.task_id, device.round)
            or len(contributions) > 1
            or contributions[0].tag not in (b"", device.tag)
        ):
            raise CallError(
                grpc.StatusCode.PERMISSION_DENIED,
                "refused_outside_jwt",
                "a device's token allows one contribution, for its own task, round and tag",
            )
        # Under the token's own id, so that one device cannot use up its source's quota.
        return Upload(caller.source, device.upload_id, [device.tag], bodies)
    if len(request.upload_id) != UPLOAD_ID_BYTES:
        raise InputError(f"an upload's id is {UPLOAD_ID_BYTES} random bytes")
    tags = [contribution.tag for contribution in contributions]
    return Upload(caller.source, request.upload_id, tags, bodies)
