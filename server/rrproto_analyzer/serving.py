"""Putting the analyzer together."""

from functools import partial

from rrproto.clock import now_ms
from rrproto.service.database.connection import Database, Row
from rrproto.service.database.leases import Leases
from rrproto.service.jobs import Job, for_each
from rrproto.service.keys import Keys
from rrproto.service.monitoring.logs import configure_logs
from rrproto.service.monitoring.monitor import Monitor
from rrproto.service.rpc.tls import Certificate, join_authorities
from rrproto.service.server import Service, serve
from rrproto.service.workers import Run, Workers
from rrproto.v1.analyzer_pb2 import DESCRIPTOR
from rrproto_analyzer import status
from rrproto_analyzer.batches import publish as publishing
from rrproto_analyzer.batches.receive import Receiver
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.database import open_store
from rrproto_analyzer.servicer import AnalyzerServicer

MAX_CALLS = 128


def serve_analyzer(config: AnalyzerConfig) -> None:
    """Run until SIGTERM or SIGINT."""
    configure_logs(config.log_level)
    keys, certificate = Keys.load(config), Certificate(config)
    authorities = join_authorities(config.shuffler_authorities, "shuffler")
    db = open_store(config)
    monitor = Monitor(db, now_ms)
    # The estimator is apart, so that a long estimate never holds up opening.
    openers, estimator = Workers(config.workers), Workers(1)
    receiver = Receiver(db, keys, openers.run)
    https = None
    if config.results_listen:
        from rrproto_analyzer.results.listener import results_app  # aiohttp is slow to import

        https = config.results_listen, results_app(db, public=config.public_results)
    service = Service(
        config=config,
        db=db,
        monitor=monitor,
        certificate=certificate,
        descriptor=DESCRIPTOR.services_by_name["AnalyzerService"],
        servicer=AnalyzerServicer(db, receiver, config.shuffler_names, now_ms),
        max_calls=MAX_CALLS,
        client_authorities=authorities,
        jobs=_jobs(db, keys, Leases(db, now_ms, config.lease_seconds), monitor, estimator.run),
        workers=[openers, estimator],
        gauges=partial(status.gauges, db),
        https=https,
    )
    try:
        serve(service)
    finally:
        db.close()


def _jobs(db: Database, keys: Keys, leases: Leases, monitor: Monitor, estimate: Run) -> list[Job]:
    def publish(batch: Row) -> None:
        with leases.hold(f"publish {batch.id}") as held:
            if held and (outcome := publishing.publish(db, keys, batch, estimate)):
                monitor.count(f"rounds_{outcome}")

    return [
        Job("publish a round", lambda: for_each(publishing.batches_to_publish(db), publish)),
        Job("delete a round's reports", partial(publishing.purge_batches, db)),
        Job("delete old state", leases.forget_expired, interval_seconds=600),
    ]
