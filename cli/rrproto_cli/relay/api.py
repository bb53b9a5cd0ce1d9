"""The relay's requests, and the statuses that answer them."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from rrproto.errors import InputError, UntrustedTaskError
from rrproto.protocol.limits import MIB
from rrproto.service.monitoring.logs import describe, log
from rrproto.service.rpc.tokens import hash_token
from rrproto.service.sites import probes_app
from rrproto_cli.relay import bodies
from rrproto_cli.relay.metrics import Metrics
from rrproto_cli.relay.openapi import MAX_KEY_LENGTH, PROTOBUF, document
from rrproto_client.backend.durable import ConflictError, DurableClient
from rrproto_client.errors import DeniedError, UnavailableError, UnknownTaskError

# Rule 14: each holds a body and a thread. docs/relay.md states the limits.
MAX_REQUESTS = 64
BODY_SECONDS = 30
_RETRY_SECONDS = 2

_OPEN_PATHS = {"/healthz", "/readyz", "/openapi.json"}
# The first that fits counts.
_STATUSES = {
    UnknownTaskError: 404,
    UnavailableError: 503,
    DeniedError: 503,  # the relay's own token, which is not the caller's fault
    ConflictError: 409,
    UntrustedTaskError: 409,
    InputError: 400,
}

_Body = TypeVar("_Body", bound=bodies.Body)
_Result = TypeVar("_Result")


def relay_app(
    client: DurableClient, token: str, metrics: Metrics, problem: Callable[[], str]
) -> web.Application:
    relay = _Relay(client, token, metrics)
    app = probes_app(metrics.registry, problem)
    app.middlewares.append(relay.guard)
    app.add_routes(
        [
            web.get("/openapi.json", _openapi),
            web.post("/v1/tasks/{name}/reports", relay.reports),
            web.post("/v1/tasks/{name}/events", relay.events),
            web.get("/v1/tasks/{name}/invitation", relay.invitation),
            web.post("/v1/tasks/{name}/relayed", relay.relayed),
            web.post("/v1/tasks/{name}/device-token", relay.device_token),
        ]
    )
    return app


class _Relay:
    def __init__(self, client: DurableClient, token: str, metrics: Metrics) -> None:
        self._client = client
        self._token_hash = hash_token(token)
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(MAX_REQUESTS, thread_name_prefix="relay")
        self._under_way = 0
        self._keys_in_use: set[tuple[str, str]] = set()

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _OPEN_PATHS and request.method == "GET":
            return await handler(request)
        try:
            self._authenticate(request)
            with self._place():
                response = await handler(request)
        except web.HTTPException as error:
            named = ("Allow", "WWW-Authenticate")
            response = _failure(error.status, _reason(error))
            response.headers.update({k: error.headers[k] for k in named if k in error.headers})
        except Exception as error:
            status = next(
                (code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500
            )
            if status == 500:
                log("request_failed", logging.ERROR, error=describe(error))
            response = _failure(status, describe(error))
        self._metrics.count_response(response.status)
        return response

    async def reports(self, request: web.Request) -> web.Response:
        name, key = _name(request), _idempotency_key(request)
        body = await _read(request, bodies.Reports)
        reports = [(each.user_id, each.answers or {}) for each in body.reports]
        with self._alone(name, key):
            await self._run(partial(self._client.report_durably, name, reports, key))
        return web.json_response({"accepted": len(reports)}, status=202)

    async def events(self, request: web.Request) -> web.Response:
        name, key = _name(request), _idempotency_key(request)
        if key is None:
            raise InputError("events need an Idempotency-Key header, or a retry would count twice")
        events = [
            (each.user_id, each.values) for each in (await _read(request, bodies.Events)).events
        ]
        await self._run(partial(self._client.record_durably, name, events, key))
        return web.json_response({"accepted": len(events)}, status=202)

    async def invitation(self, request: web.Request) -> web.Response:
        name = _name(request, "known")
        known = [each for ids in request.query.getall("known", ()) for each in ids.split(",")]
        invite = partial(self._client.invitation, name, known_tasks=filter(None, known))
        return web.Response(body=await self._run(invite), content_type=PROTOBUF)

    async def relayed(self, request: web.Request) -> web.Response:
        name, body = _name(request), await _read(request, bodies.Relayed)
        status = await self._run(partial(self._client.deliver, name, body.user_id, body.payload))
        if status == "retry":
            raise UnavailableError("the shuffler has not taken the report yet")
        return web.json_response({"status": status})

    async def device_token(self, request: web.Request) -> web.Response:
        name, body = _name(request), await _read(request, bodies.TokenRequest)
        mint = partial(self._client.device_token, name, body.user_id, seconds=body.seconds)
        return web.json_response({"token": await self._run(mint)})

    def _authenticate(self, request: web.Request) -> None:
        # Rule 13: before the body is read, and before a stranger could probe for names.
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(hash_token(token.strip()), self._token_hash)
        if not (is_right and scheme.lower() == "bearer"):
            raise web.HTTPUnauthorized(
                text="give the relay's relay_token in the header `Authorization: Bearer TOKEN`",
                headers={"WWW-Authenticate": "Bearer"},
            )

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self._under_way >= MAX_REQUESTS:
            raise UnavailableError(f"{MAX_REQUESTS} requests are under way")
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    @contextmanager
    def _alone(self, name: str, key: str | None) -> Iterator[None]:
        """A repeat that overtook its first try would draw the same reports again."""
        claim = {(name, key)} if key else set()
        if claim & self._keys_in_use:
            raise UnavailableError("a request with this Idempotency-Key is under way")
        self._keys_in_use |= claim
        try:
            yield
        finally:
            self._keys_in_use -= claim

    async def _run(self, call: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)


async def _openapi(_: web.Request) -> web.Response:
    return web.json_response(document())


def _name(request: web.Request, *parameters: str) -> str:
    if set(request.query) - set(parameters):
        taken = f"only the parameter `{parameters[0]}`" if parameters else "no parameters"
        raise InputError(f"this address takes {taken}")
    return request.match_info["name"]


def _idempotency_key(request: web.Request) -> str | None:
    key = request.headers.get("Idempotency-Key")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InputError(f"an Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters")
    return key


async def _read(request: web.Request, kind: type[_Body]) -> _Body:
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="send the body without compression")
    if (length := request.content_length or 0) > bodies.MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(bodies.MAX_BODY_BYTES, length)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            content = await request.clone(client_max_size=bodies.MAX_BODY_BYTES).read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"a body has {BODY_SECONDS} seconds to arrive") from None
    except (ConnectionError, web.RequestPayloadError):
        raise InputError("the body did not arrive whole") from None
    return bodies.read_body(kind, content)


def _reason(error: web.HTTPException) -> str:
    match error.status:
        case 404 | 405:
            return "there is no such request; /openapi.json lists them all"
        case 413:
            return f"a body may have {bodies.MAX_BODY_BYTES // MIB} MiB; send less at a time"
    return error.text or error.reason


def _failure(status: int, message: str) -> web.Response:
    if status == 503:
        body, headers = {"error": message, "status": "retry"}, {"Retry-After": str(_RETRY_SECONDS)}
        return web.json_response(body, status=status, headers=headers)
    return web.json_response({"error": message}, status=status)
