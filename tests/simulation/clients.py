"""Clients' uploads, and the record of what each was told."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from rrproto.protocol.sealing import round_label, seal_outer
from rrproto.protocol.task import Task
from rrproto.v1 import shuffler_pb2 as pb
from rrproto_shuffler.ingest.sources import Source
from tests.services.reports import refusals, seal_values, tag_of

# The most values in a round. Each is sealed once, so a count other than 0 or 1 is a fault.
VALUES = 24


@dataclass(frozen=True)
class Contribution:
    user: int
    value: int
    body: bytes


@dataclass
class Sent:
    """An upload, as its client knows it. Times are positions in the order of all events."""

    task: Task
    number: int
    source: Source
    id: bytes
    contributions: list[Contribution]
    tags: list[bytes]
    bodies: list[bytes]
    relayed: bool
    sent_at: int
    sends: int = 0
    answers: list[pb.UploadResponse] = field(default_factory=list)
    acknowledgement: pb.UploadResponse | None = None
    acknowledged_at: int | None = None

    def accepted(self):
        if self.acknowledgement is None:
            return []
        refused = set(itertools.chain(*refusals(self.acknowledgement).values()))
        return [each for at, each in enumerate(self.contributions) if at not in refused]

    def perhaps_stored(self):
        """Only a client that heard every answer knows that the rest was not stored."""
        return self.accepted() if len(self.answers) == self.sends else self.contributions


class Clients:
    """Even users may report twice, and odd users' reports may be copied under other tags.

    Keeping them apart lets the check say what must be counted without knowing arrival order.
    """

    def __init__(self, world, sources):
        self._world = world
        self._sources = sources
        self._order = itertools.count()
        self._users = itertools.count()
        self._made = defaultdict(list)
        self.uploads = []

    def for_round(self, task, number):
        return [sent for sent in self.uploads if sent.task is task and sent.number == number]

    def report(self, task, number):
        world, random = self._world, self._world.random
        outer_key = None
        if world.scheduler.chance(0.25):
            outer_key = self._call("GetRound", "outer_key", task.id, number)
        group = [self._upload(task, number, outer_key) for _ in range(random.choice((1, 1, 2)))]
        if all(group):
            self.uploads += group
            # A hasty retry can share a commit with the upload that it repeats.
            self.send(group + group[: world.scheduler.chance(0.1)])

    def send(self, group):
        for sent in group:
            sent.sends += 1
            self._world.scheduler.note("uploads" if sent.sends == 1 else "retries")
        repeats = {sent.id for sent in group if sent.acknowledgement is not None}
        for sent, answer in zip(group, self._call("Upload", "upload", group), strict=True):
            self._world.witness.saw_answer(sent, answer, sent.id in repeats)
            sent.answers.append(answer)
            if answer.accepted and sent.acknowledgement is None:
                sent.acknowledgement, sent.acknowledged_at = answer, next(self._order)
            for reason in refusals(answer):
                self._world.scheduler.note(f"refusals: {reason.lower()}")

    def _call(self, name, handler, *arguments):
        replica = self._world.random.choice(self._world.shufflers)
        work = partial(getattr(replica, handler), *arguments)
        return self._world.scheduler.call(name, replica, work)

    def _upload(self, task, number, outer_key):
        random, made = self._world.random, self._made[task.id, number]
        count = random.randint(1, 4)
        if len(made) + count > VALUES:
            return None
        for _ in range(count):
            made.append(self._contribution(task, number, made))
        contributions = made[-count:]
        bodies = [each.body for each in contributions]
        if outer_key:
            bodies = [seal_outer(body, outer_key, round_label(task.id, number)) for body in bodies]
        return Sent(
            task,
            number,
            random.choice(self._sources),
            random.randbytes(16),
            contributions,
            [tag_of(task, number, each.user) for each in contributions],
            bodies,
            relayed=bool(outer_key),
            sent_at=next(self._order),
        )

    def _contribution(self, task, number, made):
        random, user = self._world.random, 2 * next(self._users)
        if made and self._world.scheduler.chance(0.3):
            earlier = random.choice(made)
            if earlier.user % 2:
                return Contribution(user + 1, earlier.value, earlier.body)
            user = earlier.user
        else:
            user += random.randrange(2)
        (body,) = seal_values(task, number, [len(made)])
        return Contribution(user, len(made), body)
