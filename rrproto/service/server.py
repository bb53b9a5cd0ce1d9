"""Running a service: its listeners and jobs, from start to clean shutdown."""

import asyncio
import gc
import signal
import socket
import ssl
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc
import sqlalchemy as sa
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client.core import GaugeMetricFamily

from rrproto.config import split_address
from rrproto.errors import InputError
from rrproto.protocol.limits import MAX_MESSAGE_BYTES
from rrproto.service.config import ServiceConfig
from rrproto.service.database.connection import Database, StorageError
from rrproto.service.database.schema import budgets
from rrproto.service.jobs import Job, running
from rrproto.service.monitoring.logs import log
from rrproto.service.monitoring.monitor import Monitor
from rrproto.service.rpc.statuses import guarded_handler
from rrproto.service.rpc.tls import Certificate
from rrproto.service.workers import Workers

if TYPE_CHECKING:
    from aiohttp import web

_DRAIN_SECONDS = 5
_PROBE_SECONDS = 1
_THREADS = 32
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.enable_channelz", 0),  # nothing reads it, and it keeps records of callers
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Callers reconnect now and then, and so find new replicas and renewed certificates.
    ("grpc.max_connection_age_ms", 300_000),
    ("grpc.max_connection_age_grace_ms", 300_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
)


@dataclass(frozen=True, kw_only=True)
class Service:
    """What differs between the shuffler and the analyzer."""

    config: ServiceConfig
    db: Database
    monitor: Monitor
    certificate: Certificate
    descriptor: ServiceDescriptor
    servicer: object
    max_calls: int  # at once; more are refused with a retryable status
    client_authorities: bytes | None = None
    jobs: Sequence[Job]
    workers: Sequence[Workers]
    gauges: Callable[[], Iterable[GaugeMetricFamily]]
    https: "tuple[str, web.Application] | None" = None


def serve(service: Service) -> None:
    """Serve until SIGTERM or SIGINT. Raises InputError if an address cannot be had."""
    # Or each full collection would walk every imported module again, while calls wait.
    gc.freeze()
    asyncio.run(_serve(service))


async def _serve(service: Service) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    readiness = _Readiness(service)
    server = _grpc_server(service, readiness.health)
    async with AsyncExitStack() as stack:
        stack.callback(_flush, service.monitor)
        for workers in service.workers:
            stack.callback(workers.close)
        await _start_http(service, readiness, stack)
        flush = Job("record its counters", service.monitor.flush)
        stack.enter_context(running([*service.jobs, flush], service.monitor))
        await readiness.probe()
        await server.start()
        stack.push_async_callback(server.stop, _DRAIN_SECONDS)
        stack.callback(asyncio.create_task(readiness.keep_probing()).cancel)
        log("serving", address=service.config.listen)
        await stop.wait()
        log("stopping")
        await readiness.health.enter_graceful_shutdown()
    log("stopped")


class _Readiness:
    """Ready means that the database answers."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.health = health.aio.HealthServicer()
        self.ready = False

    async def probe(self) -> None:
        query = sa.select(budgets.c.name).limit(1)
        try:
            await asyncio.to_thread(self._service.db.row, query)
        except Exception:  # such as a missing table; one that escaped would end the probing
            self.ready = False
        else:
            self.ready = True
        statuses = health_pb2.HealthCheckResponse
        for name in ("", self._service.descriptor.full_name):
            await self.health.set(name, statuses.SERVING if self.ready else statuses.NOT_SERVING)

    async def keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await self.probe()


def _grpc_server(service: Service, checks: health_pb2_grpc.HealthServicer) -> grpc.aio.Server:
    server = grpc.aio.server(
        handlers=[guarded_handler(service.descriptor, service.servicer, service.monitor)],
        options=_OPTIONS,
        maximum_concurrent_rpcs=service.max_calls,
    )
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [service.descriptor.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    address = service.config.listen
    _bind(address).close()  # gRPC would not say why it cannot bind
    try:
        server.add_secure_port(
            address, service.certificate.server_credentials(service.client_authorities)
        )
    except RuntimeError:
        raise InputError(f"cannot listen on {address}; is the address already in use?") from None
    return server


def _bind(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(
            f"cannot listen on {address}: {cause}; free that port, or set another address"
        ) from None


async def _start_http(service: Service, readiness: _Readiness, stack: AsyncExitStack) -> None:
    if service.https:
        await _start_site(*service.https, service.certificate.server_context(), stack)
    if address := service.config.metrics_listen:
        from rrproto.service.monitoring.probes import (  # aiohttp is slow to import
            StateCollector,
            probes_app,
        )

        registry = service.monitor.registry
        registry.register(StateCollector(service.db, service.certificate, service.gauges))
        await _start_site(address, probes_app(registry, lambda: readiness.ready), None, stack)


async def _start_site(
    address: str, app: "web.Application", tls: ssl.SSLContext | None, stack: AsyncExitStack
) -> None:
    from aiohttp import web

    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, _bind(address), ssl_context=tls).start()


def _flush(monitor: Monitor) -> None:
    with suppress(StorageError):
        monitor.flush()
