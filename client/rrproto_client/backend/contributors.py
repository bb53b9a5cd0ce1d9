"""Whom this process has sealed for, in the rounds of tasks with decoys.

Decoys hide one contribution a person. The shuffler drops a second one, but the promise must also
hold against a shuffler that keeps a round open, or returns to an old one, to collect several.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from os import urandom

import numpy as np
from numpy.typing import NDArray

from rrproto.protocol.task import Task
from rrproto_client.rounds import Place, place_of
from rrproto_client.stats import REPEAT

_ROUNDS_KEPT = 4  # for each name
# Among 16 million users, two share a digest once in 140,000 rounds, which costs one report.
_DIGEST_BYTES = 8


@dataclass(repr=False)
class _Round:
    """Digests in sorted runs that at least halve in length, so that adding stays cheap."""

    task_name: str
    runs: list[NDArray[np.uint64]] = field(default_factory=list)

    def has(self, digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found = np.zeros(len(digests), dtype=np.bool_)
        for run in self.runs:
            found |= run.take(run.searchsorted(digests), mode="clip") == digests
        return found

    def add(self, digests: NDArray[np.uint64]) -> None:
        parts = [digests]
        while self.runs and len(self.runs[-1]) < 2 * sum(map(len, parts)):
            parts.append(self.runs.pop())
        self.runs.append(np.concatenate(parts))
        self.runs[-1].sort()

    @property
    def size(self) -> int:
        return sum(run.nbytes for run in self.runs)


class Contributors:
    """Where it cannot tell whether a user is new to a round, it says no."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._key = urandom(16)  # so that nobody can choose an id that collides with another's
        self._lock = threading.Lock()
        self._rounds: dict[Place, _Round] = {}  # in order of first use
        self._forgotten_to: dict[bytes, Place] = {}  # for each series

    @contextmanager
    def admit(self, task: Task, number: int, user_ids: Sequence[str]) -> Iterator[list[str]]:
        """Give for each user why they may not be sealed for, or "".

        The others are remembered unless the block raises, in which case it must send nothing.
        """
        if not task.terms.decoys:
            yield [""] * len(user_ids)
            return
        # Rule 19: a user enters a round once, under whichever revision it is offered.
        with self._lock:
            held = self._round(task.terms.name, place_of(task, number))
            if held is None:
                yield ["old_round"] * len(user_ids)
                return
            digests = np.frombuffer(b"".join(map(self._digest, user_ids)), np.uint64)
            firsts = np.sort(np.unique(digests, return_index=True)[1])
            new = firsts[~held.has(digests[firsts])]
            admitted = new[: self._room(held, len(new))]
            reasons = np.full(len(digests), REPEAT, dtype=object)
            reasons[new], reasons[admitted] = "too_many_users", ""
            yield reasons.tolist()
            if len(admitted):
                held.add(digests[admitted])

    def _digest(self, user_id: str) -> bytes:
        return blake2b(user_id.encode(), key=self._key, digest_size=_DIGEST_BYTES).digest()

    def _round(self, name: str, place: Place) -> _Round | None:
        if place not in self._rounds:
            if place.series in self._forgotten_to and place <= self._forgotten_to[place.series]:
                return None
            self._rounds[place] = _Round(name)
            own = [each for each, held in self._rounds.items() if held.task_name == name]
            if len(own) > _ROUNDS_KEPT:
                self._forget(_oldest(own[:-1]))
        return self._rounds[place]

    def _room(self, needy: _Round, wanted: int) -> int:
        """Forget rounds that a later one has followed until so many fit. Return how many do."""
        while True:
            free = self._capacity - sum(held.size for held in self._rounds.values())
            by_name: dict[str, list[Place]] = {}
            for place, held in self._rounds.items():
                by_name.setdefault(held.task_name, []).append(place)
            followed = [_oldest(places) for places in by_name.values() if len(places) > 1]
            spare = [place for place in followed if self._rounds[place] is not needy]
            if free >= wanted * _DIGEST_BYTES or not spare:
                return free // _DIGEST_BYTES
            self._forget(spare[0])

    def _forget(self, place: Place) -> None:
        del self._rounds[place]
        self._forgotten_to[place.series] = max(place, self._forgotten_to.get(place.series, place))


def _oldest(places: Sequence[Place]) -> Place:
    """The earliest round of the series that was used first."""
    return min(place for place in places if place.series == places[0].series)
