"""A full disk refuses work, loses nothing, and needs no restart once there is room."""

import os
import resource
from collections import Counter
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from grpc import StatusCode

from rrproto.service.database.connection import StorageError
from rrproto_shuffler import schema
from rrproto_shuffler.rounds import cut
from tests.limits.caps import limited
from tests.services.databases import POSTGRES_URL
from tests.services.processes import add_task, eventually, status_of
from tests.services.reports import counted, make_terms, upload_of

pytestmark = pytest.mark.skipif(bool(POSTGRES_URL), reason="it fills SQLite's files")


def full_disk(deployment, role, room):
    """No file of the service can be written past `room` bytes. Its log is far shorter."""
    return limited(deployment.pid(role), resource.RLIMIT_FSIZE, room)


def wait_for_failure(deployment, role, job):
    eventually(lambda: f'"event": "job_failed", "job": "{job}"' in deployment.log(role))


def test_a_round_comes_through_a_full_disk_at_every_stage(deployment, backend):
    task = add_task(deployment, make_terms(values=4_000))
    uploads = (upload_of(task, 0, range(first, first + 20)) for first in range(0, 4_000, 20))
    log_bytes = (deployment.folder / "shuffler" / "shuffler.db-wal").stat().st_size
    acknowledged = 0
    with full_disk(deployment, "shuffler", log_bytes + 300_000):
        for upload in uploads:
            code = status_of(lambda upload=upload: backend.upload(upload))
            if code != StatusCode.OK:
                break
            acknowledged += 20
    assert acknowledged
    assert code == StatusCode.UNAVAILABLE
    assert backend.upload(upload).accepted == 20

    with full_disk(deployment, "analyzer", 16_000):
        with full_disk(deployment, "shuffler", 16_000):
            deployment.close_round("poll")
            wait_for_failure(deployment, "shuffler", "cut a round")
        wait_for_failure(deployment, "shuffler", "deliver a batch")
    release = deployment.wait_for_release("poll")
    assert counted(release, task.terms) == Counter(range(acknowledged + 20))


@contextmanager
def room_for_pages(db, pages):
    """SQLite then fails as on a full disk, but can use again the pages that it frees."""
    with db.read() as connection:
        most = connection.exec_driver_sql("PRAGMA page_count").scalar() + pages

    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {most}")

    sa.event.listen(db._engine, "checkout", limit)
    yield
    sa.event.remove(db._engine, "checkout", limit)
    db.close()  # new connections have no limit


def attempt_a_cut(rig):
    (current,) = cut.rounds_to_cut(rig.shuffler_db)
    cut.discard_attempts(rig.shuffler_db, current)
    return cut.cut_round(rig.shuffler_db, current, rig.clock, rig.scratch)


def test_failed_attempts_at_a_cut_do_not_use_up_the_room_that_is_freed(rig, monkeypatch):
    monkeypatch.setattr(cut, "CHUNK_REPORTS", 100)
    task = rig.add_task(make_terms())
    rig.upload(upload_of(task, 0, range(8_000), sealed=[os.urandom(49) for _ in range(8_000)]))
    rig.close_round()
    # The batch takes about 100 pages: more than either amount of room, and less than both.
    with room_for_pages(rig.shuffler_db, 70), pytest.raises(StorageError, match="disk is full"):
        attempt_a_cut(rig)
    assert rig.shuffler_db.row(sa.select(schema.chunks))
    with room_for_pages(rig.shuffler_db, 70):
        assert attempt_a_cut(rig)["rounds_cut"] == 1
    rig.deliver()
    assert len(b"".join(chunk.reports for chunk in rig.link.delivered)) == 8_000 * 49


def test_an_attempt_that_was_taken_for_a_failed_one_does_not_become_the_batch(rig, monkeypatch):
    task = rig.add_task(make_terms())
    rig.upload(upload_of(task, 0, range(20)))
    rig.close_round()
    make_batch = cut._make_batch

    def discard_first(db, current, *arguments):
        cut.discard_attempts(db, current)
        return make_batch(db, current, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(cut, "_make_batch", discard_first)
        assert rig.cut() == [{}]
    rig.settle()
    assert counted(rig.releases()[0], task.terms) == Counter(range(20))
