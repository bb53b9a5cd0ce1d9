"""Running sums of figures over rounds. They are kept on disk, since there may be millions."""

import json
import math
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from rrproto.analysis.observations import Z_95, Kind, Observation


class Pool(NamedTuple):
    """Sums over the rounds that list one figure. From `estimate` on, each is weighted by people."""

    listed: int
    rounds: int = 0  # those that support it
    people: float = 0
    estimate: float = 0
    adjusted: float = 0
    permanent_stderr: float = 0
    # The standard error, and the interval's reach each way.
    stderr: float = 0
    below: float = 0
    above: float = 0
    # The squares of their fresh parts.
    fresh_stderr: float = 0
    fresh_below: float = 0
    fresh_above: float = 0

    @classmethod
    def of(cls, seen: Observation) -> "Pool":
        if not seen.supported:
            return cls(listed=1)
        people, permanent = seen.people, seen.people * seen.permanent_stderr
        stderr = people * seen.stderr
        below = people * max(seen.estimate - seen.low, 0)
        above = people * max(seen.high - seen.estimate, 0)
        return cls(
            *(1, 1),
            *(people, people * seen.estimate, people * seen.adjusted, permanent),
            *(stderr, below, above),
            max(stderr**2 - permanent**2, 0),
            max(below**2 - (Z_95 * permanent) ** 2, 0),
            max(above**2 - (Z_95 * permanent) ** 2, 0),
        )

    def interval(self) -> dict[str, Any]:
        """Return the pooled figure. docs/analysis.md gives the reasons for its error."""
        if not self.rounds:
            return {
                "estimate": 0,
                "stderr": 0,
                "low": 0,
                "high": 0,
                "rounds": 0,
                "unsupported": True,
            }
        permanent = self.permanent_stderr
        stderr = math.sqrt(self.fresh_stderr + permanent**2)
        below = math.sqrt(self.fresh_below + (Z_95 * permanent) ** 2)
        above = math.sqrt(self.fresh_above + (Z_95 * permanent) ** 2)
        if self.rounds < self.listed:
            # Noise had a say in which rounds count, so it may lean one way in all of them.
            stderr, below, above = self.stderr, self.below, self.above
        interval = {
            "estimate": self.estimate / self.people,
            "stderr": stderr / self.people,
            "low": (self.estimate - below) / self.people,
            "high": (self.estimate + above) / self.people,
            "rounds": self.rounds,
        }
        return interval | ({"permanent_stderr": permanent / self.people} if permanent else {})


_TABLES = f"""
CREATE TABLE pools (question, kind, grouped, "group", value, {", ".join(Pool._fields)},
                    UNIQUE (question, kind, "group", value));
CREATE INDEX in_order ON pools (question, kind, grouped);
CREATE TABLE pieces (text);
"""
_ADD = f"""
INSERT INTO pools VALUES (?, ?, ?, ?, ?{", ?" * len(Pool._fields)})
ON CONFLICT (question, kind, "group", value) DO UPDATE
SET {", ".join(f"{sum_} = {sum_} + excluded.{sum_}" for sum_ in Pool._fields)}
"""
_READ = f"""
SELECT "group", value, {", ".join(Pool._fields)} FROM pools
WHERE question = ? AND kind = ? AND grouped = ? ORDER BY rowid
"""


class Pools:
    """The pools of some questions, and the pieces of the document that is made from them."""

    def __init__(self) -> None:
        # Without a name, SQLite spills to a file that vanishes. The listener changes threads.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(_TABLES)

    def add(self, question: int, figures: Iterable[Observation]) -> None:
        rows = (
            (
                question,
                seen.kind,
                bool(seen.group),
                _key(*seen.group.items()),
                seen.value,
                *Pool.of(seen),
            )
            for seen in figures
        )
        self._db.executemany(_ADD, rows)

    def read(
        self, question: int, kind: Kind, *, grouped: bool
    ) -> Iterator[tuple[dict[str, str], str, Pool]]:
        """Yield each group, value and pool, in the order in which they were first seen."""
        for group, value, *sums in self._db.execute(_READ, (question, kind, grouped)):
            yield json.loads(group), value, Pool(*sums)

    def fewest_listings(self, question: int) -> int:
        query = "SELECT coalesce(min(listed), 0) FROM pools WHERE question = ?"
        return int(self._db.execute(query, (question,)).fetchone()[0])

    def keep_piece(self, text: str) -> None:
        self._db.execute("INSERT INTO pieces VALUES (?)", (text,))

    def piece(self, position: int) -> str:
        query = "SELECT text FROM pieces WHERE rowid = ?"
        return str(self._db.execute(query, (position + 1,)).fetchone()[0])


@lru_cache(maxsize=256)
def _key(*group: tuple[str, str]) -> str:
    """A revision may list the same breakdowns in another order."""
    return json.dumps(dict(group), sort_keys=True)
