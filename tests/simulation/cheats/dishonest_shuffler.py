"""A shuffler that offers any round, keeps every report, and tells the analyzer what suits it."""

from collections import defaultdict

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.durations import DAY_MS
from rrproto.protection.decoys import decoy_range
from rrproto.protocol.batch import SEED_BYTES, batch_digest, chunk_digest, keyed_hashes
from rrproto.protocol.sealing import outer_info, round_label
from rrproto.protocol.signing import sign_outer_key
from rrproto.service.rpc.statuses import CallError
from rrproto.v1 import analyzer_pb2 as pb
from rrproto.v1 import shuffler_pb2
from tests.protocol.libraries import decrypt
from tests.services.reports import seal_values

_OUTER_KEY = X25519PrivateKey.from_private_bytes(bytes(range(32)))


class DishonestShuffler:
    is_honest = False

    def __init__(self, world):
        self._world, self._random = world, world.random
        self._signed, self._listed = {}, []
        self.kept = defaultdict(dict)  # each round's reports, in the order of their coming
        self.refusal = None  # what it says of the reports that it keeps
        self.lie_ms = 0  # how far ahead of the analyzer's own wall clock it says that it is

    def sync(self, state=pb.TASK_STATE_ACTIVE):
        """It says nothing of its cuts, or of a task that the analyzer has forgotten."""
        analyzer = self._world.analyzer
        for _ in range(2):
            statuses = [pb.TaskStatus(task_id=each, state=state) for each in self._listed]
            wall_ms = analyzer.host.wall() + self.lie_ms
            answer = analyzer.sync(pb.SyncRequest(tasks=statuses, wall_ms=wall_ms))
            self._listed = [task.task_id for task in answer.tasks]
            if not (new := [each for each in self._listed if each not in self._signed]):
                return
            self._signed |= {each: analyzer.fetch_task(each) for each in new}

    def forget_the_list(self):
        self._listed = []

    def rounds(self):
        """Of every task that it has ever seen, with the start of each one's period."""
        for task_id in self._signed:
            schedule = self._world.tasks[task_id].terms.schedule
            for number in range(schedule.rounds):
                begins_ms = schedule.period and schedule.period.after(schedule.start_ms, number)
                yield task_id, number, begins_ms

    def offer(self, places, now_ms):
        """A listing of these rounds, the last as the newest."""
        *earlier, newest = (self._describe(*place, now_ms) for place in places)
        return shuffler_pb2.GetRoundResponse(round=newest, earlier=earlier, now_ms=now_ms)

    def _describe(self, task_id, number, now_ms):
        label, identity = round_label(task_id, number), self._world.stage.keys.identity
        key = sign_outer_key(_OUTER_KEY.public_key().public_bytes_raw(), label, identity)
        listed = shuffler_pb2.Round(task_id=task_id, number=number, outer_key=key)
        if self._world.tasks[task_id].terms.questionnaire.takes_events:
            listed.closes_at_ms = now_ms + DAY_MS
        return listed

    def take(self, sent):
        report = sent.body
        if sent.relayed:
            report = decrypt(report, _OUTER_KEY, outer_info(round_label(sent.task_id, sent.number)))
        self._world.oracle.saw_answer(sent, report)
        self.kept[sent.task_id, sent.number][report] = None
        if self.refusal:
            self._world.note("reports refused and kept")
        return self.refusal

    def deliver(self, task_id, number):
        """All that it has for a round, among forged users, in a new order, and with no noise."""
        world = self._world
        task, seed = world.tasks[task_id], self._random.randbytes(SEED_BYTES)
        decoys = decoy_range(task.terms, 0)[0] if task.terms.decoys else 0
        forged = seal_values(task, number, [0] * (task.terms.schedule.min_batch + decoys))
        reports = [*self.kept[task_id, number], *forged]
        chunk = b"".join(
            each for _, each in sorted(zip(keyed_hashes(seed, reports), reports, strict=True))
        )
        header = pb.BatchHeader(
            task_id=task_id,
            round=number,
            opened_at_ms=world.now_ms,
            closed_at_ms=world.now_ms,
            contributors=len(reports) - decoys,
            sub_batches=[pb.SubBatch(seed=seed, reports=len(reports))],
            chunk_reports=len(reports),
            digest=batch_digest([chunk_digest(chunk)]),
        )
        request = pb.DeliverRequest(header=header, reports=chunk)
        world.oracle.saw_chunk(request)
        try:
            world.analyzer.deliver(request)
        except CallError as refusal:
            world.note(f"batches {refusal.event}")
