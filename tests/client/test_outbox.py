"""Sealed reports on disk."""

import errno
import os
import sys

import grpc
import pytest

from tests.client.scripted import BLUE, GREEN, RED, eventually


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


def files(outbox):
    return sorted(outbox.rglob("*.upload"))


def leave_uploads(shuffler, connect, outbox, *answers):
    """Have a client end with one upload in the outbox for each answer."""
    shuffler.fail("Upload", grpc.StatusCode.UNAVAILABLE)
    client = connect(outbox=outbox)
    for user, row in enumerate(answers, 1):
        client.report("poll", f"planted-user-{user}", row)
        eventually(lambda user=user: client.stats()["in_outbox"] == user)
    eventually(lambda: shuffler.requests("Upload"))
    assert not client.close(0)
    shuffler.stop()  # or a last try that is still on its way would be stored
    del shuffler.before["Upload"]
    shuffler.start()


def test_a_restart_resends_the_same_bytes(shuffler, connect, outbox):
    task = shuffler.serve()
    leave_uploads(shuffler, connect, outbox, BLUE, RED)
    assert all(b"planted" not in path.read_bytes() for path in files(outbox))
    assert outbox.stat().st_mode & 0o077 == 0
    first_try = shuffler.requests("Upload")[0]
    task.number = 1
    restarted = connect(outbox=outbox)
    assert restarted.close(30)
    assert shuffler.received(task) == [(0, 2), (0, 0)]
    assert shuffler.stored[first_try.upload_id] == first_try
    assert restarted.stats()["recovered"] == restarted.stats()["accepted"] == 2
    assert not list(outbox.iterdir())


def test_in_an_outage_reports_reach_the_disk_for_the_last_known_round(shuffler, connect, outbox):
    task, client = shuffler.serve(), connect(outbox=outbox)
    client.task("poll")
    shuffler.stop()
    client.report("poll", 1, GREEN)
    client.report("unseen", 1, GREEN)
    client.report("poll", 2, GREEN, round=1)
    eventually(lambda: client.stats()["in_outbox"] == 1)
    assert client.stats()["queued"] == 3
    shuffler.start()
    assert eventually(lambda: shuffler.received(task)) == [(0, 1)]


def test_a_living_clients_uploads_are_left_to_it(shuffler, connect, outbox):
    task = shuffler.serve()
    shuffler.fail("Upload", grpc.StatusCode.UNAVAILABLE)
    owner, other = connect(outbox=outbox), connect(outbox=outbox)
    owner.report("poll", 1, BLUE)
    eventually(lambda: owner.stats()["in_outbox"])
    assert other.flush(30) and other.stats()["recovered"] == 0
    other.report("poll", 2, BLUE)
    owner.close(0)
    del shuffler.before["Upload"]
    eventually(lambda: other.stats()["accepted"] == 2)  # found with no flush to prompt it
    assert shuffler.received(task) == [(0, 2)] * 2


@pytest.mark.parametrize("damage", [lambda old: old[:-1] + bytes([old[-1] ^ 1]), lambda _: b""])
def test_a_damaged_file_is_reported_and_costs_no_other(shuffler, connect, outbox, caplog, damage):
    task = shuffler.serve()
    leave_uploads(shuffler, connect, outbox, RED, BLUE)
    first = files(outbox)[0]
    first.write_bytes(damage(first.read_bytes()))
    (outbox / "notes.txt").write_text("not the client's")
    client = connect(outbox=outbox)
    assert not client.flush(30)
    assert shuffler.received(task) == [(0, 2)]
    assert client.stats()["dropped"] == {"outbox_damaged": 1}
    assert "is damaged" in caplog.text
    assert len(list(outbox.glob("*.damaged"))) == 1 and (outbox / "notes.txt").exists()


def test_a_full_disk_is_reported_and_reports_go_from_memory(shuffler, connect, outbox, monkeypatch):
    task, client = shuffler.serve(), connect(outbox=outbox)
    assert client.flush(30)

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        client.report("poll", 1, BLUE)
        assert client.flush(30)
    assert client.stats()["outbox_errors"] == 1
    assert "No space left" in client.stats()["problems"][0]
    client.report("poll", 2, BLUE)
    assert client.flush(30)
    assert shuffler.received(task) == [(0, 2)] * 2
    assert client.stats()["problems"] == []


def test_an_outbox_that_cannot_be_made_stops_nothing(shuffler, connect, outbox):
    task = shuffler.serve()
    outbox.write_text("a file, not a folder")
    client = connect(outbox=outbox)
    client.report("poll", 1, BLUE)
    assert client.flush(30)
    assert shuffler.received(task) == [(0, 2)]
    assert "the outbox" in client.stats()["problems"][0]


def test_a_system_without_flock_reports_from_memory(shuffler, connect, outbox, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    task, client = shuffler.serve(), connect(outbox=outbox)
    client.report("poll", 1, BLUE)
    assert client.flush(30)
    assert shuffler.received(task) == [(0, 2)]
    assert "no flock" in client.stats()["problems"][0]


def test_the_outbox_stays_within_its_limit(shuffler, connect, outbox):
    task = shuffler.serve()
    shuffler.fail("Upload", grpc.StatusCode.UNAVAILABLE)
    client = connect(outbox=outbox, max_outbox_mib=0.005)
    client.report("poll", 1, RED)
    eventually(lambda: client.stats()["in_outbox"])
    client.report("poll", 2, BLUE)
    eventually(lambda: "max_outbox_mib" in str(client.stats()["problems"]))
    assert len(files(outbox)) == 1
    del shuffler.before["Upload"]
    assert client.flush(30)
    assert shuffler.received(task) == [(0, 0), (0, 2)]
