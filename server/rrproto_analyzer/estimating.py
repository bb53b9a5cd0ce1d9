"""From a batch's opened reports to its release. This only reads, and runs in a worker."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import sqlalchemy as sa

from rrproto.clock import format_time
from rrproto.cost import round_epsilon
from rrproto.errors import SpoiledBatchError
from rrproto.mechanisms.base import Reports
from rrproto.release import SCHEMA_VERSION, Privacy, Release
from rrproto.sealing import round_label
from rrproto.service.batch import batch_digest, chunk_ranges
from rrproto.service.database import Database
from rrproto.service.signed_tasks import read_pieces
from rrproto.task import Terms
from rrproto.v1.analyzer_pb2 import BatchHeader
from rrproto.wire import join_pieces, parse_task
from rrproto_analyzer.tables import opened_chunks

_CHUNKS_A_READ = 16


def estimate_at(url: sa.URL, batch_id: int, header: bytes) -> tuple[str, str]:
    """Return the release's state and its JSON."""
    with Database(url) as db:
        release = _release(db, batch_id, BatchHeader.FromString(header))
    return release["state"], json.dumps(release, allow_nan=False)


def _release(db: Database, batch_id: int, header: BatchHeader) -> Release:
    terms = parse_task(join_pieces(read_pieces(db, header.task_id)).task).terms
    questionnaire = terms.questionnaire
    # First, so that what is counted below is a whole batch or none that is published.
    flaw = _flaw_in_chunks(db, batch_id, header)
    streams = [
        partial(_plaintexts, db, batch_id, indexes, questionnaire.width)
        for indexes in chunk_ranges(header)
    ]
    valid = questionnaire.count_valid(streams)
    valid_by_sub_batch = [sum(valid)] if questionnaire.picks else valid
    delivered = [sub_batch.reports for sub_batch in header.sub_batches]
    # Invalid reports hide nobody, so only the valid share of the contributors counts.
    contributors = min(
        header.contributors * good // max(total, 1)
        for good, total in zip(valid_by_sub_batch, delivered, strict=True)
    )
    honest = min(terms.promise.honest_among(header.contributors), contributors)
    release: Release = {
        "schema_version": SCHEMA_VERSION,
        "task": terms.name,
        "task_id": header.task_id.hex(),
        "round": header.round,
        "state": "published",
        "opened_at": format_time(header.opened_at_ms),
        "closed_at": format_time(header.closed_at_ms),
        "reports": header.contributors,
        "invalid": sum(delivered) - sum(valid),
        "privacy": _privacy(terms, honest),
        "questions": [],
    }
    try:
        if flaw := flaw or _flaw_in_counts(terms, honest, release["invalid"]):
            raise SpoiledBatchError(flaw)
        release["questions"] = questionnaire.estimate(
            streams,
            valid=valid,
            contributors=contributors,
            label=round_label(header.task_id, header.round),
            masked_sum=header.masked_sum,
            publish_epsilon=terms.promise.publish_epsilon,
        )
    except SpoiledBatchError as error:
        release["state"], release["reason"] = "withheld", str(error)
    return release


def _plaintexts(db: Database, batch_id: int, indexes: range, width: int) -> Iterator[Reports]:
    # By what is stored, since an abandoned batch may lack millions of its chunks.
    position = opened_chunks.c.position
    query = (
        sa.select(position, opened_chunks.c.plaintexts)
        .where(opened_chunks.c.batch_id == batch_id, position < indexes.stop)
        .order_by(position)
        .limit(_CHUNKS_A_READ)
    )
    start = indexes.start
    while rows := db.rows(query.where(position >= start)):
        joined = b"".join(row.plaintexts for row in rows)
        yield np.frombuffer(joined, dtype=np.uint8).reshape(-1, width)
        start = rows[-1].position + 1


def _privacy(terms: Terms, honest: int) -> Privacy:
    privacy: Privacy = {
        "epsilon": terms.promise.epsilon,
        "delta": terms.promise.delta,
        "round_epsilon": round_epsilon(terms, honest),
        "local_epsilon": terms.questionnaire.local_epsilon,
        "local_epsilon_total": terms.local_epsilon_total,
    }
    if terms.promise.publish_epsilon is not None:
        privacy["publish_epsilon"] = terms.promise.publish_epsilon
    return privacy


def _flaw_in_chunks(db: Database, batch_id: int, header: BatchHeader) -> str | None:
    """Check across chunks what opening checked inside each."""
    query = sa.select(*opened_chunks.c["digest", "first_hash", "last_hash"])
    chunks = db.rows(
        query.where(opened_chunks.c.batch_id == batch_id).order_by(opened_chunks.c.position)
    )
    ranges = chunk_ranges(header)
    if len(chunks) < ranges[-1].stop:
        return "the shuffler lost the batch before it was delivered whole"
    if batch_digest(chunk.digest for chunk in chunks) != header.digest:
        return "the batch does not match the digest that came with it"
    for indexes in ranges:
        for before, after in pairwise(chunks[indexes.start : indexes.stop]):
            if before.last_hash >= after.first_hash:
                return "the batch is out of order, and may hold a report twice"
    return None


def _flaw_in_counts(terms: Terms, honest: int, invalid: int) -> str | None:
    if honest < terms.honest_clients:
        return (
            f"only {honest:,} contributors count as honest with a valid report, and the promise "
            f"needs {terms.honest_clients:,}"
        )
    if invalid and terms.questionnaire.masked_bytes:
        return "a seed did not open, so its pad cannot be taken from the sum"
    return None
