"""The plain HTTP listener for orchestrators and Prometheus."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import prometheus_client
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rrproto.service.database.connection import Database, StorageError
from rrproto.service.database.ledger import balances
from rrproto.service.monitoring.monitor import gauge
from rrproto.service.monitoring.readiness import Readiness
from rrproto.service.rpc.tls import Certificate


class StateCollector(Collector):
    """Gauges that are read afresh for each scrape."""

    def __init__(
        self,
        db: Database,
        readiness: Readiness,
        certificate: Certificate,
        service_gauges: Callable[[], Iterable[GaugeMetricFamily]],
    ) -> None:
        self._db = db
        self._readiness = readiness
        self._certificate = certificate
        self._service_gauges = service_gauges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "rrproto_certificate_expiry_timestamp_seconds",
            "When the certificate in use expires.",
            value=self._certificate.current().leaf.not_valid_after_utc.timestamp(),
        )
        # A scrape must not wait for a database that is known to hang.
        stored = [] if self._readiness.problem else self._stored()
        yield from stored
        yield GaugeMetricFamily("rrproto_database_up", "1 if it is usable.", value=bool(stored))

    def _stored(self) -> list[GaugeMetricFamily]:
        try:
            used = {
                balance.name: balance.spent_epsilon / balance.budget.epsilon
                for balance in balances(self._db)
            }
            return [
                gauge("rrproto_budget_used_ratio", "Epsilon spent over the cap.", "budget", used),
                *self._service_gauges(),
            ]
        except StorageError:
            return []


def probes_app(
    registry: prometheus_client.CollectorRegistry, readiness: Readiness
) -> web.Application:
    # Their own, since a database that hangs soon holds every shared thread.
    threads = ThreadPoolExecutor(4, thread_name_prefix="metrics")

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.get_running_loop().run_in_executor(
            threads, prometheus_client.generate_latest, registry
        )
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        if readiness.problem:
            return web.Response(status=503, text=f"{readiness.problem}\n")
        return web.Response(text="ready\n")

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    return app
