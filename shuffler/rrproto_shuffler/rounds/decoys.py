"""One attempt's decoys, sealed as a client would seal them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import sqlalchemy as sa

from rrproto.errors import RRProtoError
from rrproto.protection.decoys import decoy_range, draw_decoys
from rrproto.protocol.batch import split_reports
from rrproto.protocol.encryption import encrypt
from rrproto.protocol.sealing import report_info, round_label
from rrproto.protocol.signing import task_id
from rrproto.protocol.task import Task
from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.randomizing.mechanism import Reports
from rrproto.service.database.connection import Database
from rrproto.service.database.signed_tasks import read_pieces
from rrproto.v1 import task_pb2
from rrproto_shuffler.records import Round
from rrproto_shuffler.schema import RoundState, rounds

# Like the built-in `map`; that of `Workers` seals on several cores.
SealMap: TypeAlias = Callable[[Callable[[Reports], Reports], Iterable[Reports]], Iterable[Reports]]

_DECOYS_A_CALL = 4_096


class Decoys:
    """A round's decoys, by the signed task alone. A task without decoys gives none."""

    def __init__(self, db: Database, current: Round, seal_map: SealMap) -> None:
        signed = join_pieces(read_pieces(db, current.task.id))
        # Rule 16: a task that is gone must not pass for one without decoys. If it has only just
        # ended, its round is discarded, and no attempt can become the batch.
        state = sa.select(rounds.c.state).where(rounds.c.id == current.id)
        if task_id(signed) != current.task.id and db.scalar(state) == RoundState.FROZEN:
            raise RRProtoError(
                f"the signed task {current.task.name!r} is lost or damaged, so its round "
                f"{current.number} is not cut"
            )
        # Validating a task with millions of values is slow, and only decoys need its questions.
        self._task: Task | None = None
        if task_pb2.Task.FromString(signed.task).promise.decoys:
            self._task = parse_task(signed.task)
        self._number = current.number
        self._seal_map = seal_map

    @property
    def most_in_a_sub_batch(self) -> int:
        if self._task is None:
            return 0
        terms = self._task.terms
        return max(decoy_range(terms, each)[1] for each in range(terms.questionnaire.sub_batches))

    def draw(self, sub_batch: int) -> Iterator[Reports]:
        """Make a fresh draw from the operating system's generator, and yield it sealed."""
        if self._task is None:
            return
        label = round_label(self._task.id, self._number)
        pieces = (
            block[start : start + _DECOYS_A_CALL]
            for block in draw_decoys(self._task.terms, sub_batch, label)
            for start in range(0, len(block), _DECOYS_A_CALL)
        )
        # Rule 16: under the key and the label of the round's reports, so nothing marks a decoy.
        seal = partial(_seal, self._task.round_keys[self._number], report_info(label, sub_batch))
        yield from self._seal_map(seal, pieces)


def _seal(round_key: bytes, info: bytes, plaintexts: Reports) -> Reports:
    each = split_reports(plaintexts.tobytes(), plaintexts.shape[1])
    sealed = b"".join(encrypt([(plaintext, info) for plaintext in each], round_key))
    return np.frombuffer(sealed, dtype=np.uint8).reshape(len(each), -1)
