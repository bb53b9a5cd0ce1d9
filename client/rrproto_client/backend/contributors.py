"""Whom this process has sealed for.

A promise counts on one contribution a person. The shuffler drops a second one, but the promise must
also hold against a shuffler that keeps a round open, or returns to an old one, to collect several,
and against an analyzer that signs a period again.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from os import urandom
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrproto.clock import Clock
from rrproto.protocol.task import Task
from rrproto.protocol.timeliness import sealable_until_ms
from rrproto_client.policy import Policy, successor_error
from rrproto_client.rounds import Span, span_of
from rrproto_client.stats import REPEAT

# Among 16 million users, two share a digest once in 140,000 rounds, which costs one report.
_DIGEST_BYTES = 8

# A signed period, or else a task's id and a round's number.
_Key: TypeAlias = Span | tuple[bytes, int]


@dataclass(repr=False)
class _Round:
    """Digests in sorted runs that at least halve in length, so that adding stays cheap."""

    sealable_until_ms: int | None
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


@dataclass(repr=False)
class _Name:
    """One name's claims. A round whose claims are forgotten is refused for good."""

    rounds: dict[_Key, _Round] = field(default_factory=dict)  # in order of last use
    first_task_id: bytes | None = None
    forgotten_until_ms: int = 0
    forgotten: set[_Key] = field(default_factory=set)

    def has_forgotten(self, key: _Key) -> bool:
        if isinstance(key, Span):
            return key.start_ms < self.forgotten_until_ms
        return key in self.forgotten

    def has(self, key: _Key, digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found = np.zeros(len(digests), dtype=np.bool_)
        for other, held in self.rounds.items():
            if _share_a_claim(key, other):
                found |= held.has(digests)
        return found

    def spare(self, needed: _Key | None, now_ms: int) -> _Key | None:
        """The round to forget first. No listing can make that the present period."""
        spans = [key for key in self.rounds if isinstance(key, Span)]
        until_ms = min(now_ms, needed.start_ms) if isinstance(needed, Span) else now_ms
        ended = sorted(key for key in spans if key.end_ms <= until_ms)
        others = [key for key in self.rounds if not isinstance(key, Span) and key != needed]
        # Another name keeps the round that it used last.
        spares: list[_Key] = [*ended, *(others if needed else others[:-1])]
        return spares[0] if spares else None

    def forget(self, key: _Key) -> int:
        """Return the bytes that this frees."""
        if isinstance(key, Span):
            self.forgotten_until_ms = max(self.forgotten_until_ms, key.end_ms)
        else:
            self.forgotten.add(key)
        return self.rounds.pop(key).size

    def forget_unsealable(self, now_ms: int) -> int:
        ends = {key: held.sealable_until_ms for key, held in self.rounds.items()}
        return sum(self.forget(key) for key, end in ends.items() if end and end <= now_ms)


class Contributors:
    """Where it cannot tell whether a user is new to a round, it says no."""

    def __init__(self, capacity: int, policy: Policy, clock: Clock) -> None:
        self._free = capacity
        self._policy = policy
        self._clock = clock
        self._key = urandom(16)  # so that nobody can choose an id that collides with another's
        self._lock = threading.Lock()
        self._names: defaultdict[str, _Name] = defaultdict(_Name)

    @contextmanager
    def admit(self, task: Task, number: int, user_ids: Sequence[str]) -> Iterator[list[str]]:
        """Give for each user why they may not be sealed for, or "". Raises UntrustedTaskError.

        The others are remembered unless the block raises, in which case it must send nothing.
        """
        if not self._policy.needs_claims(task.terms):
            yield [""] * len(user_ids)
            return
        # Rule 19: a user enters a name's period once, under whichever task it is offered.
        with self._lock:
            name, key = self._names[task.terms.name], _key_of(task, number)
            self._check_is_first(name, task)
            self._free += name.forget_unsealable(self._clock())
            if name.has_forgotten(key):
                yield ["old_round"] * len(user_ids)
                return
            digests = np.frombuffer(b"".join(map(self._digest, user_ids)), np.uint64)
            firsts = np.sort(np.unique(digests, return_index=True)[1])
            new = firsts[~name.has(key, digests[firsts])]
            admitted = new[: self._room(name, key, len(new))]
            reasons = np.full(len(digests), REPEAT, dtype=object)
            reasons[new], reasons[admitted] = "too_many_users", ""
            yield reasons.tolist()
            if len(admitted):
                held = name.rounds.pop(key, None) or _Round(sealable_until_ms(task.terms))
                held.add(digests[admitted])
                name.rounds[key], name.first_task_id = held, name.first_task_id or task.id
                self._free -= len(admitted) * _DIGEST_BYTES

    def _check_is_first(self, name: _Name, task: Task) -> None:
        is_successor = name.first_task_id not in (None, task.id)
        # Rule 27: a successor would cost the pin's promise again.
        if is_successor and self._policy.is_for_one_task(task.terms.name):
            raise successor_error(task.terms.name)

    def _digest(self, user_id: str) -> bytes:
        return blake2b(user_id.encode(), key=self._key, digest_size=_DIGEST_BYTES).digest()

    def _room(self, needy: _Name, key: _Key, wanted: int) -> int:
        """Forget old rounds until so many claims fit. Return how many do."""
        for name in self._names.values():
            while self._free < wanted * _DIGEST_BYTES and (
                spare := name.spare(key if name is needy else None, self._clock())
            ):
                self._free += name.forget(spare)
        return self._free // _DIGEST_BYTES


def _key_of(task: Task, number: int) -> _Key:
    return span_of(task, number) or (task.id, number)


def _share_a_claim(one: _Key, other: _Key) -> bool:
    if isinstance(one, Span) and isinstance(other, Span):
        return one.overlaps(other)
    return one == other
