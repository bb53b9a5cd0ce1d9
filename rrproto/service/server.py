"""Running a service: its listeners and jobs, from start to clean shutdown."""

import asyncio
import gc
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection
from prometheus_client.core import GaugeMetricFamily

from rrproto.errors import InputError
from rrproto.limits import MAX_MESSAGE_BYTES
from rrproto.service.clocks import ServiceClock
from rrproto.service.config import ServiceConfig
from rrproto.service.database.connection import StorageError
from rrproto.service.database.migrating import Schema
from rrproto.service.jobs import Job, running
from rrproto.service.monitoring.logs import log
from rrproto.service.monitoring.monitor import Monitor
from rrproto.service.monitoring.readiness import Readiness, StateCollector
from rrproto.service.restores import GiveUp, Restores
from rrproto.service.rpc.handlers import Authenticate, guarded_handler, public_handler
from rrproto.service.rpc.tls import Certificate
from rrproto.service.sockets import (
    DRAIN_SECONDS,
    IDLE_SECONDS,
    CappedListener,
    bind,
    claim_files,
    stop_signal,
)
from rrproto.service.workers import Workers

if TYPE_CHECKING:
    from aiohttp import web

_THREADS = 32
_OPTIONS = (
    # Rule 13: a second server would otherwise silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),  # nothing reads it, and it keeps records of callers
    # Rule 14: bounds on what one caller can hold. docs/reference/configuration.md states them.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_concurrent_streams", 256),
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1_000),
    # Probing would widen the window of requests that nobody has asked for yet, to megabytes.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 65_535),
    # Callers reconnect now and then, and so find new replicas and renewed certificates.
    ("grpc.max_connection_age_ms", 300_000),
    ("grpc.max_connection_age_grace_ms", 300_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
)


class ServiceState:
    """A service's database, checked for a restore, with the clock and the monitor that use it."""

    def __init__(self, config: ServiceConfig, schema: Schema, give_up: GiveUp) -> None:
        self.db = schema.open(config, to_serve=True)
        self.clock = ServiceClock(self.db)
        self.clock.start()
        restores = Restores(self.db, self.clock, give_up, config.synchronous_failover)
        restores.check()
        self.monitor = Monitor(self.db, self.clock)
        self.upkeep = [
            Job("record the time", self.clock.record),
            Job("check for a restore", restores.check, interval_seconds=2),
        ]


@dataclass(frozen=True, kw_only=True)
class Service:
    """What differs between the shuffler and the analyzer."""

    config: ServiceConfig
    state: ServiceState
    certificate: Certificate
    client_certificate: Certificate | None = None  # with which it calls the other service
    descriptor: ServiceDescriptor
    servicer: object
    max_calls: int  # at once; more are refused with a retryable status
    authenticate: Authenticate | None = None  # runs before a request is read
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
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    state, stop = service.state, stop_signal()
    certificates = [each for each in (service.certificate, service.client_certificate) if each]
    readiness = Readiness(state.db, certificates, state.clock, service.descriptor.full_name)
    server = _grpc_server(service, readiness.health)
    async with AsyncExitStack() as stack:
        stack.callback(_flush, state.monitor)
        for workers in service.workers:
            stack.callback(workers.close)
        await readiness.probe()
        await _start_http(service, readiness, stack)
        flush = Job("record its counters", state.monitor.flush, interval_seconds=1)
        stack.enter_context(running([*state.upkeep, *service.jobs, flush], state.monitor))
        await server.start()
        stack.push_async_callback(server.stop, DRAIN_SECONDS)
        stack.callback(asyncio.create_task(readiness.keep_probing()).cancel)
        log("serving", address=service.config.listen)
        await stop.wait()
        log("stopping")
        await readiness.health.enter_graceful_shutdown()
    log("stopped")


def _grpc_server(service: Service, checks: object) -> grpc.aio.Server:
    names = [service.descriptor.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    connections = claim_files(service.config.max_connections)
    server = grpc.aio.server(
        handlers=[
            guarded_handler(
                service.descriptor, service.servicer, service.authenticate, service.state.monitor
            ),
            public_handler(health.SERVICE_NAME, checks),
            public_handler(reflection.SERVICE_NAME, reflection.aio.ReflectionServicer(names)),
        ],
        options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", connections)),
        maximum_concurrent_rpcs=service.max_calls,
    )
    address = service.config.listen
    bind(address).close()  # gRPC would not say why it cannot bind
    try:
        # Rule 13: the only port is a secure one, and mutual where authorities are given.
        server.add_secure_port(
            address, service.certificate.server_credentials(service.client_authorities)
        )
    except RuntimeError:
        raise InputError(f"cannot listen on {address}; is the address already in use?") from None
    return server


async def _start_http(service: Service, readiness: Readiness, stack: AsyncExitStack) -> None:
    if not (service.https or service.config.metrics_listen):
        return
    from rrproto.service.sites import probes_app, start_site  # aiohttp is slow to import

    if service.https:
        address, app = service.https
        await start_site(CappedListener(address), app, service.certificate.server_context(), stack)
    if service.config.metrics_listen:
        registry = service.state.monitor.registry
        registry.register(
            StateCollector(service.state.db, readiness, service.certificate, service.gauges)
        )
        app = probes_app(registry, lambda: readiness.problem)
        await start_site(CappedListener(service.config.metrics_listen), app, None, stack)


def _flush(monitor: Monitor) -> None:
    with suppress(StorageError):
        monitor.flush()
