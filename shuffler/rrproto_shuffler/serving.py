"""Putting the shuffler together."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rrproto.errors import InputError
from rrproto.limits import MIB
from rrproto.service.clocks import read_certain_ms
from rrproto.service.database.leases import Leases
from rrproto.service.jobs import Job, for_each
from rrproto.service.keys import Keys
from rrproto.service.monitoring.logs import configure_logs
from rrproto.service.rpc.tls import Certificate
from rrproto.service.server import Service, ServiceState, serve
from rrproto.service.workers import Run, Workers
from rrproto.v1.shuffler_pb2 import DESCRIPTOR
from rrproto_shuffler import recovery, status
from rrproto_shuffler.analyzer_client import Analyzer, AnalyzerClient
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.ingest.notices import forget_old_notices
from rrproto_shuffler.ingest.servicer import ShufflerServicer
from rrproto_shuffler.ingest.upload_queue import UploadQueue
from rrproto_shuffler.records import Round
from rrproto_shuffler.rounds import cleanup, close, cut, deliver, set_aside
from rrproto_shuffler.schema import SCHEMA
from rrproto_shuffler.tasks.admission import Admission
from rrproto_shuffler.tasks.sync import TaskSync

MAX_CALLS = 4_096


def serve_shuffler(config: ShufflerConfig) -> None:
    """Run until SIGTERM or SIGINT."""
    configure_logs(config.log_level)
    keys, certificate = Keys.load(config), Certificate.for_serving(config)
    if not config.analyzer_identities:
        raise InputError("no analyzer is trusted yet; add its bundle with `rrproto trust add`")
    analyzer = AnalyzerClient(config)
    state = ServiceState(config, SCHEMA, recovery.recover)
    db, clock, monitor = state.db, state.clock, state.monitor
    queue = UploadQueue(db, monitor, clock, config.max_queued_mib * MIB)
    servicer = ShufflerServicer(db, keys, queue, clock)
    assessor, sealers = Workers(1), Workers(config.workers)
    service = Service(
        config=config,
        state=state,
        certificate=certificate,
        descriptor=DESCRIPTOR.services_by_name["ShufflerService"],
        servicer=servicer,
        authenticate=servicer.authenticate,
        max_calls=MAX_CALLS,
        client_certificate=analyzer.certificate,
        jobs=_Background(config, state, analyzer, sealers).jobs(assessor.run),
        workers=[assessor, sealers],
        gauges=lambda: [clock.gauge(), *status.gauges(db, analyzer.certificate, clock())],
    )
    try:
        serve(service)
    finally:
        analyzer.close()
        db.close()


class _Background:
    """The work that moves rounds along."""

    def __init__(
        self, config: ShufflerConfig, state: ServiceState, analyzer: Analyzer, sealers: Workers
    ) -> None:
        self._config = config
        self._db = state.db
        self._analyzer = analyzer
        self._clock = state.clock
        self._monitor = state.monitor
        self._sealers = sealers
        self._scratch = config.folder / config.scratch
        self._leases = Leases(state.db, state.clock, config.lease_seconds)
        self._senders = ThreadPoolExecutor(config.parallel_deliveries)

    def jobs(self, assess: Run) -> list[Job]:
        db, clock = self._db, self._clock
        task_sync = TaskSync(db, self._analyzer, clock)
        admission = Admission(db, self._analyzer, self._config, clock, assess)
        try_cut = partial(set_aside.attempt, db, clock, self._cut)
        try_delivery = partial(set_aside.attempt, db, clock, self._deliver)

        def advance() -> None:
            if task_sync.tried:
                close.pause_graces(db, clock())
                close.advance_rounds(db, clock, self._scratch)

        def cut_rounds() -> None:
            if task_sync.tried:
                for_each(cut.rounds_to_cut(db), try_cut)

        return [
            Job("reach the analyzer", task_sync.sync, self._config.sync_seconds),
            Job("admit a task", lambda: for_each(task_sync.undecided, admission.decide)),
            Job("end a round", advance),
            Job("cut a round", cut_rounds),
            Job("deliver a batch", lambda: for_each(deliver.rounds_to_deliver(db), try_delivery)),
            Job("delete a round's reports", partial(cleanup.purge_rounds, db), interval_seconds=1),
            Job("delete old state", self._forget, interval_seconds=600),
        ]

    def _cut(self, current: Round) -> bool:
        with self._leases.hold(f"cut {current.id}") as held:
            if held:
                cut.discard_attempts(self._db, current)
                seal_map = self._sealers.map
                events = cut.cut_round(self._db, current, self._clock, self._scratch, seal_map)
                for event, amount in events.items():
                    self._monitor.count(event, amount)
            return held

    def _deliver(self, current: Round) -> bool:
        missing = deliver.ask_what_is_missing(self._db, self._analyzer, current)
        if not missing:
            return True
        with self._leases.hold(f"deliver {current.id}") as held:
            if held:
                spread = self._senders.map
                deliver.deliver_chunks(self._db, self._analyzer, current, missing, spread)
            return held

    def _forget(self) -> None:
        sure_ms = read_certain_ms(self._db, self._clock())
        cleanup.forget_old_rounds(self._db, sure_ms)
        forget_old_notices(self._db, sure_ms)
        self._leases.forget_expired()
