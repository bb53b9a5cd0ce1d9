"""The real shuffler with small batches but otherwise its default policy."""

from contextlib import suppress

from rrproto.errors import InputError
from rrproto.protocol.sealing import contribution_bytes
from rrproto.service.rpc.statuses import CallError
from rrproto_shuffler import recovery
from rrproto_shuffler.analyzer_client import AnalyzerAwayError, finish_error
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.ingest import listing, outer_seal, storing
from rrproto_shuffler.ingest.sources import add_source, list_sources
from rrproto_shuffler.rounds import close, cut, deliver, set_aside
from rrproto_shuffler.tasks.admission import Admission
from rrproto_shuffler.tasks.sync import TaskSync
from tests.services.reports import refusals
from tests.simulation.cheats.hosts import HonestService
from tests.simulation.cheats.task_files import NAME


class Link:
    def __init__(self, world):
        self._world = world
        self.is_down = False

    def sync(self, request):
        return self._analyzer().sync(request)

    def fetch_task(self, task_id):
        return self._analyzer().fetch_task(task_id)

    def deliver(self, request):
        self._world.oracle.saw_chunk(request)
        self._analyzer().deliver(request)

    def finish(self, header):
        try:
            return self._analyzer().finish(header)
        except CallError as error:
            raise finish_error(error.code, error.event)(str(error)) from None

    def _analyzer(self):
        if self.is_down:
            raise AnalyzerAwayError("it is down")
        return self._world.analyzer


class HonestShuffler(HonestService):
    role = "shuffler"

    def __init__(self, world):
        super().__init__(world, world.stage.shuffler, recovery.recover)
        self.link = Link(world)
        add_source(self.db, "app")
        (self._source,) = list_sources(self.db)
        self._config = ShufflerConfig.model_construct(
            analyzer_identities=world.stage.config.analyzer_identities, min_batch=2
        )

    def start(self, **options):
        super().start(**options)
        self._syncing = TaskSync(self.db, self.link, self.clock)
        self._admission = Admission(
            self.db, self.link, self._config, self.clock, self.world.stage.run
        )

    def sync(self):
        with suppress(AnalyzerAwayError):
            self._syncing.sync()
            for live in self._syncing.undecided:
                self._admission.decide(live)
            if self._syncing.undecided:
                self._syncing.sync()

    def work(self):
        self.clock.record()
        close.advance_rounds(self.db, self.clock, self.world.stage.scratch)
        while ready := cut.rounds_to_cut(self.db):
            cut.cut_round(self.db, ready[0], self.clock, self.world.stage.scratch)
        self.deliver()

    def deliver(self):
        for current in deliver.rounds_to_deliver(self.db):
            with suppress(AnalyzerAwayError):
                set_aside.attempt(self.db, self.clock, self._deliver, current)

    def _deliver(self, current):
        missing = deliver.ask_what_is_missing(self.db, self.link, current)
        deliver.deliver_chunks(self.db, self.link, current, missing)
        return True

    def close_round(self):
        with suppress(InputError):  # it is short of min_batch, or none is open
            close.close_round(self.db, NAME, self.clock(), self.world.stage.scratch)

    def offer(self):
        """What GetRound gives; None if the name has no round."""
        listed = listing.listed_rounds(self.db, NAME)
        keys = self.world.stage.keys
        return (listed and listing.describe_rounds(self.db, keys, listed, self.clock())) or None

    def take(self, sent):
        upload = self._upload([sent.tag], [b"" if sent.relayed else sent.body])
        if sent.relayed:
            keys = self.world.stage.keys
            outer_seal.remove_outer_seals(
                self.db, keys, upload, sent.task_id, sent.number, [sent.body]
            )
        if upload.bodies[0]:
            self.world.oracle.saw_answer(sent, upload.bodies[0])
        stored = storing.store_uploads(self.db, sent.task_id, sent.number, [upload], self.clock())
        return next(map(str.lower, refusals(stored.answers[0])), None)

    def take_forged(self, task, number, count):
        """From a source that colludes. The shuffler cannot tell any bytes from a sealed report."""
        random, size = self.world.random, contribution_bytes(task.terms.questionnaire)
        tags, bodies = ([random.randbytes(n) for _ in range(count)] for n in (16, size))
        self.world.oracle.saw_forged(bodies)
        storing.store_uploads(self.db, task.id, number, [self._upload(tags, bodies)], self.clock())

    def _upload(self, tags, bodies):
        return storing.Upload(self._source, self.world.random.randbytes(16), tags, bodies)
