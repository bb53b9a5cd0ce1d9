"""Turning errors into gRPC statuses. Left alone, grpcio sends the caller an exception's text."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

import grpc

from rrproto.errors import InputError, RRProtoError
from rrproto.service.logs import describe, log
from rrproto.service.monitor import Monitor

Context: TypeAlias = grpc.aio.ServicerContext[Any, Any]
_Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"


class CallError(RRProtoError):
    """Refuses a call with a status, and names the counter that shows it to the operator."""

    def __init__(self, code: grpc.StatusCode, event: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.event = event


class ErrorInterceptor(grpc.aio.ServerInterceptor):
    """Guards every method of rrproto's own services."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._guarded: dict[str, _Handler] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        if method not in self._guarded:
            handler = await continuation(handler_call_details)
            if handler is None or not method.startswith("/rrproto."):
                return handler
            self._guarded[method] = self._guard(handler)
        return self._guarded[method]

    def _guard(self, handler: Any) -> _Handler:
        # Requests are parsed inside the guard, so that garbage is refused and counted too.
        def parse(request: bytes) -> Any:
            try:
                return handler.request_deserializer(request)
            except Exception:
                raise InputError("the request is not the message that this method takes") from None

        async def unary(request: bytes, context: Context) -> Any:
            try:
                return await handler.unary_unary(parse(request), context)
            except Exception as error:
                status = self._status(error)
            # Out here, since the error's traceback keeps the parsed request in memory.
            return await context.abort(*status)

        async def stream(request: bytes, context: Context) -> AsyncIterator[Any]:
            try:
                async for response in handler.unary_stream(parse(request), context):
                    yield response
            except Exception as error:
                await context.abort(*self._status(error))

        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, None, handler.response_serializer)
        return grpc.unary_unary_rpc_method_handler(unary, None, handler.response_serializer)

    def _status(self, error: Exception) -> tuple[grpc.StatusCode, str]:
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
        self._monitor.count(event)
        return code, text
