"""Which task holds a name now, and which round it is in."""

from dataclasses import dataclass, replace
from time import monotonic
from typing import Self

from rrproto.errors import UntrustedTaskError
from rrproto.task import Task
from rrproto.v1 import shuffler_pb2, task_pb2
from rrproto_client.errors import UnavailableError
from rrproto_client.policy import Policy, check_round
from rrproto_client.transport import Transport


@dataclass(frozen=True, repr=False)
class Current:
    """A task that met the policy, and its round as the shuffler last gave it."""

    task: Task
    signed: task_pb2.SignedTask
    round: shuffler_pb2.Round

    def at_last_round(self) -> Self:
        last = shuffler_pb2.Round(task_id=self.task.id, number=len(self.task.round_keys) - 1)
        return replace(self, round=last)


class Catalog:
    """Fetches and judges each task once. The round is never taken from memory unless asked."""

    def __init__(self, transport: Transport, policy: Policy, deadline_seconds: float) -> None:
        self._transport = transport
        self._policy = policy
        self._deadline_seconds = deadline_seconds
        self._known: dict[str, Current] = {}
        self._untrusted: dict[str, tuple[bytes, str]] = {}
        self._outage_until = 0.0

    def last_known(self, name: str) -> Current | None:
        return self._known.get(name)

    def look_up(self, name: str, timeout: float) -> Current:
        """Ask the shuffler. Fetching a task that is new has a deadline of its own."""
        current = self._transport.get_round(name, timeout)
        self._outage_until = 0.0
        known = self._known.get(name)
        if known and known.task.id == current.task_id:
            task, signed = known.task, known.signed
        else:
            self._known.pop(name, None)
            task, signed = self._fetch(name, current.task_id)
        check_round(task, current.number)
        self._known[name] = found = Current(task, signed, current)
        return found

    def look_up_or_recall(self, name: str, timeout: float) -> Current:
        """Look up for a request handler, which an outage should not hold up every time."""
        known = self._known.get(name)
        if known and monotonic() < self._outage_until:
            return known
        started = monotonic()
        try:
            return self.look_up(name, timeout)
        except UnavailableError:
            # A refused connection costs nothing, but a stalled shuffler costs the whole timeout.
            self._outage_until = monotonic() + min(10 * (monotonic() - started), 30)
            if known:
                return known
            raise

    def _fetch(self, name: str, task_id: bytes) -> tuple[Task, task_pb2.SignedTask]:
        untrusted = self._untrusted.get(name)
        if untrusted and untrusted[0] == task_id:
            raise UntrustedTaskError(untrusted[1])
        try:
            signed = self._transport.get_task(name, task_id, self._deadline_seconds)
            return self._policy.accept(signed, name, task_id), signed
        except UntrustedTaskError as error:
            self._untrusted[name] = task_id, str(error)
            raise
