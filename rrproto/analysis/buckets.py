"""What a signature's rounds say of its buckets, besides their shares."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from rrproto.analysis.sums import CLEAR
from rrproto.protocol.release import Z_95, Figures, overall_shares, share_entries

# A bucket that is barely common enough comes and goes, but is seldom found in so many rounds.
SEVERAL_ROUNDS = 3


def coincidence_note(chance: float) -> str:
    percent = "nearly 100" if chance > 0.99 else f"{Decimal(f'{chance * 100:.2g}'):f}"
    return (
        "A name means only that the candidate hashes to that bucket. A signature that is no "
        f"candidate gets some candidate's name by coincidence with a chance of {percent}%."
    )


@dataclass
class Buckets:
    """Of the rounds with one number of bits."""

    rounds: int = 0
    # Whether some round found it.
    found: dict[str, bool] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    _found_in: set[tuple[str, frozenset[tuple[str, str]]]] = field(default_factory=set)
    _times_found: Counter[str] = field(default_factory=Counter)
    _clear: set[str] = field(default_factory=set)

    def add(self, question: Figures) -> None:
        self.rounds += 1
        for entry in overall_shares(question):
            if "found" in entry:
                self.found[entry["value"]] = entry["found"] or self.found.get(entry["value"], False)
                self._times_found[entry["value"]] += entry["found"]
            if entry.get("names"):
                self.names[entry["value"]] = entry["names"]
        for entry in share_entries(question):
            if entry.get("found") and entry["share"] > CLEAR * entry["stderr"]:
                self._clear.add(entry["value"])
            if entry.get("found") and "group" in entry:
                self._found_in.add((entry["value"], frozenset(entry["group"].items())))

    def marks(self, value: str, group: Mapping[str, str] | None = None) -> dict[str, Any]:
        marks: dict[str, Any] = {"found": self.found[value]} if value in self.found else {}
        if marks and group:
            marks["found"] = (value, frozenset(group.items())) in self._found_in
        return marks | ({"names": self.names[value]} if value in self.names else {})


def beyond_luck(*sides: Buckets) -> set[str]:
    """Return the buckets that can be tested, given sides with no round in common.

    The noise that got any other one found would pass for a difference, and no correction could
    count the like ones that had no such luck.
    """
    times = sum((side._times_found for side in sides), Counter[str]())
    often = {value for value, rounds in times.items() if rounds >= SEVERAL_ROUNDS}
    return often.union(*(side._clear for side in sides))


@dataclass
class CountedBuckets(Buckets):
    """Also adds up the counts of everybody. A candidate has one in each round, found or not."""

    _counted_rounds: int = 0
    _people: float = 0
    # For each bucket: its rounds, its count, and the variance of that.
    _sums: dict[str, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))

    def count(self, question: Figures, people: float) -> None:
        """Take a round that counts, and how many answered in it."""
        self._counted_rounds += 1
        self._people += people
        for entry in overall_shares(question):
            self._add(entry["value"], entry["count"], entry["stderr"] * people)
        for each in question.get("candidates", ()):
            self._add(each["value"], each["count"], question["candidates_stderr"])
            if each.get("names"):
                self.names[each["value"]] = each["names"]

    def shares(self, listed: Container[str]) -> Iterator[dict[str, Any]]:
        """Yield those of the other candidates that some round found."""
        for value, count, stderr in self._complete(listed):
            if self.found.get(value) and self._people > 0:
                share, stderr = count / self._people, stderr / self._people
                yield {
                    **{"value": value, "share": share, "count": count, "stderr": stderr},
                    **{"low": share - Z_95 * stderr, "high": share + Z_95 * stderr},
                    **{"rounds": self._counted_rounds, "adjusted": min(max(share, 0), 1)},
                    **self.marks(value),
                }

    def candidates(self, listed: Container[str]) -> dict[str, Any]:
        """Return the counts of the rest, as a release has them."""
        rest = [each for each in self._complete(listed) if not self.found.get(each[0])]
        if not rest:
            return {}
        names = self.names
        entries = (
            {"value": value, "count": count} | ({"names": names[value]} if value in names else {})
            for value, count, _ in rest
        )
        return {"candidates": entries, "candidates_stderr": max(each[2] for each in rest)}

    def _add(self, value: str, count: float, stderr: float) -> None:
        sums = self._sums[value]
        sums[:] = sums[0] + 1, sums[1] + count, sums[2] + stderr**2

    def _complete(self, listed: Container[str]) -> Iterator[tuple[str, float, float]]:
        for value, (rounds, count, variance) in self._sums.items():
            # Without a name, it has a count only in the rounds in which it stood out.
            if rounds == self._counted_rounds and value in self.names and value not in listed:
                yield value, count, math.sqrt(variance)
