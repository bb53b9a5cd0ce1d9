"""A person with a real device, and one behind a backend's real policy, clock and claims.

Their apps pin the task file, keep every other default, and answer whatever they are offered.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from rrproto.clock import SteadyClock
from rrproto.errors import RRProtoError
from rrproto.v1.device_pb2 import Invitation, RelayedContribution
from rrproto_client import rounds
from rrproto_client.answers import seal_rows
from rrproto_client.backend.contributors import Contributors
from rrproto_client.config import ClientConfig
from rrproto_client.device import device
from rrproto_client.policy import Policy
from tests.simulation.cheats.hosts import Host
from tests.simulation.cheats.task_files import NAME

_ANSWER = {"q": True}


@dataclass(frozen=True)
class Sent:
    person: str
    task_id: bytes
    number: int
    body: bytes
    relayed: bool

    @property
    def tag(self):
        return self.person.encode().ljust(16)


class People:
    role = "client"

    def __init__(self, world):
        self._world = world
        self.host = Host(world)
        stage, pin = world.stage, world.stage.plans.pin(world.file)
        identities = stage.config.analyzer_identities
        self._device = device.Device(
            analyzer_identities=identities,
            shuffler_identities=identities,
            tasks=[pin],
            state=world.folder / "device.db",
            max_total_epsilon=math.inf,
        )
        config = ClientConfig.model_construct(analyzer_identities=identities)
        self._policy = Policy.of(config, {NAME: pin})
        self._clock = SteadyClock(self.host.wall, self.host.monotonic)
        self._contributors = Contributors(1 << 20, self._policy, self._clock)

    @contextmanager
    def running(self):
        with patch.object(device, "now_ms", self.host.wall):
            yield

    def answer(self, listing, signed):
        for person, seal in (("a device", self._on_the_device), ("a user", self._on_the_backend)):
            try:
                body = seal(listing, signed)
            except RRProtoError as refusal:
                self._world.note(f"refusals by {person}: {type(refusal).__name__}")
                continue
            if body:
                place = listing.round.task_id, listing.round.number
                self._world.trace.append(f"    {person} answers {place[0].hex()[:6]}/{place[1]}")
                yield Sent(person, *place, body, relayed=person == "a device")

    def _on_the_device(self, listing, signed):
        invitation = Invitation(task=signed, round=listing.round, issued_at_ms=listing.now_ms)
        payload = self._device.seal(NAME, invitation.SerializeToString(), _ANSWER)
        return RelayedContribution.FromString(payload).relayed

    def _on_the_backend(self, listing, signed):
        """The steps of its catalog and its sealer, without their threads and queue."""
        self._clock.hear(listing.now_ms)
        task = self._policy.accept(signed, NAME, listing.round.task_id)
        number = listing.round.number
        if not rounds.is_sealable(task, number, self._clock()):
            return None
        with self._contributors.admit(task, number, ["user"]) as (reason,):
            return None if reason else seal_rows(task, number, [_ANSWER])[0][0]
