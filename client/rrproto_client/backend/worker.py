"""What the two background threads have in common."""

import math
import threading
from abc import ABC, abstractmethod

from rrproto_client.backend.lanes import Lane
from rrproto_client.backend.queue import ReportQueue
from rrproto_client.backoff import Backoff
from rrproto_client.errors import DeniedError, FailedCallError, UnavailableError
from rrproto_client.stats import Problems

# The longest waits between tries, in seconds.
_OUTAGE_RETRY = 3.0
_LANE_RETRY = 2.0
_DENIED_RETRY = 30.0


class Worker(ABC):
    """A thread that serves the lanes in turn, and that no error ends."""

    def __init__(self, name: str, queue: ReportQueue, problems: Problems) -> None:
        self.thread = threading.Thread(target=self._run, name=f"rrproto-{name}", daemon=True)
        self._name = name
        self._queue = queue
        self._problems = problems
        self._gate = Backoff()  # for failures that every lane would meet
        self._outage_retry = _OUTAGE_RETRY
        self._failing: set[Lane] = set()

    @abstractmethod
    def _due(self, lane: Lane) -> float:
        """When this thread next has work in a lane, on the monotonic clock."""

    @abstractmethod
    def _backoff(self, lane: Lane) -> Backoff:
        """This thread's backoff for failures that concern one lane."""

    @abstractmethod
    def _serve(self, lane: Lane) -> None:
        """Do one upload's worth of work. Raising leaves it to be tried again."""

    def _do_chores(self) -> float:
        """Do any work that is due apart from the lanes, and return when more is."""
        return math.inf

    def _run(self) -> None:
        while not self._queue.stopped:
            if lane := self._queue.next_lane(self._due, self._gate, self._do_chores()):
                try:
                    self._serve(lane)
                except Exception as error:
                    if not self._queue.stopped:
                        self._retry_later(lane, error)
                else:
                    self._backoff(lane).succeed()
                    self._end_problem(lane)
            for emptied in [each for each in self._failing if each.is_empty]:
                self._end_problem(emptied)

    def _retry_later(self, lane: Lane, error: Exception) -> None:
        if is_outage(error):
            if isinstance(error, DeniedError):
                self._gate.pause(_DENIED_RETRY)
            else:
                self._gate.fail(self._outage_retry)
            self._backoff(lane).pause(0)  # the next try is another lane's
            self._end_problem(lane)
            self._problems.start(self._name, error)
        else:
            self._note_answer()
            self._backoff(lane).fail(_LANE_RETRY)
            self._failing.add(lane)
            self._problems.start((self._name, lane), error)
        self._queue.count_retry()

    def _end_problem(self, lane: Lane) -> None:
        self._failing.discard(lane)
        self._problems.end((self._name, lane))

    def _note_answer(self) -> None:
        """The shuffler answered, so any outage is over."""
        self._gate.succeed()
        self._problems.end(self._name)


def is_outage(error: Exception) -> bool:
    """Whether any other call would fail in the same way."""
    return isinstance(error, UnavailableError | DeniedError) and not isinstance(
        error, FailedCallError
    )
