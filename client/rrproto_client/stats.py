"""What became of every report and event."""

import threading
from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

from rrproto_client.problems import Problems

# Why a second report of a user in a round was dropped. That is no loss: their first counts.
REPEAT = "repeat"


class Stats(TypedDict):
    """One process's counts. reported + recovered = accepted + queued + dropped + refused."""

    reported: int  # given to this client
    recovered: int  # that other processes left in the store, and this one saw to
    accepted: int  # on the shuffler's disk
    queued: int  # still waiting, in memory or in the store
    in_outbox: int  # those of `queued` that would survive a crash
    dropped: dict[str, int]  # never sent, by reason
    refused: dict[str, int]  # sent and not stored, by the shuffler's reason
    bad_answers: int  # sent with a random valid answer in place of an invalid one
    unknown_names: int  # sent without an answer whose name the task does not have
    shortened: int  # sent with answers that were cut to fit their room in the queue
    recorded: int  # events that this process stored. A summary counts in `reported` once it is sent
    events_dropped: dict[str, int]  # events that are in no summary, by reason
    events_flawed: dict[str, int]  # events with a value that could not be used, by reason
    retries: int  # calls to the shuffler that failed
    outbox_errors: int  # reads and writes of the store that failed
    clock_skew_seconds: int  # how far this machine's clock has jumped, or is from the shuffler's
    problems: list[str]  # why reports wait or are dropped now


class Tally:
    """The counters behind `Stats`. Its condition also guards whatever waits in memory."""

    def __init__(self, problems: Problems) -> None:
        self.changed = threading.Condition()
        self.counts: Counter[str] = Counter()
        self.flawed: Counter[str] = Counter()  # sealed, though not as they were given
        self.dropped: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        self.events_dropped: Counter[str] = Counter()
        self.events_flawed: Counter[str] = Counter()
        self._problems = problems

    def count(
        self,
        *,
        dropped: Mapping[str, int] = {},
        refused: Mapping[str, int] = {},
        flawed: Mapping[str, int] = {},
        **counts: int,
    ) -> None:
        with self.changed:
            self.counts.update(counts)
            self.flawed.update(flawed)
            self._add("dropped", dropped, "reports were dropped")
            self._add("refused", refused, "reports were refused")
            self.changed.notify_all()

    def count_events(
        self, *, dropped: Mapping[str, int] = {}, flawed: Mapping[str, int] = {}
    ) -> None:
        with self.changed:
            self._add("events_dropped", dropped, "events were dropped")
            self._add("events_flawed", flawed, "events had a value that cannot be used")

    @property
    def lost(self) -> int:
        """Reports and events."""
        with self.changed:
            losses = self.dropped + self.refused + self.events_dropped
        return losses.total() - losses[REPEAT]

    def stats(self, queued: int, in_outbox: int, clock_skew_seconds: int) -> Stats:
        return {
            "reported": self.counts["reported"],
            "recovered": self.counts["recovered"],
            "accepted": self.counts["accepted"],
            "queued": queued,
            "in_outbox": in_outbox,
            "dropped": dict(self.dropped),
            "refused": dict(self.refused),
            "bad_answers": self.flawed["bad_answers"],
            "unknown_names": self.flawed["unknown_names"],
            "shortened": self.flawed["shortened"],
            "recorded": self.counts["recorded"],
            "events_dropped": dict(self.events_dropped),
            "events_flawed": dict(self.events_flawed),
            "retries": self.counts["retries"],
            "outbox_errors": self.counts["outbox_errors"],
            "clock_skew_seconds": clock_skew_seconds,
            "problems": self._problems.messages(),
        }

    def _add(self, field: str, counts: Mapping[str, int], message: str) -> None:
        for reason, count in counts.items():
            if count:
                getattr(self, field)[reason] += count
                self._problems.warn_once(f"{field}[{reason!r}]", f"{message}: {reason}")
