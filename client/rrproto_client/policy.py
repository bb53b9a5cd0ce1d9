"""Which tasks a client answers, whatever the services say."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

from rrproto.errors import UntrustedTaskError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.signing import verify_task
from rrproto.protocol.task import Task
from rrproto.rounding import round_up
from rrproto.v1 import task_pb2
from rrproto_client.config import ClientConfig, DeviceConfig


@dataclass(frozen=True)
class Policy:
    """The analyzers that a client trusts, and the most that it reveals in one round."""

    analyzer_identities: tuple[bytes, ...]
    max_local_epsilon: float
    allow_secure_aggregation: bool
    require_decoys: bool
    permanent_pins: Mapping[str, Mapping[str, str]]

    @classmethod
    def of(cls, config: ClientConfig | DeviceConfig) -> Self:
        return cls(**{each.name: getattr(config, each.name) for each in fields(cls)})

    def accept(self, signed: task_pb2.SignedTask, name: str, task_id: TaskId) -> Task:
        """Return the task if it is the one asked for and is safe. Raises UntrustedTaskError."""
        # Rule 3: reading a task validates every parameter, and gives the local epsilon from them.
        task = verify_task(signed, self.analyzer_identities)
        if task.id != task_id or task.terms.name != name:
            raise UntrustedTaskError(f"another task was given in place of {name!r}")
        questionnaire = task.terms.questionnaire
        if questionnaire.masked_bytes:
            if not self.allow_secure_aggregation:
                raise UntrustedTaskError(
                    f"task {name!r} uses secure aggregation, which hides nothing if the two "
                    "services collude; set allow_secure_aggregation to accept that"
                )
        elif not questionnaire.local_epsilon <= self.max_local_epsilon:
            raise UntrustedTaskError(
                f"task {name!r} has a local epsilon of {round_up(questionnaire.local_epsilon)}, "
                f"above this client's max_local_epsilon of {self.max_local_epsilon:g}"
            )
        if self.require_decoys and not task.terms.decoys:
            raise UntrustedTaskError(
                f"task {name!r} has no decoys, and this client has require_decoys; set "
                'privacy.decoys = "both" in its task file'
            )
        questionnaire.check_pins(name, self.permanent_pins.get(name, {}))
        return task


def check_round(task: Task, round_number: int) -> None:
    """Raise UntrustedTaskError if a service or a backend names a round that has no key."""
    if not 0 <= round_number < len(task.round_keys):
        raise UntrustedTaskError(f"task {task.terms.name!r} has no round {round_number}")
