"""Sealed reports on disk."""

import errno
import fcntl
import os
import sys
from types import SimpleNamespace

import grpc
import pytest

from rrproto_client import Client
from rrproto_client.backend import files as files_module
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


def test_the_branch_for_windows_opens_no_folder(shuffler, connect, outbox, monkeypatch):
    msvcrt = SimpleNamespace(locking=lambda *call: fcntl.flock(*call[:2]))
    msvcrt.LK_NBLCK = fcntl.LOCK_EX | fcntl.LOCK_NB
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr(files_module, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files_module, "os", SimpleNamespace())
    task = shuffler.serve()
    leave_uploads(shuffler, connect, outbox, BLUE)
    assert connect(outbox=outbox).flush(30)
    assert shuffler.received(task) == [(0, 2)]


@pytest.mark.parametrize("is_taken", [True, False])
@pytest.mark.parametrize("kind", ["client", "process"])
def test_an_old_file_gets_one_try_or_more_if_the_first_release_left_it(
    shuffler, connect, outbox, kind, is_taken
):
    shuffler.serve()
    leave_uploads(shuffler, connect, outbox, RED)
    (path,) = files(outbox)
    path.rename(path.with_name("0" + path.name[1:]))
    path.parent.rename(outbox / path.parent.name.replace("client", kind))

    def fail_once(request, context):
        del shuffler.before["Upload"]
        context.abort(grpc.StatusCode.INTERNAL, "")

    if not is_taken:
        shuffler.before["Upload"] = fail_once
    client = connect(outbox=outbox)
    client.flush(30)
    dropped = {} if is_taken or kind == "process" else {"expired": 1}
    assert (client.stats()["dropped"], client.stats()["queued"]) == (dropped, 0)
    assert len(shuffler.stored) == 1 - len(dropped) and not files(outbox)


def test_turning_off_discards_memory_and_outbox(shuffler, connect, outbox, monkeypatch):
    shuffler.serve()
    leave_uploads(shuffler, connect, outbox, RED, BLUE)
    config = outbox.with_name("config.toml")
    config.write_text('outbox = "outbox"')
    with monkeypatch.context() as patch:
        patch.setenv("RRPROTO_ENABLED", "false")
        with Client.from_config(config) as off:
            assert off.stats()["dropped"] == {"disabled": 2} and not files(outbox)
    shuffler.fail("Upload", grpc.StatusCode.UNAVAILABLE)
    client = connect(outbox=outbox)
    client.report("poll", 1, RED)
    client.report("absent", 1, RED)
    eventually(lambda: client.stats()["in_outbox"])
    client.disable()
    client.report("poll", 2, RED)
    assert (client.stats()["dropped"], client.stats()["queued"]) == ({"disabled": 2}, 0)
    assert not list(outbox.iterdir())


def test_behind_a_busy_shuffler_reports_stay_unsealed_until_the_close(shuffler, connect, outbox):
    shuffler.serve()
    shuffler.fail("Upload", grpc.StatusCode.RESOURCE_EXHAUSTED)
    client = connect(outbox=outbox)
    client.report("poll", 1, RED)
    eventually(lambda: client.stats()["retries"])
    client.report("poll", 2, RED)
    assert not client.flush(0.3) and client.stats()["in_outbox"] == 1
    assert not client.close(0.01) and client.stats()["in_outbox"] == 2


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
