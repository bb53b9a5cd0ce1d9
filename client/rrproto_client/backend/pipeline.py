"""All of a client that belongs to one process: its channel, queue, outbox, logs and threads."""

import threading
from collections.abc import Sequence
from time import monotonic

from rrproto.errors import UntrustedTaskError
from rrproto.protocol.limits import MIB
from rrproto_client.backend.catalog import Catalog, Current
from rrproto_client.backend.clock import BackendClock
from rrproto_client.backend.forks import grpc_is_unusable
from rrproto_client.backend.outbox import Outbox, OutboxError
from rrproto_client.backend.queue import ReportQueue
from rrproto_client.backend.recording.log import StoreError
from rrproto_client.backend.recording.recorder import Parts, Recorder
from rrproto_client.backend.relaying import Delivery, lone_upload
from rrproto_client.backend.sealer import Sealer
from rrproto_client.backend.sealing import AnswerSealing, SealRows
from rrproto_client.backend.uploader import Uploader
from rrproto_client.config import ClientConfig
from rrproto_client.errors import DeniedError, UnavailableError, UnknownTaskError
from rrproto_client.policy import Policy
from rrproto_client.sealed import RelayedReport
from rrproto_client.stats import Problems, Stats
from rrproto_client.transport import Transport

_JOIN_SECONDS = 2.0


class Pipeline:
    """Making one opens nothing, so a server may do so before it forks."""

    def __init__(
        self, config: ClientConfig, policy: Policy, seal_rows: SealRows, parent: "Pipeline | None"
    ) -> None:
        self._transport = Transport(
            config.shuffler_address, config.shuffler_authorities, config.token
        )
        self._config = config
        self.problems = Problems()
        clock = BackendClock(self.problems, parent.clock if parent else None)
        self.clock: BackendClock = clock
        self._outbox = None
        # A process that cannot send must not take over the uploads of others.
        if config.outbox and not grpc_is_unusable():
            self._outbox = Outbox(
                config.folder / config.outbox, int(config.max_outbox_mib * MIB), clock
            )
        self.queue = ReportQueue(
            int(config.max_queued_mib * MIB), config.max_age_seconds, self.problems
        )
        self.catalog = Catalog(self._transport, policy, clock, config.deadline_seconds)
        sealing = AnswerSealing(config, policy, clock, self.problems, seal_rows)
        self._sealer = Sealer(
            config, self.catalog, clock, self.queue, self._outbox, self.problems, sealing
        )
        uploader = Uploader(
            self._transport, config.deadline_seconds, self.queue, self._outbox, self.problems
        )
        self._threads = [self._sealer.thread, uploader.thread]
        self._recorder = None
        if config.events:
            parts = Parts(
                config,
                policy,
                clock,
                self.catalog,
                self._transport,
                sealing,
                self.queue,
                self.problems,
            )
            self._recorder = Recorder((config.folder / config.events).absolute(), parts)
        self._starting = threading.RLock()
        self._started = self._recording = False
        self._lost_at_last_flush = 0

    def start(self) -> None:
        if not self._started:
            self._started = self._start(self._threads)

    def resume_events(self) -> None:
        """Start on any events that are stored, so that their summaries go out on time."""
        if self._recorder and self._recorder.exists:
            self._start_recorder(self._recorder)

    def record(self, name: str, rest: str, count: int, *, sync: bool = False) -> None:
        """Append a line with so many events to a name's log. Raises StoreError."""
        if self._recorder is None or self.queue.stopped:
            raise StoreError("the client is closed, or has no folder for `events`")
        self._recorder.append(name, rest, sync=sync)
        self.queue.count_events(count)
        if not self._recording:
            self._start_recorder(self._recorder)

    def deliver(self, name: str, report: RelayedReport, timeout: float) -> Delivery:
        """Take one device's report to the shuffler, past the queue."""
        try:
            if not self._is_listed(name, report.task_id, timeout):
                if (known := self.catalog.last_known(name)) and known.is_ahead_of(self.clock()):
                    return "retry"
                self.queue.count_unqueued(1, dropped={"unknown_task": 1})
                return "closed"
            refused = self._transport.upload(lone_upload(report, self._config.tag_secret), timeout)
        except (UnavailableError, DeniedError) as error:
            self.problems.start("delivering", UnavailableError(str(error)))  # which ends no wait
            return "retry"
        self.problems.end("delivering")
        if refused["round_not_open"]:
            return "retry"
        self.queue.count_unqueued(1, refused=refused)
        return "closed" if refused else "stored"

    def flush(self, timeout: float) -> bool:
        lost_before = self._lost_at_last_flush
        # After a timeout, any loss still counts against the next flush.
        return self._drain(timeout) and self._lost_none_since(lost_before)

    def flush_while_moving(self, patience: float, *, closing: bool = False) -> bool:
        """Flush, giving up once `patience` seconds pass with nothing sealed or sent."""
        lost_before, steps = self._lost_at_last_flush, self._steps_left(closing)
        while not self._drain(patience):
            steps, before = self._steps_left(closing), steps
            if steps >= before and (self.problems.denied() or not self._sealer.busy):
                return self.flush(0)
        return self._lost_none_since(lost_before)

    def save_unsent(self) -> None:
        """Before a stop: a report that may be refused later is better than one that is lost."""
        if self._outbox:
            self._sealer.seal_into_outbox(closing=True)

    def discard(self) -> None:
        """Stop, and delete what is pending in memory and on disk."""
        self.stop("disabled")
        if self._outbox:
            try:
                self.queue.count_discarded(self._outbox.discard())
            except OutboxError as error:
                self.queue.count_outbox_error()
                self.problems.start("discarding", error)
        if self._recorder:
            try:
                self._recorder.discard()
            except StoreError as error:
                self.problems.start("discarding events", error)

    def stop(self, reason: str) -> None:
        self.queue.stop(reason)
        self._transport.close()
        if self._recorder:
            self._recorder.stop()
        for thread in [*self._threads, *([self._recorder.thread] if self._recorder else [])]:
            if thread.is_alive():
                thread.join(_JOIN_SECONDS)
        if self._outbox:
            self._outbox.close()

    def stats(self) -> Stats:
        skew_seconds, problems = self.clock.check() // 1000, self.problems.messages()
        with self.queue.lock:
            return self.queue.tally.stats(skew_seconds, problems)

    def _start_recorder(self, recorder: Recorder) -> None:
        # A process that cannot send still appends, and leaves the rest to the others.
        self._recording = grpc_is_unusable() or self._start([recorder.thread])

    def _start(self, threads: Sequence[threading.Thread]) -> bool:
        with self._starting:
            try:
                for thread in threads:
                    if thread.ident is None:
                        thread.start()
            except RuntimeError as error:  # out of threads, or the interpreter is exiting
                self.problems.start("starting", error)
                return False
            self.problems.end("starting")
            return True

    def _is_listed(self, name: str, task_id: bytes, timeout: float) -> bool:
        """A device's word must not let its user into a task of another name."""

        def lists(current: Current | None) -> bool:
            return current is not None and any(each.task.id == task_id for each in current.listed)

        try:
            return lists(self.catalog.last_known(name)) or lists(
                self.catalog.look_up(name, timeout)
            )
        except (UnknownTaskError, UntrustedTaskError):
            return False

    def _lost_none_since(self, lost_before: int) -> bool:
        with self.queue.lock:
            self._lost_at_last_flush = lost = self.queue.tally.lost
        return lost == lost_before

    def _drain(self, timeout: float) -> bool:
        if not self.queue.stopped:
            self._sealer.adopt()
            if self.stats()["queued"]:
                self.start()
            self.resume_events()
        give_up = monotonic() + timeout
        answered = self.queue.wait_until_answered(timeout)
        if self._recorder and self._recorder.thread.ident is not None:
            return self._recorder.wait_until_sent(give_up - monotonic()) and answered
        return answered

    def _steps_left(self, closing: bool) -> int:
        """A report has two steps to go until it is sealed, and then one.

        Summaries are safe on disk, so work on them does not prolong a close.
        """
        taken = self._recorder.steps_with_work if self._recorder and not closing else 0
        with self.queue.lock:
            unsealed = sum(lane.unsealed for lane in self.queue.lanes())
            return self.queue.tally.queued + unsealed - taken
