"""Making a frozen round's batch. Any number of attempts may run; exactly one becomes the batch."""

import logging
from collections import Counter
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import sqlalchemy as sa

from rrproto.clock import Clock
from rrproto.errors import RRProtoError
from rrproto.limits import MIB
from rrproto.protocol.batch import batch_digest, chunk_digest, chunk_ranges
from rrproto.randomness import SYSTEM
from rrproto.service import restores
from rrproto.service.database import ledger, windows
from rrproto.service.database.connection import Database
from rrproto.service.monitoring.logs import log
from rrproto.v1.analyzer_pb2 import BatchHeader, SubBatch
from rrproto_shuffler.ingest.notices import count_stores
from rrproto_shuffler.ingest.public_use import fetch_public_use
from rrproto_shuffler.records import (
    ROUND_AND_TASK,
    AdmittedTask,
    Round,
    read_rounds,
)
from rrproto_shuffler.rounds.decoys import Decoys, SealMap
from rrproto_shuffler.rounds.deduplicate import Survivors
from rrproto_shuffler.rounds.permute import permute
from rrproto_shuffler.rounds.succession import arrange, lock_active_task
from rrproto_shuffler.schema import NO_FAILURES, UNCUT, RoundState, chunks, names, rounds, tasks

CHUNK_REPORTS = 16_384
_CHUNKS_A_COMMIT = 4
# In order, but for a round of summaries that waits for its contributors.
_earlier = rounds.alias("earlier")
_READY = ROUND_AND_TASK.where(
    rounds.c.state == RoundState.FROZEN,
    ~sa.exists().where(
        _earlier.c.task_id == rounds.c.task_id,
        _earlier.c.number < rounds.c.number,
        _earlier.c.state.in_(UNCUT),
        (_earlier.c.state != RoundState.GRACE) | _earlier.c.extended_until_ms.is_(None),
    ),
).order_by(rounds.c.id)


def rounds_to_cut(db: Database) -> list[Round]:
    return read_rounds(db, _READY)


def discard_attempts(db: Database, current: Round) -> None:
    """Delete what failed attempts wrote, or each retry would take more of the disk."""
    this_round = chunks.c.round_id == current.id
    some = sa.select(chunks.c.position).where(this_round).limit(_CHUNKS_A_COMMIT).correlate(None)
    while db.row(some):
        with db.write() as connection:
            if not _lock_frozen(connection, current):
                return
            connection.execute(sa.delete(chunks).where(this_round, chunks.c.position.in_(some)))


def cut_round(
    db: Database, current: Round, clock: Clock, scratch: Path, seal_map: SealMap = map
) -> Counter[str]:
    """Make one attempt, and return what to count; nothing if another has overtaken it."""
    attempt = SYSTEM.bytes(16)
    survivors = Survivors(db, current, current.received, scratch)
    had_to_end = current.task.takes_summaries or current.task.is_outdated(current.closed_at_ms or 0)
    if had_to_end and survivors.contributors < current.task.min_batch:
        return _drop(db, current, clock())
    chunk_reports = min(CHUNK_REPORTS, MIB // current.task.report_bytes)
    digests: list[bytes] = []
    # Rule 17: each attempt draws anew, and only the one that becomes the batch is delivered.
    with permute(current.task, survivors, Decoys(db, current, seal_map), scratch) as permutation:
        remaining = permutation.chunks(chunk_reports)
        while some := list(islice(remaining, _CHUNKS_A_COMMIT)):
            if not _write_chunks(db, current, attempt, len(digests), some):
                return Counter()
            digests.extend(map(chunk_digest, some))
    # Rule 6: these figures and the bare reports are all that the analyzer gets of a round.
    header = BatchHeader(
        task_id=current.task.id,
        round=current.number,
        opened_at_ms=current.opened_at_ms,
        closed_at_ms=current.closed_at_ms or 0,
        contributors=permutation.contributors,
        sub_batches=[
            SubBatch(seed=seed, reports=reports)
            for seed, reports in zip(permutation.seeds, permutation.reports, strict=True)
        ],
        chunk_reports=chunk_reports,
        digest=batch_digest(digests),
        masked_sum=permutation.masked_sum.tobytes(),
        repeaters=survivors.count_repeaters(),
    )
    with db.read() as connection:
        header.stores, header.unfinished_stores = count_stores(connection, current.id)
        uses = fetch_public_use(connection, current.id).values()
    header.public_ran_out = any(each.ran_out for each in uses)
    if not _make_batch(db, current, attempt, header, survivors.contributors, clock()):
        return Counter()
    log("round_cut", task=current.task.name, round=current.number, contributors=header.contributors)
    return Counter(
        rounds_cut=1,
        dropped_second_reports=survivors.second_reports,
        dropped_copies=survivors.copies,
    )


def _lock_frozen(connection: sa.Connection, current: Round) -> bool:
    query = sa.select(rounds.c.state).where(rounds.c.id == current.id).with_for_update()
    return bool(connection.scalar(query) == RoundState.FROZEN)


def _write_chunks(
    db: Database, current: Round, attempt: bytes, first: int, some: list[bytes]
) -> bool:
    rows = [
        {"round_id": current.id, "attempt": attempt, "position": position, "reports": reports}
        for position, reports in enumerate(some, first)
    ]
    with db.write() as connection:
        if not _lock_frozen(connection, current):
            return False
        connection.execute(sa.insert(chunks), rows)
    return True


def _make_batch(
    db: Database, current: Round, attempt: bytes, header: BatchHeader, expected: int, now_ms: int
) -> bool:
    task = current.task
    # Rule 10: one attempt finds the round frozen, and its transaction records the charge too.
    with db.write() as connection:
        if not lock_active_task(connection, task.id) or not _lock_frozen(connection, current):
            return False
        # Another replica may have taken this attempt for a failed one, and discarded it.
        own = (chunks.c.round_id == current.id) & (chunks.c.attempt == attempt)
        stored = connection.scalar(sa.select(sa.func.count()).where(own))
        if stored != chunk_ranges(header)[-1].stop:
            return False
        # Rule 8: the trial count makes this true, but nothing may depend on that.
        if not task.min_batch <= header.contributors == expected:
            raise RRProtoError(
                f"round {current.number} of {task.name!r} has lost stored reports, and is not cut"
            )
        _record_cut(connection, current, attempt, header, now_ms)
    return True


def _drop(db: Database, current: Round, now_ms: int) -> Counter[str]:
    """Rule 8: a round that is short, and cannot wait for more, is deleted unreleased."""
    # Rule 6: the analyzer does not hear how short it was.
    header = BatchHeader(
        task_id=current.task.id,
        round=current.number,
        opened_at_ms=current.opened_at_ms,
        closed_at_ms=current.closed_at_ms or 0,
        dropped=True,
    )
    with db.write() as connection:
        if not lock_active_task(connection, current.task.id) or not _lock_frozen(
            connection, current
        ):
            return Counter()
        _record_cut(connection, current, None, header, now_ms)
    log("round_dropped", logging.WARNING, task=current.task.name, round=current.number)
    return Counter(rounds_dropped=1)


def _record_cut(
    connection: sa.Connection,
    current: Round,
    attempt: bytes | None,
    header: BatchHeader,
    now_ms: int,
) -> None:
    restores.require_current(connection)
    task, rounds_cut = current.task, current.number + 1
    behind = sa.update(tasks).where(tasks.c.id == task.id, tasks.c.rounds_cut < rounds_cut)
    connection.execute(behind.values(rounds_cut=rounds_cut))
    ledger.record_cut(connection, task.id, rounds_cut)
    began_ms = task.period_start_ms(current.number) if task.series else current.opened_at_ms
    header.incomplete = began_ms <= restores.noticed_at_ms(connection)
    if task.series:
        header.MergeFromString(_spent_windows(connection, task))
    connection.execute(
        sa.update(rounds)
        .where(rounds.c.id == current.id)
        .values(
            state=RoundState.CUT,
            attempt=attempt,
            header=header.SerializeToString(),
            counted=current.received,
            contributors=header.contributors,
            cut_at_ms=now_ms,
            outer_wrapped_key=None,
            to_purge=True,
            **NO_FAILURES,
        )
    )
    arrange(connection, task.name, now_ms)


def _spent_windows(connection: sa.Connection, task: AdmittedTask) -> bytes:
    """Only a task's first cut can spend a window, so its later cuts need not count them again."""
    kept: bytes | None = connection.scalar(
        sa.select(names.c.spent_windows).filter_by(name=task.name)
    )
    if kept is None or not task.rounds_cut:
        header = BatchHeader()
        for each in windows.spent(connection, task.name):
            figures = {"epsilon": each.epsilon, "delta": each.delta, "count": each.count}
            header.spent_windows.add(**asdict(each.allowance), **figures)
        kept = header.SerializeToString()
        connection.execute(sa.update(names).filter_by(name=task.name).values(spent_windows=kept))
    return kept
