"""Sealing on every core. Python holds its lock for much of that, so it takes processes."""

import math
import os
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from rrproto.protocol.identifiers import Sealed
from rrproto.protocol.task import Task
from rrproto.questions.permanent import Respondents
from rrproto.service.workers import Workers
from rrproto_client.answers import Row, seal_rows

# A worker takes as long to start as this many seals do.
_SEALS_BEFORE_WORKERS = 4_000
_LEAST_SEALS_EACH = 100


class ParallelSealer:
    """`seal_rows`, with the rows shared out between this process and its workers."""

    def __init__(self) -> None:
        self._cores = os.cpu_count() or 1
        self._workers = Workers(self._cores - 1)
        self._threads = ThreadPoolExecutor(self._cores)
        self._seals = 0
        self._pickled: dict[bytes, bytes] = {}

    def __call__(
        self, task: Task, number: int, rows: Sequence[Row], users: Respondents
    ) -> tuple[list[Sealed], int]:
        sub_batches = task.terms.questionnaire.sub_batches
        self._seals += len(rows) * sub_batches
        if self._seals <= _SEALS_BEFORE_WORKERS:
            return seal_rows(task, number, rows, users)
        if task.id not in self._pickled:
            self._pickled[task.id] = pickle.dumps(task)
        pickled = self._pickled[task.id]
        step = math.ceil(max(len(rows) / self._cores, _LEAST_SEALS_EACH / sub_batches))
        # Rule 5: each row goes to one process, once. A share that fails is not sealed again.
        parts = [slice(at, at + step) for at in range(0, len(rows), step)]

        def in_worker(part: slice) -> tuple[list[Sealed], int]:
            return self._workers.run(_seal, pickled, number, rows[part], users.part(part))

        shares = self._threads.map(in_worker, parts[1:])
        results = [seal_rows(task, number, rows[parts[0]], users.part(parts[0])), *shares]
        return [each for sealed, _ in results for each in sealed], sum(bad for _, bad in results)

    def close(self) -> None:
        self._workers.close()
        self._threads.shutdown()


# A task with many values is slow to read, so each worker reads it once.
_task_from = lru_cache(maxsize=1)(pickle.loads)


def _seal(
    pickled_task: bytes, number: int, rows: Sequence[Row], users: Respondents
) -> tuple[list[Sealed], int]:
    return seal_rows(_task_from(pickled_task), number, rows, users)
