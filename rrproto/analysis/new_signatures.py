"""Which of a signature's buckets are new since the week before."""

import statistics
from collections.abc import Iterator
from itertools import chain
from typing import TypedDict

from rrproto.analysis.buckets import SEVERAL_ROUNDS
from rrproto.analysis.sums import CLEAR
from rrproto.protocol.release import (
    BLANKS,
    QuestionRelease,
    Release,
    ShareEstimate,
    share_entries,
)

# Fewer rounds often all miss a signature that was there, so a new one then needs more errors.
_ROUNDS_THAT_MISS, _VERY_CLEAR = 7, 10
# So many of today's people are about as many.
_AS_MANY = 0.9


class NewSignature(TypedDict):
    """A bucket that no round of the week before found, in the last round that did."""

    question: str
    value: str
    names: list[str]
    group: dict[str, str]
    share: float
    low: float
    high: float


def new_signatures(before: list[Release], recent: list[Release]) -> Iterator[NewSignature]:
    """Each release has only the one question.

    Chance alone lists a bucket in 1 release of 100, so one listing is not enough.
    """
    question = recent[-1]["questions"][0]
    if "bits" not in question:
        return

    def alike(releases: list[Release]) -> list[QuestionRelease]:
        # Other bits make other buckets.
        asked = (each["questions"][0] for each in releases)
        return [e for e in asked if e.get("bits") == question["bits"] and "unsupported" not in e]

    earlier, later = alike(before), alike(recent)
    if not earlier or not later:
        return
    rounds = list(map(_findings, later))
    # With fewer people then, the same share stood out less.
    people = [statistics.fmean(map(_answering, side)) for side in (earlier, later)]
    then = min(people[0] / people[1], 1)
    has_week = len(earlier) >= _ROUNDS_THAT_MISS
    errors = CLEAR if has_week else _VERY_CLEAR
    sure = {e["value"] for e in chain(*rounds) if then * e["share"] > errors * e["stderr"]}
    if has_week and then >= _AS_MANY and len(rounds) >= SEVERAL_ROUNDS:
        listed = ({entry["value"] for entry in entries} for entries in rounds[-SEVERAL_ROUNDS:])
        sure |= set.intersection(*listed)
    sure -= {entry["value"] for each in earlier for entry in _findings(each)}
    # The last round that found it, and there the first entry, which is of everybody if any is.
    last = {each["value"]: each for entries in rounds for each in reversed(entries)}
    for entry in sorted((last[value] for value in sure), key=lambda each: -each["count"]):
        yield {
            "question": question["name"],
            "value": entry["value"],
            "names": entry.get("names", []),
            "group": entry.get("group", {}),
            "share": entry["share"],
            "low": entry["low"],
            "high": entry["high"],
        }


def _findings(signature: QuestionRelease) -> list[ShareEstimate]:
    return [
        each for each in share_entries(signature) if each.get("found") and "unsupported" not in each
    ]


def _answering(question: QuestionRelease) -> float:
    blank = sum(max(share["estimate"], 0) for kind in BLANKS if (share := question.get(kind)))
    return max(question["reports"] * (1 - blank), 1)
