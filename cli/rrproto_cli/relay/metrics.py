"""The client's `stats()` and the relay's responses, for Prometheus."""

from collections.abc import Callable, Iterator, Mapping

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rrproto_client.stats import Stats


class Metrics(Collector):
    def __init__(self, stats: Callable[[], Stats]) -> None:
        self._stats = stats
        self.registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self._responses = prometheus_client.Counter(
            "rrproto_relay_responses", "Responses, by status.", ["status"], registry=self.registry
        )

    def count_response(self, status: int) -> None:
        self._responses.labels(status).inc()

    def collect(self) -> Iterator[Metric]:
        for key, value in self._stats().items():
            name, meaning = f"rrproto_relay_{key}", f"`{key}` in the client's stats()."
            match value:
                case Mapping():
                    family = CounterMetricFamily(name, meaning, labels=["reason"])
                    for reason, count in value.items():
                        family.add_metric([reason], count)
                    yield family
                case list():
                    yield GaugeMetricFamily(name, meaning, value=len(value))
                case int() if key == "clock_skew_seconds":  # named as at the services
                    yield GaugeMetricFamily(f"rrproto_{key}", meaning, value=value)
                case int() if key in ("queued", "in_outbox"):
                    yield GaugeMetricFamily(name, meaning, value=value)
                case int():
                    yield CounterMetricFamily(name, meaning, value=value)
