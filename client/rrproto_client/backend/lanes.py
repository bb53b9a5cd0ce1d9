"""What the queue holds: for each route, reports on their way from the caller to the shuffler."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rrproto_client.backend.outbox import Stored
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backoff import Backoff
from rrproto_client.sealed import RelayedReport, SealedUpload


class Route(NamedTuple):
    """Reports with one route keep their order, and never hold up those of another."""

    task: str
    round: int | None = None
    kind: Literal["answers", "relayed", "recovered"] = "answers"
    task_id: bytes | None = None  # with `round`, where the caller chose it from those listed


@dataclass(slots=True, repr=False)
class Entry:
    """A report that is in no upload yet."""

    serial: int
    made: float
    due: float
    cost: int
    room: int  # the most that its answers were allowed to take
    report: RawAnswers | RelayedReport


@dataclass(slots=True, repr=False, eq=False)
class Pending:
    """An upload that the shuffler has not answered, with the serial and time of its oldest part."""

    serial: int
    made: float
    cost: int
    upload: SealedUpload | Stored


@dataclass(repr=False, eq=False)
class Lane:
    """One route's reports, which move from `entries` through `being_sealed` to `uploads`."""

    route: Route
    entries: deque[Entry] = field(default_factory=deque)
    being_sealed: list[Entry] = field(default_factory=list)
    uploads: deque[Pending] = field(default_factory=deque)
    cost: int = 0
    losses: int = 0  # its reports that were dropped or refused, apart from repeats
    charged_for: set[int] = field(default_factory=set)  # each `Needs.room` that its entries met
    looked_up: bool = False
    stuck: bool = False  # the shuffler says that it has no such task, or round, yet
    patient: bool = False  # a caller who waits for room was promised that none is dropped
    upload_failed: bool = False  # on the last try, and not because the shuffler was busy
    due: float = math.inf
    held_until: float = 0
    sealing: Backoff = field(default_factory=Backoff)
    uploading: Backoff = field(default_factory=Backoff)

    @property
    def unsealed(self) -> int:
        return len(self.entries) + len(self.being_sealed)

    @property
    def is_empty(self) -> bool:
        return not (self.unsealed or self.uploads)

    @property
    def oldest(self) -> float:
        stages = self.entries, self.being_sealed, self.uploads
        return min((stage[0].serial for stage in stages if stage), default=math.inf)

    @property
    def oldest_in_memory(self) -> float:
        unstored = [each for each in self.uploads if not isinstance(each.upload, Stored)]
        stages = self.entries, self.being_sealed, unstored
        return min((stage[0].serial for stage in stages if stage), default=math.inf)
