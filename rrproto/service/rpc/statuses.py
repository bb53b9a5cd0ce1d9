"""Turning errors into gRPC statuses. Left alone, grpcio sends the caller an exception's text."""

import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rrproto.errors import InputError, RRProtoError
from rrproto.service.monitoring.logs import describe, log
from rrproto.service.monitoring.monitor import Monitor

Context: TypeAlias = grpc.aio.ServicerContext[Any, Any]
_Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"


class CallError(RRProtoError):
    """Refuses a call with a status, and names the counter that shows it to the operator."""

    def __init__(self, code: grpc.StatusCode, event: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.event = event


def guarded_handler(
    service: ServiceDescriptor, servicer: object, monitor: Monitor
) -> grpc.GenericRpcHandler:
    """Serve every method behind the guard. An interceptor would cost more CPU for each call."""
    handlers = {
        method.name: _guard(method, getattr(servicer, method.name), monitor)
        for method in service.methods
    }
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _guard(method: MethodDescriptor, serve: Callable[..., Any], monitor: Monitor) -> _Handler:
    request_type = GetMessageClass(method.input_type)
    serialize = GetMessageClass(method.output_type).SerializeToString

    # Requests are parsed inside the guard, so that garbage is refused and counted too.
    def parse(request: bytes) -> Message:
        try:
            return request_type.FromString(request)
        except Exception:
            raise InputError("the request is not the message that this method takes") from None

    async def unary(request: bytes, context: Context) -> Any:
        try:
            return await serve(parse(request), context)
        except Exception as error:
            status = _status(error, monitor)
        # Out here, since the error's traceback keeps the parsed request in memory.
        return await context.abort(*status)

    async def stream(request: bytes, context: Context) -> AsyncIterator[Any]:
        try:
            async for response in serve(parse(request), context):
                yield response
        except Exception as error:
            await context.abort(*_status(error, monitor))

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, None, serialize)
    return grpc.unary_unary_rpc_method_handler(unary, None, serialize)


def _status(error: Exception, monitor: Monitor) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, CallError):
        code, event, text = error.code, error.event, str(error)
    elif isinstance(error, InputError):
        code, event, text = grpc.StatusCode.INVALID_ARGUMENT, "refused_malformed", str(error)
    else:
        # The cause may name the database's host, which is not the caller's to know.
        passing = isinstance(error, RRProtoError)
        code = grpc.StatusCode.UNAVAILABLE if passing else grpc.StatusCode.INTERNAL
        event, text = "call_failed", "the service cannot do this now; its log says why"
        log(event, logging.ERROR, error=describe(error))
    monitor.count(event)
    return code, text
