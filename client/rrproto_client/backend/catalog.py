"""Which task holds a name now, and which round it is in."""

from dataclasses import dataclass, replace
from time import monotonic
from typing import Self, TypeAlias

from rrproto.errors import UntrustedTaskError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.task import Task
from rrproto.v1 import shuffler_pb2, task_pb2
from rrproto_client.backend.forks import between_forks
from rrproto_client.backend.raw_answers import Needs
from rrproto_client.errors import UnavailableError
from rrproto_client.policy import Policy, check_round
from rrproto_client.transport import Transport

_Accepted: TypeAlias = tuple[Task, task_pb2.SignedTask, Needs]


@dataclass(frozen=True, repr=False)
class Current:
    """A task that met the policy, and its round as the shuffler last gave it."""

    task: Task
    signed: task_pb2.SignedTask
    needs: Needs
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
        # For each name, the id last seen and either its task or why that was refused.
        self._verdicts: dict[str, tuple[TaskId, _Accepted | str]] = {}
        self._outage_until = 0.0
        self._outage_cause = ""

    def last_known(self, name: str) -> Current | None:
        return self._known.get(name)

    def look_up(self, name: str, timeout: float) -> Current:
        """Ask the shuffler. Fetching a task that is new has a deadline of its own."""
        current = self._transport.get_round(name, timeout)
        self._outage_until = 0.0
        task, signed, needs = self._task(name, TaskId(current.task_id))
        check_round(task, current.number)
        self._known[name] = found = Current(task, signed, needs, current)
        return found

    def look_up_or_recall(self, name: str, timeout: float) -> Current:
        """Look up for a request handler, which an outage should not hold up every time."""
        if (started := monotonic()) >= self._outage_until:
            try:
                return self.look_up(name, timeout)
            except UnavailableError as error:
                self._outage_cause = str(error)
                # A refused connection costs nothing, but a stalled shuffler the whole timeout.
                self._outage_until = monotonic() + min(10 * (monotonic() - started), 30)
        if known := self._known.get(name):
            return known
        raise UnavailableError(self._outage_cause)

    def _task(self, name: str, task_id: TaskId) -> _Accepted:
        judged_id, verdict = self._verdicts.get(name, (None, ""))
        if judged_id != task_id:
            self._known.pop(name, None)
            try:
                signed = self._transport.get_task(name, task_id, self._deadline_seconds)
                with between_forks():
                    task = self._policy.accept(signed, name, task_id)
                    verdict = task, signed, Needs.of(task.terms.questionnaire.questions)
            except UntrustedTaskError as error:
                verdict = str(error)
            self._verdicts[name] = task_id, verdict
        if isinstance(verdict, str):
            raise UntrustedTaskError(verdict)
        return verdict
