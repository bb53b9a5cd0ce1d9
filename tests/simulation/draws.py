"""Following each draw of decoys, so that the witness can tell which of them left the shuffler."""

from collections import defaultdict

from rrproto.protocol.batch import split_reports
from rrproto.protocol.sealing import report_bytes
from tests.simulation.scheduler import Crash, require


class Draws:
    def __init__(self, world):
        self._world = world
        self._drawn = defaultdict(list)
        self._delivered = defaultdict(set)

    def sealing_for(self, current):
        """One attempt's `seal_map`. Others get their turn while it seals, and it may crash."""
        scheduler, sealed = self._world.scheduler, set()

        def seal_map(seal, pieces):
            if not sealed:
                self._drawn[current.task.id, current.number].append(sealed)
            for piece in pieces:
                reports = seal(piece)
                sealed.update(row.tobytes() for row in reports)
                try:
                    if scheduler.chance(5 * scheduler.faults.crash):
                        scheduler.pause_to_crash()
                    scheduler.pause(scheduler.faults.stall)
                except Crash:
                    scheduler.covered["crashes while decoys are drawn"] += 1
                    raise
                yield reports

        return seal_map

    def saw_chunk(self, request):
        place = request.header.task_id, request.header.round
        if place in self._drawn:
            size = report_bytes(self._world.task(place[0]).terms.questionnaire)
            self._delivered[place].update(split_reports(request.reports, size))
            require(len(self._that_left(place)) <= 1, "two draws of decoys left the shuffler")

    def without_decoys(self, task_id, number):
        """A released batch, less the one draw that must be in it whole."""
        place = task_id, number
        left = self._that_left(place)
        require(left and left[0] <= self._delivered[place], "a batch lacks decoys")
        self._world.scheduler.covered["draws of decoys thrown away"] += len(self._drawn[place]) - 1
        return self._delivered[place] - left[0]

    def _that_left(self, place):
        return [draw for draw in self._drawn[place] if draw & self._delivered[place]]
