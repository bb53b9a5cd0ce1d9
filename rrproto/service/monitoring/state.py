"""The gauges that both services give Prometheus."""

from collections.abc import Callable, Iterable, Iterator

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
        stored = [] if self._readiness.database_problem else self._stored()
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
