"""All of a client that belongs to one process: its channel, queue, outbox and threads."""

import logging
import threading

from rrproto.protocol.limits import MIB
from rrproto_client.backend.catalog import Catalog
from rrproto_client.backend.outbox import Outbox
from rrproto_client.backend.queue import Backlog
from rrproto_client.backend.sealer import Sealer
from rrproto_client.backend.uploader import Uploader
from rrproto_client.config import ClientConfig
from rrproto_client.policy import Policy
from rrproto_client.stats import Problems, Stats
from rrproto_client.transport import Transport

_JOIN_SECONDS = 2.0

_log = logging.getLogger("rrproto_client")


class Pipeline:
    """Making one opens nothing, so a server may do so before it forks."""

    def __init__(self, config: ClientConfig) -> None:
        policy = Policy(
            config.analyzer_identities, config.max_local_epsilon, config.allow_secure_aggregation
        )
        self._transport = Transport(
            config.shuffler_address, config.shuffler_authorities, config.token
        )
        self._outbox = None
        if config.outbox:
            self._outbox = Outbox(config.folder / config.outbox, int(config.max_outbox_mib * MIB))
        self.problems = Problems()
        self.backlog = Backlog(int(config.max_queued_mib * MIB))
        self.catalog = Catalog(self._transport, policy, config.deadline_seconds)
        self._sealer = Sealer(config, self.catalog, self.backlog, self._outbox, self.problems)
        uploader = Uploader(
            self._transport, config.deadline_seconds, self.backlog, self._outbox, self.problems
        )
        self._threads = (self._sealer.thread, uploader.thread)
        self._starting = threading.RLock()
        self._started = False
        self._lost_at_last_flush = 0

    def start(self) -> None:
        if self._started:
            return
        with self._starting:
            try:
                for thread in self._threads:
                    if thread.ident is None:
                        thread.start()
            except RuntimeError as error:  # out of threads, or the interpreter is exiting
                self.problems.start("starting", error)
            else:
                self._started = True
                self.problems.end("starting")

    def flush(self, timeout: float) -> bool:
        lost_before = self._lost_at_last_flush
        if not self._drain(timeout):
            return False  # and any loss still counts against the next flush
        with self.backlog.lock:
            self._lost_at_last_flush = lost = self.backlog.tally.lost
        return lost == lost_before

    def flush_while_moving(self, patience: float) -> bool:
        """Flush, giving up once `patience` seconds pass with nothing sealed or sent."""
        steps = self._steps_left()
        while not self._drain(patience):
            steps, before = self._steps_left(), steps
            if steps >= before and (self.problems.denied() or not self._sealer.busy):
                break
        return self.flush(0)

    def stop(self) -> None:
        if unsent := self.backlog.stop():
            _log.warning("the client was closed with %d reports unsent", unsent)
        self._transport.close()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(_JOIN_SECONDS)
        if self._outbox:
            self._outbox.close()

    def stats(self) -> Stats:
        problems = self.problems.messages()
        with self.backlog.lock:
            return self.backlog.tally.stats(problems)

    def _drain(self, timeout: float) -> bool:
        if not self.backlog.stopped:
            self._sealer.adopt()
            if self.stats()["queued"]:
                self.start()
        return self.backlog.wait_until_answered(timeout, self.problems.denied)

    def _steps_left(self) -> int:
        """A report has two steps to go until it is sealed, and then one."""
        with self.backlog.lock:
            unsealed = sum(len(lane.entries) for lane in self.backlog.lanes())
            return self.backlog.tally.queued + unsealed
