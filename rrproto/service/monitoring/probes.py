"""The plain HTTP listener for orchestrators and Prometheus."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

import prometheus_client
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rrproto.service.database.connection import Database, StorageError
from rrproto.service.database.ledger import balances
from rrproto.service.monitoring.monitor import gauge
from rrproto.service.rpc.tls import Certificate


class StateCollector(Collector):
    """Gauges that are read afresh for each scrape."""

    def __init__(
        self,
        db: Database,
        certificate: Certificate,
        service_gauges: Callable[[], Iterable[GaugeMetricFamily]],
    ) -> None:
        self._db = db
        self._certificate = certificate
        self._service_gauges = service_gauges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "rrproto_certificate_expiry_timestamp_seconds",
            "When the certificate in use expires.",
            value=self._certificate.current().leaf.not_valid_after_utc.timestamp(),
        )
        try:
            used = {
                balance.name: balance.spent_epsilon / balance.budget.epsilon
                for balance in balances(self._db)
            }
            stored = [
                gauge("rrproto_budget_used_ratio", "Epsilon spent over the cap.", "budget", used),
                *self._service_gauges(),
            ]
        except StorageError:
            stored = []
        yield from stored
        yield GaugeMetricFamily("rrproto_database_up", "1 if it answers.", value=bool(stored))


def probes_app(
    registry: prometheus_client.CollectorRegistry, is_ready: Callable[[], bool]
) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(prometheus_client.generate_latest, registry)
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="the database does not answer\n")

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    return app
