"""Running sums of figures over rounds. They are kept on disk, since there may be millions."""

import json
import math
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from rrproto.analysis.observations import Kind, Observation
from rrproto.analysis.sums import Headcount, Quadratic, score_ends, within_range
from rrproto.estimation.intervals import allow_for_luck, continuity
from rrproto.protocol.release import Z_95

Among: TypeAlias = Literal["everybody", "groups", "marginal"]


class Pool(NamedTuple):
    """Sums over the rounds that list one figure, in counts of people."""

    listed: int
    # A `Headcount`, of the rounds that are not left out whole.
    rounds: int = 0
    unsupported: int = 0
    lost: int = 0
    people: float = 0
    empty_variance: float = 0
    empty_permanent_stderr: float = 0
    steps: float = 0
    # The fresh variance, as a `Quadratic`.
    constant: float = 0
    slope: float = 0
    curve: float = 0
    total: float = 0
    permanent_stderr: float = 0
    # Of the published figures, which serve if all are supported: `adjusted`, and the fresh parts of
    # the standard error's square and of the product of the interval's reaches each way.
    adjusted: float = 0
    fresh_stderr: float = 0
    fresh_reaches: float = 0
    # How far the interval's middle is above the estimate, times the square of the people.
    lean: float = 0

    @classmethod
    def of(cls, seen: Observation) -> "Pool":
        people, permanent = seen.people, seen.permanent_variance
        below = people * max(seen.estimate - seen.low, 0)
        above = people * max(seen.high - seen.estimate, 0)
        return cls(
            1,
            *seen.headcount,
            *seen.fresh_variance,
            *(seen.total, math.sqrt(permanent), people * seen.adjusted),
            max((people * seen.stderr) ** 2 - permanent, 0),
            max(below * above - Z_95**2 * permanent, 0),
            people * (above - below) / 2,
        )

    def plus(self, other: "Pool") -> "Pool":
        return Pool._make(map(sum, zip(self, other, strict=True)))

    @property
    def supported(self) -> bool:
        return Headcount._make(self[1 : 1 + len(Headcount._fields)]).supported

    def interval(self, *, is_share: bool) -> dict[str, Any]:
        """Return the pooled figure. docs/reference/mechanisms.md explains its error."""
        if not self.supported:
            nothing = dict.fromkeys(("estimate", "stderr", "low", "high", "rounds"), 0)
            return nothing | {"unsupported": True}
        estimate, permanent = self.total / self.people, self.permanent_stderr
        if self.unsupported:
            stderr, low, high = self._from_raw_counts(estimate, is_share=is_share)
        else:
            stderr = math.sqrt(self.fresh_stderr + permanent**2) / self.people
            # A score interval reaches sqrt(Z² × variance + lean²) ± lean. Its lean is the slope of
            # the variance, and so falls faster than its width as rounds are added.
            lean = self.lean / self.people
            reach = math.sqrt(self.fresh_reaches + (Z_95 * permanent) ** 2 + lean**2)
            low, high = (estimate + (lean + each) / self.people for each in (-reach, reach))
        found = {"estimate": estimate, "stderr": stderr, "low": low, "high": high}
        lasting = {"permanent_stderr": permanent / self.people} if permanent else {}
        return found | {"rounds": self.rounds} | lasting

    def conversion(self) -> dict[str, Any]:
        """Return the pooled figure of a funnel's step, which few may have reached."""
        found = self.interval(is_share=True) | {"count": self.people}
        if self.supported and self.unsupported:
            found["low"], found["high"] = allow_for_luck(
                (found["low"], found["high"]),
                self.total,
                self.people,
                (self.constant, self.slope, self.curve),
                self.empty_variance,
                self.steps / self.rounds,
            )
        return found

    def _from_raw_counts(self, estimate: float, *, is_share: bool) -> tuple[float, float, float]:
        """Return the standard error, and Fieller's interval."""
        fresh = Quadratic(self.constant, self.slope, self.curve)

        def stderr_if(figure: float) -> float:
            variance = fresh.at(within_range(figure, is_share=is_share))
            return math.sqrt(variance + self.permanent_stderr**2) / self.people

        stderr, step = stderr_if(estimate), self.steps / self.rounds / self.people
        if not is_share and self.curve > 0:
            step *= math.sqrt(fresh.at(estimate) / self.curve)  # how far a stray report lies
        return stderr, *score_ends(estimate, stderr_if, float(continuity(step, stderr)))


_TABLES = f"""
CREATE TABLE pools (question, kind, marginal, breakdowns, "group", value, meaning,
                    {", ".join(Pool._fields)},
                    UNIQUE (question, kind, marginal, "group", value, meaning));
CREATE INDEX in_order ON pools (question, kind, breakdowns > 0);
CREATE TABLE pieces (text);
"""
_ADD = f"""
INSERT INTO pools VALUES (?, ?, ?, ?, ?, ?, ?{", ?" * len(Pool._fields)})
ON CONFLICT (question, kind, marginal, "group", value, meaning) DO UPDATE
SET {", ".join(f"{sum_} = {sum_} + excluded.{sum_}" for sum_ in Pool._fields)}
"""
_READ = f"""
SELECT "group", value, meaning, {", ".join(Pool._fields)} FROM pools
WHERE question = ? AND kind = ? AND (breakdowns > 0) = ? AND NOT marginal ORDER BY rowid
"""
# The groups of a round with one breakdown are those of that breakdown alone.
_READ_MARGINAL = f"""
SELECT "group", value, meaning, {", ".join(f"sum({sum_})" for sum_ in Pool._fields)} FROM pools
WHERE question = ? AND kind = ? AND breakdowns = 1
GROUP BY "group", value, meaning ORDER BY min(rowid)
"""


class Pools:
    """The pools of some questions, and the pieces of the document that is made from them."""

    def __init__(self) -> None:
        # Without a name, SQLite spills to a file that vanishes. The listener changes threads.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(_TABLES)

    def add(self, question: int, figures: Iterable[tuple[Observation, bool]]) -> None:
        """Take each figure, and whether it counts. One that does not is only listed."""
        rows = (
            (
                question,
                seen.kind,
                seen.marginal,
                len(seen.group),
                _key(*seen.group.items()),
                seen.value,
                seen.meaning,
                *(Pool.of(seen) if counts else Pool(listed=1)),
            )
            for seen, counts in figures
        )
        self._db.executemany(_ADD, rows)

    def read(
        self, question: int, kind: Kind, among: Among
    ) -> Iterator[tuple[dict[str, str], str, str, Pool]]:
        """Yield each group, value, meaning and pool, in the order of their first sight."""
        if among == "marginal":
            rows = self._db.execute(_READ_MARGINAL, (question, kind))
        else:
            rows = self._db.execute(_READ, (question, kind, among == "groups"))
        for group, value, meaning, *sums in rows:
            yield json.loads(group), value, meaning, Pool(*sums)

    def fewest_listings(self, question: int) -> int:
        query = "SELECT coalesce(min(listed), 0) FROM pools WHERE question = ? AND NOT marginal"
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
