"""Reading a call's request, within bounds on how much callers can make a service hold.

gRPC reads a unary request whole before any handler runs. Every method is therefore registered as
taking a stream, which is the same on the wire, and flow control holds the request back until the
handler asks for it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rrproto.errors import InputError
from rrproto.service.monitoring.monitor import Monitor
from rrproto.service.rpc.statuses import CallError, Context, status_of

Authenticate: TypeAlias = Callable[[Context], Awaitable[object]]
_Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

# Rule 14: each of these calls may hold one whole message.
MAX_READS = 128
MAX_PUBLIC_CALLS = 16
_READ_SECONDS = 120


def guarded_handler(
    service: ServiceDescriptor,
    servicer: object,
    authenticate: Authenticate | None,
    monitor: Monitor,
) -> grpc.GenericRpcHandler:
    """Serve every method behind the guard. An interceptor would cost more CPU for each call."""
    reads = asyncio.Semaphore(MAX_READS)

    async def read(context: Context) -> Any:
        if authenticate:
            await authenticate(context)
        try:
            async with asyncio.timeout(_READ_SECONDS), reads:
                return await context.read()
        except TimeoutError:
            raise CallError(
                grpc.StatusCode.DEADLINE_EXCEEDED,
                "refused_slow_request",
                f"the request did not arrive within {_READ_SECONDS} seconds",
            ) from None

    handlers = {
        method.name: _guard(method, read, getattr(servicer, method.name), monitor)
        for method in service.methods
    }
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def public_handler(name: str, servicer: object) -> grpc.GenericRpcHandler:
    """Serve one of gRPC's standard services, which need no credential, to a few at a time."""
    service = descriptor_pool.Default().FindServiceByName(name)
    handlers = {
        method.name: _ration(method, getattr(servicer, method.name)) for method in service.methods
    }
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _guard(
    method: MethodDescriptor,
    read: Callable[[Context], Awaitable[Any]],
    serve: Callable[..., Any],
    monitor: Monitor,
) -> _Handler:
    request_type = GetMessageClass(method.input_type)
    serialize = GetMessageClass(method.output_type).SerializeToString

    # Requests are parsed inside the guard, so that garbage is refused and counted too.
    def parse(request: bytes) -> Message:
        try:
            return request_type.FromString(request)
        except Exception:
            raise InputError("the request is not the message that this method takes") from None

    async def unary(_requests: object, context: Context) -> Any:
        try:
            return await serve(parse(await read(context)), context)
        except Exception as error:
            status = status_of(error, monitor)
        # Out here, since the error's traceback keeps the parsed request in memory.
        return await context.abort(*status)

    async def stream(_requests: object, context: Context) -> AsyncIterator[Any]:
        try:
            async for response in serve(parse(await read(context)), context):
                yield response
        except Exception as error:
            await context.abort(*status_of(error, monitor))

    if method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(stream, None, serialize)
    return grpc.stream_unary_rpc_method_handler(unary, None, serialize)


def _ration(method: MethodDescriptor, serve: Callable[..., Any]) -> _Handler:
    calls = asyncio.Semaphore(MAX_PUBLIC_CALLS)

    async def handle(requests: AsyncIterator[Message], context: Context) -> None:
        if calls.locked():
            busy = f"{method.name} serves {MAX_PUBLIC_CALLS} calls at once; try again"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, busy)
        async with calls:
            if method.client_streaming:
                async for response in serve(requests, context):
                    await context.write(response)
            elif (request := await anext(aiter(requests), None)) is not None:
                # Watch writes its own responses, until its caller leaves.
                await context.write(await serve(request, context))

    return grpc.stream_stream_rpc_method_handler(
        handle,
        GetMessageClass(method.input_type).FromString,
        GetMessageClass(method.output_type).SerializeToString,
    )
